specrun: 1
description: Short programs that compilers and hand-written kernels fuse. A kernel can stand for each defined name.
define:
  add_rms_norm(x, residual, w): |
    h = x + residual
    y = rms_norm(h, w)
    return y, h
  swiglu(gate, up): silu(gate) * up
  linear_gelu(x, w, bias): gelu(x @ w + bias)
  soft_cross_entropy(logits, target): -sum(target * log_softmax(logits), axis=-1)
defaults:
  matrix:
    dtype: [float16, bfloat16, float32, float64]
    n: [33, 256]
  inputs:
    x: &rows {dtype: $dtype, shape: [9, $n], random: &normal {normal: [0, 1]}}
    other: *rows
    dy: *rows
    v: {dtype: $dtype, shape: [$n], random: *normal}
    w: &weights {dtype: $dtype, shape: [$n, $n], random: {normal: [0, $n ** -0.5]}}
tests:
  - name: add_rms_norm
    compute: y, h = add_rms_norm(x, other, v)

  - name: add_rms_norm_gradient
    compute: |
      y, h = add_rms_norm(x, other, v)
      dx, dv = vjp(y, [x, v], dy)

  - name: swiglu
    compute: swiglu(x, other)

  - name: swiglu_gradient
    compute: dgate, dup = vjp(swiglu(x, other), [x, other], dy)

  - name: linear_gelu
    compute: linear_gelu(x, w, v)

  - name: soft_cross_entropy
    inputs:
      other: {dtype: $dtype, shape: [9, $n], random: {uniform: [0, 2 / $n]}}
    compute: soft_cross_entropy(x, other)

  - name: matmul_and_relu_layers
    description: The worst case of four layers admits anything; the variance that is carried beside it does not.
    matrix:
      dtype: [float32, float64]
    inputs: {w1: *weights, w2: *weights, w3: *weights}
    compute: relu(relu(relu(x @ w) @ w1) @ w2) @ w3

  - name: multiply_and_add
    description: With or without contraction into an FMA.
    compute: x * other + v

  - name: subtract_mean_and_sum
    compute: sum(square(x - mean(x, axis=-1, keepdims=true)), axis=-1)

  - name: where_after_an_inexact_op
    description: Near the threshold either branch is right.
    compute: where(exp(x) > 1.5, floor(other * 3), other)

  - name: argmax_of_matmul
    compute: argmax(x @ w, axis=-1)
