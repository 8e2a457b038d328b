specrun: 1
description: >
  1 + 2**-12 needs more mantissa bits than TF32 has, so a product of it shows whether TF32 was used:
  the result is then too small by 2.4e-4.
defaults:
  matrix:
    form: {matmul: [1024, 1024], batched_matmul: [2, 1024, 1024]}
  inputs:
    a: {dtype: float32, shape: $form, fill: 1 + 2**-12}
    b: {dtype: float32, shape: $form, fill: 1}
  compute: matmul(a, b)
tests:
  - name: tf32_off
    mode: {precision: ieee}
    expect:
      - close: {rtol: 3e-4, atol: 1e-5}
        when: &x86_cpu {device: cpu, arch: x86_64}
      - close: {rtol: 1e-5, atol: 1e-5}
        unless: *x86_cpu
      - ir: {contains: "operand_precision={highest,highest}"}
        when: {backend: jax}
      - accurate

  - name: tf32_on
    mode: {precision: tf32}
    expect:
      - accurate
      - ir: {lacks: operand_precision}
        when: {backend: jax}

  - name: tf32_on_is_not_close
    requires: {compute_capability: ">=8.0", features: tf32}
    mode: {precision: tf32}
    expect:
      - not_close: {rtol: 1e-5, atol: 1e-5}

  - name: short_sum
    description: The tolerance for x86 above is wider than the error of TF32. On 64 terms, 1e-5 holds everywhere.
    matrix:
      form: {matmul: [64, 64], batched_matmul: [2, 64, 64]}
      precision: [ieee, tf32]
    mode: {precision: $precision}
    expect:
      - close: {rtol: 1e-5, atol: 1e-5}
        when: {if: $precision == ieee}
      - not_close: {rtol: 1e-5, atol: 1e-5}
        when: {if: $precision == tf32, features: tf32}
