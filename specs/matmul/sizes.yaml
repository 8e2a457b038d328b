specrun: 1
description: Matrix products at the sizes where kernels change path.
defaults:
  matrix:
    dtype: [float16, bfloat16, float32]
    data: {normal: {normal: [0, 1]}}
  inputs:
    a: {dtype: $dtype, shape: "$size[:2]", random: $data}
    b: {dtype: $dtype, shape: "$size[1:]", random: $data}
  compute: matmul(a, b)
tests:
  - name: matmul_long_sums
    description: Kernels split a long K among blocks, and the partial sums must stay wide.
    matrix: {size: [[16, 11008, 16], [16, 16384, 16], [4, 65543, 4]]}

  - name: matmul_several_tiles
    matrix: {size: [[384, 256, 384], [257, 520, 131]]}

  - name: matmul_decoding
    description: A few rows by a wide matrix take a kernel of their own.
    matrix: {size: [[1, 1024, 520], [3, 16, 32003]], dtype: [float16, bfloat16]}

  - name: matmul_grid_limits
    description: A CUDA grid has at most 65,535 blocks along its second and third axes.
    matrix:
      size: [[66001, 8, 3], [3, 8, 66001]]
      data: {integers: &whole {integers: [1, 3]}}

  - name: matmul_many_batches
    matrix: {data: {integers: *whole}}
    inputs:
      a: {dtype: $dtype, shape: [66001, 2, 3], random: $data}
      b: {dtype: $dtype, shape: [66001, 3, 2], random: $data}
