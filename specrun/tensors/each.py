"""`each`: enumerations of a dtype's values, any stretch of which can be made alone."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np

from specrun.numerics.convert import bits_of, flip_sign, from_bits, narrow, widen
from specrun.numerics.formats import Array, DType
from specrun.tensors.tensor import TensorSpec

_ROW = 4096


@dataclass(frozen=True)
class Each:
    """Crossed inputs all have the length of the cross: element i is value number (i // repeats) % count."""

    kind: Literal["patterns", "range", "special", "midpoints"]
    first: int = 0
    """For a range, the rank of its least value."""
    length: int = 0
    """The number of patterns, or of values in the range."""
    step: int = 1
    ties_of: DType | None = None
    both_signs: bool = False
    repeats: int = 1

    def count(self, dtype: DType) -> int:
        return self._own_count(dtype) * (2 if self.both_signs else 1)

    def _own_count(self, dtype: DType) -> int:
        if self.kind == "special":
            return len(special_values(dtype))
        return 6 * _finite_patterns(self.ties_of) if self.ties_of else self.length

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        return self.stretch(tensor.dtype, 0, math.prod(tensor.source_shape))

    def stretch(self, dtype: DType, start: int, stop: int) -> Array:
        """The stored elements from one flat index to another."""
        count = self.count(dtype)
        if self.repeats > 1:
            first, last = start // self.repeats, (stop - 1) // self.repeats
            edges = np.clip(np.arange(first, last + 2) * self.repeats, start, stop)
            return np.repeat(replace(self, repeats=1).stretch(dtype, first, last + 1), np.diff(edges))
        start, stop = start % count, start % count + stop - start
        if stop > count:
            once = [self.stretch(dtype, start, count), self.stretch(dtype, 0, min(start, stop - count))]
            return np.resize(np.concatenate(once), stop - start)
        own = self._own_count(dtype)
        if stop <= own:
            return self._values(dtype, start, stop)
        flipped = flip_sign(self._values(dtype, max(start - own, 0), stop - own))
        return np.concatenate([self._values(dtype, min(start, own), own), flipped])

    def _values(self, dtype: DType, start: int, stop: int) -> Array:
        if self.kind == "special":
            return special_values(dtype)[start:stop].copy()
        if self.kind == "patterns":
            # A sum of rows and columns writes each element once, and memory is what limits a sweep.
            step, unsigned = self.step % 2**dtype.bits, f"u{dtype.itemsize}"
            rows = np.arange(0, stop - start, _ROW, dtype=np.uint64) * step + start * step % 2**dtype.bits
            columns = np.arange(min(stop - start, _ROW), dtype=np.uint64) * step
            bits = rows.astype(unsigned)[:, None] + columns.astype(unsigned)
            return from_bits(bits.reshape(-1)[: stop - start], dtype)
        numbers = np.arange(stop - start, dtype=np.uint64) + np.uint64((start + self.first) % 2**64)
        return _around_ties(self.ties_of, dtype, numbers) if self.ties_of else from_rank(numbers, dtype)


def rank_of(element: Array, dtype: DType) -> int:
    """A value's position when all bit patterns are sorted by value; −0 comes just before +0."""
    bits, top = int(bits_of(element).item()), 1 << (dtype.bits - 1)
    if not dtype.inexact:
        return int(widen(element).item()) - dtype.limits[0]
    return bits if not dtype.format.signed else (2 * top - 1 - bits) if bits & top else bits + top


def from_rank(ranks: Array, dtype: DType) -> Array:
    top = np.uint64(1 << (dtype.bits - 1))
    if not dtype.inexact or not dtype.format.signed:
        return from_bits(ranks ^ top if dtype.limits[0] < 0 else ranks, dtype)
    bits = np.where(ranks >= top, ranks - top, np.uint64(2**dtype.bits - 1) - ranks)
    # The pattern of −0 is NaN in a format that has one zero.
    return from_bits(bits if dtype.format.has_negative_zero else np.where(bits == top, np.uint64(0), bits), dtype)


def _finite_patterns(dtype: DType) -> int:
    return int(bits_of(narrow(np.array(dtype.format.largest), dtype))) + 1


def _around_ties(narrower: DType, dtype: DType, numbers: Array) -> Array:
    """The value below, the tie and the value above, for the tie above each finite value; then all negated."""
    negative, number = np.divmod(numbers, np.uint64(3 * _finite_patterns(narrower)))
    below = widen(from_bits(number // np.uint64(3), narrower))
    form = narrower.format
    step = np.ldexp(1.0, np.frexp(np.maximum(below, form.smallest_normal))[1] - 1 - form.mantissa_bits)
    bits: Array = bits_of(narrow(below + step / 2, dtype)).astype(np.uint64) + number % np.uint64(3) - np.uint64(1)
    return from_bits(bits | negative << np.uint64(dtype.bits - 1), dtype)


@cache
def special_values(dtype: DType) -> Array:
    """Zeros, subnormals, range edges, values around 1, infinities and NaNs, as far as the dtype has them."""
    if dtype.kind == "complex":
        parts = special_values(dtype.real)
        return np.stack(np.meshgrid(parts, parts, indexing="ij"), -1).view(dtype.numpy).ravel()
    if not dtype.inexact:
        least, most = dtype.limits
        wanted = {least, least + 1, -2, -1, 0, 1, 2, most // 2, most - 1, most}
        return narrow(np.array(sorted(n for n in wanted if least <= n <= most), dtype.wide), dtype)
    form, eps = dtype.format, 2 * dtype.format.unit_roundoff
    sizes = [0.0, form.smallest, form.smallest_normal - form.smallest, form.smallest_normal, 0.5, 1 - eps / 2, 1.0]
    sizes += [1 + eps, 2.0, 3.0, form.largest / 2, form.largest, *[math.inf] * form.has_infinity]
    wide = np.array([sign * size for size in [*sizes, *[math.nan] * form.has_nan] for sign in (1, -1)])
    with np.errstate(all="ignore"):
        bits = bits_of(narrow(np.copysign(wide, np.resize([1.0, -1.0], wide.size)), dtype))
    return from_bits(np.array(list(dict.fromkeys(bits.tolist())), np.uint64), dtype)
