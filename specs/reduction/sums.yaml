specrun: 1
description: sum, mean and cumsum.
defaults:
  matrix:
    op: [sum, mean, cumsum]
    dtype: [float16, bfloat16, float32, float64]
  compute: $op(x)
tests:
  - name: small_integers
    description: Every partial sum is exact, so one term dropped or doubled shows at any length.
    matrix:
      n: [0, 1, 7, 8, 17, 33, 255, 4096, 4099, 70001]
    inputs:
      x: {dtype: $dtype, shape: [$n], random: {integers: [-2, 2]}}
    exclude: $op == mean and $n > 5000

  - name: random
    matrix:
      n: [7, 33, 1000, 20000]
      data: {normal: {normal: [0, 1]}, positive: {uniform: [0, 1]}}
    inputs:
      x: {dtype: $dtype, shape: [4, $n], random: $data}
    compute: $op(x, axis=-1)

  - name: long_constant
    description: An accumulator as narrow as the dtype stops growing.
    matrix:
      along: {all: none, first: 0}
    exclude: $op == cumsum and $along == all
    inputs:
      x: {dtype: $dtype, shape: [5000, 2], fill: 0.5}
    compute: $op(x, axis=$along)

  - name: large_terms
    description: Partial sums leave the range of float16, and the result is back in it.
    matrix:
      op: [sum, mean]
      dtype: [float16]
    inputs:
      x: {dtype: $dtype, values: "[60000] * 70 + [-60000] * 70 + [8192]"}

  - name: special
    matrix:
      value: {nan: nan, infinity: inf}
      n: [7, 33, 4096]
      place: {first: 0, middle: $n // 2, last: -1}
    inputs:
      x: {dtype: $dtype, shape: [$n], random: {integers: [-2, 2]}, put: {$place: $value}}

  - name: opposite_infinities
    inputs:
      x: {dtype: $dtype, shape: [67], fill: 1, put: {3: inf, -1: -inf}}

  - name: subnormal
    inputs:
      x: {dtype: $dtype, shape: [67], fill: smallest_normal($dtype) / 4}

  - name: axes
    matrix:
      op: [sum, mean]
      axis: {all: none, first: 0, middle: 1, last: -1, outer: [0, 2], no_axes: []}
      keepdims: [false, true]
    inputs:
      x: {dtype: $dtype, shape: [9, 17, 33], random: {integers: [-3, 3]}}
    compute: $op(x, axis=$axis, keepdims=$keepdims)

  - name: empty
    matrix:
      axis: [0, 1]
    inputs:
      x: {dtype: $dtype, shape: [0, 3], fill: 1}
    compute: $op(x, axis=$axis)

  - name: layout
    matrix:
      layout: [contiguous, transposed, strided, offset, [2, 0, 1]]
      axis: [0, 1, 2]
    inputs:
      x: {dtype: $dtype, shape: [5, 17, 33], random: {integers: [-3, 3]}, layout: $layout}
    compute: $op(x, axis=$axis)

  - name: other_dtypes
    matrix:
      op: [sum, cumsum]
      dtype: [int8, int32, int64, uint8, complex64, complex128]
      data: {small: {integers: [-9, 9]}, wide: {uniform: [-2**30, 2**30]}}
    inputs:
      x: {dtype: $dtype, shape: [3, 67], random: $data}
    compute: $op(x, axis=1)

  - name: gradient
    inputs:
      x: {dtype: $dtype, shape: [5, 19], random: {normal: [0, 1]}}
      dy: {dtype: $dtype, shape: "[5, 19] if $op == cumsum else [5]", random: {normal: [0, 1]}}
    compute: vjp($op(x, axis=1), [x], dy)

  - name: many_rows
    description: Across many results, even an error of a fraction of an ULP shows, such as that of a rounded 1 / n.
    matrix:
      op: [sum, mean]
      dtype: [float16, bfloat16]
      size: [[64, 5000], [256, 777], [66001, 3]]
    inputs:
      x: {dtype: $dtype, shape: $size, random: {uniform: [0, 2]}}
    compute: $op(x, axis=1)

  - name: large_total
    description: The sum is beyond float16, and the mean is not.
    matrix:
      op: [mean]
      dtype: [float16]
      axis: [0, 1]
    inputs:
      x: {dtype: $dtype, shape: [131, 131], random: {uniform: [500, 2000]}}
    compute: mean(x, axis=$axis)

  - name: million
    description: One row that many blocks share.
    matrix:
      op: [sum]
      dtype: [bfloat16, float32]
    inputs:
      x: {dtype: $dtype, shape: [2**20 + 3], random: {integers: [0, 3]}}
