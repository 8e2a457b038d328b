"""Casts, bit casts and `reduce_precision`. Unlike other ops, these must round."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from specrun.numerics.convert import bits_of, from_bits, narrow, representable, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import BOOL, FLOAT64, Array, DType, TensorType, ieee_format
from specrun.numerics.rounding import round_to, round_to_odd, spacing
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import parameters as read
from specrun.ops.base import ANY_KIND, FLOATS, REALS, Gradients, Op, Site, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Arithmetic, Continuity
from specrun.ops.sampling import ANY, Arguments, Domain, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops


def integer_to_float(x: Array, dtype: DType) -> Array:
    """float64 values that round to the dtype as the integers do."""
    if x.dtype.kind == "b" or dtype.real is FLOAT64:
        return x.astype(np.float64)
    low = x & x.dtype.type(0xFFFFFFFF)
    head, tail = np.asarray(x - low, np.float64), np.asarray(low, np.float64)
    nearest = head + tail
    return round_to_odd(nearest, tail - (nearest - head))


def float_to_integer(x: Array, dtype: DType) -> Array:
    """Toward zero, held to the dtype's range; NaN gives zero."""
    least, most = np.array(dtype.limits, dtype.wide)
    inside = (x > least) & (x < most)
    whole = np.where(inside, x, 0.0).astype(dtype.wide)
    return np.where(x >= most, most, np.where(x <= least, least, whole))


def _widens(site: Site) -> bool:
    source = site.operands[0].dtype
    return bool(source.inexact and site.dtype.format.mantissa_bits > source.format.mantissa_bits + 3)


class Cast(Op):
    name, family, elementwise = "cast", "conversion", True
    continuity = Continuity.JUMPS
    summary = "x in another dtype: floats round to nearest even, or toward zero to an integer; integers wrap"
    accuracy = "correctly rounded"
    parameters = (
        Parameter("x"),
        Parameter("dtype", read.dtype),
        Parameter("overflow", read.one_of("either", "saturate", "nonfinite"), "either"),
    )

    def infer(self, x: TensorType, dtype: DType, overflow: str) -> TensorType:
        drops_a_part = x.dtype.kind == "complex" and dtype.kind not in ("complex", "bool")
        require(not drops_a_part, "a complex number has no real dtype; use real(x)", "dtype")
        can_overflow = dtype.inexact and dtype.format.has_nan
        require(overflow != "nonfinite" or can_overflow, f"{dtype} has neither infinity nor NaN", "value")
        return TensorType(dtype, x.shape)

    def _unrounded(self, site: Site, x: Array) -> Array:
        dtype, from_float = site.dtype, x.dtype.kind in "fc"
        if dtype is BOOL:
            return np.asarray(x != 0)
        if dtype.inexact:
            return (x if from_float else integer_to_float(x, dtype)).astype(dtype.wide, copy=False)
        if from_float:
            return float_to_integer(x, dtype)
        if site["overflow"] == "saturate" and x.dtype.kind != "b":
            source = site.operands[0].dtype.limits
            x = np.asarray(np.clip(x, max(source[0], dtype.limits[0]), min(source[1], dtype.limits[1])))
        return representable(x, dtype)

    def value(self, site: Site, x: Array) -> Array:
        x = self._unrounded(site, x)
        if not site.dtype.inexact or site.rules.smooth or site.rules.derived:
            return x
        if site["overflow"] == "saturate" and site.dtype.kind == "float":
            x = np.asarray(np.clip(x, -site.dtype.format.largest, site.dtype.format.largest))
        return representable(x, site.dtype)

    def bound(self, site: Site, x: Estimate) -> Estimate:
        x = x.flushed(site.rules)
        value, low = self.value(site, x.value), self._unrounded(site, x.low)
        high = low if x.high is x.low else self._unrounded(site, x.high)
        result = Estimate(site.dtype, value, low, high, test=x.test)
        if not site.dtype.inexact:
            return result.unbounded(self._undefined(site, x))
        result.may_be_nan = x.may_be_nan
        if x.test == "exact":
            result.test = "correct rounding"
        if site.rules.ulp is not None and site.rules.ulp >= 1:
            result = result.widened(site.rules.ulp * spacing(np.abs(value), site.dtype.format), "ulp budget")
        return result.rounded(site.rules, overflow=site["overflow"], must=not site.rules.derived)

    def continuity_at(self, site: Site) -> Continuity:
        is_smooth = site.dtype.inexact and (site.rules.derived or _widens(site))
        return Continuity.SMOOTH if is_smooth else Continuity.JUMPS

    def jump(self, site: Site, operands: Sequence[Any]) -> Array | None:
        if site.dtype is BOOL or site.operands[0].dtype.kind != "float":
            return None
        return spacing(operands[0][0], site.dtype.format) if site.dtype.inexact else np.ones(())

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        return self.value(site, x)

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        """A cast that must round has done so in its value."""
        return site.rules.derived and site.dtype.inexact and not _widens(site)

    def _undefined(self, site: Site, x: Estimate) -> Array:
        doubt = np.asarray(x.radius() > 0)
        if x.dtype.kind == "complex":
            return doubt
        if site.dtype is BOOL:
            return doubt & (x.low <= 0) & (x.high >= 0)
        inside = (x.low > site.dtype.limits[0] - 1.0) & (x.high < site.dtype.limits[1] + 1.0)
        if site["overflow"] == "saturate":
            inside = ~np.isnan(x.low)
        if x.may_be_nan is not None:
            inside = inside & ~x.may_be_nan
        return np.asarray(~inside if x.dtype.inexact else doubt & ~inside)

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, **_: Any) -> Gradients:
        if grad.dtype.kind == "complex" and x.dtype.kind == "float":
            grad = ops.real(grad)
        return [as_dtype(grad, x.dtype) if x.dtype.inexact else None]

    def sample(self, draw: Sampler) -> Arguments:
        x, dtype = draw.operand(ANY_KIND), draw.dtype(ANY_KIND)
        # A float outside an integer's range has no defined conversion.
        limits = Domain(max(dtype.limits[0], -64), min(dtype.limits[1], 64))
        return {"x": x.like(domain=limits if x.dtype.inexact and dtype.kind == "int" else ANY), "dtype": dtype}


class Bitcast(Op):
    name, family, elementwise = "bitcast", "conversion", True
    arithmetic, continuity = Arithmetic.EXACT, Continuity.JUMPS
    summary, accuracy = "the same bits in another dtype of the same width", "exact"
    parameters = (Parameter("x"), Parameter("dtype", read.dtype))

    def infer(self, x: TensorType, dtype: DType) -> TensorType:
        require(x.dtype.bits == dtype.bits, f"{x.dtype} and {dtype} differ in width", "dtype")
        require("complex" not in (x.dtype.kind, dtype.kind), "it takes no complex dtype", "dtype")
        return TensorType(dtype, x.shape)

    def value(self, site: Site, x: Array) -> Array:
        return widen(from_bits(bits_of(narrow(x, site.operands[0].dtype)), site.dtype))

    def bound(self, site: Site, x: Estimate) -> Estimate:
        doubt = np.zeros(x.value.shape, bool)
        if not x.certain:
            # Arithmetic pins neither the sign of a zero nor the bits of a NaN.
            doubt = (narrow(x.low, x.dtype) != narrow(x.high, x.dtype)) | np.isinf(x.radius())
            doubt = doubt | (x.dtype.inexact & (x.value == 0))
        return Estimate.exactly(site.dtype, self.value(site, x.value)).unbounded(np.asarray(doubt))

    def backward(self, *_: Any, **__: Any) -> Gradients:
        return [None]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(REALS)
        return {"x": x, "dtype": draw.pick(*(d for d in draw.dtypes if d.bits == x.dtype.bits and d.kind in REALS))}


class ReducePrecision(Op):
    name, family, elementwise = "reduce_precision", "conversion", True
    arithmetic, continuity = Arithmetic.EXACT, Continuity.JUMPS
    summary = "x rounded to fewer bits within its dtype; what would be subnormal becomes zero, and NaN is untouched"
    accuracy = "exact"
    parameters = (Parameter("x"), Parameter("exponent_bits", to_integer), Parameter("mantissa_bits", to_integer))

    def infer(self, x: TensorType, exponent_bits: int, mantissa_bits: int) -> TensorType:
        require(exponent_bits >= 1 and mantissa_bits >= 0, "it needs an exponent bit, and no negative width", "value")
        require(common_dtype(FLOATS, x).format.has_infinity, f"{x.dtype} has no infinity to overflow to", "dtype")
        return x

    def value(self, site: Site, x: Array) -> Array:
        if site.rules.smooth:
            return x
        own, y = site.dtype.format, x
        if site["mantissa_bits"] < own.mantissa_bits:
            y = self._round_mantissa(x, site["mantissa_bits"], site.dtype)
        if site["exponent_bits"] < own.exponent_bits:
            limits = ieee_format(site["exponent_bits"], 52)
            y = np.where(np.abs(y) > limits.largest, np.copysign(np.inf, y), y)
            y = np.where(np.abs(y) < limits.smallest_normal, np.copysign(0.0, y), y)
        return np.where(np.isnan(x), x, y)

    def jump(self, site: Site, operands: Sequence[Any]) -> Array:
        return spacing(operands[0][0], ieee_format(site.dtype.format.exponent_bits, min(site["mantissa_bits"], 52)))

    @staticmethod
    def _round_mantissa(x: Array, mantissa_bits: int, dtype: DType) -> Array:
        form = ieee_format(dtype.format.exponent_bits, mantissa_bits)
        rounded = round_to(x, form)
        if mantissa_bits:
            return rounded
        # With no mantissa bit left, the last bit of the exponent decides a tie.
        fraction, exponent = np.frexp(np.abs(x))
        down = (fraction == 0.75) & (exponent % 2 == 0) & (np.abs(x) >= form.smallest_normal)
        return np.where(down, x / 1.5, rounded)

    def bound(self, site: Site, x: Estimate) -> Estimate:
        x = x.flushed(site.rules)
        return x.moved(lambda part: self.value(site, part) if part.dtype.kind == "f" else part)

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, **attributes: Any) -> Gradients:
        return [ops.reduce_precision(grad, **attributes)]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS)
        exponent_bits = draw.between(2, x.dtype.format.exponent_bits)
        return {"x": x, "exponent_bits": exponent_bits, "mantissa_bits": draw.between(0, x.dtype.format.mantissa_bits)}


OPS: list[Op] = [Cast(), Bitcast(), ReducePrecision()]
