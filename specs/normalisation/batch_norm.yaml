specrun: 1
description: Batch normalisation in training and inference, and its gradient.
defaults:
  matrix:
    op:
      batch_norm_training: batch_norm_training(x, scale, offset, 1e-3, $form.axis)
      batch_norm_inference: batch_norm_inference(x, scale, offset, mean, var, 1e-3, $form.axis)
      batch_norm_grad: batch_norm_grad(x, scale, mean, var, grad, 1e-3, $form.axis)
    dtype: [float16, bfloat16, float32, float64]
    form:
      channels_first: &channels_first {shape: [3, 5, 4, 7], axis: 1, features: [5]}
  inputs:
    x: {dtype: $dtype, shape: $form.shape, random: &data {normal: [1, 2]}}
    grad: {dtype: $dtype, shape: $form.shape, random: &slopes {normal: [0.5, 1]}}
    scale: {dtype: $dtype, shape: $form.features, random: {uniform: [0.5, 2]}}
    offset: {dtype: $dtype, shape: $form.features, random: {normal: [0, 1]}}
    mean: {dtype: $dtype, shape: $form.features, random: {normal: [1, 0.1]}}
    var: {dtype: $dtype, shape: $form.features, random: {uniform: [3, 5]}}
  compute: $op
tests:
  - name: shape
    matrix:
      form:
        channels_first: *channels_first
        channels_last: {shape: [3, 4, 5, 33], axis: 3, features: [33]}
        matrix: {shape: [17, 8], axis: 1, features: [8]}
        one_feature: {shape: [7, 1, 9], axis: 1, features: [1]}
        long: {shape: [4, 2, 33, 33], axis: 1, features: [2]}

  - name: layout
    description: Axes of size 1 make one array count as stored in several ways.
    matrix:
      form:
        channels_first: *channels_first
        thin: {shape: [3, 5, 4, 1], axis: 1, features: [5]}
      operand: [x, grad]
      layout: [strided, offset, [0, 2, 3, 1], [0, 2, 1, 3], [0, 1, 3, 2]]
    exclude: $operand == grad and $op != batch_norm_grad
    inputs:
      x: {dtype: $dtype, shape: $form.shape, random: *data, layout: $layout if $operand == x else contiguous}
      grad: {dtype: $dtype, shape: $form.shape, random: *slopes, layout: $layout if $operand == grad else contiguous}

  - name: large_mean
    description: The one-pass variance, E[x²] − E[x]², cancels.
    matrix:
      op: {batch_norm_training: "batch_norm_training(x, scale, offset, 1e-5, 1)"}
      dtype: [float32, float64]
      mean: [100, 3000]
    inputs:
      x: {dtype: $dtype, shape: $form.shape, random: {normal: [$mean, 1]}}

  - name: small_variance
    description: It matters that epsilon is added under the root.
    inputs:
      x: {dtype: $dtype, shape: $form.shape, random: {normal: [0, 0.03]}}
      mean: {dtype: $dtype, shape: $form.features, fill: 0}
      var: {dtype: $dtype, shape: $form.features, fill: 1e-3}

  - name: nan
    inputs:
      x: {dtype: $dtype, shape: $form.shape, random: *data, put: {0: nan, 210: nan, -1: nan}}

  - name: wider_parameters
    matrix:
      dtype: [float16, bfloat16]
    inputs:
      scale: {dtype: float32, shape: $form.features, random: {uniform: [0.5, 2]}}
      offset: {dtype: float32, shape: $form.features, random: {normal: [0, 1]}}
      mean: {dtype: float32, shape: $form.features, random: {normal: [1, 0.1]}}
      var: {dtype: float32, shape: $form.features, random: {uniform: [3, 5]}}

  - name: gradient
    matrix:
      op: [batch_norm_training]
    compute: |
      y, _, _ = batch_norm_training(x, scale, offset, 1e-3, $form.axis)
      dx, dscale, doffset = vjp(y, [x, scale, offset], grad)

  - name: gradient_in_inference
    matrix:
      op: [batch_norm_inference]
    compute: |
      y = batch_norm_inference(x, scale, offset, mean, var, 1e-3, $form.axis)
      dx, dscale, doffset = vjp(y, [x, scale, offset], grad)
