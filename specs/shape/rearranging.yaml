specrun: 1
description: Flips, rolls, repeats, triangles and the padding modes, which leave the bits alone.
defaults:
  matrix:
    op:
      stack: stack([x, y, x], axis=2)
      flip: flip(x, [1, 3])
      flip_all: flip(x)
      roll: roll(x, 3)
      roll_back: roll(x, -7, axis=2)
      tile: tile(x, [1, 2, 1, 3])
      repeat: repeat(x, 3, axis=1)
      tril: tril(x)
      tril_above: tril(x, 2)
      triu: triu(x, 1)
      triu_below: triu(x, -2)
      reflection_pad: reflection_pad(x, [[0, 0], [0, 0], [4, 1], [2, 3]])
      replication_pad: replication_pad(x, [[0, 0], [0, 0], [4, 1], [0, 20]])
      circular_pad: circular_pad(x, [[0, 0], [0, 0], [5, 1], [2, 3]])
  compute: $op
tests:
  - name: bits
    matrix:
      dtype: [int8, int64, float16, bfloat16, float32, float64]
      layout: [contiguous, transposed, strided]
    inputs:
      x: &operand {dtype: $dtype, shape: [2, 3, 5, 19], random: {normal: [0.5, 30]}, put: {5: -0}, layout: $layout}
      y: *operand
    expect: [equal]

  - name: triangles_hide_nan
    description: Multiplying by a mask would let a NaN or an infinity through.
    matrix: {op: [tril, triu], dtype: [float16, bfloat16, float32]}
    inputs:
      x: {dtype: $dtype, shape: [18, 18], values: "[nan, 1, inf, 2, -inf, 3] * 54"}
    compute: $op(x)

  - name: gradient
    matrix: {dtype: [bfloat16, float32]}
    inputs:
      x: &floats {dtype: $dtype, shape: [1, 2, 5, 5], random: {normal: [0, 1]}}
      y: *floats
    expect:
      - gradient: {wrt: [x]}

  - name: gradient_of_padding
    description: An element near a corner gets the gradients of several of its copies.
    matrix: {op: [reflection_pad, replication_pad, circular_pad], dtype: [float16, bfloat16, float32]}
    inputs:
      x: {dtype: $dtype, shape: [2, 9, 5, 5], random: {normal: [0, 1]}}
      dy: {dtype: $dtype, shape: [2, 9, 10, 11], random: {normal: [0, 1]}}
    compute: vjp($op(x, [[0, 0], [0, 0], [3, 2], [2, 4]]), [x], dy)
