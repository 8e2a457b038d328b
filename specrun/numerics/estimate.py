"""The bound type: an exact value, and the interval in which every correct result lies."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from specrun.numerics.blocks import blockwise
from specrun.numerics.convert import from_pairs, to_pairs
from specrun.numerics.formats import FLOAT64, Array, DType, FloatFormat
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import round_away_to, round_to, truncate_to


@dataclass(slots=True)
class Estimate:
    """Wide arrays of one shape. `low` and `high` are NaN where only NaN is right, and bound complex parts singly."""

    dtype: DType
    value: Array
    low: Array
    high: Array
    may_be_nan: Array | None = None
    """Where NaN is right as well as the interval."""
    test: str = "exact"
    """The rule that set the interval."""

    @classmethod
    def exactly(cls, dtype: DType, value: Array) -> Estimate:
        return cls(dtype, value, value, value)

    @classmethod
    def within(cls, dtype: DType, value: Array, radius: Array, test: str) -> Estimate:
        """The value give or take a radius. An infinite or NaN radius admits anything."""
        return cls.exactly(dtype, value).widened(radius, test)

    @property
    def certain(self) -> bool:
        """Known to admit one result only."""
        return self.low is self.high and self.may_be_nan is None

    def radius(self) -> Array:
        """The largest distance from the value to a correct result; infinite where that is not bounded."""
        if self.certain and self.low is self.value:
            return np.zeros(self.value.shape)
        if self.dtype.kind == "complex":
            above, below = to_pairs(self.high - self.value), to_pairs(self.value - self.low)
            reach = np.abs(from_pairs(np.maximum(above, below)))
        else:
            value, low, high = (np.asarray(end, np.float64) for end in (self.value, self.low, self.high))
            reach = np.maximum(high - value, value - low)
        if np.isnan(reach).any():
            pinned = ((self.low == self.value) & (self.high == self.value)) | np.isnan(self.low) & np.isnan(self.value)
            reach = np.where(np.isnan(reach), np.where(pinned, 0.0, np.inf), reach)
        if self.may_be_nan is not None:
            reach = np.where(self.may_be_nan & ~np.isnan(self.value), np.inf, reach)
        return np.asarray(reach)

    def open_ended(self) -> Array:
        """Where infinity or NaN is one of several admitted results."""
        doubt = (np.isinf(self.low) | np.isinf(self.high)) & (self.low != self.high)
        return np.asarray(doubt if self.may_be_nan is None else doubt | self.may_be_nan)

    def without_error(self) -> Estimate:
        """The exact value alone, except where the interval is open-ended."""
        if self.certain or not (self.dtype.inexact and (keep := self.open_ended()).any()):
            return Estimate.exactly(self.dtype, self.value)
        return replace(self, low=np.where(keep, self.low, self.value), high=np.where(keep, self.high, self.value))

    def cut_to(self, other: Estimate, where: Array) -> Estimate:
        """At these places, admitting only what the other admits too."""
        if self.dtype.kind == "complex":
            low = from_pairs(np.maximum(to_pairs(self.low), to_pairs(other.low)))
            high = from_pairs(np.minimum(to_pairs(self.high), to_pairs(other.high)))
        else:
            low, high = np.asarray(np.maximum(self.low, other.low)), np.asarray(np.minimum(self.high, other.high))
        if not where.all():
            low, high = np.where(where, low, self.low), np.where(where, high, self.high)
        may_be_nan = None
        if self.may_be_nan is not None:
            may_be_nan = self.may_be_nan & (~where if other.may_be_nan is None else ~where | other.may_be_nan)
        result = Estimate(self.dtype, self.value, low, high, test=self.test)
        return result if may_be_nan is None else result.or_nan(np.asarray(may_be_nan))

    def moved(self, move: Callable[[Array], Array]) -> Estimate:
        """After an op that only rearranges elements."""
        value = move(self.value)
        low = value if self.low is self.value else move(self.low)
        high = low if self.high is self.low else move(self.high)
        may_be_nan = None if self.may_be_nan is None else move(self.may_be_nan)
        return Estimate(self.dtype, value, low, high, may_be_nan, self.test)

    def widened(self, radius: Array, test: str) -> Estimate:
        """With both ends moved outward. Where the value is infinite or NaN, the radius is ignored."""
        unbounded = None
        if not np.isfinite(radius).all():
            finite = np.isfinite(radius)
            unbounded, radius = ~finite & np.isfinite(self.value), np.where(finite, radius, 0.0)
        step = radius * (1 + 1j) if self.dtype.kind == "complex" else radius
        low, high = np.asarray(self.low - step), np.asarray(self.high + step)
        wider = Estimate(self.dtype, self.value, low, high, self.may_be_nan, test)
        return wider if unbounded is None else wider.unbounded(unbounded)

    def unbounded(self, where: Array) -> Estimate:
        """Admitting anything at these places."""
        if not where.any():
            return self
        if not self.dtype.inexact:
            least, most = np.array(self.dtype.limits, self.dtype.wide)
            return replace(self, low=np.where(where, least, self.low), high=np.where(where, most, self.high))
        far = complex(np.inf, np.inf) if self.dtype.kind == "complex" else np.inf
        low, high = np.where(where, -far, self.low), np.where(where, far, self.high)
        return replace(self, low=low, high=high).or_nan(where)

    def or_nan(self, where: Array) -> Estimate:
        if not where.any():
            return self
        where = np.broadcast_to(where, self.value.shape)
        return replace(self, may_be_nan=where if self.may_be_nan is None else where | self.may_be_nan)

    def including(self, other: Array) -> Estimate:
        """Admitting these real values too, and all between. NaN adds nothing."""
        return replace(self, low=np.asarray(np.fmin(self.low, other)), high=np.asarray(np.fmax(self.high, other)))

    def by_parts(self, change: Callable[[Estimate], Estimate]) -> Estimate:
        """Apply a change of the interval, written for real numbers, to an estimate of either kind."""
        if self.dtype.kind != "complex":
            return change(self)
        parts = change(Estimate(self.dtype.real, to_pairs(self.value), to_pairs(self.low), to_pairs(self.high)))
        return replace(self, low=from_pairs(parts.low), high=from_pairs(parts.high))

    def rounded(self, rules: Rules, *, overflow: str = "either", must: bool = False) -> Estimate:
        """As an op's result: rounded to the dtype or, unless it `must` be, kept wider."""
        if not self.dtype.inexact:
            return self
        return self.by_parts(lambda real: real._rounded(overflow, must)).flushed(rules)

    def _rounded(self, overflow: str, must: bool) -> Estimate:
        form = self.dtype.format
        saturate = overflow == "saturate" or not form.has_infinity

        def ends(wide_low: Array, wide_high: Array) -> list[Array]:
            low = round_to(wide_low, form, saturate=saturate)
            high = low if self.high is self.low else round_to(wide_high, form, saturate=saturate)
            if must:
                return [low, high]
            return [np.asarray(np.minimum(low, wide_low)), np.asarray(np.maximum(high, wide_high))]

        low, high = blockwise(ends, self.low, self.high)
        result = Estimate(self.dtype, self.value, low, high, self.may_be_nan, self.test)
        if not form.has_nan:
            return result.unbounded(np.isnan(self.low) | (False if self.may_be_nan is None else self.may_be_nan))
        if not form.signed:
            result = result.unbounded((self.low < 0) if form.has_zero else (self.low <= 0))
            return result if overflow == "saturate" else result.or_nan(np.isnan(round_to(self.high, form)))
        if form.has_infinity or overflow == "saturate":
            return result
        low_lost, high_lost = np.isnan(round_to(self.low, form)), np.isnan(round_to(self.high, form))
        if overflow == "nonfinite":
            lost = low_lost & high_lost & ((self.low > 0) == (self.high > 0))
            result = replace(result, low=np.where(lost, np.nan, low), high=np.where(lost, np.nan, high))
        return result.or_nan(low_lost | high_lost)

    def flushed(self, rules: Rules) -> Estimate:
        """With subnormals possibly, or surely, turned to zero, as the rules say."""
        if not rules.may_flush(self.dtype):
            return self
        return self.by_parts(lambda real: real._flushed(surely=rules.subnormals == "flush"))

    def _flushed(self, *, surely: bool) -> Estimate:
        tiny = self.dtype.format.smallest_normal
        # A float64 result has been rounded already, perhaps up from a subnormal that hardware would flush.
        edge = np.nextafter(tiny, 1) if self.dtype is FLOAT64 and self.test != "exact" else tiny
        reaches = (self.low < edge) & (self.high > -edge) & ((self.low != 0) | (self.high != 0))
        if not reaches.any():
            return self
        zero = np.copysign(0.0, self.value)
        result = self.including(np.where(reaches, zero, np.nan))
        if surely:
            inside = (self.low > -tiny) & (self.high < tiny)
            result.value, result.low, result.high = (
                np.where(inside, zero, end) for end in (self.value, result.low, result.high)
            )
        return result

    def narrowable(self, form: FloatFormat) -> Estimate:
        """As the operand of a product that may round it, either way, to a narrower format."""

        def either_way(real: Estimate) -> Estimate:
            for end in (real.low,) if real.low is real.high else (real.low, real.high):
                real = real.including(truncate_to(end, form)).including(round_away_to(end, form))
            return real

        return self.by_parts(either_way)
