specrun: 1
description: flash_attention with a bias, a window, a soft cap and lengths, its logsumexp, and rotary embedding.
defaults:
  matrix:
    op: [flash_attention, flash_attention_lse]
    dtype: [float16, bfloat16, float32]
  inputs:
    q: {dtype: $dtype, shape: [2, 4, 19, 32], random: &normal {normal: [0, 1]}}
    k: &keys {dtype: $dtype, shape: [2, 2, 45, 32], random: *normal}
    v: *keys
    dy: {dtype: $dtype, shape: [2, 4, 19, 32], random: *normal}
    bias: {dtype: $dtype, shape: [4, 19, 45], random: {normal: [0, 2]}, put: {3: -inf, 50: -inf, -2: -inf}}
    query_lengths: {dtype: int32, values: [19, 7]}
    key_lengths: {dtype: int32, values: [33, 45]}
tests:
  - name: masks
    matrix:
      form:
        plain: {causal: false}
        causal: {causal: bottom_right}
        window: {window: [5, 3]}
        causal_window: {causal: bottom_right, window: [8, -1]}
        softcap: {softcap: 2, scale: 0.5}
    compute: $op(q, k, v, **$form)

  - name: bias
    matrix: {causal: [false, true]}
    compute: $op(q, k, v, bias=bias, causal=$causal)

  - name: lengths
    description: Queries beyond their sequence's length give zero.
    matrix: {causal: {full: false, bottom_right: bottom_right}}
    compute: $op(q, k, v, causal=$causal, query_lengths=query_lengths, key_lengths=key_lengths)

  - name: window_across_tiles
    matrix: {op: [flash_attention_lse], dtype: [bfloat16]}
    inputs:
      q: &long {dtype: $dtype, shape: [1, 1, 400, 32], random: *normal}
      k: *long
      v: *long
    compute: $op(q, k, v, causal=true, window=[127, 0])

  - name: gradient
    matrix:
      op: [flash_attention]
      form: {plain: {causal: true}, window: {window: [5, 3]}, softcap: {softcap: 2}}
    compute: dq, dk, dv = vjp(flash_attention(q, k, v, **$form), [q, k, v], dy)

  - name: gradient_of_the_bias
    matrix: {op: [flash_attention]}
    compute: dq, dbias = vjp(flash_attention(q, k, v, bias=bias), [q, bias], dy)

  - name: gradient_of_the_logsumexp
    matrix: {op: [flash_attention_lse]}
    inputs:
      dlse: {dtype: float32, shape: [2, 4, 19], random: *normal}
    compute: |
      _, lse = flash_attention_lse(q, k, v, causal=true)
      dq, dk = vjp(lse, [q, k], dlse)

  - name: turned
    matrix:
      op: [rotary_embedding]
      interleaved: [false, true]
      pairs: [16, 6]
    inputs:
      cos: &table {dtype: $dtype, shape: [19, $pairs], random: {uniform: [-1, 1]}}
      sin: *table
    compute: rotary_embedding(q, cos, sin, interleaved=$interleaved)

  - name: gradient_of_turning
    matrix: {op: [rotary_embedding], interleaved: [false, true]}
    inputs:
      cos: &wide_table {dtype: float32, shape: [19, 16], random: {uniform: [-1, 1]}}
      sin: *wide_table
    compute: vjp(rotary_embedding(q, cos, sin, interleaved=$interleaved), [q], dy)
