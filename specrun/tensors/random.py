"""Random values that are the same on every machine and in every release.

NumPy promises a stable stream only for raw bits, and the last bit of a logarithm differs between processors. So
the distributions are built here from PCG64's raw output, with tables held in float32 and basic arithmetic only.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from specrun.numerics.convert import from_bits, narrow
from specrun.numerics.formats import Array, DType
from specrun.ops.conversion import float_to_integer, integer_to_float
from specrun.tensors.tensor import TensorSpec

DISTRIBUTIONS = ("normal", "uniform", "log_uniform", "integers")
_BINS = 2048
_BLOCK = 1 << 15


@dataclass(frozen=True)
class Random:
    distribution: str
    """One of `DISTRIBUTIONS`, or `bits`."""
    first: float = 0
    second: float = 0

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        dtype = tensor.dtype
        key = f"{seed} {tensor.name} {dtype} {tensor.source_shape} {self.distribution} {self.first!r} {self.second!r}"
        stream = np.random.PCG64(int.from_bytes(hashlib.blake2b(key.encode(), digest_size=16).digest()))
        parts = np.empty(math.prod(tensor.source_shape) * (2 if dtype.kind == "complex" else 1), dtype.real.numpy)
        for start in range(0, parts.size, _BLOCK):
            block = parts[start : start + _BLOCK]
            block[:] = self._from_raw(stream.random_raw(block.size), dtype.real)
        return parts.view(dtype.numpy)

    def _from_raw(self, raw: Array, dtype: DType) -> Array:
        if self.distribution == "bits":
            return from_bits(raw >> np.uint64(64 - dtype.bits), dtype)
        if self.distribution == "integers":
            low, span = int(self.first), int(self.second) - int(self.first) + 1
            drawn: Array = (raw % np.uint64(span) if span < 2**64 else raw) + np.uint64(low % 2**64)
            drawn = drawn.view(np.int64) if low < 0 or self.second < 2**63 else drawn
            if not dtype.inexact:
                return narrow(np.clip(drawn, *self._within(dtype)).astype(dtype.wide), dtype)
            reals = integer_to_float(drawn, dtype)
        else:
            reals = self._reals((raw >> np.uint64(11)).view(np.int64) * 2.0**-53)
        if not dtype.inexact:
            return narrow(float_to_integer(np.rint(reals), dtype), dtype)
        form = dtype.format
        return narrow(
            np.minimum(np.maximum(reals, -form.largest if form.signed else form.smallest), form.largest), dtype
        )

    def _within(self, dtype: DType) -> tuple[int, int]:
        least, most = dtype.limits
        return max(least, min(int(self.first), 0)), min(most, max(int(self.second), 0))

    def _reals(self, uniform: Array) -> Array:
        if self.distribution == "uniform":
            return np.asarray(self.first * (1 - uniform) + self.second * uniform)
        if self.distribution == "normal":
            return np.asarray(self.first + self.second * _standard_normal(uniform))
        small, large = sorted((abs(self.first), abs(self.second)))
        low, high = (float(np.float32(math.log2(end))) for end in (small, large))
        exponent = low + (high - low) * uniform
        whole = np.floor(exponent)
        size = np.ldexp(_interpolate(_powers_of_two(), exponent - whole), whole.astype(np.int32))
        return np.asarray(np.copysign(np.clip(size, small, large), self.first))


def _interpolate(table: Array, fraction: Array) -> Array:
    position = fraction * _BINS
    index = position.astype(np.intp)
    return np.asarray(table[0].take(index) + table[1].take(index) * (position - index))


def _table(points: list[float]) -> Array:
    """The start and the slope of each bin."""
    held = np.array(points, np.float32).astype(np.float64)
    return np.stack([held, np.append(np.diff(held), 0.0)])


@cache
def _powers_of_two() -> Array:
    return _table([2 ** (i / _BINS) for i in range(_BINS + 1)])


@cache
def _quantiles(share: float) -> Array:
    """Of the lowest `share` of the normal distribution, without its infinite ends."""
    quantile = NormalDist().inv_cdf
    return _table([quantile(share * min(max(i, 0.1), _BINS - 0.1) / _BINS) for i in range(_BINS + 1)])


def _standard_normal(uniform: Array) -> Array:
    values = _interpolate(_quantiles(1.0), uniform)
    # The tails bend too much for the first table.
    share = 8 / _BINS
    tails = np.flatnonzero(np.abs(uniform - 0.5) > 0.5 - share)
    if tails.size:
        outer = uniform[tails]
        values[tails] = np.copysign(_interpolate(_quantiles(share), np.minimum(outer, 1 - outer) / share), outer - 0.5)
    return values
