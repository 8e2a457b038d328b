"""Distances in units in the last place."""

import numpy as np

from specrun.numerics.blocks import blockwise
from specrun.numerics.convert import bits_of
from specrun.numerics.formats import Array, DType, dtype_of
from specrun.numerics.rounding import round_to, spacing


def distance(a: Array, b: Array) -> Array:
    """|a − b| of two wide arrays as float64, without the wrap-around of integers."""
    if a.dtype.kind in "biu" and b.dtype == a.dtype:
        larger, smaller = (np.asarray(end(a, b)).astype(np.uint64) for end in (np.maximum, np.minimum))
        return np.asarray(np.subtract(larger, smaller), np.float64)
    return np.asarray(np.abs(a - b))


def ulp_error(got: Array, want: Array, dtype: DType) -> Array:
    """The error of wide values in ULPs of the dtype at `want`; for a complex number, at its magnitude.

    NaN against NaN is 0, as is the infinity to which `want` rounds. Any other NaN or infinity is infinitely far.
    """
    if not dtype.inexact:
        return distance(got, want)
    if want.dtype == got.dtype == np.float64:
        error = np.asarray(got - want)
        np.abs(error, out=error)
        error /= spacing(want, dtype.format)
    else:
        error = np.asarray(distance(got, want) / spacing(np.abs(want).astype(np.float64), dtype.format))
    if np.count_nonzero(finite := np.isfinite(error)) == error.size:
        return error
    rounded = round_to(want, dtype.format) if want.dtype.kind == "f" else want
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    return np.where(finite, error, np.where(same, 0.0, np.inf))


def steps_between(a: Array, b: Array) -> Array:
    """How many values of their dtype lie from one stored real array to the other; −0 and +0 are one value."""
    return blockwise(_steps, np.asarray(a), np.asarray(b))[0]


def _steps(a: Array, b: Array) -> list[Array]:
    first, second = _ordinal(a), _ordinal(b)
    return [np.asarray(np.abs(first - second), np.float64) if a.itemsize < 8 else distance(first, second)]


def _ordinal(array: Array) -> Array:
    dtype = dtype_of(array)
    if not dtype.inexact:
        return array.astype(np.int64 if array.itemsize < 8 else dtype.wide)
    bits = bits_of(array).astype(np.int64)
    if not dtype.format.signed:
        return bits
    # All ones for a negative value, whose magnitude is then negated without a branch.
    sign = bits << (64 - dtype.bits) >> 63
    return np.asarray((bits & (2 ** (dtype.bits - 1) - 1) ^ sign) - sign)
