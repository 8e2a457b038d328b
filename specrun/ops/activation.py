"""Activations. All but `relu` are composites: any stable decomposition is right."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from specrun.numerics import mpfr
from specrun.numerics.formats import Array
from specrun.numerics.modes import working_format
from specrun.ops.base import REALS, Op, Site
from specrun.ops.elementwise import Elementwise, roundoffs, underflow
from specrun.ops.parameters import Parameter, boolean
from specrun.ops.properties import Continuity
from specrun.ops.symbol import Symbol, ops
from specrun.ops.unary import special

_CUBIC = 0.044715
_TANH_SCALE = math.sqrt(2 / math.pi)


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1.0) / (1 + small))


def _sigmoid_error(site: Site, y: Array, x: Array, more_roundings: int = 0) -> Array:
    """Of any y that is a multiple of sigmoid(x)."""
    (u, w), sigmoid = roundoffs(site), _sigmoid(x)
    relative = (12 + more_roundings + np.minimum(np.abs(x), 1e3) * (1 - sigmoid)) * u + (4 + more_roundings) * w
    # In 1 / (1 + exp(−x)) the exponential overflows a little after the quotient leaves the normal range.
    form = working_format(site.dtype) if site.rules.wide_intermediates else site.dtype.format
    return np.asarray(np.abs(y) * (relative + (sigmoid < form.smallest_normal)))


def _silu_error(site: Site, y: Array, x: Array) -> Array:
    return _sigmoid_error(site, y, x, more_roundings=1)


def log_add_error(site: Site, y: Array, a: Array, b: Array | float = 0.0) -> Array:
    """For max + log1p(exp(−|a − b|))."""
    u, w = roundoffs(site)
    gap = np.fmin(np.abs(a - b), 1e3)
    return np.asarray(
        np.log1p(np.exp(-gap)) * ((12 + gap) * u + (4 + gap) * w) + 2 * u * np.abs(y) + 4 * underflow(site)
    )


def _gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return np.asarray(x * _sigmoid(2 * _TANH_SCALE * (x + _CUBIC * x * x * x)))
    return np.asarray(x * (special("erfc")(-x / math.sqrt(2)) / 2))


def _gelu_by_erf(m: Any, x: Any) -> Any:
    return x * m.erfc(-x / m.sqrt(2)) / 2


def _gelu_by_tanh(m: Any, x: Any) -> Any:
    return x / (1 + m.exp(-2 * m.sqrt(2 / m.const_pi()) * (x + m.mpfr(str(_CUBIC)) * x**3)))


def _gelu_error(site: Site, y: Array, x: Array) -> Array:
    u, w = roundoffs(site)
    return np.asarray(np.abs(x) * (16 * u + w / 2) + 2 * w * np.abs(y) + underflow(site))


def _gelu_gradient(g: Symbol, y: Symbol, x: Symbol, approximate: bool) -> Symbol:
    if not approximate:
        return g * ((ops.erf(x * math.sqrt(0.5)) + 1) / 2 + x * ops.exp(x * x * -0.5) / math.sqrt(2 * math.pi))
    t = ops.tanh((x + x * x * x * _CUBIC) * _TANH_SCALE)
    return g * ((t + 1) + x * (1 - t * t) * (x * x * (3 * _CUBIC) + 1) * _TANH_SCALE) / 2


def _silu_gradient(g: Symbol, y: Symbol, x: Symbol) -> Symbol:
    s = ops.sigmoid(x)
    return g * s * (x * (1 - s) + 1)


def _plain_sigmoid(x: Symbol) -> Symbol:
    # Kernels take exp2(−x · log₂e), whose rounded product shows only in a wide dtype.
    exponent = -x if x.dtype.bits < 32 else ops.may_cancel(-x, x * 0.5)
    # The exponential overflows a little after the quotient leaves the normal range.
    return ops.may_flush(ops.reciprocal(ops.exp(exponent) + 1))


def _plain_gelu(x: Symbol, approximate: bool) -> Symbol:
    curve = ops.tanh((x + x * x * x * _CUBIC) * _TANH_SCALE) if approximate else ops.erf(x * math.sqrt(0.5))
    return x * 0.5 * (curve + 1)


def plain_log_add(a: Symbol, b: Symbol | float = 0.0) -> Symbol:
    # Equal infinities have no gap, though their difference is NaN.
    gap = ops.where(ops.equal(a, b), 0, ops.abs(a - b))
    return ops.maximum(a, b) + ops.log1p(ops.exp(-gap))


class _Gelu(Elementwise):
    other_form = "approximate"

    def formula_at(self, site: Site) -> mpfr.Formula:
        return _gelu_by_tanh if site["approximate"] else _gelu_by_erf


def _vanishing(x: Array, product: Array) -> Array:
    """x times a factor that vanishes faster than x grows: the limit at −∞ is −0."""
    return np.where(np.isneginf(x), -0.0, product)


def _or_nan_at_minus_infinity(error: Callable[[Site, Array, Array], Array]) -> Callable[[Site, Array, Array], Array]:
    # The definitions are products, which are NaN at −∞ when they are evaluated as written.
    return lambda site, y, x: np.where(np.isneginf(x), np.inf, error(site, y, x))


# fmt: off
OPS: list[Op] = [
    Elementwise("relu", "max(x, 0), and NaN for NaN", lambda x: np.maximum(x, 0),
                lambda g, y, x: ops.where(ops.exceeds(x, 0), g, 0), kinds=REALS, continuity=Continuity.KINKED,
                family="activation"),
    Elementwise("sigmoid", "1 / (1 + e⁻ˣ)", _sigmoid, lambda g, y, x: g * y * (1 - y),
                formula=lambda m, x: 1 / (1 + m.exp(-x)), error=_sigmoid_error, family="activation",
                decomposition=_plain_sigmoid),
    Elementwise("silu", "x · sigmoid(x)", lambda x: _vanishing(x, x * _sigmoid(x)), _silu_gradient,
                formula=lambda m, x: x / (1 + m.exp(-x)), error=_or_nan_at_minus_infinity(_silu_error),
                turns=(-1.2784645427610738,), family="activation", decomposition=lambda x: x * ops.sigmoid(x)),
    Elementwise("softplus", "log(1 + eˣ)", lambda x: np.logaddexp(x, 0.0), lambda g, y, x: g * ops.sigmoid(x),
                formula=lambda m, x: max(x, 0) + m.log1p(m.exp(-abs(x))), error=log_add_error, family="activation",
                decomposition=plain_log_add),
    _Gelu("gelu", "x · Φ(x), or its tanh form", lambda x, approximate: _vanishing(x, _gelu(x, approximate)),
          _gelu_gradient, formula=_gelu_by_erf, error=_or_nan_at_minus_infinity(_gelu_error),
          turns=(-0.7517915246935645, -0.7524614220710163), family="activation", decomposition=_plain_gelu,
          parameters=(Parameter("x"), Parameter("approximate", boolean, False))),
]
# fmt: on
