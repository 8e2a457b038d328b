"""Distances in units in the last place."""

import numpy as np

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
    error = np.asarray(distance(got, want) / spacing(np.abs(want).astype(np.float64, copy=False), dtype.format))
    if np.isfinite(error).all():
        return error
    rounded = round_to(want, dtype.format) if want.dtype.kind == "f" else want
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    return np.where(np.isfinite(error), error, np.where(same, 0.0, np.inf))


def steps_between(a: Array, b: Array) -> Array:
    """How many values of their dtype lie from one stored real array to the other; −0 and +0 are one value."""
    return distance(_ordinal(a), _ordinal(b))


def _ordinal(array: Array) -> Array:
    dtype = dtype_of(array)
    if not dtype.inexact:
        return array.astype(dtype.wide)
    bits = bits_of(array).astype(np.uint64)
    if not dtype.format.signed:
        return bits
    magnitude = (bits & np.uint64(2 ** (dtype.bits - 1) - 1)).astype(np.int64)
    return np.where(bits >> np.uint64(dtype.bits - 1), -magnitude, magnitude)
