specrun: 1
description: Batch normalisation of bfloat16 constants with the features on axis 2, under XLA's either-bound rule.
tests:
  - name: batch_norm_training
    inputs:
      x: {dtype: bfloat16, shape: [2, 2, 2, 1], values: [1, 2, 3, 4, 5, 6, 7, 8], constant: true}
      scale: {dtype: bfloat16, values: [2, 3], constant: true}
      offset: {dtype: bfloat16, values: [1, 2], constant: true}
    compute: y, mean, var = batch_norm_training(x, scale, offset, epsilon=0.001, feature_axis=2)
    expect:
      - output: y
        close: {to: {values: [-1.6875, -2.04, 0.105, 0.66, 1.89, 3.35, 3.7, 6.04]}, atol: 0.01, rtol: 0.02, rule: either}
      - output: mean
        close: {to: {values: [4, 5]}, atol: 0.01, rtol: 0.02, rule: either}
      - output: var
        close: {to: {values: [5, 5]}, atol: 0.01, rtol: 0.02, rule: either}

  - name: batch_norm_grad
    inputs:
      x: {dtype: bfloat16, shape: [2, 2, 2, 1], fill: 0, constant: true}
      scale: {dtype: bfloat16, values: [1, 1], constant: true}
      mean: {dtype: bfloat16, values: [0, 0], constant: true}
      var: {dtype: bfloat16, values: [1, 1], constant: true}
      grad: {dtype: bfloat16, shape: [2, 2, 2, 1], values: [1, 2, 3, 4, 5, 6, 7, 8], constant: true}
    compute: dx, dscale, doffset = batch_norm_grad(x, scale, mean, var, grad, epsilon=0, feature_axis=2)
    expect:
      - output: dx
        close: {to: {values: [-3, -3, -1, -1, 1, 1, 3, 3]}, atol: 0.01, rule: either}
      - output: dscale
        close: {to: {values: [0, 0]}, atol: 0.01, rule: either}
      - output: doffset
        close: {to: {values: [16, 20]}, atol: 0.01, rule: either}
