specrun: 1
description: Products of narrow operands into a wider result, with and without scales.
defaults:
  matrix:
    formats:
      e4m3: &e4m3 {a: float8_e4m3fn, b: float8_e4m3fn}
      e5m2: {a: float8_e5m2, b: float8_e5m2}
      e4m3_by_e5m2: {a: float8_e4m3fn, b: float8_e5m2}
      e2m3: &e2m3 {a: float6_e2m3fn, b: float6_e2m3fn}
      e2m1: &e2m1 {a: float4_e2m1fn, b: float4_e2m1fn}
    out: [bfloat16, float32]
    k: [32, 96, 1024]
    data: {integers: {integers: [-2, 2]}, normal: {normal: [0, 1]}}
  inputs:
    a: {dtype: $formats.a, shape: [16, $k], random: $data}
    b: {dtype: $formats.b, shape: [$k, 32], random: $data, layout: transposed}
tests:
  - name: matmul
    compute: matmul(a, b, out_dtype=$out)

  - name: matmul_from_16_bits
    matrix:
      formats: {float16: {a: float16, b: float16}, bfloat16: {a: bfloat16, b: bfloat16}}
      out: [float32]
    compute: matmul(a, b, out_dtype=$out)

  - name: matmul_of_integers
    matrix:
      formats: {int8: {a: int8, b: int8}, uint8_by_int8: {a: uint8, b: int8}, int4: {a: int4, b: int4}}
      out: [int32]
      data: {whole_range: bits}
    compute: matmul(a, b, out_dtype=$out)

  - name: scaled_matmul
    matrix:
      scales:
        per_tensor: {a: [], b: []}
        per_row: {a: [16, 1], b: [1, 32]}
    inputs:
      scale_a: {dtype: float32, shape: $scales.a, random: &scales {log_uniform: [2**-4, 2**4]}}
      scale_b: {dtype: float32, shape: $scales.b, random: *scales}
    compute: scaled_matmul(a, b, scale_a, scale_b, out_dtype=$out)

  - name: scaled_matmul_by_blocks
    description: The last block of 40 terms is a partial one.
    matrix:
      formats: {e4m3: *e4m3, e2m3: *e2m3, e2m1: *e2m1}
      k: [40, 256]
      scales:
        mx: {dtype: float8_e8m0fnu, block: 32}
        fine: {dtype: float8_e4m3fn, block: 16}
        coarse: {dtype: float32, block: 128}
    inputs:
      scale_a: {dtype: $scales.dtype, shape: [16, -(-$k // $scales.block)], random: *scales}
      scale_b: {dtype: $scales.dtype, shape: [-(-$k // $scales.block), 32], random: *scales}
    compute: scaled_matmul(a, b, scale_a, scale_b, block=$scales.block, out_dtype=$out)

  - name: scaled_matmul_of_a_large_sum
    description: The sum is beyond float16 until it is scaled.
    matrix:
      formats: {e4m3: *e4m3}
      out: [float16]
      k: [1024]
      data: {whole_range: {uniform: [-448, 448]}}
    compute: scaled_matmul(a, b, 0.003, 0.007, out_dtype=$out)

  - name: block_scaled_matmul
    description: Activations have a scale for each 128 terms of a row, and weights one for each square of 128.
    matrix:
      formats: {e4m3: *e4m3}
      k: [200, 384]
    inputs:
      b: {dtype: $formats.b, shape: [$k, 272], random: $data, layout: transposed}
      scale_a: {dtype: float32, shape: [16, -(-$k // 128)], random: *scales}
      scale_b: {dtype: float32, shape: [-(-$k // 128), 3], random: *scales}
    compute: block_scaled_matmul(a, b, scale_a, scale_b, out_dtype=$out)
