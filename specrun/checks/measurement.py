"""A result held against an `Estimate`, in blocks that fit the cache."""

import math
from dataclasses import dataclass

import numpy as np

from specrun.numerics.convert import to_pairs, widen
from specrun.numerics.estimate import SIGMAS, Estimate
from specrun.numerics.formats import FLOAT64, Array
from specrun.numerics.rounding import spacing
from specrun.numerics.ulp import distance, ulp_error

_BLOCK = 1 << 14


@dataclass(slots=True)
class Measurement:
    outside: Array | None = None
    """Where the result is not admitted, if anywhere."""
    undecided: int = 0
    """How many elements admit results that have nothing to do with their value."""
    margin: float = 0.0
    """The largest share of its admitted error that an element used."""
    max_ulp: float = 0.0
    sigmas: Array | None = None
    """Each element's error in units of σ, where that is known."""
    most_sigmas: float = 0.0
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
    nan_is_right = np.isnan(estimate.low) & (estimate.dtype.kind == "float")
    return np.asarray(
        inside | np.isnan(got) & (nan_is_right if estimate.may_be_nan is None else nan_is_right | estimate.may_be_nan)
    )


def measure(got: Array, estimate: Estimate) -> Measurement:
    found = Measurement(sigmas=None if estimate.sigma is None else np.zeros(got.shape))
    shape, flat = got.shape, got.reshape(-1)
    whole = estimate.moved(lambda part: (part if part.shape == shape else np.broadcast_to(part, shape)).reshape(-1))
    scale = None
    for start in range(0, flat.size, _BLOCK):
        span = slice(start, start + _BLOCK)
        part = whole if flat.size <= _BLOCK else whole.moved(lambda array: array[span])  # noqa: B023
        wide = widen(flat[span])
        if not (inside := admitted(wide, part)).all():
            found.outside = np.zeros(shape, bool) if found.outside is None else found.outside
            found.outside.reshape(-1)[span] = ~inside
        if not part.dtype.inexact:
            found.undecided += int(np.count_nonzero(part.low != part.high))
            found.max_ulp = max(
                found.max_ulp, float(distance(wide, part.value).max(initial=0.0, where=part.low == part.high))
            )
            continue
        error, reach, size = np.abs(wide - part.value), part.radius(), np.abs(part.value)
        step = spacing(size, part.dtype.format)
        decided = np.isfinite(reach)
        ulps = error / step if np.isfinite(error).all() else ulp_error(wide, part.value, part.dtype)
        found.max_ulp = max(found.max_ulp, float(ulps.max(initial=0.0, where=decided)))
        found.margin = max(found.margin, float(np.fmax.reduce(error / reach, initial=0.0)))
        if found.sigmas is not None and part.sigma is not None:
            found.sigmas.reshape(-1)[span] = _in_sigmas(found, wide, error, part)
            reach = np.fmin(reach, SIGMAS * part.sigma + step)
        if (vague := (reach > size) | np.isinf(reach)).any():
            scale = _scale(whole) if scale is None else scale
            if part.dtype.kind == "float" and not decided.all():
                vague &= ~_pinned_near_infinity(part)
            found.undecided += int(np.count_nonzero(vague & (reach > scale)))
    return found


def _in_sigmas(found: Measurement, got: Array, error: Array, part: Estimate) -> Array:
    """The error runs from the exact value to the interval that rounds to the result."""
    assert part.sigma is not None
    # A float64 value has been rounded as the result has, and so has each part of a complex one.
    halves = (1.0 if part.dtype.real is FLOAT64 else 0.5) * (1.5 if part.dtype.kind == "complex" else 1.0)
    sigmas = np.maximum(error - halves * spacing(np.abs(got), part.dtype.format), 0.0) / part.sigma
    known = np.isfinite(sigmas) & np.isfinite(part.sigma)
    sigmas = sigmas if known.all() else np.where(known, sigmas, 0.0)
    found.most_sigmas = max(found.most_sigmas, float(sigmas.max()))
    found.sum_of_squares += float(sigmas @ sigmas)
    found.sampled += int(np.count_nonzero(known))
    return np.asarray(sigmas)


def _pinned_near_infinity(part: Estimate) -> Array:
    """An interval at the end of the range reaches to infinity, and still admits only a few results."""
    edge = part.dtype.format.largest / 2
    return np.asarray((part.low >= edge) | (part.high <= -edge))


def _scale(estimate: Estimate) -> float:
    """The error that would hide a typical value. A value that is zero or tiny by cancellation is not typical."""
    size = np.abs(estimate.value[:: estimate.value.size // 4096 + 1])
    size = size[np.isfinite(size) & (size > 0)]
    return max(float(np.median(size)) if size.size else 0.5, 8 * estimate.dtype.format.smallest_normal)
