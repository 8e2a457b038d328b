specrun: 1
description: >
  conv2d and its two gradients, with 1 + 2**-12 as the first operand and 1 as the second.
  TF32 drops the 2**-12, which makes every result too small by 2.4e-4.
defaults:
  matrix:
    op:
      conv2d: {first: $size.image, second: $size.filter, call: "conv2d(a, b, padding=SAME)"}
      conv2d_backprop_input:
        first: $size.filter
        second: $size.image
        call: conv2d_backprop_input(a, b, $size.image, padding=SAME)
      conv2d_backprop_filter:
        first: $size.image
        second: $size.image
        call: conv2d_backprop_filter(a, b, $size.filter, padding=SAME)
    size:
      long: {image: [16, 40, 40, 64], filter: [3, 3, 64, 64]}
  inputs:
    a: {dtype: float32, shape: $op.first, fill: 1 + 2**-12}
    b: {dtype: float32, shape: $op.second, fill: 1}
  compute: $op.call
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

  - name: tf32_on
    mode: {precision: tf32}
    expect:
      - close: {rtol: 2**-10}  # The spacing of TF32 at 1.
      - ir: {lacks: operand_precision}
        when: {backend: jax}

  - name: tf32_on_is_accurate
    tags: [slow]
    mode: {precision: tf32}

  - name: tf32_on_is_not_close
    requires: {compute_capability: ">=8.0", features: tf32}
    mode: {precision: tf32}
    expect:
      - not_close: {rtol: 1e-5, atol: 1e-5}

  - name: short_sum
    description: >
      The tolerance for x86 above is wider than the error of TF32, and a correct sum of 25,600 terms can be as wrong.
      These sums have at most 576 terms, so float32 holds every partial sum exactly. TF32 is only permitted,
      and left to itself cuDNN takes a float32 algorithm for the input's gradient at this size.
    matrix:
      size:
        short: {image: [2, 16, 16, 64], filter: [3, 3, 64, 64]}
      precision: [ieee, tf32]
    mode: {precision: $precision, deterministic: true}
    expect:
      - close: {rtol: 1e-5, atol: 1e-5}
        when: {if: $precision == ieee}
      - not_close: {rtol: 1e-5, atol: 1e-5}
        when: {if: $precision == tf32, features: tf32}
