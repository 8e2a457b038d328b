"""The shortest exact way to write a tensor's elements."""

from typing import NamedTuple

import numpy as np

from specrun.numerics.convert import bits_of, narrow, to_pairs, widen
from specrun.numerics.formats import Array, dtype_of

MOST_LISTED = 20_000
"""More elements than this go to a file, unless nearly all are the same."""
_MOST_PUTS = 16


def patterns_of(values: Array) -> Array:
    """Flat, and equal only where the bits are."""
    flat = np.ascontiguousarray(values).reshape(-1)
    return flat.view(f"u{flat.itemsize}" if flat.itemsize <= 8 else "V16")


def distinct(values: Array) -> tuple[Array, Array]:
    """The different elements, the most frequent first, and their counts."""
    patterns, counts = np.unique(patterns_of(values), return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return patterns[order].view(values.dtype), counts[order]


class Filled(NamedTuple):
    """A tensor whose elements are nearly all the same."""

    fill: Array
    puts: dict[int, Array]
    """The exceptions, by flat index."""


def as_filled(values: Array) -> Filled | None:
    """None if too many elements differ."""
    if values.size < 2:
        return None
    # A value that fills the tensor is also the most frequent of its first few elements.
    fill = distinct(values.flat[: 2 * _MOST_PUTS + 1])[0][0]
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
    """For a .npy file, which can name only NumPy's own dtypes. Another float is stored as its bit patterns."""
    if hasattr(np, values.dtype.name):
        return values
    return bits_of(values) if dtype_of(values).inexact else values.astype(np.int8)
