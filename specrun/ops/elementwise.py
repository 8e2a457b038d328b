"""The machinery that all elementwise ops share: their value, and how intervals and errors pass through them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from specrun.numerics import mpfr
from specrun.numerics.convert import representable
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import BOOL, FLOAT16, FLOAT32, FLOAT64, Array, DType, TensorType
from specrun.numerics.modes import working_format
from specrun.numerics.rounding import near_tie, spacing
from specrun.numerics.witnesses import Panel, Stack, members, with_rank
from specrun.ops.base import FLOATS, Gradients, Op, Results, Site, broadcast, common_dtype
from specrun.ops.parameters import Parameter, operands
from specrun.ops.properties import Arithmetic, Continuity
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol, conjugate, unbroadcast

ZEROS = (0.0, -0.0)
"""As `turns`: a pole or a turning point at zero."""
_COMPLEX_POLES = (0, 1, -1, 1j, -1j)
"""Those of the logarithms, of division, and of the inverse tangents."""


@dataclass(eq=False)
class Elementwise(Op):
    name: str
    summary: str
    function: Callable[..., Any]
    """On wide arrays; it is also given the attributes."""
    gradient: Callable[..., Any] | None = None
    """From the result's gradient, the result and the operands, as for real numbers. None where it is zero."""
    ulps: int | None = None
    """The float32 and float64 budget. 0 is correctly rounded, and None is for results that need no rounding."""
    narrow_ulps: int = 2
    """The budget in 16 bits, if that is less."""
    formula: mpfr.Formula | None = None
    """For a `function` that is not correctly rounded in float64."""
    error: Callable[..., Array] | None = None
    """In place of `ulps`, for a composite: the radius, from the `Site`, the result and the operands."""
    kinds: Sequence[str] = FLOATS
    turns: Sequence[float] = ()
    """The operand values between which the function is monotonic."""
    breaks: Callable[..., Array] | None = None
    """Where, given the operands' `Estimate`s, the ends and turns do not bound the result."""
    continuity: Continuity = Continuity.SMOOTH
    decomposition: Callable[..., Symbol] | None = None
    """For a composite: its plain form in other ops, from the operands and attributes."""
    is_addition: bool = False
    complex_scale: Callable[..., Array] | None = None
    """What a complex result's error is relative to, from the result and the operands, if not to its magnitude."""
    family: str = "unary"
    parameters: tuple[Parameter, ...] = operands("x")
    result: Callable[[DType], DType] = lambda dtype: dtype
    elementwise = computes_in_float32 = True

    def __post_init__(self) -> None:
        budget = f"{self.ulps} ULP ({min(self.ulps or 0, self.narrow_ulps)} in 16 bits)"
        plain = "exact" if self.ulps is None else budget if self.ulps else "correctly rounded"
        self.accuracy = "composite" if self.error else plain
        rounds = Arithmetic.EXACT if self.ulps is None else Arithmetic.ROUNDED
        self.arithmetic = Arithmetic.COMPOSITE if self.error else rounds

    @property
    def adds(self) -> bool:
        return self.is_addition

    @property
    def decomposes(self) -> bool:
        return self.decomposition is not None

    def decompose(self, *operands: Symbol, **attributes: Any) -> Results[Symbol]:
        return (self.decomposition or super().decompose)(*operands, **attributes)

    def infer(self, *operands: TensorType | None, **_: Any) -> TensorType:
        shape = broadcast(*(operand.shape for operand in operands if operand is not None))
        return TensorType(self.result(common_dtype(self.kinds, *operands)), shape)

    def plain(self, site: Site, *operands: Any) -> Array:
        """The value in ordinary wide arithmetic."""
        return np.asarray(self.function(*operands, **site.attributes))

    def value(self, site: Site, *operands: Any) -> Array:
        value = self.plain(site, *operands)
        if site.dtype.kind == "int":
            return representable(value, site.dtype)
        if site.dtype.kind == "float" and not site.dtype.format.has_negative_zero:
            value = np.asarray(value + 0.0)
        formula = self.formula_at(site)
        if formula is None or not site.rules.precise or operands[0].dtype.kind != "f":
            return value
        doubtful = np.isfinite(value) if site.dtype is FLOAT64 else near_tie(value, site.dtype.format)
        if doubtful.any():
            doubtful = reduce(np.logical_and, map(np.isfinite, operands), doubtful)
            chosen = [np.broadcast_to(operand, value.shape)[doubtful] for operand in operands]
            value = value.copy()
            value[doubtful] = mpfr.evaluate(formula, chosen, site.dtype.format)
        return value

    def formula_at(self, site: Site) -> mpfr.Formula | None:
        return self.formula

    def bound(self, site: Site, *given: Estimate | None) -> Estimate:
        operands = [operand and operand.flushed(site.rules) for operand in given]
        values = [operand and operand.value for operand in operands]
        result = Estimate.exactly(site.dtype, self.value(site, *values))
        if any(operand is not None and not operand.certain for operand in operands):
            result = self._through(site, result, operands)
        result.test = next((x.test for x in operands if x is not None and x.test != "exact"), "exact")
        if not site.dtype.inexact:
            return result
        # Another arrangement of a derived formula rounds at other places.
        radius = self._admitted_error(site, result, values, slack=site.rules.derived)
        if site.dtype.bits < 32 and self.ulps is not None and not result.certain:
            # A kernel computes in float32, and that rounding can carry an uncertain value across a midpoint.
            finite = np.where(np.isfinite(result.value), result.value, 0.0)
            result = result.widened(spacing(finite, FLOAT32.format), result.test)
        if radius is not None:
            result = result.widened(radius, "composite" if self.error and site.rules.ulp is None else "ulp budget")
        if site.dtype.kind == "complex" and self.ulps is not None:
            result = result.unbounded(~np.isfinite(result.value))
        return self.finish(site, result)

    def finish(self, site: Site, result: Estimate) -> Estimate:
        # The narrowest formats lack even some exact results: the floor of −7.5, a zero, or anything negative.
        fits = site.dtype.bits > 8 or np.array_equal(representable(result.value, site.dtype), result.value, True)
        if self.ulps is None and self.error is None and site.rules.ulp is None and fits:
            return result.flushed(site.rules)
        if result.test == "exact":
            result.test = "correct rounding"
        return result.rounded(site.rules)

    def _declared_ulps(self, site: Site) -> float:
        """The budget in the backend's traits. One that the check states takes its place."""
        if not site.rules.traits.ulps or site.rules.stated_ulps(self.name) is not None:
            return 0.0
        return site.rules.traits.budget(self.name, site.dtype)

    def _admitted_error(self, site: Site, result: Estimate, values: list[Any], slack: int = 0) -> Array | None:
        """The op's own radius, or the declared one where that is larger."""
        own = self._own_error(site, result, values, slack)
        if not (ulps := self._declared_ulps(site)):
            return own
        declared = self._ulps_around(site, result, ulps + slack)
        return declared if own is None else np.maximum(own, declared)

    def _own_error(self, site: Site, result: Estimate, values: list[Any], slack: int = 0) -> Array | None:
        """The radius that the op's budget gives, with `slack` ULPs more."""
        form, ulps = site.dtype.format, site.rules.stated_ulps(self.name)
        if ulps is None:
            if self.error is not None:
                return self.error(site, result.value, *values)
            if self.ulps is None:
                return None
            if site.operands[0].dtype.kind == "complex" and not self.is_addition:
                scale = self.complex_scale(result.value, *values) if self.complex_scale else np.abs(result.value)
                return np.asarray((2 * self.ulps + 4) * spacing(scale, form))
            ulps = min(self.ulps, self.narrow_ulps) if site.dtype.bits < 32 else self.ulps
            if site.dtype.bits <= 8:
                # Two ULPs of 8 bits would admit an error of a half. Hardware computes these in float16 or wider.
                ulps = ulps and math.ldexp(ulps + 0.5, form.mantissa_bits - FLOAT16.format.mantissa_bits)
        return self._ulps_around(site, result, ulps + slack) if ulps + slack else None

    def _ulps_around(self, site: Site, result: Estimate, ulps: float) -> Array:
        size = np.abs(result.value)
        if not result.certain:
            reach = size + result.radius()
            size = np.where(np.isfinite(reach), reach, size)
        return np.asarray(ulps * spacing(size, site.dtype.format))

    def witness(self, site: Site, panel: Panel, *operands: Stack | None) -> Stack:
        rank = site.results[0].rank
        values = self.value(site, *(x if x is None else with_rank(x, rank) for x in operands))
        if not site.dtype.inexact or self.continuity is Continuity.JUMPS:
            return values
        if site.dtype.bits < 32 and site.rules.stated_ulps(self.name) is None and self._declared_ulps(site) < 1:
            # A budget limits the worst element. In 16 bits, the typical one has at most been rounded twice.
            # A derived formula spells out all its roundings.
            return (
                panel.rounded(values, site.dtype.format)
                if self.ulps and site.dtype.bits == 16 and not site.rules.derived
                else values
            )
        radius = self._admitted_error(site, Estimate.exactly(site.dtype, values[0, ...]), members(operands, 0))
        return values if radius is None else panel.within(values, radius)

    def _through_intervals(self, site: Site, result: Estimate, operands: list[Any]) -> Estimate:
        points = [[None] if operand is None else self.points(operand, operands) for operand in operands]
        corners = [result.value, *(self.plain(site, *corner) for corner in itertools.product(*points))]
        result = replace(result, low=np.asarray(reduce(np.fmin, corners)), high=np.asarray(reduce(np.fmax, corners)))
        if site.dtype.kind == "int" and self.ulps is not None:
            # Integer arithmetic wraps, so its corners bound nothing.
            doubt = reduce(np.logical_or, (operand.low != operand.high for operand in operands))
            return Estimate.exactly(site.dtype, result.value).unbounded(np.broadcast_to(doubt, result.value.shape))
        if site.dtype.kind == "int" and len(operands) == 1:
            # So does a negation: of the least value, or of any unsigned one.
            x, ends = operands[0], [representable(corner, site.dtype) for corner in corners]
            result = replace(
                result, low=np.asarray(reduce(np.minimum, ends)), high=np.asarray(reduce(np.maximum, ends))
            )
            result = result.unbounded(np.asarray((x.low == x.dtype.limits[0]) & (x.low < x.high)))
        if site.dtype.inexact:
            result = result.or_nan(reduce(np.logical_or, map(np.isnan, corners)))
        if site.dtype is FLOAT64 and self.formula is not None:
            result = result.widened(4 * spacing(result.value, FLOAT64.format), result.test)
        if self.breaks is not None:
            result = result.unbounded(np.broadcast_to(self.breaks(*operands), result.value.shape))
        return result

    def points(self, operand: Estimate, operands: list[Any]) -> list[Array]:
        """The values of one operand among which the result's extremes are found."""
        if operand.certain:
            return [operand.low]
        points = [operand.low, operand.high]
        for turn in self.turns:
            inside = (operand.low <= turn) & (turn <= operand.high) & (operand.low < operand.high)
            if inside.any():
                points.append(np.where(inside, turn, operand.low).astype(operand.low.dtype))
        if operand.may_be_nan is not None:
            points.append(np.where(operand.may_be_nan, np.nan, operand.low))
        return points

    def _through_discs(self, site: Site, result: Estimate, operands: list[Any]) -> Estimate:
        """Four points and any pole sample each complex operand's disc, and the operands are moved one at a time."""
        values, change = [operand and operand.value for operand in operands], np.zeros(result.value.shape)
        for position, operand in enumerate(operands):
            if operand is None or operand.certain:
                continue
            radius = operand.radius()
            if not (operand.dtype.inexact and site.dtype.inexact):
                change = change + np.where(radius > 0, np.inf, 0.0)
                continue
            points = [operand.value + direction * radius for direction in (1, -1, 1j, -1j)]
            inside = ((pole, np.abs(operand.value - pole) <= radius) for pole in _COMPLEX_POLES)
            points += [np.where(at, pole, operand.value) for pole, at in inside if (at & (radius > 0)).any()]
            moved = (self.plain(site, *values[:position], point, *values[position + 1 :]) for point in points)
            change = change + reduce(np.maximum, (np.abs(value - result.value) for value in moved))
            change = np.where(np.isinf(radius), np.inf, change)
        if not site.dtype.inexact:
            return result.unbounded(change > 0)
        return result.widened(1.5 * change, result.test).unbounded(np.isinf(change))

    def _through(self, site: Site, result: Estimate, operands: list[Any]) -> Estimate:
        is_complex = any(x is not None and not x.certain and x.dtype.kind == "complex" for x in operands)
        return (self._through_discs if is_complex else self._through_intervals)(site, result, operands)

    def backward(self, grad: Symbol, result: Symbol, *operands: Any, **attributes: Any) -> Gradients:
        if self.gradient is None:
            return [None] * len(operands)
        # PyTorch's convention for a holomorphic function: the gradient is multiplied by the conjugate derivative.
        parts = self.gradient(conjugate(grad), result, *operands, **attributes)
        parts = parts if isinstance(parts, tuple) else (parts,)
        return [part and unbroadcast(conjugate(part), operand) for part, operand in zip(parts, operands)]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(self.kinds)
        others = {name: x.like(draw.broadcastable(x.shape)) for name in self.operand_names[1:]}
        switches = {p.name: draw.flag() for p in self.parameters if isinstance(p.default, bool)}
        return {self.operand_names[0]: x, **others, **switches}


def to_bool(_: DType) -> DType:
    return BOOL


def roundoffs(site: Site) -> tuple[float, float]:
    """u and w of a composite's bound: the unit roundoffs of its arithmetic, and of its narrower intermediates."""
    working, own = working_format(site.dtype).unit_roundoff, site.dtype.format.unit_roundoff
    return working, 0.0 if site.rules.wide_intermediates or own == working else own


def underflow(site: Site) -> float:
    """How much an intermediate of a composite can lose by underflow."""
    form = working_format(site.dtype) if site.rules.wide_intermediates else site.dtype.format
    return form.smallest_normal if site.rules.may_flush(site.dtype) else form.smallest
