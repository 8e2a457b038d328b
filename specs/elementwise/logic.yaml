specrun: 1
description: Logical and bit ops, shifts, integer division, and the tests for special values.
defaults:
  matrix:
    dtype: [int8, int16, int32, int64, uint8, uint32, uint64]
  compute: $op(x, y)
tests:
  - name: truth_table
    matrix:
      op: [logical_and, logical_or, logical_xor, logical_not, bitwise_and, bitwise_or, bitwise_xor, bitwise_not]
      dtype: [bool]
    inputs:
      x: {dtype: $dtype, each: all}
      y: {dtype: $dtype, each: all}
      repeat: {dtype: uint8, each: {from: 1, to: 19}}
    compute: $op(x) if $op in [logical_not, bitwise_not] else $op(x, y)

  - name: bits
    matrix:
      op: [bitwise_and, bitwise_or, bitwise_xor, bitwise_not]
    inputs:
      x: {dtype: $dtype, shape: [131], random: bits}
      y: {dtype: $dtype, shape: [131], random: bits}
    compute: $op(x) if $op == bitwise_not else $op(x, y)

  - name: every_count
    matrix:
      op: [bitwise_left_shift, bitwise_right_shift]
      width: ["8 if $dtype in [int8, uint8] else 16 if $dtype == int16 else 32 if $dtype in [int32, uint32] else 64"]
    inputs:
      x: {dtype: $dtype, shape: [19, 1], random: bits}
      y: {dtype: $dtype, arange: [0, $width]}

  - name: integer_division
    matrix:
      op: [floor_divide, trunc_divide]
      data: {whole_range: bits, small: {integers: [0, 30]}}
    inputs:
      x: {dtype: $dtype, shape: [67], random: $data}
      y: {dtype: $dtype, shape: [4, 1], values: "[1, 2, 7, 100] if $dtype in [uint8, uint32, uint64] else [-7, -2, 7, 100]"}

  - name: float_division
    description: Exact multiples must give their quotient, and not the whole number below it.
    matrix:
      op: [floor_divide, trunc_divide]
      dtype: [float16, bfloat16, float32, float64]
    inputs:
      x: {dtype: $dtype, arange: [-49, 50]}
      y: {dtype: $dtype, shape: [4, 1], values: [-7, -3, 3.5, 49]}

  - name: operator
    matrix:
      op:
        bitwise_and: x & 15
        bitwise_or: 96 | x
        bitwise_xor: x ^ y
        bitwise_not: ~x
        bitwise_left_shift: x << 3
        bitwise_right_shift: x >> 4
        floor_divide: x // 7
        floor_divide_by_a_power_of_two: x // 8
      dtype: [int8, uint8, int32, int64]
    inputs:
      x: {dtype: $dtype, shape: [67], random: bits}
      y: {dtype: $dtype, shape: [67], random: bits}
    compute: $op

  - name: special
    matrix:
      op: [isnan, isinf, isfinite]
      dtype: [float16, bfloat16, float32, float64]
    inputs:
      x: {dtype: $dtype, each: special}
      repeat: {dtype: uint8, each: {from: 1, to: 19}}
    compute: $op(x)

  - name: signs
    matrix:
      op: [signbit]
      dtype: [float16, bfloat16, float32, float64]
    inputs:
      x: {dtype: $dtype, values: "[0, smallest_normal($dtype), 1, largest($dtype), inf] * 7", both_signs: true}
    compute: $op(x)

  - name: one_exception
    description: One element of the first three rows differs from all others. It stands first, in between and last.
    matrix:
      op: [any, all]
      dtype: [bool]
      n: [1, 7, 33, 256, 70001]
      axis: {rows: 1, whole: none}
    inputs:
      x: {dtype: bool, shape: [4, $n], fill: $op == all, put: {0: $op == any, $n + $n // 2: $op == any, 3 * $n - 1: $op == any}}
    compute: $op(x, axis=$axis)

  - name: nothing
    matrix: {op: [any, all], dtype: [bool]}
    inputs:
      x: {dtype: bool, shape: [3, 0], fill: true}
    compute: $op(x, axis=1)
