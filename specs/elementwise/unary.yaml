specrun: 1
description: Every unary op and activation on floats.
defaults:
  matrix:
    op: [abs, negative, sign, square, reciprocal, sqrt, rsqrt, cbrt, exp, exp2, expm1, log, log2, log10, log1p,
         sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc,
         floor, ceil, trunc, round, relu, sigmoid, silu, softplus, gelu, gelu_tanh]
    dtype: [float16, bfloat16, float32, float64]
  compute: gelu(x, approximate=true) if $op == gelu_tanh else $op(x)
tests:
  - name: special
    description: Crossing with an unused input repeats each value, so that it meets vector code as well as scalar code.
    matrix:
      code: {scalar: 1, vector: 67}
    inputs:
      x: {dtype: $dtype, each: special}
      repeat: {dtype: uint8, each: {from: 1, to: $code}}

  - name: range
    description: The whole range, in stretches that each have their own way of going wrong.
    matrix:
      stretch:
        subnormal: {log_uniform: [smallest($dtype), smallest_normal($dtype)]}
        tiny: {log_uniform: [smallest_normal($dtype), 2**-8]}
        below_one: {log_uniform: [2**-8, 1]}
        near_one: {uniform: [1 - 64 * eps($dtype), 1 + 64 * eps($dtype)]}
        moderate: {uniform: [1, 20]}
        exp_overflows: {uniform: "[8, 18] if $dtype == float16 else [700, 750] if $dtype == float64 else [84, 106]"}
        large: {log_uniform: [20, 2**14]}
        huge: {log_uniform: [2**14, largest($dtype)]}
    inputs:
      x: {dtype: $dtype, shape: ["256 if $dtype == float64 else 1024"], random: $stretch, both_signs: true}

  - name: length
    matrix:
      n: [0, 1, 7, 8, 17, 33, 4096]
    exclude: $dtype == float64 and $n == 4096
    inputs:
      x: {dtype: $dtype, shape: [$n], random: &domain {uniform: "[1.1, 4] if $op == acosh else [0.05, 0.95]"}}

  - name: nan
    matrix:
      n: [7, 67]
    inputs:
      x: {dtype: $dtype, shape: [$n], random: *domain, put: {0: nan, $n // 2: nan, -1: nan}}

  - name: layout
    matrix:
      layout: [transposed, strided, offset]
    inputs:
      x: {dtype: $dtype, shape: [5, 19], random: *domain, layout: $layout}

  - name: gradient
    inputs:
      x:
        dtype: $dtype
        shape: [67]
        random:
          uniform: >-
            [1.1, 4] if $op == acosh else [-0.9, 0.9] if $op in [asin, acos, atanh, log1p, tan]
            else [0.1, 4] if $op in [reciprocal, sqrt, rsqrt, cbrt, log, log2, log10] else [-3, 3]
      dy: {dtype: $dtype, shape: [67], random: {normal: [0, 1]}}
    compute: vjp(gelu(x, approximate=true) if $op == gelu_tanh else $op(x), [x], dy)

  - name: signed_zero
    description: IEEE 754 has these functions keep the sign of a zero.
    matrix:
      op: [abs, negative, sqrt, cbrt, expm1, log1p, sin, tan, asin, atan, sinh, tanh, asinh, atanh, floor, ceil, trunc, round]
      n: [1, 33]
    inputs:
      x: {dtype: $dtype, shape: [$n], fill: 0, both_signs: true}
    compute: $op(x)
    expect: [equal]

  - name: halves
    description: Ties, their neighbours, and results that round to −0.
    matrix:
      op: [floor, ceil, trunc, round]
    inputs:
      x:
        dtype: $dtype
        values: >-
          [0.25, 0.5 - eps($dtype) / 4, 0.5, 0.5 + eps($dtype) / 2, 1.5, 2.5, 3.5, 1 - eps($dtype) / 2,
          1 / eps($dtype) - 0.5, 1 / eps($dtype) - 1.5, 1 / eps($dtype) + 1] * 7
        both_signs: true
    compute: $op(x)
    expect: [equal]

  - name: computed_wide
    description: In 16 bits, only a float32 computation keeps the tails and tells the two forms of GELU apart.
    tags: [strict]
    matrix:
      op: [sigmoid, silu, softplus, gelu, gelu_tanh]
      dtype: [float16, bfloat16]
    inputs:
      x: {dtype: $dtype, each: {from: 2**-4, to: 16}, both_signs: true}
    expect:
      - accurate: {intermediates: float32}

  - name: within_one_ulp
    description: A backend that is known not to round square roots correctly is still held to this.
    matrix:
      op: [sqrt]
    inputs:
      x: {dtype: $dtype, shape: [1031], random: {log_uniform: [smallest_normal($dtype), largest($dtype)]}}
    expect:
      - accurate: {ulp: 1}
