specrun: 1
description: A cast rounds every value once, to nearest even; to an integer, toward zero.
defaults:
  inputs:
    x: {dtype: $source, each: all}
  compute: cast(x, $target)
  exclude: $source == $target
tests:
  - name: cast_every_value
    matrix:
      source: [float16, bfloat16, float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, int8, uint8, int16]
      target: [float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, bool]
  - name: cast_every_value_in_range_to_integer
    description: Outside the integer's range a cast is undefined.
    matrix:
      source: [float16, bfloat16, float8_e4m3fn, float8_e5m2]
      target: [int8, int16, int32, int64]
    inputs:
      x: {dtype: $source, each: {from: -127, to: 127}}
  - name: cast_every_integer
    matrix:
      source: [int8, uint8, int16, uint16]
      target: [int8, uint8, int16, int32, int64]
  - name: cast_every_float32
    tags: [slow]
    matrix:
      source: [float32]
      target: [float16, bfloat16, float8_e4m3fn, float8_e5m2]
