"""Logical and bit ops, shifts, integer division, and the tests for special values."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array
from specrun.numerics.rounding import spacing
from specrun.ops.base import REALS, Axis, Expanded, Op, Site
from specrun.ops.elementwise import ZEROS, Elementwise, to_bool
from specrun.ops.parameters import operands
from specrun.ops.properties import Continuity
from specrun.ops.reduction import Reduction, reduced_count
from specrun.ops.sampling import Arguments, Domain, Sampler
from specrun.ops.symbol import Symbol, ops, zeros_like

_BITS = ("int", "bool")


def _any_doubt(*given: Estimate) -> Array:
    """Bit patterns are not monotonic, so the ends of an integer's interval bound nothing."""
    return np.asarray(reduce(np.logical_or, (x.low != x.high for x in given)))


def _logical(name: str, summary: str, *names: str) -> Elementwise:
    return Elementwise(name, summary, getattr(np, name), kinds=("bool",), family="logic", parameters=operands(*names))


def _bitwise(name: str, summary: str, *names: str) -> Elementwise:
    function, parameters = getattr(np, name), operands(*names)
    return Elementwise(name, summary, function, kinds=_BITS, breaks=_any_doubt, family="logic", parameters=parameters)


def _test(name: str, summary: str, kind: type[Elementwise] = Elementwise) -> Elementwise:
    return kind(
        name, summary, getattr(np, name), turns=ZEROS, continuity=Continuity.JUMPS, family="logic", result=to_bool
    )


class _SignBit(Elementwise):
    def bound(self, site: Site, *given: Any) -> Estimate:
        x = given[0]
        # Arithmetic pins the sign neither of a NaN nor of a zero, and a conversion may lose that of a NaN.
        doubt = np.isnan(x.value) | np.isinf(x.radius()) | ((x.value == 0) & (x.test != "exact"))
        return super().bound(site, x).unbounded(np.asarray(doubt))


class _Shift(Elementwise):
    """Frameworks and processors differ on a count that is negative, or not below the dtype's width."""

    def bound(self, site: Site, *given: Any) -> Estimate:
        result, count = super().bound(site, *given), given[1]
        return result.unbounded(np.broadcast_to((count.low < 0) | (count.high >= site.dtype.bits), result.value.shape))

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(self.kinds)
        return {"x": x, "y": x.like(draw.broadcastable(x.shape), Domain(0, x.dtype.bits - 1))}


def _shift(name: str, summary: str) -> Elementwise:
    function, parameters = getattr(np, name), operands("x", "y")
    return _Shift(name, summary, function, kinds=("int",), breaks=_any_doubt, family="logic", parameters=parameters)


def _truncated_quotient(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(np.copysign(np.abs(x) // np.abs(y), x / y))
    return np.asarray((x - np.fmod(x, y)) // y)


class _Quotient(Elementwise):
    """A float quotient may be rounded before it is made whole, unless the division leaves no remainder."""

    def bound(self, site: Site, *given: Any) -> Estimate:
        (x, y), result = given, super().bound(site, *given)
        undefined = (y.low <= 0) & (y.high >= 0)
        if not site.dtype.inexact:
            overflows = (x.low == site.dtype.limits[0]) & (y.low == -1)
            return result.unbounded(np.asarray(undefined | overflows | _any_doubt(x, y)))
        form, whole = site.dtype.format, np.floor if self.name == "floor_divide" else np.trunc
        is_exact = (np.fmod(x.value, y.value) == 0) & (np.abs(result.value) * form.unit_roundoff < 0.5)
        is_exact &= ~_any_doubt(x, y)
        for ratio in (a / b for a in (x.low, x.high) for b in (y.low, y.high)):
            # Two ULP, as for `divide`, and one for taking off the remainder first.
            error = np.where(is_exact, 0.0, 3 * spacing(np.abs(ratio), form))
            result = result.including(whole(ratio - error)).including(whole(ratio + error))
        special = ~(np.isfinite(x.value) & np.isfinite(y.value))
        return replace(result, test="ulp budget").rounded(site.rules).unbounded(np.asarray(undefined | special))

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(self.kinds, domain=Domain(finite=True))
        return {"x": x, "y": x.like(draw.broadcastable(x.shape), Domain(nonzero=True, finite=True))}


def _quotient(name: str, summary: str, function: Callable[[Array, Array], Array]) -> Elementwise:
    parameters = operands("x", "y")
    op = _Quotient(name, summary, function, kinds=REALS, continuity=Continuity.JUMPS, parameters=parameters)
    op.family, op.accuracy = "binary", "exact for integers; a float quotient may be 3 ULP off before it is made whole"
    return op


class Quantifier(Expanded, Reduction):
    accuracy, kinds = "exact", ("bool",)

    def __init__(self, name: str, summary: str) -> None:
        self.name, self.summary = name, summary

    def decompose(self, x: Symbol, axis: Axis, keepdims: bool) -> Symbol:
        if reduced_count(x.shape, axis):
            return (ops.max if self.name == "any" else ops.min)(x, axis, keepdims)
        nothing = zeros_like(x, shape=self.infer(x.type, axis, keepdims).shape)
        return nothing if self.name == "any" else ops.logical_not(nothing)


OPS: list[Op] = [
    _quotient("floor_divide", "x / y, rounded down", np.floor_divide),
    _quotient("trunc_divide", "x / y, rounded toward zero", _truncated_quotient),
    _logical("logical_and", "both hold", "x", "y"),
    _logical("logical_or", "at least one holds", "x", "y"),
    _logical("logical_xor", "exactly one holds", "x", "y"),
    _logical("logical_not", "x does not hold", "x"),
    _bitwise("bitwise_and", "x & y", "x", "y"),
    _bitwise("bitwise_or", "x | y", "x", "y"),
    _bitwise("bitwise_xor", "x ^ y", "x", "y"),
    _bitwise("bitwise_not", "~x", "x"),
    _shift("bitwise_left_shift", "x << y, for y from 0 to below the dtype's width"),
    _shift("bitwise_right_shift", "x >> y, for y from 0 to below the dtype's width; a signed x keeps its sign"),
    _test("isnan", "x is NaN"),
    _test("isinf", "x is an infinity"),
    _test("isfinite", "x is neither NaN nor an infinity"),
    _test("signbit", "x is negative or −0; anything for NaN", _SignBit),
    Quantifier("any", "some element holds; false for no elements"),
    Quantifier("all", "every element holds; true for no elements"),
]
