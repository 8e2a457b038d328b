"""Attention and rotary embeddings."""

import math
from functools import reduce
from typing import Any

from specrun.importers.onnx.call import Call, along, broadcast_to, converted, reshaped, rule
from specrun.numerics.formats import BOOL, INT64
from specrun.ops.attention import repeated_heads, score_scale
from specrun.ops.symbol import Symbol, as_dtype, ops


def split_heads(x: Symbol, heads: int) -> Symbol:
    """From the axes batch, position and feature to batch, head, position and feature."""
    return ops.transpose(reshaped(x, *x.shape[:2], heads, x.shape[2] // heads), (0, 2, 1, 3))


def merged_heads(x: Symbol) -> Symbol:
    batch, heads, length, width = x.shape
    return reshaped(ops.transpose(x, (0, 2, 1, 3)), batch, length, heads * width)


def within_reach(q: Symbol, k: Symbol, offset: Symbol | int, left: int, right: int) -> list[Symbol]:
    """Where a key lies at most so far to the left and right of a query, whose place is `offset` on. −1 is no limit."""
    ahead = q.emit("arange", k.shape[2]) - (along(q.emit("arange", q.shape[2]), 0, 2) + offset)
    limits = [ahead > -left - 1] if left >= 0 else []
    return [*limits, ahead < right + 1] if right >= 0 else limits


def attended(q: Symbol, k: Symbol, v: Symbol, conditions: list[Symbol], **options: Any) -> Symbol:
    """The plainest op that has these options."""
    options = {name: value for name, value in options.items() if value is not None}
    mask = reduce(ops.logical_and, conditions) if conditions else None
    return (ops.attention if options.keys() <= {"causal", "scale"} else ops.flash_attention)(q, k, v, mask, **options)


@rule("Attention")
def attention(call: Call, q: Symbol, k: Symbol, v: Symbol, *optional: Symbol | None) -> tuple[Symbol | None, ...]:
    mask, past_k, past_v, lengths = (*optional, None, None, None, None)[:4]
    if is_merged := len(q.shape) == 3:
        q, k, v = split_heads(q, call["q_num_heads"]), *(split_heads(x, call["kv_num_heads"]) for x in (k, v))
    conditions, bias = [], None
    offset: Symbol | int = 0
    if past_k is not None and past_v is not None:
        offset, k, v = past_k.shape[2], ops.concat((past_k, k), 2), ops.concat((past_v, v), 2)
    if lengths is not None:
        lengths = along(as_dtype(lengths, INT64), 0, 4)
        offset = lengths - q.shape[2]
        conditions.append(call.emit("arange", k.shape[2]) < lengths)
    if mask is not None:
        if (missing := k.shape[2] - mask.shape[-1]) > 0:
            widths = (*[(0, 0)] * (len(mask.shape) - 1), (0, missing))
            mask = ops.pad(mask, widths, 0 if mask.dtype is BOOL else -math.inf)
        if mask.dtype is BOOL:
            conditions.append(mask)
        else:
            bias = mask if mask.dtype.inexact else as_dtype(mask, q.dtype)
    left, right = call.get("left_window_size", -1), 0 if call["is_causal"] else call.get("right_window_size", -1)
    is_causal = (offset, left, right) == (0, -1, 0)
    reach = within_reach(q, k, offset, left, right)
    options = {"bias": bias, "scale": call.get("scale"), "softcap": call["softcap"] or None}
    y = attended(
        q, k, converted(v, q.dtype), conditions if is_causal else conditions + reach, causal=is_causal, **options
    )
    scores = _scores(call, q, k, conditions + reach, bias) if call.wants(3) else None
    return merged_heads(y) if is_merged else y, k, v, scores


def _scores(call: Call, q: Symbol, k: Symbol, conditions: list[Symbol], bias: Symbol | None) -> Symbol:
    """At the stage that `qk_matmul_output_mode` names."""
    stage, root = call["qk_matmul_output_mode"], math.sqrt(score_scale(call.get("scale"), q.shape[3]))
    scores = ops.matmul(q * root, repeated_heads(k, q.shape[1]) * root, transpose_b=True)
    if stage >= 1 and (cap := call["softcap"]):
        scores = ops.tanh(scores / cap) * cap
    if stage < 2:
        return scores
    if bias is not None:
        scores, conditions = scores + converted(bias, q.dtype), [*conditions, ops.not_equal(bias, -math.inf)]
    if not conditions:
        return scores if stage == 2 else ops.softmax(scores)
    seen = broadcast_to(reduce(ops.logical_and, conditions), scores.shape)
    scores, attends = ops.where(seen, scores, -math.inf), ops.any(seen, -1, True)
    return scores if stage == 2 else ops.where(attends, ops.softmax(ops.where(attends, scores, 0)), 0)


def rotated(x: Symbol, cos: Symbol, sin: Symbol, interleaved: int) -> Symbol:
    """x has the axes batch, head, position and feature, and the angles have the same but for head."""
    cos, sin = (reshaped(table, table.shape[0], 1, *table.shape[1:]) for table in (cos, sin))
    return ops.rotary_embedding(x, cos, sin, bool(interleaved))


@rule("RotaryEmbedding")
def rotary_embedding(call: Call, x: Symbol, cos: Symbol, sin: Symbol, positions: Symbol | None = None) -> Symbol:
    if positions is not None:
        cos, sin = ops.take(cos, positions), ops.take(sin, positions)
    if len(x.shape) == 4:
        return rotated(x, cos, sin, call["interleaved"])
    return merged_heads(rotated(split_heads(x, call["num_heads"]), cos, sin, call["interleaved"]))
