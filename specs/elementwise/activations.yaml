specrun: 1
description: The activations that are short formulas, and lerp.
defaults:
  matrix:
    op: [relu6, leaky_relu, elu, celu, selu, hardsigmoid, hardswish, mish, log_sigmoid, softsign]
    dtype: [float16, bfloat16, float32, float64]
  inputs:
    x: {dtype: $dtype, shape: [6, 34], random: &normal {normal: [0, 3]}}
    dy: {dtype: $dtype, shape: [6, 34], random: {normal: [0, 1]}}
  compute: $op(x)
tests:
  - name: range
    description: The large values overflow an exponential, but not the result.
    matrix:
      stretch: {small: [2**-10, 1], moderate: [1, 20], large: [20, 2**13]}
    inputs:
      x: {dtype: $dtype, shape: ["32 if $dtype == float64 else 259"], random: {log_uniform: $stretch}, both_signs: true}

  - name: kinks_and_nan
    inputs:
      x: {dtype: $dtype, values: "[0, -0, 3, -3, 6, -6, nan] * 5"}

  - name: layout
    matrix: {dtype: [bfloat16, float32], layout: [transposed, strided, offset]}
    inputs:
      x: {dtype: $dtype, shape: [5, 19], random: *normal, layout: $layout}

  - name: gradient
    compute: vjp($op(x), [x], dy)

  - name: parameter
    matrix:
      op: [leaky_relu, elu, celu]
      parameter: [0.25, 2]
    compute: |
      y = $op(x, $parameter)
      dx = vjp(y, [x], dy)
      return y, dx

  - name: weights
    matrix: {op: [prelu], weights: [[1], [34]]}
    inputs:
      weight: {dtype: $dtype, shape: $weights, random: {uniform: [-0.5, 2]}}
    compute: prelu(x, weight)

  - name: gradient_of_weights
    matrix: {op: [prelu]}
    inputs:
      weight: {dtype: $dtype, shape: [34], random: {uniform: [-0.5, 2]}}
    compute: dx, dweight = vjp(prelu(x, weight), [x, weight], dy)

  - name: halves
    matrix: {op: [glu], axis: [0, -1]}
    compute: glu(x, axis=$axis)

  - name: gradient_of_halves
    matrix: {op: [glu]}
    compute: vjp(glu(x), [x], dy[:, :17])

  - name: between
    matrix: {op: [lerp], weights: {inside: [0, 1], outside: [-2, 3]}}
    inputs:
      weight: {dtype: $dtype, shape: [6, 34], random: {uniform: $weights}, put: {0: 0, 1: 1, 2: 0.5}}
    compute: lerp(x, dy, weight)

  - name: gradient_between
    matrix: {op: [lerp]}
    inputs:
      end: {dtype: $dtype, shape: [6, 34], random: *normal}
      weight: {dtype: $dtype, shape: [6, 34], random: {uniform: [0, 1]}}
    compute: dx, dend, dweight = vjp(lerp(x, end, weight), [x, end, weight], dy)
