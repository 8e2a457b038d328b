"""`sort`, `argsort` and `topk`. NaN counts as the largest value, and ties may come in any order."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from specrun.numerics.choices import Choices, tie_orders
from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import INT64, Array, TensorType
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import parameters as read
from specrun.ops.base import ORDERED, REALS, Expanded, Gradients, Op, Site, axis_index, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Arithmetic, Continuity
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol, ops, sliced, zeros_like

_AXIS, _DESCENDING = Parameter("axis", to_integer, -1), Parameter("descending", read.boolean, False)
_MOST_NEAR_TIES = 0.1
"""With a larger share of ranks in doubt through rounding, intervals say too little about an order to judge it."""


def _keys(x: Array, *, descending: bool) -> Array:
    """Values without NaN whose ascending order is the one that is asked for."""
    if x.dtype.kind != "f":
        return ~x if descending else x
    largest = np.finfo(x.dtype).max
    keys = np.where(np.isnan(x), np.inf, np.clip(x, -largest, largest))
    return np.asarray(-keys if descending else keys)


def _order(x: Array, *, descending: bool) -> Array:
    """The stable order along the last axis."""
    if not descending:
        return np.argsort(x, kind="stable")
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1])


def _highest(x: Estimate) -> Array:
    return x.high if x.may_be_nan is None else np.where(x.may_be_nan, np.nan, x.high)


class Sort(Op):
    name, family, summary, accuracy = "sort", "ordering", "the values in order along an axis", "exact"
    arithmetic, continuity = Arithmetic.EXACT, Continuity.KINKED
    parameters = (Parameter("x"), _AXIS, _DESCENDING)

    def infer(self, x: TensorType, axis: int, descending: bool) -> TensorType:
        axis_index(axis, x.rank)
        return TensorType(common_dtype(ORDERED, x), x.shape)

    def value(self, site: Site, x: Array) -> Array:
        ascending = np.sort(x, site["axis"])
        return np.flip(ascending, site["axis"]) if site["descending"] else ascending

    def bound(self, site: Site, x: Estimate) -> Estimate:
        # Each order statistic rises with every element.
        x = x.flushed(site.rules)
        result = replace(x, high=_highest(x), may_be_nan=None).moved(partial(self.value, site))
        if x.may_be_nan is None:
            return result
        either = np.isnan(result.high) & ~np.isnan(result.low)
        return replace(result, high=np.where(either, np.inf, result.high)).or_nan(either)

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, axis: int, descending: bool) -> Gradients:
        return [ops.scatter(zeros_like(x), ops.argsort(x, axis, descending), grad, axis)]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(REALS, (1, 3))
        return {"x": x, "axis": draw.axis(x.rank), "descending": draw.flag()}


class ArgSort(Op):
    name, family = "argsort", "ordering"
    summary = "the int64 indices that sort x along an axis; if `stable`, ties keep their order"
    accuracy = "exact, with ties in any order"
    arithmetic, continuity = Arithmetic.EXACT, Continuity.JUMPS
    parameters: tuple[Parameter, ...] = (*Sort.parameters, Parameter("stable", read.boolean, False))

    def infer(self, x: TensorType, axis: int, **attributes: Any) -> TensorType:
        common_dtype(ORDERED, x)
        shape = list(x.shape)
        shape[axis] = attributes.get("k", x.shape[axis_index(axis, x.rank)])
        return TensorType(INT64, tuple(shape))

    @staticmethod
    def _restored(site: Site, by_rank: Array) -> Array:
        """From all ranks along the last axis to those of the result."""
        return np.moveaxis(by_rank[..., : site.results[0].shape[site["axis"]]], -1, site["axis"])

    def value(self, site: Site, x: Array) -> Array:
        return self._restored(site, _order(np.moveaxis(x, site["axis"], -1), descending=site["descending"]))

    def bound(self, site: Site, x: Estimate) -> Estimate:
        x = x.flushed(site.rules).moved(lambda part: np.moveaxis(part, site["axis"], -1))
        descending, order = site["descending"], _order(x.value, descending=site["descending"])
        result = Estimate.exactly(INT64, self._restored(site, order))
        if not result.value.size or (site["stable"] and x.certain):
            return result
        ends = [_keys(end, descending=descending) for end in (x.low, _highest(x))]
        low, high = ends[::-1] if descending else ends
        # Neighbouring ranks can change places if something before them may be as large as something after them.
        before = np.maximum.accumulate(np.take_along_axis(high, order, -1), -1)
        after = np.minimum.accumulate(np.take_along_axis(low, order, -1)[..., ::-1], -1)[..., ::-1]
        linked = np.zeros(order.shape, bool)
        linked[..., 1:] = before[..., :-1] >= after[..., 1:]
        if not linked.any():
            return result
        starts, group = np.flatnonzero(~linked), np.cumsum(~linked).reshape(order.shape) - 1
        result.low = self._restored(site, np.minimum.reduceat(order.ravel(), starts)[group])
        result.high = self._restored(site, np.maximum.reduceat(order.ravel(), starts)[group])
        ranked = np.take_along_axis(_keys(x.value, descending=descending), order, -1)
        near_ties = linked & (ranked != np.roll(ranked, 1, -1))
        if near_ties[..., : result.value.shape[site["axis"]] + 1].mean() <= _MOST_NEAR_TIES:
            return Choices.within_interval(result, partial(_is_an_order, site["axis"], low, high))
        return result

    def has_choices(self, site: Site) -> bool:
        """The ends of its intervals make no order, so `witness` breaks the ties itself."""
        return False

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        if site["stable"]:
            return panel.each(partial(self.value, site), x)
        shuffles = tie_orders(panel, x.shape[1:][site["axis"]])
        shuffled = (np.take(x[member % len(x)], order, site["axis"]) for member, order in enumerate(shuffles))
        return np.stack([order[self.value(site, values)] for order, values in zip(shuffles, shuffled, strict=True)])

    def sample(self, draw: Sampler) -> Arguments:
        return Sort().sample(draw) | {"stable": draw.flag()}


def _is_an_order(axis: int, low: Array, high: Array, got: Array) -> Array:
    """Where an index is valid, is not a repeat, and names an element that can have that rank."""
    got = np.moveaxis(got, axis, -1)
    count, valid = got.shape[-1], (got >= 0) & (got < low.shape[-1])
    named = np.where(valid, got, 0)
    right = valid & (np.take_along_axis(high, named, -1) >= np.sort(low)[..., :count])
    right &= np.take_along_axis(low, named, -1) <= np.sort(high)[..., :count]
    by_index, repeats = np.argsort(got, kind="stable"), np.zeros(got.shape, bool)
    np.put_along_axis(repeats, by_index[..., 1:], np.diff(np.take_along_axis(got, by_index, -1)) == 0, -1)
    return np.asarray(np.moveaxis(right & ~repeats, -1, axis))


class LeadingIndices(ArgSort):
    """Unlike a slice of `argsort`, it can tell which choices of the first k are right."""

    name, summary, public = "leading_indices", "the first k of argsort", False
    parameters = (*ArgSort.parameters, Parameter("k", to_integer, 1))

    def decompose(self, x: Symbol, axis: int, descending: bool, stable: bool, k: int) -> Symbol:
        return sliced(ops.argsort(x, axis, descending, stable), axis, None, k)


class TopK(Expanded):
    name, family, result_names = "topk", "ordering", ("values", "indices")
    summary, accuracy = "the k largest or smallest values along an axis, in order, and their indices", ArgSort.accuracy
    parameters = (Parameter("x"), Parameter("k", to_integer), _AXIS, Parameter("largest", read.boolean, True))

    def infer(self, x: TensorType, k: int, axis: int, largest: bool) -> tuple[TensorType, ...]:
        length = x.shape[axis_index(axis, x.rank)]
        require(0 <= k <= length, f"k must lie between 0 and the length of the axis, {length}", "value")
        indices = ArgSort().infer(x, axis, k=k)
        return TensorType(x.dtype, indices.shape), indices

    def decompose(self, x: Symbol, k: int, axis: int, largest: bool) -> tuple[Symbol, ...]:
        return sliced(ops.sort(x, axis, largest), axis, None, k), ops.leading_indices(x, axis, largest, k=k)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(REALS, (1, 3))
        axis = draw.axis(x.rank)
        k = draw.between(1, min(x.shape[axis], draw.pick(8, 8, 300)))
        return {"x": x, "k": k, "axis": axis, "largest": draw.flag(0.7)}


OPS: list[Op] = [Sort(), ArgSort(), LeadingIndices(), TopK()]
