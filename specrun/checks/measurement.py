"""A result held against an `Estimate`, in blocks that fit the cache."""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from specrun.checks.streaming import Scale
from specrun.numerics.blocks import BLOCK, over_blocks
from specrun.numerics.choices import Choices
from specrun.numerics.convert import to_pairs, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array, DType, Shape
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
    unbounded: int = 0
    margin: float = 0.0
    max_ulp: float = 0.0


def is_quantity(dtype: DType) -> bool:
    """Whether the distance between two values means something. Indices are int64."""
    return dtype.inexact or (dtype.kind == "int" and dtype.bits <= 32)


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
        # A quantized value that is known to within a step says much. An index or a truth value does not.
        vague = open_ & (estimate.radius() > np.abs(estimate.value) / 2) if is_quantity(estimate.dtype) else open_
        return Elements(inside, distance(got, estimate.value), vague, vague, np.zeros(got.size))
    error, reach, size = np.abs(got - estimate.value), estimate.radius(), np.abs(estimate.value)
    step = spacing(size, estimate.dtype.format)
    ulps, used, unbounded = error / step, error / reach, np.isinf(reach)
    if not (all_finite := math.isfinite(ulps.max(initial=0.0) + reach.max(initial=0.0))):
        ulps = ulp_error(got, estimate.value, estimate.dtype)
        used = ulps * step / reach
    is_sharp = all_finite and not (reach > size).any()
    return Elements(inside, ulps, unbounded if is_sharp else undecided(estimate, reach, scale), unbounded, used)


def flattened(estimate: Estimate, shape: Shape) -> Estimate:
    """Broadcast to an output's shape, and laid out on one axis."""
    return estimate.moved(lambda part: (part if part.shape == shape else np.broadcast_to(part, shape)).reshape(-1))


def measure(got: Array, estimate: Estimate) -> Measurement:
    """For a whole stored output."""
    if isinstance(estimate, Choices):
        right = estimate.admits(widen(got))
        return Measurement(None if right.all() else ~right)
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
        unbounded=sum(part.unbounded for part in parts),
        margin=max(part.margin for part in parts),
        max_ulp=max(part.max_ulp for part in parts),
    )


def _measure_block(got: Array, estimate: Estimate, scale: Scale) -> Measurement:
    wide = widen(got)
    elements = measure_elements(wide, estimate, scale)
    return Measurement(
        outside=None if elements.admitted.all() else ~elements.admitted,
        undecided=int(np.count_nonzero(elements.undecided)),
        unbounded=int(np.count_nonzero(elements.unbounded)),
        margin=elements.margin(),
        max_ulp=float(elements.ulps.max(initial=0.0, where=~elements.unbounded if elements.unbounded.any() else True)),
    )


def undecided(part: Estimate, reach: Array, scale: Scale) -> Array:
    """Where results are admitted that have nothing to do with the value. `scale` gives its `typical_size`."""
    vague = np.asarray((reach > np.abs(part.value)) | np.isinf(reach))
    if part.dtype.kind == "float":
        # An interval at the end of the range reaches to infinity, and still admits only a few results.
        edge = part.dtype.format.largest / 2
        vague &= ~((part.low >= edge) | (part.high <= -edge))
    return vague & (reach > scale()) if vague.any() else vague


def typical_size(flat: Estimate) -> float:
    """The error that would hide a typical value. A value that is zero or tiny by cancellation is not typical."""
    size = np.abs(flat.value[:: flat.value.size // SAMPLE + 1])
    size = size[np.isfinite(size) & (size > 0)]
    return max(float(np.median(size)) if size.size else 0.5, 8 * flat.dtype.format.smallest_normal)
