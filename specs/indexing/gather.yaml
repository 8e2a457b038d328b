specrun: 1
description: Ops that read the elements which indices name. They leave the bits alone.
defaults:
  matrix:
    op: [gather, take]
    dtype: [float16, bfloat16, float32, float64]
  compute: $op(x, index, axis=$axis)
  expect: [equal]
tests:
  - name: axis
    matrix:
      dtype: [bool, int8, int64, float16, bfloat16, float32, float64, complex64]
      axis: [0, 1, -1]
      index_dtype: [int32, int64]
    inputs:
      x: {dtype: $dtype, shape: [9, 9, 9], random: &wide {normal: [0.5, 30]}, put: {5: -0}}
      index: {dtype: $index_dtype, shape: "[9, 7, 9] if $op == gather else [3, 11]", random: &to_eight {integers: [0, 8]}}

  - name: layout
    matrix:
      operand: [x, index]
      layout: [transposed, strided, offset]
      axis: [0, 1]
    inputs:
      x: {dtype: $dtype, shape: [17, 33], random: *wide, layout: $layout if $operand == x else contiguous}
      index: {dtype: int64, shape: [17, 33], random: *to_eight, layout: $layout if $operand == index else contiguous}

  - name: far_positions
    description: The positions fit neither 16 bits nor, exactly, a 16-bit float.
    matrix: {axis: [0], dtype: [bfloat16, float32]}
    inputs:
      x: {dtype: $dtype, shape: [70001], random: *wide}
      index: {dtype: int32, shape: [4099], random: {integers: [0, 70000]}, put: {0: 0, 1: 65535, 2: 65536, -1: 70000}}

  - name: no_indices
    matrix: {axis: [0]}
    inputs:
      x: {dtype: $dtype, shape: [5, 3], random: *wide}
      index: {dtype: int64, shape: [0, 3], fill: 0}

  - name: negative_indices
    matrix: {op: [take], axis: [0, 1]}
    inputs:
      x: {dtype: $dtype, shape: [9, 9], random: *wide}
      index: {dtype: int64, arange: [-9, 9]}

  - name: gradient
    description: Repeated indices add up. The sums of small integers are exact in any order.
    matrix: {axis: [0, 1]}
    inputs:
      x: {dtype: $dtype, shape: [17, 17], random: *wide}
      index: {dtype: int64, shape: "[17, 17] if $op == gather else [17]", random: *to_eight}
      dy: {dtype: $dtype, shape: [17, 17], random: &whole {integers: [-3, 3]}}
    compute: vjp($op(x, index, axis=$axis), [x], dy)
    expect: [accurate]

  - name: vocabulary
    matrix: {op: [embedding], dtype: [bfloat16, float32], size: [[1000, 130], [50257, 8]]}
    inputs:
      table: {dtype: $dtype, shape: $size, random: *wide}
      index: {dtype: int64, shape: [3, 67], random: {integers: [0, "$size[0] - 1"]}, put: {0: 0, -1: "$size[0] - 1"}}
    compute: embedding(table, index)

  - name: gradient_of_rows
    matrix: {op: [embedding], padding: {no_padding: none, padding: 3}, tokens: [33, 4099]}
    inputs:
      table: {dtype: $dtype, shape: [200, 33], random: *wide}
      index: {dtype: int64, shape: [$tokens], random: {integers: [0, 199]}, put: {0: 3, 1: 3, 2: 199}}
      dy: {dtype: $dtype, shape: [$tokens, 33], random: *whole}
    compute: vjp(embedding(table, index, padding_index=$padding), [table], dy)
    expect: [accurate]

  - name: classes
    matrix: {op: [one_hot], dtype: [int64, bool, bfloat16, float32], classes: [1, 9, 1025]}
    inputs:
      index: {dtype: int64, shape: [2, 7], random: {integers: [0, $classes - 1]}, put: {0: 0, -1: $classes - 1}}
    compute: one_hot(index, $classes, $dtype)

  - name: numbers
    matrix:
      op: [arange]
      dtype: [int32, int64, float16, bfloat16, float32]
      range: {up: [0, 4099, 1], down: [100, -33, -7], around_2_31: [2**31 - 9, 2**31 + 9, 1]}
    exclude: $range == around_2_31 and $dtype in [int32, float16]
    inputs:
      one: {dtype: $dtype, values: 1}
    compute: arange($range[0], $range[1], $range[2], $dtype) * one

  - name: cuts_the_gradient
    matrix: {op: [stop_gradient]}
    inputs:
      x: {dtype: $dtype, shape: [19], random: *wide}
      dy: {dtype: $dtype, shape: [19], random: *wide}
    compute: vjp(x * stop_gradient(x), [x], dy)
    expect: [accurate]
