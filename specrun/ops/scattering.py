"""Ops that write into the elements which a tensor of indices names, and return the updated tensor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from specrun.numerics.choices import Choices, tie_orders
from specrun.numerics.convert import narrow, representable, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import DTYPES, FLOAT32, INT64, Array, FloatFormat, Shape, TensorType
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops.addressing import ELEMENTS, SLICES, Addressing, Indexing, may_be_nan, or_any_of
from specrun.ops.base import ANY_KIND, NUMBERS, REALS, Gradients, Op, Site, broadcasts_to, common_dtype, require
from specrun.ops.gathering import AXIS, INDEX
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Arithmetic, Continuity, Role
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.sum_bounds import accumulator, sum_bound
from specrun.ops.sums import Sum
from specrun.ops.symbol import Symbol, as_dtype, ops, unbroadcast, zeros_like

WRITTEN = Parameter("x", role=Role.WRITTEN)


def _corner(shape: Shape) -> tuple[tuple[None, int, None], ...]:
    return tuple((None, size, None) for size in shape)


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0.0)


class Write(Indexing):
    """The elements of x and of the source, flattened and joined, are its *terms*. Each goes to one *target*."""

    parameters: tuple[Parameter, ...] = (WRITTEN, INDEX, Parameter("src"), AXIS)
    kinds: Sequence[str] = ANY_KIND

    def __init__(self, name: str, addressing: Addressing, summary: str) -> None:
        self.name, self.addressing, self.summary = name, addressing, summary

    def infer(self, x: TensorType, index: TensorType, src: TensorType, axis: int, **_: Any) -> TensorType:
        shape = self.addressing.shape(x, index, axis)
        covers = self.addressing is ELEMENTS and src.rank == len(shape) and all(np.greater_equal(src.shape, shape))
        require(covers or broadcasts_to(src.shape, shape), f"src, {list(src.shape)}, does not fit {list(shape)}")
        return TensorType(common_dtype(self.kinds, x, src), x.shape)

    def targets(self, site: Site, index: Array) -> Array:
        """The flat position to which each element of the source goes."""
        return self.addressing.positions(site.operands[0].shape, index, site["axis"]).ravel()

    def source(self, site: Site, src: Array) -> Array:
        """The elements of src that are written, flattened."""
        shape = self.addressing.shape(site.operands[0], site.operands[1], site["axis"])
        if not broadcasts_to(src.shape, shape):
            src = src[tuple(map(slice, shape))]
        return np.broadcast_to(src, shape).ravel()

    def terms(self, site: Site, x: Array, src: Array) -> Array:
        return np.concatenate([x.ravel(), self.source(site, src)])

    def estimate_of_terms(self, site: Site, x: Estimate, src: Estimate) -> Estimate:
        value = self.terms(site, x.value, src.value)
        if x.certain and src.certain:
            return Estimate.exactly(site.dtype, value)
        low, high = self.terms(site, x.low, src.low), self.terms(site, x.high, src.high)
        terms = Estimate(site.dtype, value, low, high, test=(x if src.certain else src).test)
        if x.may_be_nan is None and src.may_be_nan is None:
            return terms
        return terms.or_nan(self.terms(site, may_be_nan(x), may_be_nan(src)))

    def combined(self, combine: np.ufunc, site: Site, targets: Array, terms: Array) -> Array:
        """Each element of x, combined with all that go to it."""
        x = site.operands[0]
        result = terms[: x.size].copy()
        combine.at(result, targets, terms[x.size :])
        return result.reshape(x.shape)

    def writers(self, site: Site, targets: Array) -> Array:
        """How many elements of the source go to each element."""
        return np.bincount(targets, minlength=site.operands[0].size).reshape(site.operands[0].shape)

    def error_in_order(self, combine: np.ufunc, site: Site, form: FloatFormat, targets: Array, terms: Array) -> Array:
        """The larger error of combining the terms in this format in their own order, and backward.

        Equal or sorted terms give errors that line up, and this shows those.
        """
        size, native = site.operands[0].size, (x for x in DTYPES.values() if x.kind == site.dtype.kind)
        if (dtype := next((x for x in native if x.format == form), None)) is None:
            return np.zeros(site.operands[0].shape)
        exact, errors = self.combined(combine, site, targets, terms), []
        for step in (1, -1):
            ordered = narrow(np.concatenate([terms[:size], terms[size:][::step]]), dtype)
            errors.append(np.abs(widen(self.combined(combine, site, targets[::step], ordered)) - exact))
        return np.asarray(np.maximum(*errors))

    def within_reach(self, site: Site, index: Estimate, flags: Array) -> Array:
        """The elements that the flagged indices could name, if they had any value."""
        (_, shape), axis = site.operands[0], site["axis"]
        reached = np.zeros(shape, bool)
        if flags.any():
            positions = self.addressing.positions(shape, index.value, axis)
            spread = np.broadcast_to(self.addressing.spread(flags, len(shape), axis), positions.shape)
            reached.ravel()[positions[spread]] = True
            reached |= reached.any(axis, keepdims=True)
        return reached

    def undefined(self, site: Site, index: Estimate, *, if_doubtful: bool = True) -> Array:
        flags = self.addressing.is_invalid(index, site.operands[0].shape[site["axis"]])
        return self.within_reach(site, index, np.asarray(flags | (if_doubtful & (index.low != index.high))))

    def picked(self, x: Symbol, index: Symbol, axis: int) -> Symbol:
        """The elements of a tensor like x that the index names."""
        result: Symbol = x.emit(self.addressing.reader, x, index, axis)
        return result

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(self.kinds, (1, 3))
        axis = draw.axis(x.rank)
        index = self.addressing.sample(draw, x, axis)
        return {"x": x, "index": index, "src": x.like(self.addressing.shape(x.type, index.type, axis)), "axis": axis}


def fitted(src: Symbol, shape: Shape) -> Symbol:
    """The part of a source that is written, in the shape of the named elements."""
    if src.shape == shape:
        return src
    return ops.broadcast_to(src, shape) if broadcasts_to(src.shape, shape) else ops.slice(src, _corner(shape))


def _source_gradient(grad: Symbol, src: Symbol) -> Symbol:
    if broadcasts_to(src.shape, grad.shape):
        return unbroadcast(grad, src)
    return ops.unslice(grad, _corner(grad.shape), src.shape)


class Replace(Write):
    accuracy, arithmetic = "exact; where an index is repeated, any of its values", Arithmetic.EXACT

    def _winners(self, site: Site, targets: Array) -> Array:
        """The term that each element of the result is: the last to go to it."""
        return self.combined(np.maximum, site, targets, np.arange(site.operands[0].size + targets.size))

    def value(self, site: Site, x: Array, index: Array, src: Array) -> Array:
        return np.asarray(self.terms(site, x, src)[self._winners(site, self.targets(site, index))])

    def bound(self, site: Site, x: Estimate, index: Estimate, src: Estimate) -> Estimate:
        targets, terms = self.targets(site, index.value), self.estimate_of_terms(site, x, src)
        winners, contested = self._winners(site, targets), self.writers(site, targets) > 1

        def of_writers(combine: np.ufunc, part: Array) -> Array:
            return self.combined(combine, site, targets, np.concatenate([part[winners].ravel(), part[x.value.size :]]))

        result = or_any_of(terms.moved(lambda part: part[winners]), terms, contested, of_writers)
        doubtful = self.within_reach(site, index, np.asarray(index.low != index.high))
        result = or_any_of(result, terms, doubtful, lambda combine, part: combine.reduce(part))
        undefined = self.undefined(site, index, if_doubtful=False)
        if terms.certain and contested.any() and not (doubtful | undefined).any():
            return Choices.within_interval(result, partial(self._is_a_writer, site, targets, terms.value))
        return result.unbounded(undefined)

    def has_choices(self, site: Site) -> bool:
        """`witness` chooses among the writers itself."""
        return False

    def witness(self, site: Site, panel: Panel, *operands: Stack) -> Stack:
        results = []
        for member, order in enumerate(tie_orders(panel, self.targets(site, operands[1][0]).size)):
            x, index, src = (stack[member % len(stack), ...] for stack in operands)
            terms = np.concatenate([x.ravel(), self.source(site, src)[order]])
            results.append(terms[self._winners(site, self.targets(site, index)[order])])
        return np.stack(results)

    def _is_a_writer(self, site: Site, targets: Array, terms: Array, got: Array) -> Array:
        mine = np.concatenate([got.ravel(), got.ravel()[targets]])
        same = (mine == terms) | (mine != mine) & (terms != terms)
        same[targets] = False
        return self.combined(np.logical_or, site, targets, same)

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, index: Symbol, src: Symbol, axis: int) -> Gradients:
        by_x = x.emit(self.name, grad, index, 0, axis)
        # Of several values for one place, torch gives the gradient to each, and JAX only to the one that stays.
        writers = x.emit(self.addressing.adder, zeros_like(x, INT64), index, 1, axis)
        is_contested = as_dtype(self.picked(writers, index, axis) > 1, FLOAT32)
        # `exceeds` is false for equal operands, and admits that it may be true.
        by_source = ops.where(ops.exceeds(is_contested, 1), 0, self.picked(grad, index, axis))
        return by_x, None, _source_gradient(by_source, src)


class Add(Write):
    accuracy, arithmetic, kinds = "sum, which may be kept in the dtype", Arithmetic.SUM, NUMBERS

    def _sum(self, site: Site, targets: Array) -> Sum:
        if site.rules.accumulator is None and site.dtype.inexact:
            # Atomic additions round each partial sum to the dtype.
            site = replace(site, rules=replace(site.rules, accumulator=site.dtype.format))
        count = int(self.writers(site, targets).max(initial=0)) + 1
        return Sum(site, partial(self.combined, np.add, site, targets), count)

    def value(self, site: Site, x: Array, index: Array, src: Array) -> Array:
        return self._sum(site, self.targets(site, index)).value([self.terms(site, x, src)])

    def witness(self, site: Site, panel: Panel, x: Stack, index: Stack, src: Stack) -> Stack:
        sums = panel.each(partial(self.value, site), x, index, src)
        if not site.dtype.inexact:
            return sums
        targets, terms = self.targets(site, index[0]), self.terms(site, x[0], src[0, ...])
        total, size = self._sum(site, targets), np.abs(terms)
        form, additions = accumulator(total.site), np.maximum(total.function((size > 0) * 1.0) - 2, 0)
        # As for any sum in a random order. The last addition is the result's own rounding.
        root = np.fmin(np.sqrt(total.function(size * size)), total.function(size))
        sigma = form.unit_roundoff * np.sqrt(additions) / 2 * np.hypot(np.abs(sums[0]), root)
        bias = np.where(additions > 0, self.error_in_order(np.add, site, form, targets, terms), 0.0)
        return panel.perturbed(sums, _finite(sigma), _finite(bias))

    def bound(self, site: Site, x: Estimate, index: Estimate, src: Estimate) -> Estimate:
        targets, x = self.targets(site, index.value), x.flushed(site.rules)
        terms = self.estimate_of_terms(site, x, src.flushed(site.rules))
        result, written = (
            sum_bound(self._sum(site, targets), [terms]).rounded(site.rules),
            self.writers(site, targets) > 0,
        )
        result = replace(result, low=np.where(written, result.low, x.low), high=np.where(written, result.high, x.high))
        return result.unbounded(self.undefined(site, index))

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, index: Symbol, src: Symbol, axis: int) -> Gradients:
        return grad, None, _source_gradient(self.picked(grad, index, axis), src)


class KeepExtreme(Write):
    accuracy, kinds, public = "exact", REALS, False
    arithmetic, continuity = Arithmetic.EXACT, Continuity.KINKED

    def __init__(self, name: str, combine: np.ufunc) -> None:
        super().__init__(name, ELEMENTS, "each element of x, or the most extreme that goes to it")
        self.combine = combine

    def value(self, site: Site, x: Array, index: Array, src: Array) -> Array:
        return self.combined(self.combine, site, self.targets(site, index), self.terms(site, x, src))

    def bound(self, site: Site, x: Estimate, index: Estimate, src: Estimate) -> Estimate:
        targets, terms = self.targets(site, index.value), self.estimate_of_terms(site, x, src).flushed(site.rules)

        def extremes(part: Array) -> Array:
            return self.combined(np.logical_or if part.dtype.kind == "b" else self.combine, site, targets, part)

        return terms.moved(extremes).unbounded(self.undefined(site, index))

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, index: Symbol, src: Symbol, axis: int) -> Gradients:
        # Unlike equality, this holds for a runner-up whose error carries it past the extreme.
        reaches = ops.greater_equal if self.combine is np.maximum else ops.less_equal
        own, given = reaches(x, y), reaches(fitted(src, index.shape), ops.gather(y, index, axis))
        ties = ops.scatter_add(as_dtype(own, INT64), index, as_dtype(given, INT64), axis)
        share = grad / as_dtype(ops.maximum(ties, 1), grad.dtype)
        by_source = ops.where(given, ops.gather(share, index, axis), 0)
        return ops.where(own, share, 0), None, _source_gradient(by_source, src)


class Multiply(Write):
    accuracy, kinds, public = "2K·u, relative", REALS, False

    def value(self, site: Site, x: Array, index: Array, src: Array) -> Array:
        product = self.combined(np.multiply, site, self.targets(site, index), self.terms(site, x, src))
        return product if site.dtype.inexact else representable(product, site.dtype)

    def witness(self, site: Site, panel: Panel, x: Stack, index: Stack, src: Stack) -> Stack:
        products = panel.each(partial(self.value, site), x, index, src)
        if not site.dtype.inexact:
            return products
        targets, terms, form = self.targets(site, index[0]), self.terms(site, x[0], src[0, ...]), site.dtype.format
        # Atomic updates round each partial product to the dtype, by u/√3 at most. The last is the result's own.
        roundings = np.maximum(self.writers(site, targets) - 1, 0)
        sigma = form.unit_roundoff * np.sqrt(roundings / 3) * np.abs(products[0])
        bias = np.where(roundings > 0, self.error_in_order(np.multiply, site, form, targets, terms), 0.0)
        return panel.perturbed(products, _finite(sigma), _finite(bias))

    def bound(self, site: Site, x: Estimate, index: Estimate, src: Estimate) -> Estimate:
        targets, terms = self.targets(site, index.value), self.estimate_of_terms(site, x, src).flushed(site.rules)
        result, radius = Estimate.exactly(site.dtype, self.value(site, x.value, index.value, src.value)), terms.radius()
        product, undefined = partial(self.combined, np.multiply, site, targets), self.undefined(site, index)
        if not site.dtype.inexact:
            return result.unbounded(undefined | self.combined(np.logical_or, site, targets, radius > 0))
        form, size = site.dtype.format, np.abs(terms.value)
        # Each factor rounds the product once, here and in the oracle. A gradient may divide by one more.
        roundings = 2 * self.writers(site, targets) + (4 if site.rules.derived else 0)
        own, largest = np.expm1(roundings * form.unit_roundoff), product(size + radius)
        result = result.widened(largest * own + (largest - product(size)), "worst case").rounded(site.rules)
        overflows = product(np.maximum(size + radius, 1)) * (1 + own) > form.largest
        underflows = product(np.where(size == 0, 1, np.minimum(size, 1))) < 2 * form.smallest_normal
        return result.unbounded(undefined | (overflows | underflows) & (own > 0))

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, index: Symbol, src: Symbol, axis: int) -> Gradients:
        factors = fitted(src, index.shape)
        zero = ops.equal(factors, 0)
        safe, zeros = ops.where(zero, 1, factors), as_dtype(zero, INT64)
        all_zeros = ops.scatter_add(zeros_like(x, INT64), index, zeros, axis)
        others = ops.gather(grad * ops.scatter_prod(x, index, safe, axis), index, axis) / safe
        by_source = ops.where(ops.equal(ops.gather(all_zeros, index, axis), zeros), others, 0)
        return ops.scatter_prod(grad, index, factors, axis), None, _source_gradient(by_source, src)


OPS: list[Op] = [
    Replace("scatter", ELEMENTS, "x with the elements that `gather` would read replaced by src"),
    Add("scatter_add", ELEMENTS, "x with src added to the elements that `gather` would read"),
    Replace("index_copy", SLICES, "x with the slices that `take` would read replaced by src"),
    Add("index_add", SLICES, "x with src added to the slices that `take` would read"),
    KeepExtreme("scatter_max", np.maximum),
    KeepExtreme("scatter_min", np.minimum),
    Multiply("scatter_prod", ELEMENTS, "each element of x times all that go to it"),
]
