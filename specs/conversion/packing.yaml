specrun: 1
description: 4-bit values packed into integers, lowest bits first.
defaults:
  matrix:
    format: [int4, uint4, float4_e2m1fn]
    word: [uint8, int32]
    axis: [0, -1]
tests:
  - name: unpack
    matrix: {dtype: [bfloat16, float32]}
    inputs:
      x: {dtype: $word, shape: [9, 33], random: bits}
    compute: unpack(x, $format, $dtype, axis=$axis)
    expect: [equal]

  - name: pack
    description: The values hold every tie, and go beyond the range on both sides.
    matrix: {dtype: [bfloat16, float32]}
    inputs:
      x: {dtype: $dtype, shape: [16, 16], arange: [-16, 16, 0.125]}
    compute: pack(x, $format, $word, axis=$axis)
    expect: [equal]
