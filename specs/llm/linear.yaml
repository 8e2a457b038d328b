specrun: 1
description: Quantized and fused linear layers, routing and losses. Bind a kernel to a defined name.
define:
  quantize_per_token_int8(x): |
    wide = cast(x, float32)
    scale = max(abs(wide), axis=1) / 127
    return quantize(wide, scale, 0, int8, axis=0), scale
  # Eight weights along K are packed into each int32, and each group of weights has a scale and a zero point.
  w4a16_linear(x, packed, scales, zeros): |
    group = x.shape[-1] // scales.shape[0]
    weights = (unpack(packed, uint4, x.dtype, axis=0) - repeat(zeros, group, axis=0)) * repeat(scales, group, axis=0)
    return x @ weights
  w8a8_linear(x, weights, x_scale, weight_scale, bias): |
    product = may_cast(cast(matmul(x, weights, out_dtype=int32), float64), float32)
    return may_cast(product * x_scale[:, none] * weight_scale, bias.dtype) + bias
  topk_softmax(logits, k): |
    weights, experts = topk(softmax(cast(logits, float32)), k)
    return weights / sum(weights, -1, true), experts
  # up is [expert, 2 · inner, hidden] with the gate first, and down is [expert, hidden, inner].
  fused_experts(x, up, down, weights, experts): |
    both = einsum("th,tkih->tki", x, up[experts])
    inner = down.shape[2]
    y = einsum("tki,tkhi->tkh", silu(both[..., :inner]) * both[..., inner:], down[experts])
    return sum(y * may_cast(weights, x.dtype)[..., none], axis=1)
  linear_cross_entropy(x, weights, target): |
    logits = matmul(x, weights, transpose_b=true)
    return cross_entropy(may_cast(logits, float32), target, reduction="none")
defaults:
  matrix:
    dtype: [float16, bfloat16]
  inputs:
    x: {dtype: $dtype, shape: [17, 256], random: &normal {normal: [0, 1]}}
tests:
  - name: quantize_per_token_int8
    compute: quantized, scale = quantize_per_token_int8(x)

  - name: w4a16_linear
    matrix: {tokens: [1, 17]}
    inputs:
      packed: {dtype: int32, shape: [32, 136], random: bits}
      scales: {dtype: $dtype, shape: [2, 136], random: &scales {log_uniform: [2**-8, 2**-5]}}
      zeros: {dtype: $dtype, shape: [2, 136], random: {integers: [6, 9]}}
    compute: w4a16_linear(x[:$tokens], packed, scales, zeros)

  - name: w8a8_linear
    inputs:
      x: {dtype: int8, shape: [17, 256], random: bits}
      weights: {dtype: int8, shape: [256, 136], random: bits, layout: transposed}
      x_scale: {dtype: float32, shape: [17], random: *scales}
      weight_scale: {dtype: float32, shape: [136], random: *scales}
      bias: {dtype: $dtype, shape: [136], random: *normal}
    compute: w8a8_linear(x, weights, x_scale, weight_scale, bias)

  - name: topk_softmax
    matrix: {routing: [[8, 2], [256, 8]]}
    compute: weights, experts = topk_softmax(x[:, :$routing[0]], $routing[1])

  - name: fused_experts
    inputs:
      up: {dtype: $dtype, shape: [8, 64, 64], random: &small {normal: [0, 0.125]}}
      down: {dtype: $dtype, shape: [8, 64, 32], random: *small}
      weights: {dtype: float32, shape: [17, 2], random: {uniform: [0.2, 0.8]}}
      experts: {dtype: int32, shape: [17, 2], values: "[0, 7, 3, 1, 7, 2, 5, 0] * 4 + [6, 3]"}
    compute: fused_experts(x[:, :64], up, down, weights, experts)

  - name: linear_cross_entropy
    inputs: &head
      weights: {dtype: $dtype, shape: [259, 256], random: *small}
      target: {dtype: int64, shape: [17], random: {integers: [0, 258]}, put: {1: -100, -1: 258}}
      dy: {dtype: float32, shape: [17], random: {uniform: [0.5, 2]}}
    compute: linear_cross_entropy(x, weights, target)

  - name: linear_cross_entropy_gradient
    matrix: {dtype: [bfloat16]}
    inputs: *head
    compute: dx, dweights = vjp(linear_cross_entropy(x, weights, target), [x, weights], dy)
