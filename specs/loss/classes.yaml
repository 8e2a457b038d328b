specrun: 1
description: nll_loss and cross_entropy.
defaults:
  matrix:
    op: [nll_loss, cross_entropy]
    dtype: [float16, bfloat16, float32, float64]
    reduction: [mean, sum, "'none'"]
  inputs:
    x: {dtype: $dtype, shape: [19, 33], random: &logits {normal: [-3, 2]}}
    target: {dtype: int64, shape: [19], random: &labels {integers: [0, 32]}, put: {0: 0, 1: -100, 2: 5, -1: 32}}
    weight: {dtype: $dtype, shape: [33], random: {uniform: [0.5, 2]}}
  compute: $op(x, target, reduction=$reduction)
tests:
  - name: plain

  - name: weights
    description: A mean is divided by the weights of the targets that count.
    compute: $op(x, target, weight, reduction=$reduction)

  - name: ignored_class
    inputs:
      target: {dtype: int64, shape: [19], random: *labels, put: {0: 5, 2: 5}}
    compute: $op(x, target, reduction=$reduction, ignore_index=5)

  - name: smoothed
    matrix: {op: [cross_entropy]}
    compute: cross_entropy(x, target, reduction=$reduction, label_smoothing=0.1)

  - name: images
    inputs:
      x: {dtype: $dtype, shape: [2, 33, 3, 5], random: *logits}
      target: {dtype: int64, shape: [2, 3, 5], random: *labels}

  - name: many_rows
    description: The sum, 65,536, is beyond float16, but the mean is 8.
    matrix: {op: [nll_loss], dtype: [float16, bfloat16, float32], reduction: [mean]}
    inputs:
      x: {dtype: $dtype, shape: [8192, 2], fill: -8}
      target: {dtype: int64, shape: [8192], random: {integers: [0, 1]}}

  - name: vocabulary
    matrix: {op: [cross_entropy], dtype: [bfloat16, float32], reduction: ["'none'"], classes: [32000, 128256]}
    inputs:
      x: {dtype: $dtype, shape: [2, $classes], random: *logits}
      target: {dtype: int64, values: [7, $classes - 1]}

  - name: masked_classes
    matrix: {op: [cross_entropy], reduction: ["'none'"]}
    inputs:
      x: {dtype: $dtype, shape: [3, 33], random: {normal: [100, 3]}, put: {1: -inf, 33: -inf, -2: -inf}}
      target: {dtype: int64, values: [0, 5, 32]}

  - name: gradient
    matrix: {reduction: [mean, sum]}
    inputs:
      dy: {dtype: $dtype, values: 1.5}
    compute: vjp($op(x, target, reduction=$reduction), [x], dy)
