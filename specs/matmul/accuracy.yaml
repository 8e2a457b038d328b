specrun: 1
description: Matrix products, judged without a tolerance.
defaults:
  matrix:
    dtype: [float16, bfloat16, float32, float64]
  compute: matmul(a, b)
tests:
  - name: matmul_small_integers
    description: Every partial sum is exact, so one term dropped or doubled shows at any length.
    matrix:
      outer: [[1, 1], [1, 17], [7, 1], [8, 8], [33, 65]]
      k: [0, 1, 7, 8, 17, 33, 65, 129, 1000, 4099]
    inputs:
      a: {dtype: $dtype, shape: "[$outer[0], $k]", random: &whole {integers: [-2, 2]}}
      b: {dtype: $dtype, shape: "[$k, $outer[1]]", random: *whole}

  - name: matmul_random
    description: Long sums of normal data show a narrow accumulator; positive data shows narrowed operands.
    matrix:
      k: [1, 8, 64, 512, 4096]
      data: {normal: {normal: [0, 1]}, positive: {uniform: [0, 1]}, log_uniform: {log_uniform: [2**-8, 4]}}
    inputs:
      a: {dtype: $dtype, shape: [24, $k], random: $data}
      b: {dtype: $dtype, shape: [$k, 40], random: $data}

  - name: matmul_tiles
    matrix:
      size: [[127, 33, 129], [128, 64, 128], [257, 96, 130]]
    inputs:
      a: {dtype: $dtype, shape: "$size[:2]", random: &normal {normal: [0, 1]}}
      b: {dtype: $dtype, shape: "$size[1:]", random: *normal}

  - name: matmul_large
    tags: [slow]
    inputs:
      a: {dtype: $dtype, shape: [1024, 2048], random: *normal}
      b: {dtype: $dtype, shape: [2048, 1024], random: *normal}

  - name: matmul_shapes
    matrix:
      shapes:
        dot: {a: [300], b: [300]}
        vector_left: {a: [67], b: [67, 9]}
        vector_right: {a: [9, 67], b: [67]}
        batch: {a: [3, 9, 17], b: [3, 17, 5]}
        batch_by_matrix: {a: [2, 3, 9, 17], b: [17, 5]}
        broadcast: {a: [2, 1, 9, 17], b: [3, 17, 5]}
        no_rows: {a: [0, 7], b: [7, 5]}
        no_batch: {a: [0, 3, 7], b: [0, 7, 5]}
    inputs:
      a: {dtype: $dtype, shape: $shapes.a, random: *normal}
      b: {dtype: $dtype, shape: $shapes.b, random: *normal}

  - name: matmul_layout
    matrix:
      operand: [a, b]
      layout: [transposed, strided, offset]
      batch: {single: [], batched: [3]}
    inputs:
      a: {dtype: $dtype, shape: "$batch + [17, 33]", random: *whole, layout: $layout if $operand == a else contiguous}
      b: {dtype: $dtype, shape: "$batch + [33, 9]", random: *whole, layout: $layout if $operand == b else contiguous}

  - name: matmul_special
    description: The other operand holds zeros, which must not be skipped, since 0·∞ and 0·NaN are NaN.
    matrix:
      operand: [a, b]
      value: {nan: nan, infinity: inf}
      place: {first: 0, middle: 150, last: -1}
    inputs:
      a: {dtype: $dtype, shape: [9, 33], random: *whole, put: {$place: $value if $operand == a else 0}}
      b: {dtype: $dtype, shape: [33, 9], random: *whole, put: {$place: $value if $operand == b else 0}}

  - name: matmul_range
    description: Operands far from 1 whose products are near it.
    matrix:
      size: {large: largest($dtype) / 64, small: 4096 * smallest_normal($dtype)}
    inputs:
      a: {dtype: $dtype, shape: [9, 33], random: {uniform: [$size / 2, $size]}}
      b: {dtype: $dtype, shape: [33, 9], random: {uniform: [16 / $size, 32 / $size]}}

  - name: matmul_large_partial_sums
    description: Partial sums leave the range of float16, and the result is back in it.
    matrix:
      dtype: [float16]
    inputs:
      a: {dtype: $dtype, shape: [8, 128], fill: 256}
      b: {dtype: $dtype, shape: [128, 8], values: "[256] * 512 + [-256] * 504 + [-192] * 8"}

  - name: matmul_initial
    matrix:
      initial: {full: [9, 17], row: [17]}
      k: [0, 33]
    inputs:
      a: {dtype: $dtype, shape: [9, $k], random: *normal}
      b: {dtype: $dtype, shape: [$k, 17], random: *normal}
      c: {dtype: $dtype, shape: $initial, random: *normal}
    compute: matmul(a, b, initial=c)

  - name: matmul_other_dtypes
    matrix:
      dtype: [int8, int32, int64, complex64, complex128]
      k: [7, 67]
    inputs:
      a: {dtype: $dtype, shape: [9, $k], random: {uniform: [-100, 100]}}
      b: {dtype: $dtype, shape: [$k, 17], random: {uniform: [-100, 100]}}

  - name: matmul_narrowed
    description: A mode permits narrowing, and no more than it names.
    matrix:
      dtype: [float32]
      precision: [tf32, bf16, fp16, default]
    mode: {precision: $precision}
    inputs:
      a: {dtype: $dtype, shape: [64, 64], random: *normal}
      b: {dtype: $dtype, shape: [64, 64], random: *normal}

  - name: matmul_gradient
    matrix:
      shapes:
        plain: {a: [17, 33], b: [33, 9], y: [17, 9]}
        broadcast: {a: [3, 17, 33], b: [33, 9], y: [3, 17, 9]}
        vector: {a: [17, 33], b: [33], y: [17]}
    inputs:
      a: {dtype: $dtype, shape: $shapes.a, random: *normal}
      b: {dtype: $dtype, shape: $shapes.b, random: *normal}
      dy: {dtype: $dtype, shape: $shapes.y, random: *normal}
    compute: da, db = vjp(matmul(a, b), [a, b], dy)

  - name: matmul_repeatable
    inputs:
      a: {dtype: $dtype, shape: [33, 1000], random: *normal}
      b: {dtype: $dtype, shape: [1000, 17], random: *normal}
    expect:
      - accurate
      - invariant: [rerun]
