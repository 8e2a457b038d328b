"""`softmax`, `log_softmax` and `logsumexp`. None of them may overflow."""

from functools import cached_property
from typing import Any

import numpy as np

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import Array, TensorType
from specrun.ops.base import FLOATS, Axis, Gradients, Op, Site, axis_index, common_dtype
from specrun.ops.composite import Composite, Errors
from specrun.ops.parameters import Parameter
from specrun.ops.reduction import Reduction, reduced_axes, reduced_count, unreduced
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol, ops


class Exponentials:
    """The parts of a stable softmax: the largest logit, the distances below it, and the sum of their exponentials."""

    def __init__(self, x: Array, axis: Axis) -> None:
        top = np.max(x, axis, keepdims=True, initial=-np.inf)
        self.axis, self.top = axis, np.where(np.isinf(top), 0.0, top)
        self.logits, self.terms = x, np.asarray(x - self.top)
        np.exp(self.terms, out=self.terms)
        self.total = np.sum(self.terms, axis, keepdims=True)

    @cached_property
    def below(self) -> Array:
        return np.asarray(self.logits - self.top)

    @property
    def weights(self) -> Array:
        return np.asarray(self.terms / self.total)

    @property
    def log_total(self) -> Array:
        if self.total.min(initial=2.0) >= 2:
            return np.asarray(np.log(self.total))
        # The largest terms are exactly 1; leaving one out keeps the digits of a small rest.
        is_top = self.below == 0
        rest = np.sum(np.where(is_top, 0.0, self.terms), self.axis, keepdims=True)
        return np.asarray(np.log1p(rest + (np.sum(is_top, self.axis, keepdims=True) - 1)))

    @property
    def depth(self) -> Array:
        """The distances, with those of terms that vanish in every format held finite."""
        return np.asarray(np.minimum(np.abs(self.below), 1e3))

    def log_total_error(self, errors: Errors) -> Array:
        """The absolute error of the sum's logarithm, which is the relative error of the sum."""
        weights, count = self.weights, reduced_count(self.below.shape, self.axis)
        depth = np.sum(weights * self.depth, self.axis, keepdims=True)
        own = errors.u * (3 * depth + 8) + 2 * count * errors.sum_roundoff + 2 * errors.w * (depth + 1.5)
        if not errors.carried[0].any():
            return np.asarray(own)
        return np.asarray(own + np.log1p(np.sum(weights * np.expm1(errors.carried[0]), self.axis, keepdims=True)))


def _top(x: Symbol, axis: Axis) -> Symbol:
    """The largest logit, or zero where that is infinite or there is none."""
    if not reduced_count(x.shape, axis):
        return ops.sum(x, axis, True)
    top = ops.max(x, axis, True)
    return ops.where(ops.equal(ops.abs(top), np.inf), 0, top)


class Softmax(Composite):
    name, family, summary = "softmax", "reduction", "eˣ / Σeˣ along an axis"
    parameters = (Parameter("x"), Parameter("axis", to_integer, -1))

    def infer(self, x: TensorType, axis: int) -> TensorType:
        axis_index(axis, x.rank)
        return TensorType(common_dtype(FLOATS, x), x.shape)

    def operand_axes(self, site: Site, axis: int) -> list[int] | None:
        return None if axis == site["axis"] % site.results[0].rank else [axis]

    def compute(self, site: Site, x: Array) -> Array:
        return Exponentials(x, site["axis"]).weights

    def undefined(self, site: Site, *operands: Any) -> Array | bool:
        return np.asarray(np.isposinf(np.max(operands[0], site["axis"], keepdims=True, initial=0.0)))

    def error(self, errors: Errors, y: Array, x: Array) -> Array:
        parts = Exponentials(x, errors.site["axis"])
        term = errors.u * (3 * parts.depth + 8) + 2 * errors.w * (parts.depth + 1.5) + errors.carried[0]
        return np.asarray(y * np.expm1(np.minimum(term + parts.log_total_error(errors), 700)) + 4 * errors.tiny)

    def decompose(self, x: Symbol, axis: int) -> Symbol:
        terms = ops.exp(x - _top(x, axis))
        return terms / ops.sum(terms, axis, True)

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, axis: int) -> Gradients:
        return [y * (grad - ops.sum(grad * y, axis, True))]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (1, 4))
        return {"x": x, "axis": draw.pick(-1, draw.axis(x.rank))}


class LogSoftmax(Softmax):
    name, summary = "log_softmax", "x − log Σeˣ along an axis"

    def compute(self, site: Site, x: Array) -> Array:
        parts = Exponentials(x, site["axis"])
        return np.asarray(parts.below - parts.log_total)

    def error(self, errors: Errors, y: Array, x: Array) -> Array:
        parts = Exponentials(x, errors.site["axis"])
        own = (2 * errors.u + errors.w) * np.abs(parts.below) + (8 * errors.u + 2 * errors.w) * parts.log_total
        return np.asarray(own + parts.log_total_error(errors) + errors.carried[0])

    def decompose(self, x: Symbol, axis: int) -> Symbol:
        below = x - _top(x, axis)
        return below - ops.log(ops.sum(ops.exp(below), axis, True))

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, axis: int) -> Gradients:
        return [grad - ops.exp(y) * ops.sum(grad, axis, True)]


class LogSumExp(Composite, Reduction):
    name, summary, kinds = "logsumexp", "log Σeˣ; −∞ for no elements", FLOATS

    def compute(self, site: Site, x: Array) -> Array:
        parts = Exponentials(x, reduced_axes(site))
        return np.asarray(parts.top + parts.log_total).reshape(site.results[0].shape)

    def error(self, errors: Errors, y: Array, x: Array) -> Array:
        parts = Exponentials(x, reduced_axes(errors.site))
        of_logarithm = parts.log_total_error(errors) + (6 * errors.u + 2 * errors.w) * parts.log_total
        return np.asarray(of_logarithm.reshape(y.shape) + 2 * errors.u * np.abs(y))

    def decompose(self, x: Symbol, axis: Axis, keepdims: bool) -> Symbol:
        top = _top(x, axis)
        logarithm = ops.log(ops.sum(ops.exp(x - top), axis, keepdims))
        return logarithm + ops.reshape(top, logarithm.shape)

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, axis: Axis, **_: Any) -> Gradients:
        return [unreduced(grad, x, axis) * ops.exp(x - unreduced(y, x, axis))]


OPS: list[Op] = [LogSumExp(), Softmax(), LogSoftmax()]
