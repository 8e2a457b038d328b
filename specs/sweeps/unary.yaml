specrun: 1
description: Every unary op is within its error budget on every value of a format.
defaults:
  matrix:
    op: [abs, negative, sign, square, reciprocal, sqrt, rsqrt, cbrt, exp, exp2, expm1, log, log2, log10, log1p,
         sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, floor, ceil, trunc, round]
  inputs:
    x: {dtype: $dtype, each: all}
  compute: $op(x)
tests:
  - name: every_value
    matrix:
      dtype: [float16, bfloat16, float8_e4m3fn, float8_e5m2]
  - name: every_float32
    tags: [slow]
    matrix:
      dtype: [float32]
  - name: every_integer
    matrix:
      op: [abs, negative, sign, square]
      dtype: [int8, uint8, int16]
