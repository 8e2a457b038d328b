specrun: 1
description: Ops that move elements leave their bits alone.
defaults:
  matrix:
    op:
      reshape: reshape(x, [7, -1])
      transpose: transpose(x)
      transpose_by_axes: transpose(x, [2, 0, 3, 1])
      squeeze: squeeze(x)
      broadcast_to: broadcast_to(x, [2, 3, 4, 5, 7])
      concat: concat([x, y, x], axis=2)
      concat_on_last_axis: concat([x, y], axis=-1)
      concat_with_nothing: concat([x, y[:0]])
      pad: pad(x, [[0, 1], [0, 0], [2, 0], [1, 3]])
      pad_with_a_value: pad(x, 1, value=1)
      slice: x[1:3, :, ::2, 2:]
      slice_one_element: x[2, 0, 4, 6]
      slice_backward: x[::-1, :, :, ::-2]
tests:
  - name: bits
    matrix:
      dtype: [bool, int8, int64, float16, bfloat16, float32, float64, complex64]
      layout: [contiguous, transposed, strided, offset]
    inputs:
      x: &operand {dtype: $dtype, shape: [3, 1, 5, 7], random: {normal: [0.5, 30]}, put: {5: -0}, layout: $layout}
      y: *operand
    compute: $op
    expect: [equal]

  - name: gradient
    matrix:
      dtype: [float16, bfloat16, float32]
    inputs:
      x: &floats {dtype: $dtype, shape: [3, 1, 5, 7], random: {normal: [0, 1]}}
      y: *floats
    compute: $op
    expect:
      - gradient: {wrt: [x]}
