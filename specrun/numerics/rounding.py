"""Rounding float64 values to a narrower format, once. Results stay in float64.

NumPy's floating-point warnings are the caller's to silence: overflow and NaN are ordinary here.
"""

from collections.abc import Callable

import numpy as np

from specrun.numerics.blocks import BLOCK, blockwise
from specrun.numerics.formats import FLOAT32, FLOAT64, Array, FloatFormat

_EXPONENT_FIELDS: dict[int, Array] = {8: np.array(0x7FF << 52, np.uint64), 4: np.array(0xFF << 23, np.uint32)}
_TOP_BINADES = {8: 2.0**1023, 4: 2.0**127}


def binade(x: Array, form: FloatFormat) -> Array:
    """The power of two at or below each float64 or float32 magnitude, and at least the format's smallest normal."""
    x = np.asarray(x)
    field = _EXPONENT_FIELDS[x.itemsize]
    power = np.asarray(x.view(field.dtype) & field).view(x.dtype)
    return power.clip(form.smallest_normal, _TOP_BINADES[x.itemsize], out=power)


def spacing(x: Array, form: FloatFormat) -> Array:
    """One ULP of the format at each value, as if its exponent had no upper limit. Finite for NaN and infinity."""
    step = binade(x, form)
    step *= 2.0**-form.mantissa_bits
    return step


def round_to(x: Array, form: FloatFormat, *, saturate: bool = False) -> Array:
    """Round to nearest, ties to even. NaN stays NaN, and −0 stays where the format has one.

    Overflow gives infinity; in a format without one, NaN; in a format with neither, or with `saturate`, the largest
    value.
    """
    if form is FLOAT32.format and not saturate:
        return np.asarray(x).astype(np.float32).astype(np.float64)
    if form is FLOAT64.format and not saturate:
        return x
    return _to_grid(x, form, np.rint, saturate)


def truncate_to(x: Array, form: FloatFormat) -> Array:
    """Round toward zero. NaN and infinity are treated as by `round_to`."""
    return _to_grid(x, form, np.trunc, False)


def round_away_to(x: Array, form: FloatFormat) -> Array:
    """Round away from zero. NaN and infinity are treated as by `round_to`."""
    return _to_grid(x, form, lambda steps: np.copysign(np.ceil(np.abs(steps)), steps), False)


def _to_grid(x: Array, form: FloatFormat, to_integer: Callable[[Array], Array], saturate: bool) -> Array:
    x = np.asarray(x)
    if x.size > BLOCK:
        return blockwise(lambda block: [_block_to_grid(block, form, to_integer, saturate)], x)[0]
    return _block_to_grid(x, form, to_integer, saturate)


def _block_to_grid(x: Array, form: FloatFormat, to_integer: Callable[[Array], Array], saturate: bool) -> Array:
    step = spacing(x, form)
    rounded = np.asarray(to_integer(x / step))
    rounded *= step
    if np.count_nonzero(beyond := np.abs(rounded, out=step) > form.largest):
        limit = form.largest if saturate or not form.has_nan else np.inf if form.has_infinity else np.nan
        rounded = np.where(beyond, np.copysign(limit, x), rounded)
    if not form.has_zero:
        return np.where(x > 0, np.maximum(rounded, form.smallest), np.nan)
    if not form.signed:
        return np.where(x >= 0, rounded + 0.0, np.nan)
    return rounded if form.has_negative_zero else np.asarray(rounded + 0.0)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The float64 sum and what its rounding lost (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def round_to_odd(nearest: Array, lost: Array) -> Array:
    """`nearest + lost` with an odd last bit unless it is exact, so that rounding it again is not double rounding."""
    even = (np.asarray(nearest).view(np.uint64) & np.uint64(1)) == 0
    inexact = np.isfinite(nearest) & (np.abs(lost) > 0)
    return np.where(even & inexact, np.nextafter(nearest, np.copysign(np.inf, lost)), nearest)


def near_tie(x: Array, form: FloatFormat) -> Array:
    """Where an error of a few float64 ULPs could change which way `x` rounds."""
    steps = x / spacing(x, form)
    return np.asarray(np.abs(np.abs(steps - np.rint(steps)) - 0.5) <= 2.0 ** (form.mantissa_bits - 46))
