specrun: 1
defaults:
  matrix:
    dtype: [float16, bfloat16, float32, float64]
    mode:
      nearest: {mode: nearest}
      nearest_exact: {mode: nearest-exact}
      bilinear: {mode: bilinear}
      bilinear_aligned: {mode: bilinear, align_corners: true}
      bicubic: {mode: bicubic}
  inputs:
    x: {dtype: $dtype, shape: [2, 3, 7, 10], random: &data {normal: [1, 1]}}
tests:
  - name: interpolate_sizes
    matrix:
      target:
        doubled: {scale_factor: 2}
        halved: {scale_factor: 0.5}
        fractional: {scale_factor: [1.75, 1.25]}
        larger: {size: [16, 13]}
        smaller: {size: [3, 7]}
        one: {size: 1}
    compute: interpolate(x, **$target, **$mode)

  - name: interpolate_unchanged_axis
    description: An axis whose size the scale does not change is left alone, so the column [5, 7] gives [5, 5, 7, 7].
    matrix: {mode: [nearest]}
    inputs:
      x: {dtype: $dtype, shape: [1, 1, 2, 1], values: [5, 7]}
    compute: interpolate(x, scale_factor=[1.25, 2], mode=$mode)

  - name: interpolate_other_ranks
    matrix:
      mode: [nearest, linear, trilinear]
    inputs:
      x: {dtype: $dtype, shape: "[2, 3, 33] if $mode == linear else [1, 2, 4, 5, 6]", random: *data}
    compute: interpolate(x, scale_factor=1.5, mode=$mode)

  - name: interpolate_long_axis
    description: Positions beyond 2,048 do not fit a 16-bit float.
    matrix:
      mode: [nearest, linear]
    inputs:
      x: {dtype: $dtype, shape: [1, 1, 4099], random: *data}
    compute: interpolate(x, size=8198, mode=$mode)

  - name: interpolate_channels_last
    inputs:
      x: {dtype: $dtype, shape: [2, 19, 5, 6], random: *data, layout: [0, 2, 3, 1]}
    compute: interpolate(x, size=[8, 11], **$mode)

  - name: interpolate_gradient
    inputs:
      dy: {dtype: $dtype, shape: [2, 3, 14, 20], random: *data}
    compute: vjp(interpolate(x, scale_factor=2, **$mode), [x], dy)
