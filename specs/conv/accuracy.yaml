specrun: 1
description: Convolutions and their gradients, judged without a tolerance. Formats are NHWC and HWIO unless stated.
defaults:
  matrix:
    op:
      conv2d: conv2d(x, w, **$form.settings)
      conv2d_backprop_input: conv2d_backprop_input(w, grad, $form.x, **$form.settings)
      conv2d_backprop_filter: conv2d_backprop_filter(x, grad, $form.w, **$form.settings)
    dtype: [float16, bfloat16, float32, float64]
    form:
      same: &same {x: [2, 9, 7, 5], w: [3, 3, 5, 6], y: [2, 9, 7, 6], settings: {padding: SAME}}
    data: {integers: &whole {integers: [-2, 2]}}
  inputs:
    x: {dtype: $dtype, shape: $form.x, random: $data}
    w: {dtype: $dtype, shape: $form.w, random: $data}
    grad: {dtype: $dtype, shape: $form.y, random: $data}
  compute: $op
tests:
  - name: geometry
    description: Sums of small integers are exact, so any misplaced tap shows.
    matrix:
      form:
        valid: &valid {x: [2, 9, 7, 5], w: [3, 2, 5, 6], y: [2, 7, 6, 6], settings: {padding: VALID}}
        same: *same
        same_with_even_filter: {x: [1, 6, 7, 3], w: [2, 4, 3, 4], y: [1, 6, 7, 4], settings: {padding: SAME}}
        pointwise: {x: [3, 5, 4, 33], w: [1, 1, 33, 17], y: [3, 5, 4, 17], settings: {strides: 1}}
        strided: {x: [2, 10, 11, 3], w: [3, 3, 3, 8], y: [2, 5, 4, 8], settings: {strides: [2, 3], padding: SAME}}
        stride_leaves_a_rest: {x: [1, 8, 8, 2], w: [3, 3, 2, 4], y: [1, 3, 3, 4], settings: {strides: 2}}
        dilated: {x: [1, 11, 12, 4], w: [3, 2, 4, 3], y: [1, 7, 9, 3], settings: {dilations: [2, 3]}}
        uneven_padding: {x: [1, 5, 6, 3], w: [3, 3, 3, 2], y: [1, 5, 8, 2], settings: {padding: [[0, 2], [3, 1]]}}
        grouped: {x: [2, 6, 5, 12], w: [3, 3, 4, 6], y: [2, 4, 3, 6], settings: {groups: 3}}
        depthwise: {x: [2, 7, 6, 17], w: [3, 3, 1, 17], y: [2, 7, 6, 17], settings: {groups: 17, padding: SAME}}
        filter_as_large_as_input: {x: [2, 5, 4, 7], w: [5, 4, 7, 3], y: [2, 1, 1, 3], settings: {strides: 1}}
        channels_first:
          {x: [2, 5, 9, 7], w: [6, 5, 3, 2], y: [2, 6, 7, 6], settings: {data_format: NCHW, filter_format: OIHW}}
        no_batch: {x: [0, 5, 5, 3], w: [3, 3, 3, 2], y: [0, 3, 3, 2], settings: {strides: 1}}

  - name: random
    matrix:
      form:
        same: *same
        wide: {x: [2, 12, 12, 64], w: [3, 3, 64, 32], y: [2, 12, 12, 32], settings: {padding: SAME}}
      data: {normal: {normal: [0, 1]}, positive: {uniform: [0, 1]}}

  - name: layout
    matrix:
      operand: [first, second]
      layout: [transposed, strided, offset, [0, 3, 1, 2]]
    inputs:
      x: {dtype: $dtype, shape: $form.x, random: $data, layout: $layout if $operand == first else contiguous}
      w:
        dtype: $dtype
        shape: $form.w
        random: $data
        layout: $layout if ($operand == second) == ($op == conv2d) else contiguous
      grad: {dtype: $dtype, shape: $form.y, random: $data, layout: $layout if $operand == second else contiguous}

  - name: nan
    description: A NaN reaches the results whose windows hold it, and no others.
    matrix:
      op: {conv2d: "conv2d(x, w)"}
      form: {valid: *valid}
    inputs:
      x: {dtype: $dtype, shape: $form.x, random: $data, put: {0: nan, 157: nan, -1: nan}}
    expect:
      - accurate: {algorithm: direct}

  - name: other_ranks
    matrix:
      op:
        conv1d: conv1d(x, w, **$settings)
        conv1d_backprop_input: conv1d_backprop_input(w, grad, $form.x, **$settings)
        conv1d_backprop_filter: conv1d_backprop_filter(x, grad, $form.w, **$settings)
        conv3d: conv3d(x, w, **$settings)
        conv3d_backprop_input: conv3d_backprop_input(w, grad, $form.x, **$settings)
        conv3d_backprop_filter: conv3d_backprop_filter(x, grad, $form.w, **$settings)
      form:
        line: {x: [2, 33, 5], w: [4, 5, 7], y: [2, 33, 7], halved: [2, 17, 7]}
        volume: {x: [2, 5, 6, 7, 5], w: [3, 2, 3, 5, 7], y: [2, 5, 6, 7, 7], halved: [2, 3, 3, 4, 7]}
      settings:
        plain: {padding: SAME}
        strided: {strides: 2, padding: SAME}
        dilated: {dilations: 2, padding: SAME}
    exclude: ($form == line) != ($op in [conv1d, conv1d_backprop_input, conv1d_backprop_filter])
    inputs:
      grad: {dtype: $dtype, shape: $form.halved if $settings == strided else $form.y, random: $data}

  - name: gradient
    matrix:
      op: [conv2d]
    compute: dx, dw = vjp(conv2d(x, w, padding=SAME), [x, w], grad)

  - name: gradient_of_other_ranks
    matrix:
      op: [conv1d, conv3d]
      form:
        line: {x: [2, 33, 5], w: [4, 5, 7], y: [2, 17, 7]}
        volume: {x: [2, 5, 6, 7, 5], w: [3, 2, 3, 5, 7], y: [2, 3, 3, 4, 7]}
    exclude: ($form == line) != ($op == conv1d)
    compute: dx, dw = vjp($op(x, w, strides=2, padding=SAME), [x, w], grad)

  - name: real_sizes
    description: The stem of a residual network, a layer deep within one, and the patches of a vision transformer.
    matrix:
      dtype: [bfloat16, float32]
      form:
        stem: {x: [1, 56, 56, 3], w: [7, 7, 3, 32], y: [1, 28, 28, 32], settings: {strides: 2, padding: [[3, 3], [3, 3]]}}
        deep: {x: [1, 7, 7, 256], w: [3, 3, 256, 16], y: [1, 7, 7, 16], settings: {padding: SAME}}
        patches: {x: [1, 56, 56, 3], w: [14, 14, 3, 48], y: [1, 4, 4, 48], settings: {strides: 14}}
      data: {normal: {normal: [0, 1]}}
