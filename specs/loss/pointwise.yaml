specrun: 1
description: The losses that compare each element with its target.
defaults:
  matrix:
    op: [mse_loss, l1_loss, huber_loss, smooth_l1_loss, binary_cross_entropy, binary_cross_entropy_with_logits, kl_div]
    dtype: [float16, bfloat16, float32, float64]
  inputs:
    x: {dtype: $dtype, shape: [5, 19], random: &data {uniform: "[0.05, 0.95] if $op == binary_cross_entropy else [-4, 1]"}}
    target: {dtype: $dtype, shape: [5, 19], random: &share {uniform: [0, 1]}, put: {0: 0, 1: 1}}
    weight: {dtype: $dtype, shape: [19], random: {uniform: [0.5, 2]}}
tests:
  - name: reduction
    matrix: {reduction: [mean, sum, "'none'"]}
    compute: $op(x, target, reduction=$reduction)

  - name: large_sum
    description: The sum is beyond float16, and the mean is not.
    matrix: {op: [mse_loss, l1_loss, smooth_l1_loss, binary_cross_entropy_with_logits], dtype: [float16, bfloat16]}
    inputs:
      x: {dtype: $dtype, shape: [4099], random: {uniform: [40, 60]}}
      target: {dtype: $dtype, shape: [4099], random: *share}
    compute: $op(x, target)

  - name: options
    matrix:
      op:
        huber_loss: huber_loss(x, target, "none", delta=2)
        smooth_l1_loss: smooth_l1_loss(x, target, "none", beta=0.5)
        binary_cross_entropy_with_logits: binary_cross_entropy_with_logits(x, target, weight, "none", weight)
        kl_div_batchmean: kl_div(x, target, "batchmean")
        kl_div_log_target: kl_div(x, target, "none", log_target=true)
    compute: $op

  - name: certain_and_wrong
    description: Probabilities of 0 and 1 give a loss of 100, and large logits one of their own size.
    matrix: {op: [binary_cross_entropy, binary_cross_entropy_with_logits]}
    inputs:
      x: {dtype: $dtype, values: "[0, 1] * 9 if $op == binary_cross_entropy else [-200, 200] * 9"}
      target: {dtype: $dtype, values: "[1, 0] * 9"}
    compute: $op(x, target, reduction="none")

  - name: gradient
    inputs:
      dy: {dtype: $dtype, values: 1.5}
    compute: vjp($op(x, target), [x], dy)
