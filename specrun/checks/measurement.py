"""A result held against an `Estimate`, in blocks that fit the cache."""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from specrun.checks.streaming import Scale
from specrun.numerics.blocks import BLOCK, over_blocks
from specrun.numerics.convert import to_pairs, widen
from specrun.numerics.estimate import SIGMAS, Estimate
from specrun.numerics.formats import FLOAT64, Array, Shape
from specrun.numerics.rounding import spacing
from specrun.numerics.ulp import distance, ulp_error

UNDECIDED = "almost any result would pass for most elements"
SAMPLE = 4096
"""The number of values from which their typical size is taken."""


class Elements(NamedTuple):
    """Each element of a flat result, held against its interval."""

    admitted: Array
    ulps: Array
    """The error from the exact value; for integers, in units."""
    undecided: Array
    """Where results are admitted that have nothing to do with the value."""
    unbounded: Array
    """Where the error says nothing, since any would be admitted."""
    used: Array
    """The share of its admitted error that each used; NaN where none is admitted, and none made."""

    def margin(self, where: Array | bool = True) -> float:
        """The largest share of its admitted error that one of these elements used."""
        return float(np.fmax.reduce(self.used, initial=0.0, where=where))


@dataclass(slots=True)
class Measurement:
    """The sum of a whole output's `Elements`."""

    outside: Array | None = None
    """Where the result is not admitted, if anywhere."""
    undecided: int = 0
    margin: float = 0.0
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


def measure_elements(got: Array, estimate: Estimate, scale: Scale) -> Elements:
    """For a wide result and its estimate, both flat. Whole cases and sweeps are measured by this alone."""
    inside = admitted(got, estimate)
    if not estimate.dtype.inexact:
        open_ = np.asarray(estimate.low != estimate.high)
        return Elements(inside, distance(got, estimate.value), open_, open_, np.zeros(got.size))
    error, reach, size = np.abs(got - estimate.value), estimate.radius(), np.abs(estimate.value)
    step = spacing(size, estimate.dtype.format)
    ulps, used, unbounded = error / step, error / reach, np.isinf(reach)
    if not (all_finite := math.isfinite(ulps.max(initial=0.0) + reach.max(initial=0.0))):
        ulps = ulp_error(got, estimate.value, estimate.dtype)
        used = ulps * step / reach
    if estimate.sigma is not None:
        reach = np.fmin(reach, SIGMAS * estimate.sigma + step)
    is_sharp = all_finite and not (reach > size).any()
    return Elements(inside, ulps, unbounded if is_sharp else undecided(estimate, reach, scale), unbounded, used)


def flattened(estimate: Estimate, shape: Shape) -> Estimate:
    """Broadcast to an output's shape, and laid out on one axis."""
    return estimate.moved(lambda part: (part if part.shape == shape else np.broadcast_to(part, shape)).reshape(-1))


def measure(got: Array, estimate: Estimate) -> Measurement:
    """For a whole stored output."""
    flat, whole = got.reshape(-1), flattened(estimate, got.shape)
    if flat.size <= BLOCK:
        found = _measure_block(flat, whole, partial(typical_size, whole))
        found.outside = None if found.outside is None else found.outside.reshape(got.shape)
        return found
    scale = cache(partial(typical_size, whole))
    parts = over_blocks(lambda at: _measure_block(flat[at], whole.moved(lambda x: x[at]), scale), flat.size)
    is_right = all(part.outside is None for part in parts)
    return Measurement(
        outside=None if is_right else ~admitted(widen(flat), whole).reshape(got.shape),
        undecided=sum(part.undecided for part in parts),
        margin=max(part.margin for part in parts),
        max_ulp=max(part.max_ulp for part in parts),
        most_sigmas=max(part.most_sigmas for part in parts),
        sum_of_squares=sum(part.sum_of_squares for part in parts),
        sampled=sum(part.sampled for part in parts),
    )


def _measure_block(got: Array, estimate: Estimate, scale: Scale) -> Measurement:
    wide = widen(got)
    elements = measure_elements(wide, estimate, scale)
    found = Measurement(
        outside=None if elements.admitted.all() else ~elements.admitted,
        undecided=int(np.count_nonzero(elements.undecided)),
        margin=elements.margin(),
        max_ulp=float(elements.ulps.max(initial=0.0, where=~elements.unbounded if elements.unbounded.any() else True)),
    )
    if estimate.sigma is not None and estimate.dtype.inexact:
        sigmas = in_sigmas(wide, estimate, np.abs(wide - estimate.value))
        known = sigmas if np.isfinite(sigmas.max(initial=0.0)) else sigmas[np.isfinite(sigmas)]
        found.most_sigmas, found.sum_of_squares = float(known.max(initial=0.0)), float(np.einsum("i,i", known, known))
        found.sampled = known.size
    return found


def undecided(part: Estimate, reach: Array, scale: Scale) -> Array:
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


def typical_size(flat: Estimate) -> float:
    """The error that would hide a typical value. A value that is zero or tiny by cancellation is not typical."""
    size = np.abs(flat.value[:: flat.value.size // SAMPLE + 1])
    size = size[np.isfinite(size) & (size > 0)]
    return max(float(np.median(size)) if size.size else 0.5, 8 * flat.dtype.format.smallest_normal)
