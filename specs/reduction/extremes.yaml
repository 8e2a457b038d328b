specrun: 1
description: max, min, argmax and argmin.
defaults:
  matrix:
    op: [max, min, argmax, argmin]
    dtype: [float16, bfloat16, float32, float64]
  compute: $op(x)
tests:
  - name: place
    description: The extreme stands first, last or in between; all other values are on the far side of zero.
    matrix:
      n: [1, 7, 8, 17, 33, 4096, 70001]
      place: {first: 0, middle: $n // 2, last: -1}
    inputs:
      x:
        dtype: $dtype
        shape: [$n]
        random: {uniform: "[-9, -2] if $op in [max, argmax] else [2, 9]"}
        put: {$place: "-1 if $op in [max, argmax] else 1"}

  - name: nan
    matrix:
      op: [max, min]
      n: [2, 7, 8, 17, 33, 4096]
      place: {first: 0, middle: $n // 2, last: -1}
    inputs:
      x: {dtype: $dtype, shape: [$n], random: {normal: [0, 1]}, put: {$place: nan}}

  - name: nan_along_an_axis
    matrix:
      op: [max, min]
      axis: [0, 1]
    inputs:
      x: {dtype: $dtype, shape: [33, 67], random: {normal: [0, 1]}, put: {0: nan, 1000: nan, -1: nan}}
    compute: $op(x, axis=$axis)

  - name: range_edges
    description: No value may lose to the one that the search starts from.
    matrix:
      value: {infinity: inf, largest: largest($dtype)}
    inputs:
      x: {dtype: $dtype, shape: [1, 67], fill: $value, both_signs: true}
    compute: $op(x, axis=1)

  - name: ties
    description: The first of equal elements wins.
    matrix:
      dtype: [float16, bfloat16, float32, float64, int8, int32, int64, uint8]
      shape: [[9, 33], [3, 4099]]
      axis: [0, 1]
    inputs:
      x: {dtype: $dtype, shape: $shape, random: {integers: [0, 6]}}
    compute: $op(x, axis=$axis, keepdims=true)

  - name: layout
    matrix:
      layout: [transposed, strided, offset]
      axis: {all: none, first: 0, last: -1}
    inputs:
      x: {dtype: $dtype, shape: [5, 17, 33], random: {normal: [0, 1]}, layout: $layout}
    compute: $op(x, axis=$axis)

  - name: gradient
    matrix:
      op: [max, min]
    inputs:
      x: {dtype: $dtype, shape: [5, 19], linspace: [-3, 2, 95]}
      dy: {dtype: $dtype, shape: [19], random: {normal: [0, 1]}}
    compute: vjp($op(x, axis=0), [x], dy)
