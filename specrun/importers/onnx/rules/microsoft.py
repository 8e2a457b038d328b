"""The fused nodes that ONNX Runtime's optimisers write into transformers. `onnx` has no schemas for them."""

import itertools
from typing import Any

from specrun.errors import InvalidValueError
from specrun.importers.onnx.call import MICROSOFT, Call, along, broadcast_to, converted, reshaped, rule
from specrun.importers.onnx.rules.attention import attended, merged_heads, rotated, split_heads, within_reach
from specrun.importers.onnx.rules.norms import widened
from specrun.importers.onnx.rules.products import linear, scaled
from specrun.importers.onnx.rules.shapes import item_of, pieces
from specrun.numerics.formats import BFLOAT16, DTYPES, FLOAT16, INT64
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted, sliced

_EPSILON = 1e-12


def _refuse(form: str, *given: object) -> None:
    if any(given):
        raise InvalidValueError(f"its form with {form} cannot be imported")


def _total(*terms: Symbol | None) -> Symbol:
    """In any order."""
    given = [term for term in terms if term is not None]
    if len(given) < 3:
        return given[0] + given[1] if len(given) == 2 else given[0]
    return ops.sum(ops.stack(tuple(broadcast_to(term, given[0].shape) for term in given)), 0)


@rule("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(call: Call, x: Symbol, bias: Symbol | None = None) -> Symbol:
    return ops.gelu(_total(x, bias), call.op_type == "FastGelu")


@rule("QuickGelu", domain=MICROSOFT)
def quick_gelu(call: Call, x: Symbol) -> Symbol:
    alpha = call.get("alpha", 1.702)
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@rule("FusedMatMul", domain=MICROSOFT)
def scaled_matmul(call: Call, a: Symbol, b: Symbol) -> Symbol:
    flags = (bool(call.get(name, 0)) and len(x.shape) > 1 for name, x in (("transA", a), ("transB", b)))
    return scaled(ops.matmul(a, b, *flags), call.get("alpha", 1))


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def add_and_norm(call: Call, x: Symbol, skip: Symbol, scale: Symbol, *optional: Symbol | None) -> tuple[Any, ...]:
    first, second = (*optional, None, None)[:2]
    epsilon = call.get("epsilon", _EPSILON)
    if call.op_type == "SkipLayerNormalization":
        total = _total(x, skip, second)
        return ops.layer_norm(total, widened(scale, x), widened(first, x), epsilon), None, None, total
    total = _total(x, skip, first)
    return ops.rms_norm(total, widened(scale, x), epsilon), None, None, total


@rule("EmbedLayerNormalization", domain=MICROSOFT)
def embed_and_norm(call: Call, ids: Symbol, segments: Symbol | None, *others: Any) -> tuple[Symbol, ...]:
    words, places, segment_table, scale, offset, mask, positions = (*others, None, None)[:7]
    call.get("mask_index_type")  # It only says whether the lengths are wanted.
    total = _total(
        ops.take(words, ids),
        ops.take(places, positions or call.emit("arange", ids.shape[1])),
        segments and ops.take(segment_table, segments),
    )
    lengths = (
        ops.sum(as_dtype(ops.equal(mask, 1), ids.dtype), 1) if mask else call.constant([0] * ids.shape[0], ids.dtype)
    )
    return ops.layer_norm(total, scale, offset, call.get("epsilon", _EPSILON)), lengths, total


def _attention(
    call: Call, q: Symbol, k: Symbol, v: Symbol, mask: Symbol | None, bias: Symbol | None, past: int
) -> Symbol:
    """The runtime lowers the scores of padding by a finite amount."""
    batch, keys, lowering = k.shape[0], k.shape[2], call.get("mask_filter_value", -10000.0)
    if mask is not None:
        _refuse("this shape of mask", len(mask.shape) > 3 or (len(mask.shape) == 1 and mask.shape != (batch,)))
        if len(mask.shape) == 1:
            seen = call.emit("arange", keys) < along(as_dtype(mask, INT64), 0, 4)
        else:
            seen = reshaped(mask, batch, 1, -1, mask.shape[-1]) > 0
        bias = _total(ops.where(seen, call.constant(0, q.dtype), lowering), bias)
    is_causal = bool(call.get("unidirectional", 0))
    conditions = within_reach(q, k, past, -1, 0) if is_causal and past else []
    y = attended(q, k, v, conditions, bias=bias, causal=is_causal and not past, scale=call.get("scale") or None)
    return merged_heads(y)


@rule("Attention", domain=MICROSOFT)
def packed_attention(call: Call, x: Symbol, weights: Symbol, *optional: Symbol | None) -> tuple[Symbol, ...]:
    offset, mask, past, bias, past_length = (*optional, *[None] * 5)[:5]
    _refuse("a shared buffer", past_length)
    sizes = call.get("qkv_hidden_sizes") or (weights.shape[1] // 3,) * 3
    q, k, v = (split_heads(part, call["num_heads"]) for part in pieces(linear(x, weights, offset), 2, sizes))
    if past is not None:
        k, v = (ops.concat((item_of(past, 0, i), new), 2) for i, new in enumerate((k, v)))
    y = _attention(call, q, k, v, mask, bias, k.shape[2] - q.shape[2])
    return (y, ops.stack((k, v))) if call.wants(1) else (y,)


@rule("MultiHeadAttention", domain=MICROSOFT)
def attention(call: Call, q: Symbol, *optional: Any) -> tuple[Symbol, ...]:
    k, v, offset, mask, bias, past_k, past_v, *rest = list(optional) + [None] * 7
    _refuse("packed operands or a shared buffer", k is None or v is None, *rest)
    _refuse("a bias for keys that have heads", offset is not None and len(k.shape) == 4)
    offsets = pieces(offset, 0, (q.shape[2], k.shape[2], v.shape[2])) if offset else ()
    q, k, v = (
        x if len(x.shape) == 4 else split_heads(_total(x, own), call["num_heads"])
        for x, own in itertools.zip_longest((q, k, v), offsets)
    )
    if past_k is not None:
        k, v = ops.concat((past_k, k), 2), ops.concat((past_v, v), 2)
    return _attention(call, q, k, v, mask, bias, past_k.shape[2] if past_k else 0), k, v


@rule("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(call: Call, x: Symbol, positions: Symbol, cos: Symbol, sin: Symbol) -> Symbol:
    _refuse("a scale", call.get("scale", 1) != 1)
    width, heads = call.get("rotary_embedding_dim") or 2 * cos.shape[1], call.get("num_heads")
    heads_apart = x if len(x.shape) == 4 else split_heads(x, heads or x.shape[2] // width)
    if positions.type.size == 1:
        # It is the first position of all sequences.
        positions = reshaped(positions, 1, 1) + call.emit("arange", heads_apart.shape[2])
    cos, sin = (sliced(ops.take(table, positions), 2, 0, width // 2) for table in (cos, sin))
    y = rotated(heads_apart, cos, sin, call.get("interleaved", 0))
    return y if len(x.shape) == 4 else merged_heads(y)


@rule("MatMulNBits", domain=MICROSOFT)
def quantized_matmul(call: Call, a: Symbol, b: Symbol, scales: Symbol, *optional: Symbol | None) -> Symbol:
    zero, groups, bias = (*optional, None, None, None)[:3]
    depth, columns, block, bits = call["K"], call["N"], call["block_size"], call.get("bits", 4)
    _refuse("group indices, or other than 4 or 8 bits", groups, bits not in (4, 8))
    blocks = -(-depth // block)

    def unpacked(x: Symbol, length: int) -> Symbol:
        x = reshaped(x, columns, -1)
        return sliced(ops.unpack(x, "uint4", DTYPES["uint8"]) if bits == 4 and not x.dtype.inexact else x, 1, 0, length)

    zeros = 2 ** (bits - 1) if zero is None else unpacked(zero, blocks)
    weights = ops.dequantize(unpacked(b, depth), reshaped(scales, columns, blocks), zeros, 1, block)
    return linear(_at_accuracy_level(call, a, block), weights, bias, transpose_b=True)


def _at_accuracy_level(call: Call, a: Symbol, block: int) -> Symbol:
    """The node says how coarse a runtime may make its activations: down to float16, bfloat16, or int8 by blocks."""
    level = call.get("accuracy_level", 0)
    if level < 4:
        return ops.may_round(a, FLOAT16 if level == 2 else BFLOAT16) if level > 1 else a
    wide, depth = promoted(a), a.shape[-1]
    padded = ops.pad(ops.abs(wide), (*[(0, 0)] * (len(a.shape) - 1), (0, -depth % block)))
    largest = sliced(ops.repeat(ops.max(reshaped(padded, *a.shape[:-1], -1, block), -1), block), -1, 0, depth)
    # `may_cancel` admits two roundoffs of the size, which is made to be half a step of int8.
    return converted(ops.may_cancel(wide, largest * (0.5 / 127 / (2 * wide.dtype.format.unit_roundoff))), a.dtype)
