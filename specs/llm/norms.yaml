specrun: 1
description: The fused norms and gated activations of a transformer. Bind a kernel to a defined name.
define:
  fused_add_rms_norm(x, residual, weight, epsilon): |
    total = x + residual
    y = rms_norm(total, weight, epsilon)
    return y, total
  fused_add_layer_norm(x, residual, weight, bias, epsilon): |
    total = x + residual
    y = layer_norm(total, weight, bias, epsilon)
    return y, total
  gemma_rms_norm(x, weight, epsilon): rms_norm(x, weight + 1, epsilon)
  silu_and_mul(x): |
    half = x.shape[-1] // 2
    return silu(x[..., :half]) * x[..., half:]
  gelu_and_mul(x): |
    half = x.shape[-1] // 2
    return gelu(x[..., :half]) * x[..., half:]
  gelu_tanh_and_mul(x): |
    half = x.shape[-1] // 2
    return gelu(x[..., :half], approximate=true) * x[..., half:]
defaults:
  matrix:
    dtype: [float16, bfloat16]
    size: [[1, 8192], [3, 4096], [17, 776]]
  inputs:
    x: &rows {dtype: $dtype, shape: $size, random: &normal {normal: [0, 1]}}
    residual: *rows
    dy: *rows
    weight: {dtype: $dtype, shape: "$size[1:]", random: {normal: [1, 0.2]}}
    bias: {dtype: $dtype, shape: "$size[1:]", random: *normal}
tests:
  - name: fused_add_rms_norm
    compute: y, total = fused_add_rms_norm(x, residual, weight, 1e-6)

  - name: fused_add_rms_norm_gradient
    matrix: {size: [[17, 776]]}
    compute: |
      y, _ = fused_add_rms_norm(x, residual, weight, 1e-6)
      dx, dweight = vjp(y, [x, weight], dy)

  - name: fused_add_layer_norm
    compute: y, total = fused_add_layer_norm(x, residual, weight, bias, 1e-5)

  - name: gemma_rms_norm
    compute: gemma_rms_norm(x, weight, 1e-6)

  - name: gated
    matrix: {op: [silu_and_mul, gelu_and_mul, gelu_tanh_and_mul]}
    compute: $op(x)

  - name: gated_gradient
    matrix: {op: [silu_and_mul], size: [[17, 776]]}
    compute: vjp($op(x), [x], dy[:, :388])
