specrun: 1
description: Every activation is within the error of a stable formula on every value of a format.
defaults:
  inputs:
    x: {dtype: $dtype, each: all}
tests:
  - name: every_value
    matrix:
      op: [relu, sigmoid, silu, softplus, gelu]
      dtype: [float16, bfloat16, float8_e4m3fn]
    compute: $op(x)
  - name: every_value_of_tanh_gelu
    matrix:
      dtype: [float16, bfloat16, float8_e4m3fn]
    compute: gelu(x, approximate=true)
  - name: every_float32
    tags: [slow]
    matrix:
      op: [relu, sigmoid, silu, softplus, gelu]
      dtype: [float32]
    compute: $op(x)
  - name: every_float32_of_tanh_gelu
    tags: [slow]
    inputs:
      x: {dtype: float32, each: all}
    compute: gelu(x, approximate=true)
