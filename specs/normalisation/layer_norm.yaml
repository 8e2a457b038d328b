specrun: 1
description: layer_norm and rms_norm.
defaults:
  matrix:
    op: [layer_norm, rms_norm]
    dtype: [float16, bfloat16, float32, float64]
    n: [67]
  inputs:
    x: {dtype: $dtype, shape: [5, $n], random: &normal {normal: [0, 1]}}
    scale: {dtype: $dtype, shape: [$n], random: &around_one {uniform: [0.5, 2]}}
    offset: {dtype: $dtype, shape: [$n], random: *normal}
  compute: layer_norm(x, scale, offset) if $op == layer_norm else rms_norm(x, scale)
tests:
  - name: length
    matrix:
      n: [2, 7, 8, 17, 33, 1025, 4096]

  - name: no_rows
    inputs:
      x: {dtype: $dtype, shape: [0, $n], fill: 1}

  - name: large_mean
    description: The one-pass variance, E[x²] − E[x]², cancels.
    matrix:
      dtype: [float32, float64]
      n: [33, 1024]
      mean: [100, 3000]
    inputs:
      x: {dtype: $dtype, shape: [16, $n], random: {normal: [$mean, 1]}}
    compute: $op(x)

  - name: epsilon
    description: Where the variance is as small as epsilon, it matters that epsilon is added under the root.
    matrix:
      epsilon: [1e-3, 1e-1]
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: {normal: [0, $epsilon ** 0.5]}}
    compute: $op(x, epsilon=$epsilon)

  - name: magnitude
    matrix:
      dtype: [bfloat16, float32, float64]
      size: {small: 3e-3, tiny: 1e-12, large: 1e12}
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: {normal: [0, $size]}}
    compute: $op(x)

  - name: zeros
    inputs:
      x: {dtype: $dtype, shape: [2, $n], fill: 0}

  - name: nan
    description: Rows 0, 2 and 4 hold a NaN, which stands first, in between and last.
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: *normal, put: {0: nan, 2 * $n + $n // 2: nan, -1: nan}}

  - name: axis
    matrix:
      axis: [0, 1, -1]
    inputs:
      x: {dtype: $dtype, shape: [3, 5, $n], random: {normal: [1, 2]}}
    compute: $op(x, axis=$axis)

  - name: layout
    matrix:
      operand: [x, scale, offset]
      layout: [transposed, strided, offset]
    exclude: $operand != x and $layout == transposed or $operand == offset and $op == rms_norm
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: *normal, layout: $layout if $operand == x else contiguous}
      scale: {dtype: $dtype, shape: [$n], random: *around_one, layout: $layout if $operand == scale else contiguous}
      offset: {dtype: $dtype, shape: [$n], random: *normal, layout: $layout if $operand == offset else contiguous}

  - name: wider_parameters
    matrix:
      dtype: [float16, bfloat16]
    inputs:
      scale: {dtype: float32, shape: [$n], random: *around_one}
      offset: {dtype: float32, shape: [$n], random: *normal}

  - name: computed_wide
    description: The squares of the large values are beyond float16.
    tags: [strict]
    matrix:
      dtype: [float16, bfloat16]
      n: [1025]
      data: {plain: *normal, large_mean: {normal: [20, 1]}, large_values: {normal: [0, 1000]}}
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: $data}
    compute: $op(x)
    expect:
      - accurate: {intermediates: float32}

  - name: gradient
    matrix:
      rows: [5, 70]
      by: [x, scale, offset]
    exclude: $op == rms_norm and $by == offset
    inputs:
      x: {dtype: $dtype, shape: [$rows, $n], random: *normal}
      dy: {dtype: $dtype, shape: [$rows, $n], random: {normal: [0.5, 1]}}
    compute: |
      y = layer_norm(x, scale, offset) if $op == layer_norm else rms_norm(x, scale)
      grad = vjp(y, [$by], dy)

  - name: hidden_size
    description: The widths of real models, and one beyond what a block holds.
    matrix:
      dtype: [float16, bfloat16]
      n: [768, 5120, 12288, 32771]
    inputs:
      x: {dtype: $dtype, shape: ["5 if $n < 8192 else 2", $n], random: *normal}

  - name: many_rows
    description: A CUDA grid has at most 65,535 blocks along its second and third axes.
    matrix:
      dtype: [bfloat16]
      n: [4]
    inputs:
      x: {dtype: $dtype, shape: [66001, $n], random: *normal}

  - name: small_epsilon
    description: Neither epsilon survives a trip through float16.
    matrix:
      dtype: [bfloat16, float32]
      epsilon: [1e-6, 1e-8]
    inputs:
      x: {dtype: $dtype, shape: [16, $n], random: {normal: [0, $epsilon ** 0.5 / 2]}}
    compute: $op(x, epsilon=$epsilon)

  - name: gradient_of_many_rows
    description: The parameters' gradients sum over all rows, often by atomic additions, which must be wide.
    matrix:
      dtype: [float16, bfloat16]
      size: [[1027, 32], [3, 4096]]
      n: ["$size[1]"]
    inputs:
      x: {dtype: $dtype, shape: $size, random: *normal}
      dy: {dtype: $dtype, shape: $size, random: {normal: [0.5, 1]}}
    compute: |
      y = layer_norm(x, scale, offset) if $op == layer_norm else rms_norm(x, scale)
      dx, dscale = vjp(y, [x, scale], dy + x / 2)
