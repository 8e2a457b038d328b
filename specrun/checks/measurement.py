"""A result held against an `Estimate`, in blocks that fit the cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from specrun.numerics.blocks import BLOCK, over_blocks
from specrun.numerics.convert import to_pairs, widen
from specrun.numerics.estimate import SIGMAS, Estimate
from specrun.numerics.formats import FLOAT64, Array, DType
from specrun.numerics.rounding import spacing
from specrun.numerics.ulp import distance, ulp_error


@dataclass(slots=True)
class Measurement:
    outside: Array | None = None
    """Where the result is not admitted, if anywhere."""
    undecided: int = 0
    """How many elements admit results that have nothing to do with their value."""
    margin: float = 0.0
    """The largest share of its admitted error that an element used."""
    max_ulp: float = 0.0
    most_sigmas: float = 0.0
    """The largest error in units of σ, among the `sampled` elements that have one."""
    sum_of_squares: float = 0.0
    sampled: int = 0

    @property
    def rms_sigmas(self) -> float:
        return math.sqrt(self.sum_of_squares / max(self.sampled, 1))


def admitted(got: Array, estimate: Estimate) -> Array:
    """Where a wide result is right."""
    if estimate.dtype.kind == "complex":
        parts, low, high = map(to_pairs, (got, estimate.low, estimate.high))
        inside = ((parts >= low) & (parts <= high) | np.isnan(parts) & np.isnan(low)).all(-1)
    else:
        inside = (got >= estimate.low) & (got <= estimate.high)
    if inside.all() or not estimate.dtype.inexact:
        return np.asarray(inside)
    low, high = estimate.low.real, estimate.high.real
    nan_is_right = np.isnan(low) & (estimate.dtype.kind == "float") | np.isneginf(low) & np.isposinf(high)
    return np.asarray(
        inside | np.isnan(got) & (nan_is_right if estimate.may_be_nan is None else nan_is_right | estimate.may_be_nan)
    )


def measure(got: Array, estimate: Estimate) -> Measurement:
    shape, flat = got.shape, got.reshape(-1)
    whole = estimate.moved(lambda part: (part if part.shape == shape else np.broadcast_to(part, shape)).reshape(-1))
    sizes: list[float] = []

    def scale() -> float:
        if not sizes:
            sizes.append(typical_size(whole.value[:: flat.size // 4096 + 1], whole.dtype))
        return sizes[0]

    if flat.size <= BLOCK:
        parts = [_measure_block(flat, whole, scale)]
    else:
        parts = over_blocks(lambda at: _measure_block(flat[at], whole.moved(lambda x: x[at]), scale), flat.size)
    found = parts[0]
    if len(parts) > 1:
        found = Measurement(
            undecided=sum(part.undecided for part in parts),
            margin=max(part.margin for part in parts),
            max_ulp=max(part.max_ulp for part in parts),
            most_sigmas=max(part.most_sigmas for part in parts),
            sum_of_squares=sum(part.sum_of_squares for part in parts),
            sampled=sum(part.sampled for part in parts),
        )
    if any(part.outside is not None for part in parts):
        found.outside = ~admitted(widen(flat), whole).reshape(shape)
    return found


def _measure_block(got: Array, part: Estimate, scale: Callable[[], float]) -> Measurement:
    wide, found = widen(got), Measurement()
    if not (inside := admitted(wide, part)).all():
        found.outside = ~inside
    if not part.dtype.inexact:
        found.undecided = int(np.count_nonzero(part.low != part.high))
        found.max_ulp = float(distance(wide, part.value).max(initial=0.0, where=part.low == part.high))
        return found
    error, reach, size = np.abs(wide - part.value), part.radius(), np.abs(part.value)
    step = spacing(size, part.dtype.format)
    ulps = error / step
    if ordinary := bool(np.isfinite(ulps.max(initial=0.0) + reach.max(initial=0.0))):
        found.max_ulp = float(ulps.max(initial=0.0))
    else:
        found.max_ulp = float(ulp_error(wide, part.value, part.dtype).max(initial=0.0, where=np.isfinite(reach)))
    found.margin = float(np.fmax.reduce(error / reach, initial=0.0))
    if part.sigma is not None:
        sigmas = in_sigmas(wide, part, error)
        known = sigmas if np.isfinite(sigmas.max(initial=0.0)) else sigmas[np.isfinite(sigmas)]
        found.most_sigmas, found.sum_of_squares = float(known.max(initial=0.0)), float(np.einsum("i,i", known, known))
        found.sampled = known.size
        reach = np.fmin(reach, SIGMAS * part.sigma + step)
    if not ordinary or (reach > size).any():
        found.undecided = int(np.count_nonzero(undecided(part, reach, scale)))
    return found


def undecided(part: Estimate, reach: Array, scale: Callable[[], float]) -> Array:
    """Where results are admitted that have nothing to do with the value. `scale` gives its `typical_size`."""
    vague = np.asarray((reach > np.abs(part.value)) | np.isinf(reach))
    if part.dtype.kind == "float":
        # An interval at the end of the range reaches to infinity, and still admits only a few results.
        edge = part.dtype.format.largest / 2
        vague &= ~((part.low >= edge) | (part.high <= -edge))
    return vague & (reach > scale()) if vague.any() else vague


def in_sigmas(got: Array, estimate: Estimate, error: Array) -> Array:
    """The error from the exact value to the interval that rounds to a wide result; not finite where σ says nothing."""
    assert estimate.sigma is not None
    # A float64 value has been rounded as the result has, and so has each part of a complex one.
    halves = (1.0 if estimate.dtype.real is FLOAT64 else 0.5) * (1.5 if estimate.dtype.kind == "complex" else 1.0)
    return np.asarray(np.maximum(error - halves * spacing(np.abs(got), estimate.dtype.format), 0.0) / estimate.sigma)


def typical_size(sample: Array, dtype: DType) -> float:
    """The error that would hide a typical value. A value that is zero or tiny by cancellation is not typical."""
    size = np.abs(sample)
    size = size[np.isfinite(size) & (size > 0)]
    return max(float(np.median(size)) if size.size else 0.5, 8 * dtype.format.smallest_normal)
