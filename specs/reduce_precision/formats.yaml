specrun: 1
description: reduce_precision to other widths, and within other dtypes.
tests:
  - name: reduce_precision
    matrix:
      dtype: [float16, bfloat16, float32, float64]
      bits: {e4m3: [4, 3], e5m2: [5, 2], e8m7: [8, 7], e2m1: [2, 1], e5m0: [5, 0]}
      values:
        special: {dtype: $dtype, each: special}
        ties: {dtype: $dtype, arange: [0, 4, 1 / 64], both_signs: true}
        random: {dtype: $dtype, shape: [512], random: {log_uniform: [1e-4, 6e4]}, both_signs: true}
    inputs: {x: $values}
    compute: reduce_precision(x, $bits[0], $bits[1])
