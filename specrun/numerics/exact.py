"""Exact numbers, as a spec writes them, and their single rounding to a dtype."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from specrun.errors import InvalidValueError
from specrun.numerics.convert import from_pairs, narrow
from specrun.numerics.formats import FLOAT64, Array, DType

Real = int | Fraction | float
"""A float only where no fraction will do: NaN, infinity, −0, and fractional powers."""


@dataclass(frozen=True)
class Complex:
    real: Real
    imag: Real

    def __str__(self) -> str:
        return str(complex(to_float(self.real), to_float(self.imag)))


Number = Real | Complex


def to_float(number: Real) -> float:
    """The nearest float64; infinity beyond its range."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def to_odd_float(number: Real) -> float:
    """A float64 that rounds to any narrower format as the number itself does."""
    nearest = to_float(number)
    if not math.isfinite(nearest) or struct.pack("<d", nearest)[0] & 1 or nearest == number:
        return nearest
    return math.nextafter(nearest, math.inf if number > nearest else -math.inf)


def to_integer(number: object) -> int:
    if isinstance(number, Real) and not isinstance(number, bool) and abs(number) != math.inf and number % 1 == 0:
        return int(number)
    raise InvalidValueError(f"expected a whole number, not {show_exact(number)}")


def show_exact(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(show_exact, value[:8]))}{', ...' if value[8:] else ''}]"
    if isinstance(value, Fraction) or (isinstance(value, int) and value.bit_length() > 128):
        return repr(to_float(value))
    return repr(value) if isinstance(value, str) else str(value).lower()


def encode(numbers: Sequence[Number], dtype: DType) -> Array:
    """A flat array of the numbers, each rounded once. One that the dtype has no way to hold is an error."""
    if dtype.kind == "complex":
        parts = [part for number in numbers for part in (number.real, number.imag)]
        return from_pairs(encode(parts, dtype.real).reshape(-1, 2))
    reals = [number for number in numbers if not isinstance(number, Complex)]
    if len(reals) < len(numbers):
        raise InvalidValueError(f"{dtype} cannot hold a complex number")
    if not dtype.inexact:
        return np.array([_checked_integer(number, dtype) for number in reals], dtype.wide).astype(dtype.numpy)
    wide = np.array(list(map(to_float if dtype.format is FLOAT64.format else to_odd_float, reals)), np.float64)
    with np.errstate(all="ignore"):
        stored = narrow(wide, dtype)
        if not dtype.format.has_infinity:
            lost = np.isinf(wide) | (np.isnan(stored.astype(np.float64)) != np.isnan(wide))
            if lost.any():
                raise InvalidValueError(f"{dtype} cannot hold {wide[lost][0]}")
    return stored


def _checked_integer(number: Real, dtype: DType) -> int:
    whole = int(number) if isinstance(number, bool) else to_integer(number)
    if not dtype.limits[0] <= whole <= dtype.limits[1]:
        raise InvalidValueError(f"{show_exact(whole)} is outside the range of {dtype}, {list(dtype.limits)}")
    return whole
