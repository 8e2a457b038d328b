specrun: 1
description: Inputs on which `specrun hunt` found a framework wrong. The scripts in examples/faults show each without specrun.
tests:
  - name: mean_loss_of_many_rows
    description: The sum overflows float16, and the mean does not.
    inputs:
      x: {dtype: float16, shape: [8192, 1], fill: -8}
      target: {dtype: int64, shape: [8192], fill: 0}
    compute: nll_loss(x, target)

  - name: pool_of_a_large_volume
    inputs:
      x: {dtype: bfloat16, shape: [1, 1, 16, 16, 16], fill: 1}
    compute: adaptive_avg_pool3d(x, output_size=[1, 1, 2])

  - name: hardsigmoid_slope_in_float64
    inputs:
      x: {dtype: float64, values: [0]}
      dy: {dtype: float64, values: [1]}
    compute: vjp(hardsigmoid(x), [x], dy)

  - name: hardswish_of_a_large_value
    inputs:
      x: {dtype: float32, values: [2**126]}
    compute: hardswish(x)

  - name: mean_square_of_one_large_error
    description: One square overflows float16, and the mean does not.
    inputs:
      x: {dtype: float16, values: [0, 0]}
      target: {dtype: float16, values: [256, 0]}
    compute: mse_loss(x, target)

  - name: filter_gradient_of_a_depthwise_conv3d
    description: The two products nearly cancel, so it shows if one of them is rounded to float16.
    inputs:
      x: {dtype: float16, shape: [2, 2, 2, 1, 5], fill: 1.625}
      w: {dtype: float16, shape: [2, 2, 1, 1, 5], fill: 0}
      dy: {dtype: float16, shape: [2, 1, 1, 1, 5], fill: 1, put: {7: -1.30078125}}
    compute: vjp(conv3d(x, w, strides=[2, 1, 1], groups=5), [w], dy)

  - name: convolution_of_no_channels
    inputs:
      x: {dtype: float32, shape: [1, 3, 0], fill: 1}
      w: {dtype: float32, shape: [1, 0, 2], fill: 1}
    compute: conv1d(x, w)

  - name: group_norm_of_a_large_mean
    inputs:
      x: {dtype: float32, values: [[[4096, 4097]]]}
      scale: {dtype: float32, values: [1]}
      offset: {dtype: float32, values: [0]}
    compute: group_norm(x, groups=1, scale=scale, offset=offset)

  - name: max_pool_of_one_value
    matrix:
      value: {infinity: -inf, nan: nan}
    inputs:
      x: {dtype: float32, shape: [1, 1, 2], fill: $value}
    compute: max_pool1d(x, kernel_size=[2])

  - name: stable_order_of_ties
    inputs:
      x: {dtype: float32, shape: [7], fill: 0}
    compute: argsort(x, stable=true)

  - name: long_cumsum
    inputs:
      x: {dtype: bfloat16, shape: [1000], fill: 1}
    compute: cumsum(x, axis=0)

  - name: convolution_in_float64
    inputs:
      x: {dtype: float64, values: [[[2**24 + 1]]]}
      w: {dtype: float64, values: [[[1]]]}
    compute: conv1d(x, w)

  - name: unary
    matrix:
      point:
        erf_near_zero: {op: erf, x: 2**-20}
        exp_of_nan: {op: exp, x: nan}
        softplus_tail: {op: softplus, x: -20}
        sin_near_zero: {op: sin, x: -2**-30}
        sin_of_many_turns: {op: sin, x: 2**40}
        cbrt_of_infinity: {op: cbrt, x: -inf}
    inputs:
      x: {dtype: float32, values: [$point.x]}
    compute: $point.op(x)

  - name: binary
    matrix:
      point:
        fmod_of_a_large_quotient: {op: fmod, a: 2**26, b: 3}
        atan2_at_the_origin: {op: atan2, a: 0, b: 0}
        atan2_below_the_cut: {op: atan2, a: -0.0, b: -1}
        pow_of_a_negative_base: {op: pow, a: -2, b: 3}
    inputs:
      a: {dtype: float32, values: [$point.a]}
      b: {dtype: float32, values: [$point.b]}
    compute: $point.op(a, b)
