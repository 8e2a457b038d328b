specrun: 1
description: sort, argsort and topk. Ties may come in any order, unless the sort is stable.
defaults:
  matrix:
    op:
      sort: sort(x, axis=$axis, descending=$descending)
      argsort: argsort(x, axis=$axis, descending=$descending)
      stable_argsort: argsort(x, axis=$axis, descending=$descending, stable=true)
      topk: topk(x, 5, axis=$axis, largest=$descending)
    dtype: [float16, bfloat16, float32, float64]
    descending: [false, true]
    axis: [-1]
  compute: $op
tests:
  - name: length
    matrix: {n: [5, 17, 129, 4099]}
    inputs:
      x: {dtype: $dtype, shape: [3, $n], random: &normal {normal: [0, 1]}}

  - name: vocabulary
    matrix: {dtype: [bfloat16, float32], descending: [true]}
    inputs:
      x: {dtype: $dtype, shape: [1, 128256], random: *normal, put: {-1: 9}}

  - name: ties
    matrix: {dtype: [int8, int64, bfloat16, float32], axis: [0, -1]}
    inputs:
      x: {dtype: $dtype, shape: [33, 67], random: {integers: [-3, 3]}}

  - name: special
    description: NaN counts as the largest value, whatever its sign.
    inputs:
      x: {dtype: $dtype, values: "[nan, 1, -inf, 0, -0, inf, -2, largest($dtype), -largest($dtype), 3, 0.5] * 3"}

  - name: integer_extremes
    description: Neighbours at the ends of the range tell a detour through floats, or a negation that overflows.
    matrix: {dtype: [int8, uint8, int32, int64]}
    inputs:
      x: {dtype: $dtype, each: special}

  - name: layout
    matrix: {dtype: [bfloat16, float32], descending: [true], layout: [transposed, strided, offset], axis: [0, -1]}
    inputs:
      x: {dtype: $dtype, shape: [9, 33], random: *normal, layout: $layout}

  - name: count
    matrix: {op: [topk], descending: [true], k: [1, 8, 64, 300]}
    inputs:
      x: {dtype: $dtype, shape: [9, 300], random: *normal}
    compute: topk(x, $k)

  - name: gradient
    matrix: {op: [sort, topk]}
    inputs:
      x: {dtype: $dtype, shape: [3, 7], values: "[3, -1, 2, 0.5, -4, 8, 1] * 3"}
      dy: {dtype: $dtype, shape: [3, "7 if $op == sort else 3"], random: *normal}
    compute: |
      values, _ = topk(x, 3, largest=$descending)
      dx = vjp(sort(x, descending=$descending) if $op == sort else values, [x], dy)
