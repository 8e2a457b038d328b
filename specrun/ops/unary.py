"""Unary ops. The budgets of elementary functions are OpenCL's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array, DType
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops.base import INEXACT, NUMBERS, REALS, Gradients, Op, Site
from specrun.ops.elementwise import ZEROS, Elementwise
from specrun.ops.properties import Continuity
from specrun.ops.symbol import Symbol, as_dtype, conjugate, ops

type _Function = Callable[[Array], Array]
type _Gradient = Callable[[Symbol, Symbol, Symbol], Symbol]
"""From the result's gradient, the result and the operand."""


def special(name: str) -> _Function:
    """One of SciPy's special functions, imported on first use because the import is slow."""

    def function(x: Array) -> Array:
        import scipy.special

        return np.asarray(getattr(scipy.special, name)(x))

    return function


def _elementary(
    name: str, summary: str, function: _Function, ulps: int, gradient: _Gradient, **more: Any
) -> Elementwise:
    return Elementwise(name, summary, function, gradient, ulps, **{"formula": name, "kinds": INEXACT, **more})


def _logarithm(name: str, summary: str, ulps: int, gradient: _Gradient, edge: float = 0.0) -> Elementwise:
    return _elementary(
        name, summary, getattr(np, name), ulps, gradient, turns=(edge,), complex_scale=lambda y, x: 1 + np.abs(y)
    )


def _to_integer(name: str, summary: str, function: _Function) -> Elementwise:
    return Elementwise(
        name, summary, lambda x: function(x) if x.dtype.kind == "f" else x, kinds=REALS, continuity=Continuity.JUMPS
    )


class _Periodic(Elementwise):
    """`turns` holds the one turning point within the first half period."""

    def points(self, operand: Estimate, operands: list[Any]) -> list[Array]:
        turn = self.turns[0] + np.pi * np.ceil((operand.low - self.turns[0]) / np.pi)
        return [*super().points(operand, operands), np.clip(turn, operand.low, operand.high)]


def _spans_a_period(x: Estimate) -> Array:
    return np.asarray((x.high - x.low > 3) | (x.high > x.low) & (np.abs(x.low) > 1e6))


def _spans_a_pole(x: Estimate) -> Array:
    return np.asarray((x.high - x.low > 1) | (np.tan(x.low) > np.tan(x.high)))


class _NotHolomorphic(Elementwise):
    """`gradient` is already in PyTorch's convention."""

    def backward(self, grad: Symbol, result: Symbol, *operands: Symbol, **attributes: Any) -> Gradients:
        assert self.gradient is not None
        return [self.gradient(as_dtype(grad, operands[0].dtype), result, *operands)]


class _Abs(_NotHolomorphic):
    def bound(self, site: Site, *given: Any) -> Estimate:
        return _COMPLEX_ABS.bound(site, *given) if given[0].dtype.kind == "complex" else super().bound(site, *given)

    def witness(self, site: Site, panel: Panel, *operands: Stack | None) -> Stack:
        return (_COMPLEX_ABS.witness if self.rounds(site, operands) else super().witness)(site, panel, *operands)

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        return bool(site.operands[0].dtype.kind == "complex")


def _log_gradient(g: Symbol, x: Symbol, base: int) -> Symbol:
    """A kernel may scale x first, which rounds a subnormal coarsely."""
    divisor: Symbol = ops.may_round(x) if x.dtype.kind == "float" else x
    return g / divisor / math.log(base)


def _abs_gradient(g: Symbol, y: Symbol, x: Symbol) -> Symbol:
    return (
        g * ops.sign(x)
        if x.dtype.kind == "complex"
        else ops.where(ops.exceeds(x, 0), g, ops.where(ops.exceeds(0, x), -g, 0))
    )


def _sign_gradient(g: Symbol, y: Symbol, x: Symbol) -> Symbol | None:
    if x.dtype.kind != "complex":
        return None
    return (g - y * as_dtype(ops.real(g * conjugate(y)), x.dtype)) / as_dtype(ops.abs(x), x.dtype)


class _Sign(_NotHolomorphic):
    def bound(self, site: Site, *given: Any) -> Estimate:
        return _COMPLEX_SIGN.bound(site, *given) if site.dtype.kind == "complex" else super().bound(site, *given)


def _real_dtype(dtype: DType) -> DType:
    return dtype.real


_COMPLEX_ABS = Elementwise("abs", "", np.abs, ulps=0)
_COMPLEX_SIGN = Elementwise("sign", "", np.sign, ulps=2)
_BELL = 2 / math.sqrt(math.pi)

# fmt: off
OPS: list[Op] = [
    _Abs("abs", "magnitude", np.abs, _abs_gradient, kinds=NUMBERS, turns=(0,), result=_real_dtype),
    Elementwise("negative", "−x", np.negative, lambda g, y, x: -g, kinds=NUMBERS),
    _Sign("sign", "−1, 0 or 1, and NaN for NaN", np.sign, _sign_gradient, kinds=NUMBERS, continuity=Continuity.JUMPS),
    Elementwise("square", "x²", np.square, lambda g, y, x: g * x * 2, 0, kinds=NUMBERS, turns=(0,)),
    Elementwise("reciprocal", "1 / x", lambda x: 1 / x, lambda g, y, x: -g * y * y, 2, kinds=INEXACT, turns=ZEROS),
    Elementwise("sqrt", "square root", np.sqrt, lambda g, y, x: g / y / 2, 0, kinds=INEXACT, turns=(0,)),
    _elementary("rsqrt", "1 / √x", lambda x: 1 / np.sqrt(x), 2, lambda g, y, x: g * (y * y * y) * -0.5,
                formula="rec_sqrt", turns=ZEROS, narrow_ulps=1),
    _elementary("cbrt", "cube root", np.cbrt, 2, lambda g, y, x: g / (y * y) / 3, kinds=("float",)),
    _elementary("exp", "eˣ", np.exp, 3, lambda g, y, x: g * y),
    _elementary("exp2", "2ˣ", np.exp2, 3, lambda g, y, x: g * y * math.log(2), kinds=("float",)),
    _elementary("expm1", "eˣ − 1", np.expm1, 3, lambda g, y, x: g * ops.may_cancel(y + 1, 1),
                complex_scale=lambda y, x: np.abs(y) + np.abs(y + 1) * np.minimum(np.abs(x), 1)),
    _logarithm("log", "natural logarithm", 3, lambda g, y, x: g / x),
    _logarithm("log2", "logarithm to base 2", 3, lambda g, y, x: _log_gradient(g, x, 2)),
    _logarithm("log10", "logarithm to base 10", 3, lambda g, y, x: _log_gradient(g, x, 10)),
    _logarithm("log1p", "log(1 + x)", 2, lambda g, y, x: g / (x + 1), edge=-1.0),
    _Periodic("sin", "sine", np.sin, lambda g, y, x: g * ops.cos(x), 4,
              formula="sin", kinds=INEXACT, turns=(np.pi / 2,), breaks=_spans_a_period),
    _Periodic("cos", "cosine", np.cos, lambda g, y, x: -g * ops.sin(x), 4,
              formula="cos", kinds=INEXACT, turns=(0.0,), breaks=_spans_a_period),
    _elementary("tan", "tangent", np.tan, 5, lambda g, y, x: g * (y * y + 1), breaks=_spans_a_pole),
    _elementary("asin", "inverse sine", np.arcsin, 4, lambda g, y, x: g * ops.rsqrt(1 - x * x), turns=(-1, 1)),
    _elementary("acos", "inverse cosine", np.arccos, 4, lambda g, y, x: -g * ops.rsqrt(1 - x * x), turns=(-1, 1)),
    _elementary("atan", "inverse tangent", np.arctan, 5, lambda g, y, x: g / (x * x + 1)),
    _elementary("sinh", "hyperbolic sine", np.sinh, 4, lambda g, y, x: g * ops.cosh(x)),
    _elementary("cosh", "hyperbolic cosine", np.cosh, 4, lambda g, y, x: g * ops.sinh(x), turns=(0,)),
    _elementary("tanh", "hyperbolic tangent", np.tanh, 5, lambda g, y, x: g * (1 - y * y)),
    _elementary("asinh", "inverse of sinh", np.arcsinh, 4, lambda g, y, x: g * ops.rsqrt(x * x + 1)),
    _elementary("acosh", "inverse of cosh", np.arccosh, 4,
                lambda g, y, x: g * (ops.rsqrt(x - 1) * ops.rsqrt(x + 1) if x.dtype.kind == "complex"
                                     else ops.rsqrt(x * x - 1)), turns=(1,)),
    _elementary("atanh", "inverse of tanh", np.arctanh, 5, lambda g, y, x: g / (1 - x * x), turns=(-1, 1)),
    _elementary("erf", "error function", special("erf"), 16, lambda g, y, x: g * ops.exp(-(x * x)) * _BELL,
                kinds=("float",), narrow_ulps=4),
    _elementary("erfc", "1 − erf(x)", special("erfc"), 16, lambda g, y, x: g * ops.exp(-(x * x)) * -_BELL,
                kinds=("float",), narrow_ulps=4),
    _to_integer("floor", "round down", np.floor),
    _to_integer("ceil", "round up", np.ceil),
    _to_integer("trunc", "round toward zero", np.trunc),
    _to_integer("round", "round to nearest, ties to even", np.rint),
    _NotHolomorphic("conj", "complex conjugate", np.conj, lambda g, y, x: conjugate(g), kinds=NUMBERS),
    _NotHolomorphic("real", "real part", np.real, lambda g, y, x: g, kinds=INEXACT, result=_real_dtype),
    _NotHolomorphic("imag", "imaginary part", np.imag, lambda g, y, x: g * 1j, kinds=("complex",), result=_real_dtype),
]
# fmt: on
