"""The shortest exact way to write a tensor's elements."""

from typing import NamedTuple

import numpy as np

from specrun.numerics.convert import bits_of, narrow, to_pairs, widen
from specrun.numerics.formats import Array, dtype_of
from specrun.shrink.editing import patterns_of
from specrun.shrink.values import distinct

MOST_LISTED = 20_000
"""More elements than this go to a file, unless nearly all are the same."""
_MOST_PUTS = 16


class Filled(NamedTuple):
    fill: Array
    puts: dict[int, Array]
    """The exceptions, by flat index."""


def as_filled(values: Array) -> Filled | None:
    if values.size < 2:
        return None
    fill = distinct(values)[0][0]
    places = np.flatnonzero(patterns_of(values) != patterns_of(fill))
    if places.size > min(_MOST_PUTS, values.size // 8):
        return None
    return Filled(fill, {int(place): values.flat[place] for place in places})


def numbers_are_exact(values: Array) -> bool:
    """A number tells neither one NaN from another, nor all there is to the parts of a complex value."""
    dtype = dtype_of(values)
    if dtype.kind == "complex":
        parts = to_pairs(values)
        return bool(np.isfinite(parts).all() and not np.signbit(parts[parts == 0]).any())
    nans = values[np.isnan(widen(values))] if dtype.inexact else values.ravel()[:0]
    return not nans.size or bool((bits_of(nans) == bits_of(narrow(np.array([np.nan]), dtype))).all())


def storable(values: Array) -> Array:
    """For a .npy file, which takes the dtypes that NumPy lacks as raw bytes."""
    return values if values.dtype.isbuiltin == 1 else np.ascontiguousarray(values).view(f"V{values.itemsize}")
