"""Loss functions, as in PyTorch. Their sums do not overflow a 16-bit dtype unless the result does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import INT64, DType, TensorType
from specrun.ops import parameters as read
from specrun.ops.addressing import Indexing
from specrun.ops.base import FLOATS, Expanded, Op, broadcasts_to, common_dtype, require
from specrun.ops.parameters import Parameter, optional_operand
from specrun.ops.properties import Role
from specrun.ops.sampling import FINITE, POSITIVE, PROBABILITY, Arguments, Domain, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted

_REDUCTIONS = ("mean", "sum", "none")
_WEIGHT = optional_operand("weight")
_LEAST_LOG = -100
"""PyTorch holds the logarithms of `binary_cross_entropy` above this, so that a probability of 0 has a finite loss."""


def _reduction(*more: str) -> Parameter:
    """Without quotes, `none` is a constant and not text. Both spellings are taken."""
    choice = read.one_of(*_REDUCTIONS, *more)
    return Parameter("reduction", lambda value: choice("none" if value is None else value), "mean")


_REDUCTION = _reduction()


def _total(terms: Symbol, dtype: DType) -> Symbol:
    """The sum in float32 or wider, which a kernel may round as it would in the dtype, but without overflow."""
    return ops.may_round(ops.sum(promoted(terms)), dtype)


class NegativeLogLikelihood(Expanded, Indexing):
    name, family = "nll_loss", "loss"
    summary = "−weight[target] · x[target] along the class axis, which is 1; a mean is divided by the weights' sum"
    parameters: tuple[Parameter, ...] = (
        *(Parameter("x"), Parameter("target", role=Role.INDEX), _WEIGHT, _REDUCTION),
        Parameter("ignore_index", to_integer, -100),
    )

    def infer(self, x: TensorType, target: TensorType, weight: TensorType | None, **attributes: Any) -> TensorType:
        common_dtype(("int",), target)
        require(x.rank and x.shape[min(1, x.rank - 1)], "x needs an axis of classes")
        shape = list(x.shape)
        classes = shape.pop(min(1, x.rank - 1))
        require(list(target.shape) == shape, f"the target has the shape {list(target.shape)}, which should be {shape}")
        require(weight is None or weight.shape == (classes,), f"there is a weight for each of the {classes} classes")
        require(0 <= attributes.get("label_smoothing", 0) <= 1, "label_smoothing lies between 0 and 1", "value")
        return TensorType(common_dtype(FLOATS, x, weight), target.shape if attributes["reduction"] == "none" else ())

    def log_probabilities(self, x: Symbol, axis: int) -> Symbol:
        return x

    def decompose(self, x: Symbol, target: Symbol, weight: Symbol | None, **attributes: Any) -> Symbol:
        axis, dtype, target = min(1, len(x.shape) - 1), x.dtype, as_dtype(target, INT64)
        counts = ops.not_equal(target, attributes["ignore_index"])
        labels, x = ops.where(counts, target, 0), self.log_probabilities(x, axis)
        column = ops.reshape(labels, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        losses, weights = -ops.reshape(ops.gather(x, column, axis), target.shape), as_dtype(counts, dtype)
        if weight is not None:
            weights = ops.where(counts, ops.take(weight, labels), 0)
            losses = losses * weights
        if smoothing := attributes.get("label_smoothing"):
            weighted = x if weight is None else x * ops.reshape(weight, (-1, *[1] * (len(x.shape) - 1 - axis)))
            losses = losses * (1 - smoothing) - ops.mean(weighted, axis) * smoothing
        losses = ops.where(counts, losses, 0)
        if attributes["reduction"] == "none":
            return losses
        total = _total(losses, dtype)
        return as_dtype(total / _total(weights, dtype) if attributes["reduction"] == "mean" else total, dtype)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (2, draw.pick(2, 2, 4)), FINITE)
        classes = x.shape[1]
        return {
            "x": x,
            "target": x.like((x.shape[0], *x.shape[2:]), Domain(0, classes - 1), INT64),
            "weight": draw.maybe(x.like((classes,), POSITIVE), 0.3),
            "reduction": draw.pick(*_REDUCTIONS),
            "ignore_index": draw.pick(-100, -100, draw.between(0, classes - 1)) if classes > 1 else -100,
        }


class CrossEntropy(NegativeLogLikelihood):
    name, summary = (
        "cross_entropy",
        "`nll_loss` of the log_softmax, with a share of each target spread over all classes",
    )
    parameters = (*NegativeLogLikelihood.parameters, Parameter("label_smoothing", read.number, 0.0))

    def log_probabilities(self, x: Symbol, axis: int) -> Symbol:
        # Fused kernels take logsumexp(x) − x[target], in which the two may cancel.
        return ops.may_cancel(ops.log_softmax(x, axis), x)

    def sample(self, draw: Sampler) -> Arguments:
        return super().sample(draw) | {"label_smoothing": draw.pick(0.0, 0.0, 0.1)}


@dataclass(eq=False)
class PointwiseLoss(Expanded):
    """A loss for each element of x and its target, and a reduction."""

    name: str
    summary: str
    formula: Callable[..., Symbol]
    more: tuple[Parameter, ...] = (_REDUCTION,)
    domains: tuple[Domain, Domain] = (FINITE, FINITE)
    family = "loss"

    def __post_init__(self) -> None:
        self.parameters = (*read.operands("x", "target"), *self.more)

    def infer(self, x: TensorType, target: TensorType, *weights: TensorType | None, **attributes: Any) -> TensorType:
        require(target.shape == x.shape, f"the target must have the shape of x, {list(x.shape)}")
        require(all(w is None or broadcasts_to(w.shape, x.shape) for w in weights), "a weight must broadcast to x")
        require(attributes.get("beta", 0) >= 0 < attributes.get("delta", 1), "the threshold is positive", "value")
        return TensorType(
            common_dtype(FLOATS, x, target, *weights), x.shape if attributes["reduction"] == "none" else ()
        )

    def decompose(self, x: Symbol, *others: Symbol | None, reduction: str, **attributes: Any) -> Symbol:
        losses = self.formula(x, *others, **attributes)
        count = {"mean": math.prod(x.shape), "batchmean": math.prod(x.shape[:1])}.get(reduction)
        if reduction != "none":
            losses = _total(losses, x.dtype)
        return as_dtype(losses if count is None else losses / count, x.dtype)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (1, 3), self.domains[0])
        weights = {name: draw.maybe(x.like(x.shape[-1:], POSITIVE), 0.3) for name in self.operand_names[2:]}
        thresholds = {p.name: draw.pick(1.0, 0.3, 2.0) for p in self.more if p.read is read.number}
        target = x.like(domain=self.domains[1])
        return {"x": x, "target": target, "reduction": draw.pick(*_REDUCTIONS), **weights, **thresholds}


def _squared(gap: Symbol) -> Symbol:
    return ops.may_round(ops.square(promoted(gap)), gap.dtype)


def _huber(x: Symbol, target: Symbol, delta: float) -> Symbol:
    size = ops.abs(x - target)
    small = ops.exceeds(delta, size)
    return ops.where(small, ops.square(ops.where(small, size, 0)) / 2, (size - delta / 2) * delta)


def _smooth_l1(x: Symbol, target: Symbol, beta: float) -> Symbol:
    return _huber(x, target, beta) / beta if beta else ops.abs(x - target)


def _binary(x: Symbol, target: Symbol, weight: Symbol | None) -> Symbol:
    # log(1 − x) stands for log1p(−x) in many kernels, and loses the digits of a small x.
    logarithms = ops.log(x), ops.may_cancel(ops.log1p(-x), 1)
    of_one, of_zero = (ops.maximum(logarithm, _LEAST_LOG) for logarithm in logarithms)
    losses = (target - 1) * of_zero - target * of_one
    return losses if weight is None else losses * weight


def _binary_with_logits(x: Symbol, target: Symbol, weight: Symbol | None, pos_weight: Symbol | None) -> Symbol:
    surprise = ops.softplus(-x)
    if pos_weight is not None:
        # Not (pos_weight − 1) · target: in the gradient by the target, kernels round two terms that then cancel.
        surprise = surprise + (ops.may_round(surprise) * pos_weight - ops.may_round(surprise)) * target
    losses = (1 - target) * x + surprise
    return losses if weight is None else losses * weight


def _divergence(x: Symbol, target: Symbol, log_target: bool) -> Symbol:
    if log_target:
        return ops.exp(target) * (target - x)
    return target * ops.log(ops.where(ops.equal(target, 0), 1, target)) - target * x


# fmt: off
OPS: list[Op] = [
    NegativeLogLikelihood(),
    CrossEntropy(),
    PointwiseLoss("mse_loss", "(x − target)²", lambda x, target: _squared(x - target)),
    PointwiseLoss("l1_loss", "|x − target|", lambda x, target: ops.abs(x - target)),
    PointwiseLoss("huber_loss", "half the squared difference up to delta, and from there on a straight line", _huber,
                  (_REDUCTION, Parameter("delta", read.number, 1.0))),
    PointwiseLoss("smooth_l1_loss", "`huber_loss` with the delta beta, divided by beta", _smooth_l1,
                  (_REDUCTION, Parameter("beta", read.number, 1.0))),
    PointwiseLoss("binary_cross_entropy", "−target · log x − (1 − target) · log(1 − x), with no logarithm below −100",
                  _binary, (_WEIGHT, _REDUCTION), (PROBABILITY, Domain(0, 1))),
    PointwiseLoss("binary_cross_entropy_with_logits", "`binary_cross_entropy` of sigmoid(x), without that limit",
                  _binary_with_logits, (_WEIGHT, _REDUCTION, optional_operand("pos_weight")), (FINITE, Domain(0, 1))),
    PointwiseLoss("kl_div", "target · (log target − x); the reduction batchmean divides the sum by the first size",
                  _divergence, (_reduction("batchmean"), Parameter("log_target", read.boolean, False)),
                  (FINITE, PROBABILITY)),
]
# fmt: on
