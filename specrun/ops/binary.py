"""Binary and ternary elementwise ops."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from specrun.numerics.convert import bits_of, from_bits, narrow, representable, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import BOOL, Array, DType, FloatFormat, TensorType, ieee_format
from specrun.numerics.rounding import round_to_odd, two_sum
from specrun.numerics.witnesses import Panel, Stack, with_rank
from specrun.ops.activation import log_add_error, plain_log_add
from specrun.ops.base import (
    ANY_KIND,
    INEXACT,
    NUMBERS,
    ORDERED,
    REALS,
    Gradients,
    Op,
    Site,
    broadcast,
    common_dtype,
    require,
)
from specrun.ops.elementwise import ZEROS, Elementwise, to_bool
from specrun.ops.parameters import Parameter, operands, optional_operand
from specrun.ops.properties import Continuity
from specrun.ops.sampling import Arguments, Domain, Sampler
from specrun.ops.symbol import Symbol, ops

_TWO = {"family": "binary", "parameters": operands("x", "y")}


def _binary(*arguments: Any, kind: type[Elementwise] = Elementwise, **more: Any) -> Elementwise:
    return kind(*arguments, **{**_TWO, **more})


class _Comparison(Elementwise):
    def points(self, operand: Estimate, operands: list[Any]) -> list[Array]:
        meeting = [np.clip(other.low, operand.low, operand.high) for other in operands if other is not operand]
        return [*super().points(operand, operands), *meeting]


class _Exceeds(_Comparison):
    """The test of a gradient rule. At a kink, any slope between those on its two sides is a gradient."""

    public = False

    def bound(self, site: Site, *given: Any) -> Estimate:
        return super().bound(site, *given).unbounded(np.asarray(given[0].value == given[1].value))


def _comparison(name: str, summary: str, kinds: Sequence[str] = ORDERED) -> Elementwise:
    return _binary(
        name, summary, getattr(np, name), kind=_Comparison, kinds=kinds, result=to_bool, continuity=Continuity.JUMPS
    )


class _Scaling(Elementwise):
    """Multiplication. By a power of two it rounds nothing but subnormals."""

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        x, y = operands
        assert x is not None and y is not None
        if site.dtype.kind != "float" or not self._is_by_power_of_two(x, y):
            return True
        size = np.abs(self.plain(site, x[0], y[0]))
        return bool(((size < 4 * site.dtype.format.smallest_normal) & (size > 0)).any())

    def _is_by_power_of_two(self, x: Stack, y: Stack) -> bool:
        return _is_power_of_two(x) or _is_power_of_two(y)


class _Division(_Scaling):
    def _is_by_power_of_two(self, x: Stack, y: Stack) -> bool:
        return _is_power_of_two(y)

    def _own_error(self, site: Site, result: Estimate, values: list[Any], slack: int = 0) -> Array | None:
        """Every way to divide is exact for a power of two."""
        radius, divisor = super()._own_error(site, result, values, slack), values[1]
        if radius is None or not result.certain or site.dtype.kind != "float":
            return radius
        # Approximate division flushes a reciprocal that would be subnormal.
        is_exact = (np.abs(np.frexp(divisor)[0]) == 0.5) & (np.abs(divisor) <= 1 / site.dtype.format.smallest_normal)
        return np.where(is_exact, 0.0, radius)

    def witness(self, site: Site, panel: Panel, *operands: Any) -> Stack:
        """In 16 bits, as x times a rounded reciprocal. That of a constant has one error, and no scatter."""
        x, y = (with_rank(operand, site.results[0].rank) for operand in operands)
        if site.dtype.bits >= 32 or site.rules.stated_ulps(self.name) is not None or self._declared_ulps(site) >= 1:
            return super().witness(site, panel, *operands)
        reciprocal = panel.rounded(
            1 / y, _without_subnormals(site.dtype), dithers=y[0].size != 1 or bool(y[0] != y[-1])
        )
        return np.asarray(x * reciprocal)


def _is_power_of_two(x: Stack) -> bool:
    return x.size == 1 and abs(math.frexp(x.item())[0]) == 0.5


def _without_subnormals(dtype: DType) -> FloatFormat:
    return ieee_format(11, dtype.format.mantissa_bits)


class _PartlyDefined(Elementwise):
    """Integers have no result for a zero divisor or a negative exponent."""

    def bound(self, site: Site, *given: Any) -> Estimate:
        result = super().bound(site, *given)
        if site.dtype.inexact:
            return result
        undefined = given[1].low < 0 if self.name == "pow" else (given[1].low <= 0) & (given[1].high >= 0)
        return result.unbounded(np.broadcast_to(undefined, result.value.shape))

    def sample(self, draw: Sampler) -> Arguments:
        arguments = super().sample(draw)
        if not arguments["x"].dtype.inexact:
            domain = Domain(0, 7) if self.name == "pow" else Domain(nonzero=True)
            arguments["y"] = arguments["y"].like(domain=domain)
        return arguments


def _power(x: Array, y: Array) -> Array:
    return np.asarray(np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y))


def _may_be_whole(x: Estimate, y: Estimate) -> Array:
    """A negative base has a power only where the exponent is a whole number."""
    return np.asarray((x.low < 0) & (y.low < y.high) & (np.ceil(y.low) <= y.high))


def _power_gradient(g: Symbol, z: Symbol, x: Symbol, y: Symbol) -> Gradients:
    by_base = ops.where(ops.equal(y, 0), 0, g * y * ops.pow(x, y - 1))
    return by_base, g * z * ops.log(ops.where(ops.equal(x, 0), 1, x))


def _takes_any_sign(x: Estimate, y: Estimate) -> Array:
    """Where arithmetic may have made y a NaN, whose sign IEEE 754 leaves open."""
    is_nan = np.isnan(y.value) if y.may_be_nan is None else np.isnan(y.value) | y.may_be_nan
    return np.asarray(is_nan & (y.test != "exact"))


def _quotient_changes(x: Estimate, y: Estimate) -> Array:
    quotients = np.stack([a / b for a in (x.low, x.high) for b in (y.low, y.high)])
    doubt, meets_whole = (x.low != x.high) | (y.low != y.high), ~(np.floor(quotients.max(0)) < quotients.min(0))
    return np.asarray(doubt & (meets_whole | (y.low <= 0) & (y.high >= 0)))


def _share(g: Symbol, ahead: Symbol, behind: Symbol) -> tuple[Symbol, Symbol]:
    """The gradient of a choice that takes its first operand where `ahead` is the larger. A tie splits it."""
    wins, loses = ops.exceeds(ahead, behind), ops.exceeds(behind, ahead)
    return ops.where(wins, g, ops.where(loses, 0, g / 2)), ops.where(loses, g, ops.where(wins, 0, g / 2))


class _Choice(Elementwise):
    """Subnormals compare as zero where they are flushed, and the operand that is then chosen may keep its bits."""

    def bound(self, site: Site, *given: Any) -> Estimate:
        result = super().bound(site, *given)
        if not site.rules.may_flush(site.dtype) or site.rules.subnormals == "flush":
            return result
        tiny = site.dtype.format.smallest_normal
        for x in (operand.value for operand in given if operand is not None):
            result = result.including(np.where((np.abs(x) < tiny) & (np.abs(result.value) <= tiny), x, np.nan))
        return result


class _NextAfter(_Choice):
    def plain(self, site: Site, *operands: Any) -> Array:
        stored = narrow(operands[0], site.dtype)
        x, y = widen(stored), widen(narrow(operands[1], site.dtype))
        bits = bits_of(stored)
        one = bits.dtype.type(1)
        step = widen(from_bits(np.where((x < y) == (x > 0), np.add(bits, one), np.subtract(bits, one)), site.dtype))
        step = np.where(x == 0, np.copysign(site.dtype.format.smallest, y), step)
        return np.where(np.isnan(x) | np.isnan(y), np.nan, np.where(x == y, y, step))


def _leaves_its_format(*operands: Estimate) -> Array:
    """Where an end of an interval has no next value, since the dtype stores it as NaN."""
    ends = ((x, end) for x in operands for end in (x.low, x.high))
    return reduce(np.logical_or, (np.isnan(representable(end, x.dtype)) & (x.low < x.high) for x, end in ends))


def _nextafter_gradient(g: Symbol, z: Symbol, x: Symbol, y: Symbol) -> Gradients:
    """Where the two are equal, the result is y, and torch gives x no gradient."""
    return ops.where(ops.equal(x, y), ops.where(ops.exceeds(x, y), g, 0), g), None


class _Where(Elementwise):
    def infer(self, *operands: Any, **_: Any) -> TensorType:
        require(operands[0].dtype is BOOL, f"the condition must be bool, not {operands[0].dtype}", "dtype")
        return TensorType(common_dtype(self.kinds, *operands[1:]), broadcast(*(x.shape for x in operands)))

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return super().number_dtype(position, operands[1:]) if position else BOOL

    def bound(self, site: Site, *given: Any) -> Estimate:
        result, condition = super().bound(site, *given), given[0]
        if site.dtype.kind == "complex" and not condition.certain:
            return result.unbounded(np.broadcast_to(condition.low != condition.high, result.value.shape))
        return result

    def sample(self, draw: Sampler) -> Arguments:
        if draw.first is None:
            x = draw.operand(self.kinds)
            condition = x.like(draw.broadcastable(x.shape), dtype=BOOL)
        else:
            condition = draw.operand(("bool",))
            x = condition.like(dtype=draw.dtype(self.kinds))
        return {"c": condition, "x": x, "y": x.like(draw.broadcastable(x.shape))}


class _Clip(_Choice):
    @property
    def keyword_operands(self) -> tuple[str, ...]:
        return ()

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(self.kinds)
        shape, sides = draw.pick((), (), x.shape), draw.pick(("min",), ("max",), ("min", "max"))
        # Frameworks differ on limits that cross.
        domains = {"min": Domain(-1, 0), "max": Domain(0, 2)}
        return {"x": x, **{side: x.like(shape, domains[side]) for side in sides}}


def _clip(x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _clip_gradient(g: Symbol, y: Symbol, x: Symbol, low: Symbol | None, high: Symbol | None) -> Gradients:
    by_low = low and ops.where(ops.exceeds(low, x), g, 0)
    by_high = high and ops.where(ops.exceeds(x, high), g, 0)
    g = g if low is None else ops.where(ops.exceeds(low, x), 0, g)
    return g if high is None else ops.where(ops.exceeds(x, high), 0, g), by_low, by_high


def _fma(a: Array, b: Array, c: Array) -> Array:
    # The product of two narrower values is exact in float64.
    return round_to_odd(*two_sum(np.multiply(a, b, dtype=np.float64), c))


def _log_add(m: Any, x: Any, y: Any) -> Any:
    return max(x, y) + m.log1p(m.exp(-abs(x - y)))


# fmt: off
OPS: list[Op] = [
    _binary("add", "x + y", np.add, lambda g, z, x, y: (g, g), 0, kinds=NUMBERS, is_addition=True),
    _binary("subtract", "x − y", np.subtract, lambda g, z, x, y: (g, -g), 0, kinds=NUMBERS, is_addition=True),
    _binary("multiply", "x · y", np.multiply, lambda g, z, x, y: (g * y, g * x), 0, kind=_Scaling,
            kinds=NUMBERS, turns=(0,)),
    _binary("divide", "x / y", np.divide, lambda g, z, x, y: (g / y, -g * (z / y)), 2, kind=_Division,
            kinds=INEXACT, turns=ZEROS),
    _binary("pow", "x to the power y", _power, _power_gradient, 16, 4, lambda m, x, y: x**y, kind=_PartlyDefined,
            kinds=NUMBERS, turns=ZEROS, breaks=_may_be_whole,
            complex_scale=lambda z, x, y: np.abs(z) * (1 + np.abs(y * np.log(x)))),
    _binary("maximum", "the larger; NaN wins", np.maximum, lambda g, z, x, y: _share(g, x, y),
            kind=_Choice, kinds=ORDERED, continuity=Continuity.KINKED),
    _binary("minimum", "the smaller; NaN wins", np.minimum, lambda g, z, x, y: _share(g, y, x),
            kind=_Choice, kinds=ORDERED, continuity=Continuity.KINKED),
    _binary("atan2", "the angle of the point (y, x)", np.arctan2,
            lambda g, z, x, y: (g * y / (x * x + y * y), -g * x / (x * x + y * y)), 6, formula="atan2", turns=ZEROS),
    _binary("hypot", "√(x² + y²)", np.hypot, lambda g, z, x, y: (g * (x / z), g * (y / z)), 4,
            formula="hypot", turns=(0,)),
    _binary("copysign", "|x| with the sign of y", np.copysign,
            lambda g, z, x, y: (g * ops.sign(x) * ops.sign(z), None), turns=ZEROS, continuity=Continuity.JUMPS,
            breaks=_takes_any_sign),
    _binary("nextafter", "the value next to x toward y", np.nextafter, _nextafter_gradient,
            kind=_NextAfter, breaks=_leaves_its_format, continuity=Continuity.JUMPS),
    _binary("fmod", "remainder with the sign of x", np.fmod, lambda g, z, x, y: (g, -g * ops.trunc(x / y)), 0,
            kind=_PartlyDefined, kinds=REALS, breaks=_quotient_changes, continuity=Continuity.JUMPS),
    _binary("remainder", "remainder with the sign of y", np.remainder, lambda g, z, x, y: (g, -g * ops.floor(x / y)), 0,
            kind=_PartlyDefined, kinds=REALS, breaks=_quotient_changes, continuity=Continuity.JUMPS),
    _binary("logaddexp", "log(eˣ + eʸ)", np.logaddexp, lambda g, z, x, y: (g * ops.exp(x - z), g * ops.exp(y - z)),
            formula=_log_add, error=log_add_error, decomposition=plain_log_add),
    _comparison("equal", "x == y", ANY_KIND),
    _comparison("not_equal", "x != y", ANY_KIND),
    _comparison("less", "x < y"),
    _comparison("less_equal", "x <= y"),
    _comparison("greater", "x > y"),
    _comparison("greater_equal", "x >= y"),
    _binary("exceeds", "x > y, and either where they are equal", np.greater, kind=_Exceeds, result=to_bool,
            continuity=Continuity.JUMPS, decomposition=lambda x, y: x > y),
    _Where("where", "x where c holds, else y", np.where,
           lambda g, z, c, x, y: (None, ops.where(c, g, 0), ops.where(c, 0, g)),
           kinds=ANY_KIND, family="ternary", parameters=operands("c", "x", "y")),
    _Clip("clip", "x held between min and max; NaN wins", _clip, _clip_gradient, kinds=REALS, family="ternary",
          parameters=(Parameter("x"), optional_operand("min"), optional_operand("max")), continuity=Continuity.KINKED),
    Elementwise("fma", "a · b + c, rounded once", _fma, lambda g, z, a, b, c: (g * b, g * a, g), 0, formula="fma",
                turns=(0,), family="ternary", parameters=operands("a", "b", "c")),
]
# fmt: on
