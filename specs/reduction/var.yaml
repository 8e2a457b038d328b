specrun: 1
defaults:
  matrix:
    dtype: [float16, bfloat16, float32, float64]
  compute: var(x, axis=-1)
tests:
  - name: var_length
    matrix:
      n: [2, 7, 8, 17, 33, 4096]
      correction: [0, 1]
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: {normal: [0, 1]}}
    compute: var(x, axis=-1, correction=$correction)

  - name: var_large_mean
    description: The one-pass formula, E[x²] − E[x]², cancels.
    matrix:
      dtype: [float32, float64]
      mean: [100, 3000]
      n: [33, 1024]
    inputs:
      x: {dtype: $dtype, shape: [16, $n], random: {normal: [$mean, 1]}}

  - name: var_nan
    inputs:
      x: {dtype: $dtype, shape: [5, 33], random: {normal: [0, 1]}, put: {0: nan, 49: nan, -1: nan}}

  - name: var_layout
    matrix:
      layout: [contiguous, transposed, strided, offset]
      axis: {all: none, first: 0, last: -1, outer: [0, 2]}
    inputs:
      x: {dtype: $dtype, shape: [5, 9, 17], random: {normal: [1, 2]}, layout: $layout}
    compute: var(x, axis=$axis, keepdims=true)

  - name: var_computed_wide
    tags: [strict]
    matrix:
      dtype: [float16, bfloat16]
    inputs:
      x: {dtype: $dtype, shape: [16, 300], random: {normal: [20, 1]}}
    expect:
      - accurate: {intermediates: float32}

  - name: var_gradient
    inputs:
      x: {dtype: $dtype, shape: [5, 19], random: {normal: [0, 1]}}
      dy: {dtype: $dtype, shape: [5], random: {normal: [0, 1]}}
    compute: vjp(var(x, axis=1, correction=1), [x], dy)
