specrun: 1
description: Attention with several tiles of queries and keys, and the usual head sizes.
defaults:
  matrix:
    dtype: [float16, bfloat16]
  inputs:
    q: {dtype: $dtype, shape: $size.q, random: &normal {normal: [0, 1]}}
    k: {dtype: $dtype, shape: $size.kv, random: *normal}
    v: {dtype: $dtype, shape: $size.kv, random: *normal}
  compute: attention(q, k, v)
tests:
  - name: attention_tiles
    matrix:
      size:
        square: {q: [1, 1, 520, 64], kv: [1, 1, 520, 64]}
        chunk_of_a_prompt: {q: [1, 2, 130, 64], kv: [1, 1, 641, 64]}
      causal: {full: false, bottom_right: bottom_right}
    compute: attention(q, k, v, causal=$causal)

  - name: attention_causal_tiles
    description: Each query's best key is the first that it may not see, so a mask that is one off shows in any row.
    matrix:
      dtype: [float16, bfloat16, float32]
      size: {square: {q: [1, 1, 300, 64], kv: [1, 1, 300, 64]}}
    inputs:
      rows: {dtype: $dtype, shape: [1, 1, 301, 64], random: {normal: [0, 0.7]}}
    compute: attention(rows[:, :, 1:], rows[:, :, :300], v, causal=true)

  - name: attention_head_size
    matrix:
      features: [40, 80, 96, 128, 256]
      size: [{q: [1, 2, 17, $features], kv: [1, 2, 131, $features]}]

  - name: attention_decoding
    description: One query and many keys, which kernels split among blocks.
    matrix:
      size: {grouped: {q: [1, 8, 1, 64], kv: [1, 2, 1031, 64]}, long: {q: [1, 1, 1, 16], kv: [1, 1, 16411, 16]}}

  - name: attention_long_average
    description: >-
      Flat scores and values of one sign make the result an average that rounded weights hardly move. An accumulator
      kept in 16 bits does move it.
    matrix:
      size: {long: {q: [1, 1, 16, 16], kv: [1, 1, 8192, 16]}}
    inputs:
      q: {dtype: $dtype, shape: $size.q, random: {normal: [0, 0.25]}}
      v: {dtype: $dtype, shape: $size.kv, random: {uniform: [0.5, 1]}}

  - name: attention_rising_scores
    description: The maximum rises in every tile, so every rescaling of the running output counts.
    matrix:
      size: {long: {q: [1, 1, 8, 16], kv: [1, 1, 1100, 16]}}
    inputs:
      q: {dtype: $dtype, shape: $size.q, random: {uniform: [0.5, 1]}}
      k: {dtype: $dtype, shape: $size.kv, linspace: [-0.5, 0.5, 17600]}

  - name: attention_low_scores
    description: >-
      Every score is −16,384, so a mask that stands for −∞ with −10,000 lets the masked keys win. Each query sees one
      key, since 16 bits cannot tell such scores apart.
    matrix:
      dtype: [float16, bfloat16, float32]
      size: {small: {q: [1, 4, 1, 16], kv: [1, 4, 19, 16]}}
      form: {causal: "attention(q, k, v, causal=true, scale=1)", mask: "attention(q, k, v, mask, scale=1)"}
    inputs:
      q: {dtype: $dtype, shape: $size.q, fill: 32}
      k: {dtype: $dtype, shape: $size.kv, fill: -32}
      mask: {dtype: bool, shape: [1, 19], fill: false, put: {7: true}}
    compute: $form
    expect:
      - close: {rtol: 8 * eps($dtype)}

  - name: attention_gradient_tiles
    matrix:
      size:
        square: {q: [1, 1, 260, 64], kv: [1, 1, 260, 64]}
        grouped_heads: {q: [1, 2, 40, 128], kv: [1, 1, 130, 128]}
      causal: [false, true]
    exclude: $causal != ($size == square)
    inputs:
      dy: {dtype: $dtype, shape: $size.q, random: *normal}
    compute: dq, dk, dv = vjp(attention(q, k, v, causal=$causal), [q, k, v], dy)
