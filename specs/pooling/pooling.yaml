specrun: 1
description: Max and average pooling, with fixed and adaptive windows.
defaults:
  matrix:
    op: [max_pool2d, avg_pool2d]
    dtype: [float16, bfloat16, float32, float64]
  inputs:
    x: {dtype: $dtype, shape: [2, 5, 11, 14], random: &normal {normal: [0, 1]}}
  compute: $op(x, 3, 2, 1)
tests:
  - name: geometry
    description: All values are negative, so that padding must not count as zero in a maximum.
    matrix:
      form:
        tiled: {kernel_size: 2}
        overlapping: {kernel_size: 3, stride: 2, padding: 1}
        oblong: {kernel_size: [2, 5], stride: [1, 3], padding: [1, 2]}
        ceil_mode: {kernel_size: 3, stride: 3, ceil_mode: true}
        ceil_mode_padded: {kernel_size: 3, stride: 2, padding: 1, ceil_mode: true}
        ceil_mode_drops_a_window: {kernel_size: 2, stride: 2, padding: 1, ceil_mode: true}
        whole: {kernel_size: [11, 14]}
    inputs:
      x: {dtype: $dtype, shape: [2, 5, 11, 14], random: {uniform: [-4, -1]}}
    compute: $op(x, **$form)

  - name: dilated
    matrix: {op: [max_pool2d]}
    compute: max_pool2d(x, 3, 2, 1, dilation=2)

  - name: divisor
    matrix:
      op: [avg_pool2d]
      form: {without_padding: {count_include_pad: false}, override: {divisor_override: 5}}
      ceil_mode: [false, true]
    compute: avg_pool2d(x, 3, 2, 1, ceil_mode=$ceil_mode, **$form)

  - name: adaptive
    matrix:
      op: [adaptive_max_pool2d, adaptive_avg_pool2d]
      size: [[1, 1], [4, 7], [5, 3], [13, 14]]
    compute: $op(x, $size)

  - name: other_ranks
    matrix:
      op: [max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d,
           max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d]
    inputs:
      x:
        dtype: $dtype
        shape: "[2, 3, 67] if $op in [max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d] else [2, 3, 7, 8, 10]"
        random: {uniform: [0.5, 2]}
    compute: $op(x, 3)

  - name: nan
    inputs:
      x: {dtype: $dtype, shape: [2, 5, 11, 14], random: *normal, put: {0: nan, 400: nan, 777: -inf, -1: nan}}

  - name: layout
    matrix: {layout: {transposed: transposed, strided: strided, offset: offset, channels_last: [0, 2, 3, 1]}}
    inputs:
      x: {dtype: $dtype, shape: [2, 19, 7, 6], random: *normal, layout: $layout}

  - name: large_sum
    description: A window's sum is beyond float16, and far beyond where a 16-bit accumulator stops growing.
    matrix: {op: [avg_pool2d, adaptive_avg_pool2d], dtype: [float16, bfloat16]}
    inputs:
      x: {dtype: $dtype, shape: [1, 4, 56, 56], random: {uniform: [20, 40]}}
    compute: $op(x, 28 if $op == avg_pool2d else 1)

  - name: gradient
    description: Of equal maxima, the first gets the gradient.
    matrix: {op: [max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d]}
    inputs:
      x: {dtype: $dtype, shape: [2, 5, 11, 14], random: {integers: [0, 9]}}
      dy: {dtype: $dtype, shape: [2, 5, 6, 7], random: {integers: [-4, 4]}}
    compute: vjp($op(x, 3, 2, 1) if $op in [max_pool2d, avg_pool2d] else $op(x, [6, 7]), [x], dy)

  - name: gradient_of_other_ranks
    description: The windows overlap, so an element's gradient is a sum, which a kernel may keep in the dtype.
    matrix:
      op: [max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d,
           max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d]
      dtype: [float16, bfloat16, float32]
      rank: ["1 if $op in [max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d] else 3"]
    inputs:
      x: {dtype: $dtype, shape: "[2, 3] + [7] * $rank", random: *normal}
      dy: {dtype: $dtype, shape: "[2, 3] + [5] * $rank", random: *normal}
    compute: |
      y = $op(x, 3, 1) if $op in [max_pool1d, avg_pool1d, max_pool3d, avg_pool3d] else $op(x, 5)
      dx = vjp(y, [x], dy)
