"""Reductions and `cumsum`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from specrun.numerics.convert import from_pairs, representable, to_pairs
from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import FLOAT64, INT64, Array, TensorType
from specrun.numerics.rounding import spacing
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import parameters as read
from specrun.ops.base import (
    INEXACT,
    NUMBERS,
    ORDERED,
    REALS,
    Axis,
    Gradients,
    Op,
    Site,
    axis_index,
    axis_indices,
    common_dtype,
    kept_shape,
    require,
)
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Arithmetic, Continuity
from specrun.ops.sampling import FINITE, Arguments, Sampler
from specrun.ops.sum_bounds import sum_bound, underflow_step
from specrun.ops.sum_witnesses import running_sums, summed
from specrun.ops.sums import Sum
from specrun.ops.symbol import Symbol, as_dtype, conjugate, ops

_KEEPDIMS = Parameter("keepdims", read.boolean, False)


class Reduction(Op):
    family = "reduction"
    parameters: tuple[Parameter, ...] = (
        Parameter("x"),
        Parameter("axis", read.optional(read.integer_or_list), None),
        _KEEPDIMS,
    )
    kinds: Sequence[str] = NUMBERS
    needs_an_element = False

    def infer(self, x: TensorType, axis: Axis, keepdims: bool, **_: Any) -> TensorType:
        axes = axis_indices(axis, x.rank)
        require(not self.needs_an_element or all(x.shape[i] for i in axes), "it cannot reduce an empty axis")
        dropped = tuple(size for i, size in enumerate(x.shape) if i not in axes)
        return TensorType(common_dtype(self.kinds, x), kept_shape(x.shape, axes) if keepdims else dropped)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(self.kinds)
        return {"x": x, "axis": draw.axes(x.rank), "keepdims": draw.flag()}

    def operand_axes(self, site: Site, axis: int) -> list[int] | None:
        kept = [own for own in range(site.operands[0].rank) if site["keepdims"] or own not in reduced_axes(site)]
        return [kept[axis]]


def reduced_axes(site: Site) -> tuple[int, ...]:
    return axis_indices(site["axis"], site.operands[0].rank)


def reduced_count(shape: Sequence[int], axis: Axis) -> int:
    return math.prod(shape[i] for i in axis_indices(axis, len(shape)))


def along(site: Site, reduce: Any, x: Array, **more: Any) -> Array:
    return np.asarray(reduce(x, axis=reduced_axes(site), keepdims=site["keepdims"], **more))


def unreduced(reduced: Symbol, x: Symbol, axis: Axis) -> Any:
    """A reduction's result or gradient, broadcast back to the shape of its operand."""
    return ops.broadcast_to(ops.reshape(reduced, kept_shape(x.shape, axis_indices(axis, len(x.shape)))), x.shape)


class Total(Reduction):
    name, summary, accuracy = "sum", "the sum, in the dtype of x", "sum"
    arithmetic, computes_in_float32 = Arithmetic.SUM, True

    def _sum(self, site: Site) -> Sum:
        return Sum(site, partial(along, site, np.sum), reduced_count(site.operands[0].shape, site["axis"]))

    def value(self, site: Site, x: Array) -> Array:
        return self._sum(site).value([x])

    def bound(self, site: Site, x: Estimate) -> Estimate:
        return sum_bound(self._sum(site), [x.flushed(site.rules)]).rounded(site.rules)

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        return summed(self._sum(site), panel, x, reduced_axes(site))

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, axis: Axis, **_: Any) -> Gradients:
        return [unreduced(grad, x, axis)]


class Mean(Total):
    name, summary, accuracy, kinds = "mean", "the mean; NaN for no elements", "sum, then a division", INEXACT

    def value(self, site: Site, x: Array) -> Array:
        total = self._sum(site)
        return np.asarray(total.value([x]) / np.float64(total.terms))

    def bound(self, site: Site, x: Estimate) -> Estimate:
        # Each term may be divided before it is added, so no sum is exact.
        total = replace(self._sum(site), may_be_exact=False)
        count = np.float64(total.terms)
        result = sum_bound(total, [x.flushed(site.rules)])

        def divided(part: Array) -> Array:
            if part.dtype.kind == "c":
                # A complex division would turn an infinite end into NaN.
                return from_pairs(to_pairs(part) / count)
            return part if part.dtype.kind == "b" else np.asarray(part / count)

        result = result.moved(divided)
        division = 2 * spacing(np.abs(result.value), site.rules.accumulator_for(site.dtype))
        return result.widened(division + self._lost(site, result.value), result.test).rounded(site.rules)

    def _lost(self, site: Site, mean: Array) -> Array:
        """What the terms can lose by underflow, if each is divided first."""
        return np.asarray(self._sum(site).terms * underflow_step(site) / 2 * (mean != 0))

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        means = np.asarray(super().witness(site, panel, x) / np.float64(self._sum(site).terms))
        lost = self._lost(site, means[0])
        return panel.within(means, lost) if (lost > np.abs(means[0]) * 2.0**-60).any() else means

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, axis: Axis, **_: Any) -> Gradients:
        return [unreduced(grad / reduced_count(x.shape, axis), x, axis)]


class Product(Reduction):
    name, summary, accuracy = "prod", "the product, in the dtype of x", "2K·u, relative"

    def value(self, site: Site, x: Array) -> Array:
        if not site.dtype.inexact:
            return representable(along(site, np.prod, x), site.dtype)
        longer = x.astype(np.clongdouble if site.dtype.kind == "complex" else np.longdouble)
        return along(site, np.prod, longer).astype(x.dtype)

    def bound(self, site: Site, x: Estimate) -> Estimate:
        x = x.flushed(site.rules)
        result, radius = Estimate.exactly(site.dtype, self.value(site, x.value)), x.radius()
        if not site.dtype.inexact:
            return result.unbounded(along(site, np.any, radius))
        form, size = site.rules.accumulator_for(site.dtype), np.abs(x.value)
        roundings = reduced_count(x.value.shape, site["axis"]) * (4 if site.dtype.kind == "complex" else 2)
        own = np.expm1((roundings + roundings * (site.dtype.real is FLOAT64) / 2) * form.unit_roundoff)
        largest = along(site, np.prod, size + radius)
        carried = 0.0 if x.certain else largest - along(site, np.prod, size)
        result = result.widened(largest * own + carried, "worst case").rounded(site.rules)
        ordinary = np.where(np.isfinite(size) & (size != 0), size, 1.0)
        overflows = along(site, np.prod, np.maximum(ordinary + radius, 1)) * (1 + own) > form.largest
        underflows = along(site, np.prod, np.minimum(ordinary, 1)) < 2 * form.smallest_normal
        not_finite = ~np.isfinite(result.value) & (site.dtype.kind == "complex" or not x.certain)
        return result.unbounded((overflows | underflows | not_finite) & ~along(site, np.any, np.isnan(x.low)))

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, axis: Axis, **_: Any) -> Gradients:
        zero = ops.equal(x, 0)
        safe, count = ops.where(zero, 1, x), as_dtype(zero, INT64)
        others = unreduced(ops.prod(safe, axis), x, axis) / safe
        no_other_zero = ops.equal(unreduced(ops.sum(count, axis), x, axis), count)
        return [ops.where(no_other_zero, unreduced(grad, x, axis) * conjugate(others), 0)]


class Extreme(Reduction):
    accuracy, kinds, needs_an_element = "exact", ORDERED, True
    arithmetic, continuity = Arithmetic.EXACT, Continuity.KINKED

    def __init__(self, name: str, summary: str) -> None:
        self.name, self.summary = name, summary

    def value(self, site: Site, x: Array) -> Array:
        return along(site, getattr(np, self.name), x)

    def bound(self, site: Site, x: Estimate) -> Estimate:
        x = x.flushed(site.rules)
        ends = replace(x, may_be_nan=None).moved(partial(self.value, site))
        if site.dtype.kind == "float" and site.rules.may_flush(site.dtype):
            ends = _among_subnormals(site, x, ends)
        return ends if x.may_be_nan is None else ends.or_nan(along(site, np.any, x.may_be_nan))

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, axis: Axis, **_: Any) -> Gradients:
        chosen = self._reaches(x, unreduced(result, x, axis))
        ties = ops.maximum(ops.sum(as_dtype(chosen, x.dtype), axis, True), 1)
        return [ops.where(chosen, unreduced(grad, x, axis) / ties, 0)]

    def _reaches(self, x: Symbol, extreme: Symbol) -> Any:
        """Unlike equality, this holds for a runner-up whose error carries it past the extreme."""
        return ops.greater_equal(x, extreme) if self.name == "max" else ops.less_equal(x, extreme)


def _among_subnormals(site: Site, x: Estimate, extreme: Estimate) -> Estimate:
    """A comparison that flushes takes zero and all subnormals for equal, and may hand on any of them."""
    tiny = site.dtype.format.smallest_normal
    if not (is_tiny := (extreme.low < tiny) & (extreme.high > -tiny)).any():
        return extreme
    for choose, end in ((np.min, x.low), (np.max, x.high)):
        other = along(site, choose, np.where(np.abs(end) < tiny, end, 0.0))
        extreme = extreme.including(np.where(is_tiny & (other != 0), other, np.nan))
    return extreme


class ExtremeIndex(Reduction):
    accuracy, kinds, needs_an_element = "exact; anything where there is a NaN", REALS, True
    arithmetic, continuity = Arithmetic.EXACT, Continuity.JUMPS
    parameters = (Parameter("x"), Parameter("axis", read.optional(to_integer), None), _KEEPDIMS)

    def __init__(self, name: str, summary: str) -> None:
        self.name, self.summary = name, summary

    def infer(self, x: TensorType, axis: Axis, keepdims: bool, **_: Any) -> TensorType:
        return TensorType(INT64, super().infer(x, axis, keepdims).shape)

    def value(self, site: Site, x: Array) -> Array:
        return np.asarray(getattr(np, self.name)(x, axis=site["axis"], keepdims=site["keepdims"]), np.int64)

    def bound(self, site: Site, x: Estimate) -> Estimate:
        x, axis, keepdims = x.flushed(site.rules), site["axis"], site["keepdims"]
        result = Estimate.exactly(INT64, self.value(site, x.value))
        if not x.certain:
            if self.name == "argmax":
                could_win = x.high >= np.max(x.low, axis, keepdims=True)
            else:
                could_win = x.low <= np.min(x.high, axis, keepdims=True)
            doubt = along(site, np.any, could_win & (x.low != x.high))
            last = reduced_count(x.value.shape, axis) - 1 - np.argmax(np.flip(could_win, axis), axis, keepdims=keepdims)
            result.low = np.where(doubt, np.argmax(could_win, axis, keepdims=keepdims), result.value)
            result.high = np.where(doubt, last, result.value)
        nan = np.isnan(x.value) if x.may_be_nan is None else np.isnan(x.value) | x.may_be_nan
        return result.unbounded(along(site, np.any, nan))

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(self.kinds, (1, 4), FINITE)
        return {"x": x, "axis": draw.maybe(draw.axis(x.rank), 0.8), "keepdims": draw.flag()}


class RunningTotal(Op):
    name, family, summary, accuracy = "cumsum", "reduction", "running sums along an axis", "sum"
    arithmetic = Arithmetic.SUM
    parameters = (Parameter("x"), Parameter("axis", to_integer, -1))

    def infer(self, x: TensorType, axis: int) -> TensorType:
        axis_index(axis, x.rank)
        return TensorType(common_dtype(NUMBERS, x), x.shape)

    def operand_axes(self, site: Site, axis: int) -> list[int] | None:
        return None if axis == site["axis"] % site.results[0].rank else [axis]

    def _sum(self, site: Site) -> Sum:
        return Sum(site, partial(np.cumsum, axis=site["axis"]), site.operands[0].shape[site["axis"]])

    def value(self, site: Site, x: Array) -> Array:
        return self._sum(site).value([x])

    def bound(self, site: Site, x: Estimate) -> Estimate:
        return sum_bound(self._sum(site), [x.flushed(site.rules)]).rounded(site.rules)

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        return running_sums(self._sum(site), panel, x, site["axis"])

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, axis: int) -> Gradients:
        flip = (*[(None, None, None)] * (axis % len(x.shape)), (None, None, -1))
        return [ops.slice(ops.cumsum(ops.slice(grad, flip), axis), flip)]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(NUMBERS, (1, 3))
        return {"x": x, "axis": draw.axis(x.rank)}


OPS: list[Op] = [
    Total(),
    Mean(),
    Product(),
    Extreme("max", "the largest element; NaN wins"),
    Extreme("min", "the smallest element; NaN wins"),
    ExtremeIndex("argmax", "the int64 index of the first largest element"),
    ExtremeIndex("argmin", "the int64 index of the first smallest element"),
    RunningTotal(),
]
