specrun: 1
defaults:
  matrix:
    dtype: [float16, bfloat16, float32, float64]
    size:
      small: &small {q: [2, 2, 9, 16], kv: [2, 2, 19, 16]}
  inputs:
    q: {dtype: $dtype, shape: $size.q, random: &normal {normal: [0, 1]}}
    k: {dtype: $dtype, shape: $size.kv, random: *normal}
    v: {dtype: $dtype, shape: $size.kv, random: *normal}
  compute: attention(q, k, v)
tests:
  - name: attention_size
    matrix:
      size:
        one_key: {q: [1, 1, 3, 8], kv: [1, 1, 1, 8]}
        one_query: {q: [2, 2, 1, 64], kv: [2, 2, 33, 64]}
        odd_features: {q: [1, 3, 7, 5], kv: [1, 3, 17, 5]}
        square: {q: [1, 2, 65, 32], kv: [1, 2, 65, 32]}
        more_queries: {q: [1, 1, 33, 16], kv: [1, 1, 8, 16]}
        grouped_heads: {q: [2, 6, 7, 16], kv: [2, 2, 17, 16]}
        one_key_head: {q: [1, 4, 7, 16], kv: [1, 1, 17, 16]}
        long: {q: [1, 1, 32, 32], kv: [1, 1, 2049, 32]}
      causal: {full: false, top_left: true, bottom_right: bottom_right}
    exclude: $size == long and $causal == top_left  # Its queries would see no more than 32 keys.
    compute: attention(q, k, v, causal=$causal)

  - name: attention_mask
    matrix:
      mask:
        per_query: {dtype: bool, shape: [9, 19], random: {integers: [0, 1]}}
        per_batch: {dtype: bool, shape: [2, 1, 1, 19], random: {integers: [0, 1]}, put: {0: true, 19: true}}
        empty_rows: {dtype: bool, shape: [9, 19], values: "[false] * 19 + [true] * 133 + [false] * 19"}
      causal: [false, true]
    inputs: {mask: $mask}
    compute: attention(q, k, v, mask, causal=$causal)

  - name: attention_scale
    matrix:
      scale: [0.1, 0.5]
    compute: attention(q, k, v, scale=$scale)

  - name: attention_logits
    description: All scores are near ±128, where an exponential without the maximum subtracted leaves the range.
    matrix:
      dtype: [float32, float64]
      mean: [8, -8]
    inputs:
      q: {dtype: $dtype, shape: $size.q, random: {normal: [4, 0.1]}}
      k: {dtype: $dtype, shape: $size.kv, random: {normal: [$mean, 0.2]}}

  - name: attention_nan
    matrix:
      size:
        few_keys: {q: [2, 2, 3, 8], kv: [2, 2, 4, 8]}
        small: *small
      operand: [q, k, v]
    inputs:
      q: {dtype: $dtype, shape: $size.q, random: *normal, put: {0: "nan if $operand == q else 1", -1: "nan if $operand == q else 1"}}
      k: {dtype: $dtype, shape: $size.kv, random: *normal, put: {0: "nan if $operand == k else 1", -1: "nan if $operand == k else 1"}}
      v: {dtype: $dtype, shape: $size.kv, random: *normal, put: {0: "nan if $operand == v else 1", -1: "nan if $operand == v else 1"}}

  - name: attention_layout
    matrix:
      operand: [q, k, v]
      layout: [transposed, strided, offset, [0, 2, 1, 3]]
    inputs:
      q: {dtype: $dtype, shape: $size.q, random: *normal, layout: $layout if $operand == q else contiguous}
      k: {dtype: $dtype, shape: $size.kv, random: *normal, layout: $layout if $operand == k else contiguous}
      v: {dtype: $dtype, shape: $size.kv, random: *normal, layout: $layout if $operand == v else contiguous}

  - name: attention_gradient
    matrix:
      size:
        small: *small
        grouped_heads: {q: [1, 4, 9, 16], kv: [1, 2, 19, 16]}
      causal: [false, true]
    inputs:
      dy: {dtype: $dtype, shape: $size.q, random: *normal}
    compute: dq, dk, dv = vjp(attention(q, k, v, causal=$causal), [q, k, v], dy)
