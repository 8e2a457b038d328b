specrun: 1
description: softmax, log_softmax and logsumexp.
defaults:
  matrix:
    op: [softmax, log_softmax, logsumexp]
    dtype: [float16, bfloat16, float32, float64]
  compute: $op(x, axis=-1)
tests:
  - name: length
    matrix:
      n: [0, 1, 7, 8, 17, 33, 1025, 4096]
    inputs:
      x: {dtype: $dtype, shape: [3, $n], random: {normal: [0, 2]}}

  - name: logits
    description: Without the maximum subtracted, or with one that starts from zero, the exponentials leave the range.
    matrix:
      logits:
        large: {normal: [100, 3]}
        very_large: {normal: [1000, 8]}
        all_negative: {normal: [-120, 3]}
        very_negative: {normal: [-1000, 8]}
        spread: {uniform: [-60, 60]}
        very_small: {normal: [0, 1e-4]}
      n: [7, 131]
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: $logits}

  - name: late_maximum
    description: A running maximum must rescale what has been summed so far.
    matrix:
      ramp: {rising: [-40, 110, 3000], falling: [110, -40, 3000]}
    inputs:
      x: {dtype: $dtype, linspace: $ramp}

  - name: masked
    description: Logits of −∞ get no weight, wherever they stand.
    matrix:
      form:
        scattered: "[-inf, 0.5, -inf, 1, 2] * 7 + [-inf]"
        leading: "[-inf] * 1030 + [0.5, 1, 2]"
    inputs:
      x: {dtype: $dtype, values: $form}

  - name: infinite
    matrix:
      op: [logsumexp]
    inputs:
      x: {dtype: $dtype, shape: [3, 9], values: "[-inf] * 9 + [1] * 8 + [inf] + [inf] * 9"}

  - name: nan
    description: Rows 0, 2 and 4 hold a NaN, which stands first, in between and last.
    matrix:
      n: [7, 33, 1025]
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: {normal: [0, 1]}, put: {0: nan, 2 * $n + $n // 2: nan, -1: nan}}

  - name: layout
    matrix:
      layout: [contiguous, transposed, strided, offset]
      axis: [0, 1, 2]
    inputs:
      x: {dtype: $dtype, shape: [5, 9, 17], random: {normal: [0, 2]}, layout: $layout}
    compute: $op(x, axis=$axis)

  - name: computed_wide
    tags: [strict]
    matrix:
      dtype: [float16, bfloat16]
      n: [33, 1025]
    inputs:
      x: {dtype: $dtype, shape: [8, $n], random: {normal: [0, 3]}}
    expect:
      - accurate: {intermediates: float32}

  - name: gradient
    matrix:
      n: [7, 131]
    inputs:
      x: {dtype: $dtype, shape: [5, $n], random: {normal: [0, 1]}}
      dy: {dtype: $dtype, shape: "[5] if $op == logsumexp else [5, $n]", random: {normal: [0, 1]}}
    compute: vjp($op(x, axis=-1), [x], dy)

  - name: vocabulary
    description: Rows as wide as vocabularies take several passes, or several blocks.
    matrix:
      dtype: [float16, bfloat16, float32]
      n: [32000, 131075]
    exclude: $dtype == float16 and $n > 32000
    inputs:
      x: {dtype: $dtype, shape: ["4 if $n == 32000 else 1", $n], random: {normal: [0, 2]}, put: {-1: 8}}

  - name: many_rows
    description: A CUDA grid has at most 65,535 blocks along its second and third axes.
    matrix:
      op: [softmax]
      dtype: [bfloat16, float32]
    inputs:
      x: {dtype: $dtype, shape: [66001, 2], random: {normal: [0, 1]}}

  - name: gradient_of_long_rows
    matrix:
      dtype: [bfloat16, float32]
    inputs:
      x: {dtype: $dtype, shape: [3, 8195], random: {normal: [0, 2]}}
      dy: {dtype: $dtype, shape: "[3] if $op == logsumexp else [3, 8195]", random: {normal: [1, 1]}}
    compute: vjp($op(x, axis=-1), [x], dy)
