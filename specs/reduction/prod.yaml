specrun: 1
defaults:
  matrix:
    dtype: [float16, bfloat16, float32, float64]
  compute: prod(x, axis=-1)
tests:
  - name: prod_length
    matrix:
      n: [0, 1, 7, 8, 17, 33, 1000]
    inputs:
      x: {dtype: $dtype, shape: [4, $n], random: {log_uniform: [0.9, 1 / 0.9]}, both_signs: true}

  - name: prod_special
    matrix:
      value: {nan: nan, infinity: inf, zero: 0}
      place: {first: 0, middle: 16, last: -1}
    inputs:
      x: {dtype: $dtype, shape: [33], random: {uniform: [0.5, 2]}, put: {$place: $value}}

  - name: prod_layout
    matrix:
      layout: [transposed, strided, offset]
      axis: {first: 0, last: -1, outer: [0, 2]}
    inputs:
      x: {dtype: $dtype, shape: [3, 5, 9], random: {log_uniform: [0.7, 1.4]}, layout: $layout}
    compute: prod(x, axis=$axis)

  - name: prod_of_integers
    matrix:
      dtype: [int32, int64]
    inputs:
      x: {dtype: $dtype, shape: [9, 17], random: {integers: [1, 3]}, both_signs: true}

  - name: prod_gradient
    description: One row holds a zero, and one two of them.
    inputs:
      x: {dtype: $dtype, shape: [3, 7], random: {uniform: [0.5, 2]}, put: {2: 0, 8: 0, 9: 0}}
      dy: {dtype: $dtype, shape: [3], random: {normal: [0, 1]}}
    compute: vjp(prod(x, axis=1), [x], dy)

  - name: cumprod_length
    matrix:
      n: [1, 7, 33]
      axis: [0, 1]
    inputs:
      x: {dtype: $dtype, shape: [$n, $n], random: {log_uniform: [0.7, 1 / 0.7]}, both_signs: true}
    compute: cumprod(x, axis=$axis)

  - name: cumprod_gradient
    description: One row holds a zero, and one two of them.
    inputs:
      x: {dtype: $dtype, shape: [3, 7], random: {uniform: [0.5, 2]}, put: {2: 0, 8: 0, 9: 0}}
      dy: {dtype: $dtype, shape: [3, 7], random: {uniform: [0.5, 2]}}
    compute: vjp(cumprod(x), [x], dy)
