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
