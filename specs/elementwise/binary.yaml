specrun: 1
description: Every binary op on floats.
defaults:
  matrix:
    op: [add, subtract, multiply, divide, pow, maximum, minimum, atan2, hypot, copysign, nextafter, fmod, remainder,
         logaddexp, equal, not_equal, less, less_equal, greater, greater_equal]
    dtype: [float16, bfloat16, float32, float64]
  inputs:
    x: {dtype: $dtype, shape: &shape [5, 19], random: &left {uniform: "[0.1, 4] if $op == pow else [-4, 4]"}}
    y: {dtype: $dtype, shape: *shape, random: &right {uniform: [-4, 4]}}
  compute: $op(x, y)
tests:
  - name: special
    description: Every pair of zeros, subnormals, range edges, infinities and NaNs.
    inputs:
      x: {dtype: $dtype, each: special}
      y: {dtype: $dtype, each: special}

  - name: range
    matrix:
      stretch:
        subnormal: {x: &tiny [smallest($dtype), 8 * smallest_normal($dtype)], y: *tiny}
        underflow: {x: [smallest_normal($dtype), 2**10 * smallest_normal($dtype)], y: [2**-12, 2**12]}
        moderate: {x: [2**-6, 2**6], y: [2**-6, 2**6]}
        overflow: {x: [largest($dtype) / 16, largest($dtype)], y: [2**-4, 2**4]}
        huge: {x: &huge [largest($dtype) / 2**8, largest($dtype)], y: *huge}
        far_apart: {x: &all [smallest_normal($dtype), largest($dtype)], y: *all}
    inputs:
      x: {dtype: $dtype, shape: [2, 1, "64 if $dtype == float64 else 256"], random: {log_uniform: $stretch.x}, both_signs: true}
      y: {dtype: $dtype, shape: [1, "64 if $dtype == float64 else 256"], random: {log_uniform: $stretch.y}, both_signs: true}

  - name: small_integers
    description: Equal operands, exact quotients, and negative bases with whole exponents.
    inputs:
      x: {dtype: $dtype, shape: [19, 1], arange: [-9, 10]}
      y: {dtype: $dtype, arange: [-9, 10]}

  - name: length
    matrix:
      n: [0, 1, 7, 8, 17, 33, 4096]
    exclude: $dtype == float64 and $n == 4096
    inputs:
      x: {dtype: $dtype, shape: [$n], random: *left}
      y: {dtype: $dtype, shape: [$n], random: *right}

  - name: nan
    matrix:
      n: [7, 67]
    inputs:
      x: {dtype: $dtype, shape: [$n], random: *left, put: {0: nan, $n // 2: nan, -2: nan}}
      y: {dtype: $dtype, shape: [$n], random: *right, put: {1: nan, $n // 2: nan, -1: nan}}

  - name: layout
    matrix:
      operand: [x, y]
      layout: [transposed, strided, offset]
    inputs:
      x: {dtype: $dtype, shape: *shape, random: *left, layout: $layout if $operand == x else contiguous}
      y: {dtype: $dtype, shape: *shape, random: *right, layout: $layout if $operand == y else contiguous}

  - name: broadcast
    matrix:
      shapes:
        scalar_left: {x: [], y: [67]}
        scalar_right: {x: [67], y: []}
        outer: {x: [3, 1, 19], y: [5, 1]}
    inputs:
      x: {dtype: $dtype, shape: $shapes.x, random: *left}
      y: {dtype: $dtype, shape: $shapes.y, random: *right}

  - name: gradient
    matrix:
      op: [add, subtract, multiply, divide, pow, maximum, minimum, atan2, hypot, logaddexp]
      second: {same_shape: [5, 19], broadcast: [19]}
    inputs:
      y: {dtype: $dtype, shape: $second, random: {uniform: [0.5, 2]}}
      dz: {dtype: $dtype, shape: *shape, random: {normal: [0, 1]}}
    compute: dx, dy = vjp($op(x, y), [x, y], dz)

  - name: gradient_between_jumps
    description: No quotient is near a whole number.
    matrix:
      op: [copysign, fmod, remainder]
    inputs:
      x: {dtype: $dtype, values: "[0.75, 4.5, 8.25] * 6", both_signs: true}
      y: {dtype: $dtype, values: "[1.75, -2] * 18"}
      dz: {dtype: $dtype, shape: [36], random: {normal: [0, 1]}}
    compute: dx, dy = vjp($op(x, y), [x, y], dz)

  - name: midpoints
    description: Exact results that lie on a tie, or just beside one.
    matrix:
      op: [add, subtract, multiply]
    inputs:
      x: {dtype: $dtype, arange: [1, 1 + 34 * eps($dtype), eps($dtype)], both_signs: true}
      y:
        dtype: $dtype
        shape: [3, 1]
        values: >-
          [1.5 - eps($dtype), 1.5, 1.5 + eps($dtype)] if $op == multiply
          else [(1 - eps($dtype)) * eps($dtype) / 2, eps($dtype) / 2, (1 + eps($dtype)) * eps($dtype) / 2]
    expect: [equal]

  - name: signed_zero
    description: IEEE 754 fixes the sign of these zeros.
    matrix:
      op: [add, subtract, multiply, copysign]
    inputs:
      x: {dtype: $dtype, values: "[0, -0, 1, -1] * 9"}
      y: {dtype: $dtype, shape: [4, 1], values: [0, -0, 1, -1]}
    expect: [equal]

  - name: operator
    description: The framework's own operators, with a plain number on either side.
    matrix:
      op:
        add: x + 0.1
        subtract: 3 - x
        multiply: x * 0.1
        divide: x / 3
        divide_into: 3 / x
        pow: x ** 3
        negative: -x
        less: x < 0.5
    inputs:
      x: {dtype: $dtype, shape: [67], random: *right}
    compute: $op
