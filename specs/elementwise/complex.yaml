specrun: 1
description: Elementwise ops on complex numbers. Their error is measured against the magnitude of the result.
defaults:
  matrix:
    dtype: [complex64, complex128]
    layout: [contiguous, strided]
  inputs:
    x: &operand {dtype: $dtype, shape: [67], random: {normal: [0, 1]}, layout: $layout}
    y: *operand
tests:
  - name: unary
    matrix:
      op: [abs, negative, sign, square, reciprocal, sqrt, exp, log, sin, cos, sinh, cosh, tanh, conj, real, imag]
    compute: $op(x)

  - name: binary
    matrix:
      op: [add, subtract, multiply, divide, equal]
    compute: $op(x, y)

  - name: wide_range
    description: The squares of the parts overflow or underflow, though the result does not.
    matrix:
      op: {abs: abs(x), divide: x / y}
      size: {huge: largest($dtype) / 64, tiny: smallest_normal($dtype) * 64}
    inputs:
      x: &extreme {dtype: $dtype, shape: [67], random: {uniform: [$size, 4 * $size]}, layout: $layout}
      y: *extreme
    compute: $op

  - name: gradient
    matrix:
      op: {abs: abs(x), multiply: x * y, divide: x / y, exp: exp(x), conj: conj(x), real: real(x), imag: imag(x)}
    inputs:
      x: &few {dtype: $dtype, shape: [5], random: {normal: [0, 1]}, layout: $layout}
      y: *few
    compute: $op
    expect: [gradient]
