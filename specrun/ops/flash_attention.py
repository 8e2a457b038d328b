"""Attention with the options of fused kernels: a bias, a window, a soft cap, variable lengths and the logsumexp."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from specrun.numerics.formats import BOOL, FLOAT32, INT64, DType, Shape, TensorType
from specrun.ops import parameters as read
from specrun.ops.attention import Attention, repeated_heads, score_scale
from specrun.ops.base import FLOATS, Expanded, Gradients, Op, Results, broadcasts_to, common_dtype, require
from specrun.ops.parameters import Parameter, optional_operand
from specrun.ops.properties import Role
from specrun.ops.sampling import FINITE, Arguments, Sampler, sample_attention
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted


def _window(value: object) -> tuple[int, ...]:
    sides = read.integer_or_list(value)
    return sides if isinstance(sides, tuple) else (sides, sides)


def _conditions(
    q: Symbol, k: Symbol, given_lengths: Sequence[Symbol | None], causal: bool | str, window: Shape | None
) -> Iterator[Symbol]:
    """What must hold, besides the mask, for a query to attend to a key."""
    queries, keys = ops.reshape(q.emit("iota", q.shape[2]), (q.shape[2], 1)), q.emit("iota", k.shape[2])
    lengths: list[Any] = [q.shape[2], k.shape[2]]
    for side, (places, given) in enumerate(zip((queries, keys), given_lengths, strict=True)):
        if given is not None:
            lengths[side] = ops.reshape(as_dtype(given, INT64), (q.shape[0], 1, 1, 1))
            yield places < lengths[side]
    ahead = keys - (queries + (lengths[1] - lengths[0]) if causal == "bottom_right" else queries)
    if causal:
        yield ahead < 1
    left, right = window or (-1, -1)
    if left >= 0:
        yield ahead > -left - 1
    if right >= 0:
        yield ahead < right + 1


def _weights(scores: Symbol, attends: Symbol | None) -> Symbol:
    if attends is None:
        return ops.softmax(scores)
    # A row that attends to nothing is zero. It is kept finite on the way, so that its gradient is zero too.
    return ops.where(attends, ops.softmax(ops.where(attends, scores, 0)), 0)


class Attend(Expanded):
    name, family, public = "attend", "product", False
    summary = "softmax(scores) v, and zero for a query that attends to nothing"
    parameters = (*read.operands("scores", "v"), optional_operand("attends"))

    def infer(self, scores: TensorType, v: TensorType, attends: TensorType | None) -> TensorType:
        return TensorType(v.dtype, (*scores.shape[:3], v.shape[3]))

    def decompose(self, scores: Symbol, v: Symbol, attends: Symbol | None) -> Symbol:
        return ops.matmul(as_dtype(_weights(scores, attends), v.dtype), v)

    def backward(self, grad: Symbol, y: Symbol, scores: Symbol, v: Symbol, attends: Symbol | None) -> Gradients:
        """As FlashAttention has it: the softmax's row term is Σ grad · y, in which y has been rounded."""
        weights = _weights(scores, attends)
        by_weights = promoted(ops.matmul(grad, v, transpose_b=True))
        by_scores = weights * (by_weights - ops.sum(promoted(grad) * promoted(y), -1, True))
        return by_scores, ops.matmul(as_dtype(weights, v.dtype), grad, transpose_a=True), None


class FlashAttention(Expanded):
    name, family = "flash_attention", "product"
    summary = "`attention` with an additive bias, a sliding window, a soft cap and a length for each sequence"
    parameters = (
        *read.operands("q", "k", "v"),
        *map(optional_operand, ("mask", "bias")),
        *(parameter for parameter in Attention.parameters if parameter.name in ("causal", "scale")),
        Parameter("window", read.optional(_window), None),
        Parameter("softcap", read.optional(read.number), None),
        *(Parameter(name, default=None, role=Role.INDEX) for name in ("query_lengths", "key_lengths")),
    )

    def infer(
        self, q: TensorType, k: TensorType, v: TensorType, *optional: TensorType | None, **attributes: Any
    ) -> Results[TensorType]:
        mask, bias, *lengths = optional
        result, scores = Attention().infer(q, k, v, mask), (*q.shape[:3], k.shape[2])
        if bias is not None:
            common_dtype(FLOATS, bias)
            require(broadcasts_to(bias.shape, scores), f"the bias does not broadcast to {list(scores)}")
        for given in filter(None, lengths):
            common_dtype(("int",), given)
            require(given.shape == q.shape[:1], f"there is a length for each of the {q.shape[0]} sequences")
        window, softcap = attributes["window"], attributes["softcap"]
        require(window is None or len(window) == 2, "the window is [left, right], with −1 for no limit", "value")
        require(softcap is None or softcap > 0, "the soft cap is positive", "value")
        return result

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return BOOL if position == 3 else super().number_dtype(position, operands)

    def weigh(
        self, q: Symbol, k: Symbol, v: Symbol, *optional: Symbol | None, **attributes: Any
    ) -> tuple[Symbol, Symbol]:
        """The result, and the scores with −∞ where a query does not attend."""
        mask, bias, *lengths = optional
        wide, heads = promoted(q).dtype, q.shape[1]
        # Kernels fold the scale into q, or its root into both q and k, or apply it to the rounded scores.
        factors = promoted(ops.may_round(q)), promoted(repeated_heads(ops.may_round(k), heads))
        scores = ops.may_round(ops.matmul(*factors, transpose_b=True), q.dtype)
        scores = ops.may_round(scores * score_scale(attributes["scale"], q.shape[3]), q.dtype)
        if cap := attributes["softcap"]:
            scores = ops.may_round(ops.tanh(ops.may_round(scores / cap, q.dtype)) * cap, q.dtype)
        conditions = [*_conditions(q, k, lengths, attributes["causal"], attributes["window"]), *filter(None, [mask])]
        if bias is not None:
            conditions.append(ops.not_equal(bias, -math.inf))
            scores = ops.may_round(scores + as_dtype(ops.where(conditions[-1], bias, 0), wide), q.dtype)
        if not conditions or not k.shape[2]:
            return ops.attend(scores, repeated_heads(v, heads)), scores
        seen = ops.broadcast_to(reduce(ops.logical_and, conditions), scores.shape)
        scores = ops.where(seen, scores, -math.inf)
        return ops.attend(scores, repeated_heads(v, heads), ops.any(seen, -1, True)), scores

    def decompose(
        self, q: Symbol, k: Symbol, v: Symbol, *optional: Symbol | None, **attributes: Any
    ) -> Results[Symbol]:
        return self.weigh(q, k, v, *optional, **attributes)[0]

    def sample(self, draw: Sampler) -> Arguments:
        arguments = sample_attention(draw)
        q, keys = arguments["q"], arguments["k"].shape[2]
        batch, _, queries, _ = q.shape
        return arguments | {
            "bias": draw.maybe(q.like(draw.broadcastable((*q.shape[:3], keys)), FINITE), 0.4),
            "window": draw.maybe((draw.between(0, keys), draw.pick(0, -1, draw.between(0, keys))), 0.4),
            "softcap": draw.maybe(draw.pick(2.0, 30.0), 0.3),
            "query_lengths": draw.maybe(draw.index((batch,), 1, queries), 0.15),
            "key_lengths": draw.maybe(draw.index((batch,), 1, keys), 0.3),
        }


class FlashAttentionWithLogSumExp(FlashAttention):
    name, result_names = "flash_attention_lse", ("result", "logsumexp")
    summary = "`flash_attention`, and each query's log Σ exp(score) in float32 or wider; −∞ if it attends to nothing"

    def infer(
        self, q: TensorType, k: TensorType, v: TensorType, *optional: TensorType | None, **attributes: Any
    ) -> Results[TensorType]:
        result = super().infer(q, k, v, *optional, **attributes)
        assert isinstance(result, TensorType)
        return result, TensorType(FLOAT32 if result.dtype.bits < 32 else result.dtype, result.shape[:3])

    def decompose(
        self, q: Symbol, k: Symbol, v: Symbol, *optional: Symbol | None, **attributes: Any
    ) -> Results[Symbol]:
        result, scores = self.weigh(q, k, v, *optional, **attributes)
        attends = ops.any(ops.not_equal(scores, -math.inf), -1, True)
        finite = ops.logsumexp(ops.where(attends, scores, 0), -1, True)
        return result, ops.reshape(ops.where(attends, finite, -math.inf), scores.shape[:3])


OPS: list[Op] = [FlashAttention(), FlashAttentionWithLogSumExp(), Attend()]
