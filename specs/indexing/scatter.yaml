specrun: 1
description: Scatters and index updates. Sums of small integers are exact, in any order and any accumulator.
defaults:
  matrix:
    op: [scatter, scatter_add, index_copy, index_add]
    dtype: [float16, bfloat16, float32, float64]
    axis: [0, 1]
  inputs:
    x: {dtype: $dtype, shape: [17, 17], random: &whole {integers: [-9, 9]}}
    src: {dtype: $dtype, shape: [17, 17], random: *whole}
    dy: {dtype: $dtype, shape: [17, 17], random: *whole}
    index:
      dtype: int64
      shape: &index_shape "[17] if $op in [index_copy, index_add] else [17, 17]"
      random: &repeating {integers: [2, 16]}
  compute: $op(x, index, src, axis=$axis)
tests:
  - name: repeated_indices
    description: Additions must all arrive. Of several plain writes to one place, any may stay.
    matrix:
      dtype: [int8, int32, int64, float16, bfloat16, float32, float64]
      index_dtype: [int32, int64]
    inputs:
      index: {dtype: $index_dtype, shape: *index_shape, random: *repeating}

  - name: layout
    matrix:
      dtype: [bfloat16, float32]
      operand: [x, index, src]
      layout: [transposed, strided, offset]
    inputs:
      x: {dtype: $dtype, shape: [17, 17], random: *whole, layout: $layout if $operand == x else contiguous}
      src: {dtype: $dtype, shape: [17, 17], random: *whole, layout: $layout if $operand == src else contiguous}
      index: {dtype: int64, shape: *index_shape, random: *repeating, layout: $layout if $operand == index else contiguous}

  - name: special
    description: A NaN or an infinity reaches its own place and no other.
    inputs:
      x: {dtype: $dtype, shape: [17, 17], random: *whole, put: {0: nan, 100: inf}}
      src: {dtype: $dtype, shape: [17, 17], random: *whole, put: {3: nan, -1: -inf}}

  - name: far_positions
    matrix: {axis: [0], dtype: [bfloat16, float32]}
    inputs:
      x: {dtype: $dtype, shape: [70001], random: *whole}
      src: {dtype: $dtype, shape: [4099], random: *whole}
      index: {dtype: int32, shape: [4099], random: {integers: [0, 70000]}, put: {0: 0, 1: 65535, 2: 65536, -1: 70000}}

  - name: contended
    description: Thousands of terms go to each place, so an addition that is not atomic loses some.
    matrix: {op: [scatter_add, index_add], axis: [0], dtype: [int32, float32]}
    inputs:
      x: {dtype: $dtype, shape: [7], random: *whole}
      src: {dtype: $dtype, shape: [70001], random: {integers: [1, 3]}}
      index: {dtype: int64, shape: [70001], random: {integers: [0, 6]}}

  - name: random
    matrix: {op: [scatter_add, index_add]}
    inputs:
      x: {dtype: $dtype, shape: [17, 17], random: &normal {normal: [0, 1]}}
      src: {dtype: $dtype, shape: [17, 17], random: *normal}

  - name: gradient
    matrix: {axis: [0]}
    inputs:
      index:
        dtype: int64
        shape: "[3] if $op in [index_copy, index_add] else [3, 17]"
        values: "[16, 0, 5] if $op in [index_copy, index_add] else [16, 0, 5] * 17"
      src: {dtype: $dtype, shape: [3, 17], random: *whole}
    compute: dx, dsrc = vjp($op(x, index, src), [x, src], dy)

  - name: reductions
    matrix:
      op: [scatter_reduce]
      dtype: [int32, float16, bfloat16, float32, float64]
      reduce: [sum, mean, prod, amax, amin]
      include_self: [true, false]
      axis: [1]
    inputs:
      src: {dtype: $dtype, shape: [17, 17], random: {integers: [1, 3]}}
    compute: scatter_reduce(x, index, src, axis=$axis, reduce=$reduce, include_self=$include_self)

  - name: reduced_nan
    matrix: {op: [scatter_reduce], reduce: [amax, amin], axis: [1]}
    inputs:
      src: {dtype: $dtype, shape: [17, 17], random: *whole, put: {0: nan, 25: nan, -1: nan}}
    compute: scatter_reduce(x, index, src, axis=$axis, reduce=$reduce)

  - name: reduced_gradient
    matrix: {op: [scatter_reduce], reduce: [sum, mean, prod, amax], axis: [1]}
    inputs:
      x: {dtype: $dtype, shape: [17, 17], random: &around_one {uniform: [0.5, 2]}}
      src: {dtype: $dtype, shape: [17, 17], random: *around_one}
    compute: dx, dsrc = vjp(scatter_reduce(x, index, src, axis=$axis, reduce=$reduce), [x, src], dy)

  - name: coordinates
    matrix: {op: [index_put], axis: [0], accumulate: [false, true], coordinates: [1, 2]}
    inputs:
      index: {dtype: int64, shape: [5, $coordinates], values: "[3, -1, 0, 9, -13, 16, 7, 7, 1, -2][:5 * $coordinates]"}
      src: {dtype: $dtype, shape: "[5, 17] if $coordinates == 1 else [5]", random: *whole}
    compute: index_put(x, index, src, accumulate=$accumulate)

  - name: slices
    matrix:
      op: [slice_scatter]
      span: {middle: {start: 3, stop: 8}, stepped: {start: 2, step: 3}, from_the_end: {start: -5}}
    inputs:
      src: {dtype: $dtype, shape: "[5, 17] if $axis == 0 else [17, 5]", random: *whole}
    compute: |
      y = slice_scatter(x, src, axis=$axis, **$span)
      dx, dsrc = vjp(y, [x, src], dy)
      return y, dx, dsrc

  - name: mask
    matrix: {op: [masked_fill], axis: [0], value: {zero: 0, minus_infinity: -inf}, mask: [[17, 17], [17]]}
    inputs:
      x: {dtype: $dtype, shape: [17, 17], random: *normal, put: {0: nan, 1: nan, 2: inf, 3: inf}}
      mask: {dtype: bool, shape: $mask, random: {integers: [0, 1]}, put: {0: true, 1: false, 2: true, 3: false}}
    compute: masked_fill(x, mask, $value)

  - name: gradient_of_the_mask
    matrix: {op: [masked_fill], axis: [0]}
    inputs:
      mask: {dtype: bool, shape: [17], random: {integers: [0, 1]}, put: {0: true, 1: false}}
    compute: vjp(masked_fill(x, mask, -inf), [x], dy)

  - name: gradient_of_coordinates
    matrix: {op: [index_put], axis: [0], accumulate: [false, true]}
    inputs:
      index: {dtype: int64, shape: [5, 1], values: [3, -1, 0, 9, -13]}
      src: {dtype: $dtype, shape: [5, 17], random: *whole}
    compute: dx, dsrc = vjp(index_put(x, index, src, accumulate=$accumulate), [x, src], dy)

  - name: added_at_repeated_coordinates
    description: Each place gets about twenty terms, whose partial sums may be kept in the dtype.
    matrix: {op: [index_put], axis: [0]}
    inputs:
      x: {dtype: $dtype, shape: [17, 17], random: *normal}
      index: {dtype: int64, shape: [340, 1], random: {integers: [-17, 16]}}
      src: {dtype: $dtype, shape: [340, 17], random: *normal}
    compute: index_put(x, index, src, accumulate=true)
