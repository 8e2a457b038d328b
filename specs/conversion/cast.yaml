specrun: 1
description: Casts round once, to nearest, with ties to even.
defaults:
  compute: cast(x, $to)
tests:
  - name: cast_midpoints
    description: Each tie of the narrower format and its two neighbours, which show double rounding.
    matrix:
      source: [float32, float64]
      to: [float16, bfloat16]
    inputs:
      x: {dtype: $source, each: {midpoints: $to}}

  - name: cast_midpoints_in_range
    description: Ties between 1 and 2, far from what is flushed or overflows.
    matrix:
      source: [float32, float64]
      to: [float16, bfloat16, float32]
      side: {below: -1, tie: 0, above: 1}
    exclude: $source == $to
    inputs:
      x:
        dtype: $source
        arange: [1 + eps($to) / 2 + $side * eps($source), 1 + 67 * eps($to), eps($to)]
        both_signs: true

  - name: cast_midpoints_of_small_formats
    matrix:
      source: [float16, bfloat16, float32]
      to: [float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, float6_e2m3fn, float6_e3m2fn, float4_e2m1fn]
    exclude: $source == float16 and $to in [float8_e5m2, float8_e5m2fnuz]
    inputs:
      x: {dtype: $source, each: {midpoints: $to}}

  - name: cast_special
    matrix:
      source: &floats [float16, bfloat16, float32, float64]
      to: [float16, bfloat16, float32, float64, float8_e4m3fn, float8_e5m2, bool]
    exclude: $source == $to
    inputs:
      x: {dtype: $source, each: special}
      repeat: {dtype: uint8, each: {from: 1, to: 19}}

  - name: cast_signed_zero
    matrix: {source: *floats, to: *floats}
    exclude: $source == $to
    inputs:
      x: {dtype: $source, shape: [33], fill: 0, both_signs: true}
    expect: [equal]

  - name: cast_overflow
    matrix:
      to: [float16, float8_e4m3fn, float8_e5m2]
      overflow: [saturate, nonfinite]
    inputs:
      x: {dtype: float32, values: "[1, largest($to), 1.01 * largest($to), 2 * largest($to), 1e30, nan]", both_signs: true}
    compute: cast(x, $to, overflow=$overflow)

  - name: cast_length
    matrix:
      pair: &pairs
        float32_to_float16: {source: float32, to: float16}
        float32_to_bfloat16: {source: float32, to: bfloat16}
        float16_to_float32: {source: float16, to: float32}
        bfloat16_to_float32: {source: bfloat16, to: float32}
        float64_to_float32: {source: float64, to: float32}
        float32_to_int32: {source: float32, to: int32}
        int32_to_float32: {source: int32, to: float32}
      n: [0, 1, 7, 8, 17, 33, 4096]
    inputs:
      x: {dtype: $pair.source, shape: [$n], random: &normal {normal: [0, 100]}}
    compute: cast(x, $pair.to)

  - name: cast_layout
    matrix:
      pair: *pairs
      layout: [transposed, strided, offset]
    inputs:
      x: {dtype: $pair.source, shape: [5, 19], random: *normal, layout: $layout}
    compute: cast(x, $pair.to)

  - name: cast_to_integers
    description: Toward zero.
    matrix:
      source: *floats
      to: [int8, int16, int32, int64, uint8]
    inputs:
      x: {dtype: $source, arange: ["0 if $to == uint8 else -30", 30, 0.25]}

  - name: cast_from_integers
    matrix:
      source: [int8, int32, int64, uint8, uint32, uint64]
      to: [float16, bfloat16, float32, float64, int8, int64, bool]
      values:
        special: {dtype: $source, each: special}
        random: {dtype: $source, shape: [131], random: bits}
    exclude: $source == $to
    inputs: {x: $values}

  - name: cast_there_and_back
    description: A compiler may not drop a cast as if it changed nothing.
    matrix:
      to: [float16, bfloat16]
    inputs:
      x: {dtype: float32, shape: [67], random: *normal}
    compute: cast(cast(x, $to), float32)

  - name: cast_gradient
    matrix: {source: *floats, to: [float32]}
    inputs:
      x: {dtype: $source, shape: [33], random: *normal}
      dy: {dtype: $to, shape: [33], random: *normal}
    compute: vjp(cast(x, $to), [x], dy)

  - name: bitcast
    matrix:
      pair:
        float16: {source: float16, to: int16}
        bfloat16: {source: bfloat16, to: int16}
        float32: {source: float32, to: int32}
        float64: {source: float64, to: int64}
        int32: {source: int32, to: float32}
        float8: {source: float8_e4m3fn, to: uint8}
    inputs:
      x: {dtype: $pair.source, shape: [300], random: bits}
    compute: bitcast(x, $pair.to)
    expect:
      - equal: {nan: exact}

  - name: allowed_roundings
    description: These two say where a kernel may round. A backend is right whether it does so or not.
    matrix:
      op: [may_cast, may_round]
      to: [float16, bfloat16]
    inputs:
      x: {dtype: float32, shape: [67], random: {normal: [0, 1]}}
    compute: $op(x, $to)
