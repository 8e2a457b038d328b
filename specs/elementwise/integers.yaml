specrun: 1
description: Elementwise ops on integers, which are exact and wrap around.
defaults:
  matrix:
    dtype: [int8, int16, int32, int64, uint8, uint16, uint32, uint64]
tests:
  - name: unary
    matrix:
      op: [abs, negative, sign, square, relu]
    inputs:
      x: {dtype: $dtype, each: special}
      repeat: {dtype: uint8, each: {from: 1, to: 19}}
    compute: $op(x)

  - name: binary
    description: Neighbours at the ends of the range tell a detour through floats.
    matrix:
      op: [add, subtract, multiply, maximum, minimum, equal, not_equal, less, less_equal, greater, greater_equal]
      values:
        special: {dtype: $dtype, each: special}
        random: {dtype: $dtype, shape: [131], random: bits}
    inputs: {x: $values, y: $values}
    compute: $op(x, y)

  - name: division
    matrix:
      op: [fmod, remainder]
    inputs:
      x: {dtype: $dtype, shape: [67], random: bits}
      y: {dtype: $dtype, shape: [4, 1], values: "[1, 2, 7, 100] if $dtype in [uint8, uint16, uint32, uint64] else [-7, -2, 7, 100]"}
    compute: $op(x, y)

  - name: pow
    inputs:
      x: {dtype: $dtype, shape: [67], random: {integers: [-3, 3]}}
      y: {dtype: $dtype, shape: [67], random: {integers: [0, 4]}}
    compute: pow(x, y)
