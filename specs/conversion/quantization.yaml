specrun: 1
defaults:
  matrix:
    dtype: [int8, uint8, int4, float8_e4m3fn]
    grain:
      per_tensor: {shape: [], axis: none, block: none}
      per_row: {shape: [6], axis: 0, block: none}
      per_column: {shape: [40], axis: 1, block: none}
      per_block: {shape: [6, 3], axis: 1, block: 16}
  inputs:
    scale: {dtype: float32, shape: $grain.shape, random: {uniform: [0.02, 0.2]}}
    zero: {dtype: $dtype, shape: $grain.shape, random: {integers: "[0, 0] if $dtype == float8_e4m3fn else [1, 5]"}}
tests:
  - name: quantize
    description: Some values are beyond the range, and must saturate.
    inputs:
      x: {dtype: float32, shape: [6, 40], random: {normal: [0, 3]}, put: {0: 1e4, 1: -1e4, 2: 1e30, -1: -1e30}}
    compute: quantize(x, scale, zero, $dtype, axis=$grain.axis, block=$grain.block)

  - name: quantize_ties
    description: Halves round to even, before the odd zero point is added.
    matrix:
      dtype: [int8, uint8]
      grain: {per_tensor: {shape: []}}
    inputs:
      x: {dtype: float32, arange: [-8, 8, 0.125]}
    compute: quantize(x, 0.25, 33, $dtype)

  - name: dequantize
    description: The difference from the zero point does not fit the dtype.
    inputs:
      x: {dtype: $dtype, shape: [6, 40], random: {uniform: [-130, 260]}}
    compute: dequantize(x, scale, zero, axis=$grain.axis, block=$grain.block)

  - name: quantize_16_bits
    description: The quotients hold every tie, and go beyond the range on both sides.
    matrix:
      dtype: [int8, uint8, float8_e4m3fn]
      grain: {per_tensor: {shape: []}}
      source: [float16, bfloat16]
      scale: [0.25, 0.046875]
    inputs:
      x: {dtype: $source, arange: [-40, 40, 0.125]}
    compute: quantize(x, $scale, 0, $dtype)

  - name: dequantize_to_16_bits
    matrix:
      result: [float16, bfloat16]
      dtype: [int8, float8_e4m3fn]
    inputs:
      x: {dtype: $dtype, shape: [6, 40], random: {uniform: [-100, 100]}}
      scale: {dtype: $result, shape: $grain.shape, random: {uniform: [0.02, 0.2]}}
    compute: dequantize(x, scale, zero, axis=$grain.axis, block=$grain.block)

  - name: block_quantize
    description: The last blocks along both axes are partial ones.
    matrix: &rectangles
      dtype: [int8, float8_e4m3fn]
      grain: {rectangles: {shape: [3, 3]}}
    inputs:
      x: {dtype: float32, shape: [20, 40], random: {normal: [0, 3]}}
    compute: block_quantize(x, scale, $dtype, block=[8, 16])

  - name: block_quantize_16_bits
    matrix: {<<: *rectangles, source: [float16, bfloat16]}
    inputs:
      x: {dtype: $source, shape: [20, 40], random: {normal: [0, 0.5]}}
    compute: block_quantize(x, scale, $dtype, block=[8, 16])

  - name: block_dequantize_to_16_bits
    matrix: {<<: *rectangles, result: [float16, bfloat16]}
    inputs:
      x: {dtype: $dtype, shape: [20, 40], random: {uniform: [-100, 100]}}
      scale: {dtype: $result, shape: $grain.shape, random: {uniform: [0.02, 0.2]}}
    compute: block_dequantize(x, scale, block=[8, 16])

  - name: block_dequantize
    matrix: *rectangles
    inputs:
      x: {dtype: $dtype, shape: [20, 40], random: {uniform: [-100, 100]}}
    compute: block_dequantize(x, scale, block=[8, 16])
