specrun: 1
description: The kernels around attention in a transformer. Bind a kernel to a defined name.
define:
  # x is [token, head, feature]. A row of the cache holds a position's cosines, then its sines.
  apply_rope(x, positions, cache, interleaved): |
    rows = cache[positions]
    pairs = cache.shape[1] // 2
    return rotary_embedding(x, rows[:, none, :pairs], rows[:, none, pairs:], interleaved)
  # The cache is [page, slot, head, feature]. The slots are numbered through all pages.
  write_kv_cache(cache, tokens, slots): |
    page = cache.shape[1]
    places = stack([slots // page, slots % page], axis=-1)
    return index_put(cache, places, tokens)
  # q is [sequence, head, feature]; a row of the table lists a sequence's pages.
  paged_attention(q, key_cache, value_cache, table, lengths): |
    joined = [q.shape[0], -1] + key_cache.shape[2:]
    k = transpose(reshape(key_cache[table], joined), [0, 2, 1, 3])
    v = transpose(reshape(value_cache[table], joined), [0, 2, 1, 3])
    return flash_attention(q[:, :, none], k, v, key_lengths=lengths)[:, :, 0]
  # Joins the attention over two sets of keys, from each part's result and logsumexp.
  merge_attention_states(a, a_lse, b, b_lse): |
    lse = logaddexp(a_lse, b_lse)
    y = may_cast(a, float32) * exp(a_lse - lse)[..., none] + may_cast(b, float32) * exp(b_lse - lse)[..., none]
    return may_cast(y, a.dtype), lse
defaults:
  matrix:
    dtype: [float16, bfloat16]
  inputs:
    x: &tokens {dtype: $dtype, shape: [37, 8, 64], random: &normal {normal: [0, 1]}}
    key_cache: &cache {dtype: $dtype, shape: [40, 16, 2, 64], random: *normal}
    value_cache: *cache
tests:
  - name: apply_rope
    matrix: {interleaved: [false, true]}
    inputs:
      positions: {dtype: int64, shape: [37], random: {integers: [0, 2047]}, put: {0: 0, -1: 2047}}
      cache: {dtype: $dtype, shape: [2048, 64], random: {uniform: [-1, 1]}}
    compute: apply_rope(x, positions, cache, $interleaved)

  - name: write_kv_cache
    inputs:
      slots: {dtype: int64, arange: [639, 10, -17]}
    compute: write_kv_cache(key_cache, x[:, :2], slots)
    expect: [equal]

  - name: paged_attention
    matrix: {lengths: [[130, 33, 129], [1, 16, 144]]}
    inputs:
      table: {dtype: int32, shape: [3, 9], random: {integers: [0, 39]}}
      lengths: {dtype: int32, values: $lengths}
    compute: paged_attention(x[:3], key_cache, value_cache, table, lengths)

  - name: merge_attention_states
    inputs:
      other: *tokens
      lse: &lse {dtype: float32, shape: [37, 8], random: {normal: [100, 2]}}
      other_lse: {<<: *lse, put: {5: -inf}}
    compute: y, joint_lse = merge_attention_states(x, lse, other, other_lse)
