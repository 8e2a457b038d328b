"""Scaled dot-product attention. Axes are batch, head, position and feature."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import BOOL, Array, TensorType
from specrun.numerics.modes import working_format
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, Gradients, Op, Site, aligned_axes, broadcasts_to, common_dtype, require
from specrun.ops.composite import Composite, Errors
from specrun.ops.parameters import Parameter, optional_operand
from specrun.ops.properties import Product
from specrun.ops.sampling import Arguments, Sampler, sample_attention
from specrun.ops.softmax import Exponentials
from specrun.ops.sum_bounds import as_factor
from specrun.ops.sums import narrowed
from specrun.ops.symbol import Symbol, ops

_WEIGHTLESS = 100


@dataclass(frozen=True)
class _Diagonal:
    """`causal` for a stretch of the queries: the last key that its first query sees."""

    offset: int


def _read_causal(value: Any) -> Any:
    return value if isinstance(value, _Diagonal) else read.one_of("bottom_right", otherwise=read.boolean)(value)


def causal_mask(queries: int, keys: int, causal: bool | str | _Diagonal) -> Array:
    """True where a query may attend."""
    return np.tri(queries, keys, _causal_offset(queries, keys, causal), dtype=bool)


def _causal_offset(queries: int, keys: int, causal: bool | str | _Diagonal) -> int:
    if isinstance(causal, _Diagonal):
        return causal.offset
    return keys - queries if causal == "bottom_right" else 0


def repeated_heads(x: Symbol, heads: int) -> Symbol:
    """Keys or values, with each head repeated for the query heads that share it."""
    batch, key_heads, keys, features = x.shape
    if heads == key_heads:
        return x
    split = ops.reshape(x, (batch, key_heads, 1, keys, features))
    spread = ops.broadcast_to(split, (batch, key_heads, heads // key_heads, keys, features))
    return ops.reshape(spread, (batch, heads, keys, features))


def score_scale(scale: float | None, features: int) -> float:
    return 1 / math.sqrt(max(features, 1)) if scale is None else scale


def _per_query_head(site: Site, x: Array) -> Array:
    heads = site.operands[0].shape[1]
    return x if x.shape[1] == heads else np.repeat(x, heads // x.shape[1], 1)


def _exponentials(site: Site, q: Array, k: Array, mask: Array | None) -> tuple[Exponentials, Array | None]:
    """The parts of the scores' softmax, and where a query may attend."""
    scale = q.dtype.type(max(q.shape[3], 1)) ** -0.5 if site["scale"] is None else site["scale"]
    scores = (q * scale) @ _per_query_head(site, k).mT
    if site["causal"]:
        seen = np.tri(scores.shape[2], scores.shape[3], _diagonal(site), dtype=bool)
        mask = seen if mask is None else seen & mask
    if mask is not None:
        np.copyto(scores, -np.inf, where=~mask)
    return Exponentials(scores, -1), mask


def _diagonal(site: Site) -> int:
    return _causal_offset(site.operands[0].shape[2], site.operands[1].shape[2], site["causal"])


def _weigh(site: Site, q: Array, k: Array, mask: Array | None) -> tuple[Array, Exponentials, Array]:
    """The scores, the parts of their softmax, and its weights."""
    parts, mask = _exponentials(site, q, k, mask)
    if mask is None:
        return parts.logits, parts, parts.weights
    return np.where(mask, parts.logits, 0.0), parts, np.where(mask, parts.weights, 0.0)


class Attention(Composite):
    name, family = "attention", "product"
    product = Product.MATMUL
    summary = "softmax(q kᵀ · scale) v; consecutive query heads share a key head, and a fully masked row is zero"
    parameters: tuple[Parameter, ...] = (
        *read.operands("q", "k", "v"),
        optional_operand("mask"),
        Parameter("causal", _read_causal, False),
        Parameter("scale", read.optional(read.number), None),
    )

    def infer(self, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None, **_: Any) -> TensorType:
        require(q.rank == k.rank == v.rank == 4, "q, k and v have the axes batch, head, position and feature")
        fits = k.shape[:3] == v.shape[:3] and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        require(fits, f"the shapes of q, k and v do not fit: {list(q.shape)}, {list(k.shape)}, {list(v.shape)}")
        require(k.shape[1] and q.shape[1] % k.shape[1] == 0, "the query heads must be a multiple of the key heads")
        if mask is not None:
            require(mask.dtype is BOOL, f"the mask must be bool, not {mask.dtype}", "dtype")
            scores = (*q.shape[:3], k.shape[2])
            require(broadcasts_to(mask.shape, scores), f"the mask does not broadcast to {list(scores)}")
        return TensorType(common_dtype(FLOATS, q, k, v), (*q.shape[:3], v.shape[3]))

    def products(self, site: Site) -> int:
        q, _, v, _ = site.operands
        return int(math.prod(q.shape[:3]) * v.shape[2] * (q.shape[3] + v.shape[3]))

    def operand_axes(self, site: Site, axis: int) -> list[int | None] | None:
        q, k, v, mask = aligned_axes(site, axis)
        return {2: [q, None, None, mask], 3: None}.get(axis, [q, k, v, mask])

    def cut_attributes(self, site: Site, axis: int, span: slice) -> Mapping[str, Any]:
        if axis != 2 or not site["causal"]:
            return site.attributes
        return {**site.attributes, "causal": _Diagonal(_diagonal(site) + span.start)}

    def operand(self, site: Site, estimate: Estimate) -> Estimate:
        return as_factor(site, estimate, Product.MATMUL)

    def compute(self, site: Site, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        if site.rules.narrowing is not None:
            weights = _weigh(site, narrowed(site, q), narrowed(site, k), mask)[2]
            return np.asarray(narrowed(site, weights) @ _per_query_head(site, narrowed(site, v)))
        if site["causal"] and mask is None:
            # No query sees the later keys.
            k, v = (x[:, :, : max(_diagonal(site) + q.shape[2], 0)] for x in (k, v))
        parts, mask = _exponentials(site, q, k, mask)
        sees_none = not k.shape[2] or (mask is not None and ~np.atleast_1d(mask).any(-1, keepdims=True))
        return np.asarray(parts.terms @ _per_query_head(site, v) / np.where(sees_none, 1, parts.total))

    def undefined(self, site: Site, *operands: Any) -> Array | bool:
        q, k, v, mask = operands
        # Whether a masked NaN or infinity reaches the result depends on how the mask is applied.
        odd = np.isinf if mask is None and not site["causal"] else lambda x: ~np.isfinite(x)
        in_head = _per_query_head(site, odd(k).any((2, 3), keepdims=True) | odd(v).any((2, 3), keepdims=True))
        return np.asarray(in_head | odd(q).any(3, keepdims=True))

    def error(self, errors: Errors, y: Array, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        site, u = errors.site, errors.sum_roundoff
        weights, relative = weight_errors(errors, q, k, mask)
        narrowing = site.rules.operand_format(Product.MATMUL) if site.dtype.name == "float32" else None
        # The weights enter the second product in the dtype even when all else is wide.
        rounding = 2 * narrowing.unit_roundoff if narrowing else site.dtype.format.unit_roundoff
        keys, size = k.shape[2], np.abs(_per_query_head(site, v))
        carried = weights @ _per_query_head(site, errors.carried[2]) if errors.carried[2].any() else 0.0
        lost = max(errors.tiny, site.dtype.format.smallest) * (size.sum(2, keepdims=True) + keys)
        common = (2 * keys * u + 2 * errors.w + rounding) * np.abs(y) + carried + lost
        shifts = weights * (relative + rounding + 2 * keys * u)
        radius = shifts @ size + np.abs(y) * np.sum(weights * relative, -1, keepdims=True) + common
        if keys * size.max(initial=0.0, where=size < np.inf) > (largest := working_format(site.dtype).largest / 2):
            # Tiled kernels sum the values before they divide by the sum of the weights.
            radius = np.where(weights @ size > largest * weights.max(-1, keepdims=True), np.inf, radius)
        return np.asarray(radius)

    def decompose(self, q: Symbol, k: Symbol, v: Symbol, mask: Symbol | None, **attributes: Any) -> Symbol:
        return ops.matmul(ops.attention_weights(q, k, v, mask, **attributes), repeated_heads(v, q.shape[1]))

    def backward(
        self, grad: Symbol, y: Symbol, q: Symbol, k: Symbol, v: Symbol, mask: Symbol | None, **attributes: Any
    ) -> Gradients:
        (batch, key_heads, keys, _), heads = k.shape, q.shape[1]

        def gathered(x: Symbol) -> Any:
            grouped = ops.reshape(x, (batch, key_heads, heads // key_heads, keys, x.shape[3]))
            return x if heads == key_heads else ops.sum(grouped, 2)

        scale = score_scale(attributes["scale"], q.shape[3])
        weights = ops.attention_weights(q, k, v, mask, **attributes)
        by_weights = ops.matmul(grad, repeated_heads(v, heads), transpose_b=True)
        by_scores = weights * (by_weights - ops.sum(grad * y, -1, True)) * scale
        by_k, by_v = ops.matmul(by_scores, q, transpose_a=True), ops.matmul(weights, grad, transpose_a=True)
        return ops.matmul(by_scores, repeated_heads(k, heads)), gathered(by_k), gathered(by_v), None

    def sample(self, draw: Sampler) -> Arguments:
        return sample_attention(draw)


def weight_errors(errors: Errors, q: Array, k: Array, mask: Array | None) -> tuple[Array, Array]:
    """The weights, and the relative error of each before they are normalised."""
    site, u, w, features = errors.site, errors.u, errors.w, q.shape[3]
    scores, parts, weights = _weigh(site, q, k, mask)
    scale, size_q, size_k = abs(score_scale(site["scale"], features)), np.abs(q), np.abs(_per_query_head(site, k)).mT

    def product(a: Array, b: Array) -> Any:
        return scale * (a @ b)

    terms = product(size_q, size_k)
    summed = terms * (2 * features + 8) * errors.sum_roundoff
    top = np.abs(parts.top)
    rounded = 2 * w * (terms + np.abs(scores) + parts.depth + 1.5) + u * (3 * parts.depth + 16 + 2 * top)
    shift = summed + rounded
    error_q, error_k = errors.carried[0], _per_query_head(site, errors.carried[1]).mT
    if error_q.any() or error_k.any():
        shift = shift + product(error_q, size_k + error_k) + product(size_q, error_k)
    if errors.carried[3] is not None and errors.carried[3].any():
        shift = shift + np.where(np.atleast_1d(errors.carried[3]).any(-1, keepdims=True), np.inf, 0.0)
    # A kernel may scale its scores last, or by log₂e too, and subtracts the largest.
    overflows = terms * max(1, 1 / (scale or 1)) > working_format(site.dtype).largest / 4
    # It may also fold both into q, in q's own dtype.
    overflows |= (size_q * (scale * math.log2(math.e)) > site.dtype.format.largest).any(-1, keepdims=True)
    if w:
        # An eager implementation stores its scores in the dtype. One that is far below the largest has no weight.
        stored = np.abs(scores) * max(1, 1 / (scale or 1)) * (1 + 4 * w)
        overflows |= (stored > site.dtype.format.largest) & (parts.depth < _WEIGHTLESS)
    return weights, np.where(overflows & np.isfinite(terms), np.inf, np.expm1(np.minimum(shift, 700)))


class AttentionWeights(Attention):
    name, summary, public = "attention_weights", "the softmax inside attention", False

    def infer(self, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None, **_: Any) -> TensorType:
        return TensorType(q.dtype, (*q.shape[:3], k.shape[2]))

    def compute(self, site: Site, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        return _weigh(site, q, k, mask)[2]

    def error(self, errors: Errors, y: Array, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        weights, relative = weight_errors(errors, q, k, mask)
        of_total = np.sum(weights * relative, -1, keepdims=True) + (2 * k.shape[2] + 16) * errors.u
        return np.asarray(weights * (relative + of_total + errors.site.dtype.format.unit_roundoff) + errors.tiny)

    def decompose(self, q: Symbol, k: Symbol, v: Symbol, mask: Symbol | None, **attributes: Any) -> Symbol:
        # Kernels fold the scale into q, or its root into both q and k, or apply it to the rounded scores.
        products = ops.matmul(ops.may_round(q), repeated_heads(ops.may_round(k), q.shape[1]), transpose_b=True)
        scores = products * score_scale(attributes["scale"], q.shape[3])
        queries, keys = scores.shape[2:]
        if attributes["causal"]:
            last_seen = q.emit("iota", queries) + _causal_offset(queries, keys, attributes["causal"])
            seen = ops.less_equal(q.emit("iota", keys), ops.reshape(last_seen, (queries, 1)))
            mask = seen if mask is None else ops.where(mask, seen, False)
        if mask is None:
            weights = ops.softmax(scores)
        else:
            weights = ops.where(mask, ops.softmax(ops.where(mask, scores, -math.inf)), 0)
        # The weights enter the second product in the dtype even when all else is wide.
        return ops.may_round(weights, q.dtype)

    def backward(self, *_: Any, **__: Any) -> Gradients:
        return Op.backward(self)


OPS: list[Op] = [Attention(), AttentionWeights()]
