"""The fast path for a large output. It compares every element, settles what is clearly right, and fails nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from specrun.checks.noise import MOST_Z, Noise, Slicing, slice_sums
from specrun.checks.statistics import RMS_MARGIN, RMS_TAIL
from specrun.numerics.convert import narrow
from specrun.numerics.formats import FLOAT64, Array, TensorType
from specrun.numerics.rounding import round_to, spacing
from specrun.program.cutting import Place
from specrun.program.quick import Quick, widened

_CORRECTLY_ROUNDED = 0.5 - 2.0**-20
"""In ULPs, with room for the error of a float64 value."""
_ROUNDED_ONCE, _ROUNDING_RMS = 0.505, math.sqrt(1 / 12)
"""The largest and the rms error in ULPs of a kernel that computes wide. Witnesses admit that everywhere."""
_TIGHTER = 1.5
"""A second limit on each element is worth its time where it is so many times tighter."""
_ESCALATION_RATE = 2e-3
_RMS_DEVIATION = 0.7
"""The rms of n normal values deviates by 0.7/√n."""
_MOST_EVIDENCE = 1 << 14
"""A slice counts as at most so many independent elements. Equal values have equal errors, and witnesses of one part
cannot measure what so few have in common."""
_LEAST_SLICE = 16
_MOST_SLICES = 1 << 20
_MOST_STRAYS = 1 / 32
"""The share of a block's elements that may be left to their intervals, and so out of its statistics."""


class Doubt(NamedTuple):
    """A block or a slice that is not settled."""

    margin: float
    """How many times over the limit it is."""
    place: Place


@dataclass
class Screened:
    """What the screen found in some blocks."""

    doubts: list[Doubt] = field(default_factory=list)
    strays: list[tuple[Place, Array]] = field(default_factory=list)
    """Elements of otherwise settled blocks, by their flat positions in the block, that need their own intervals."""
    levels: list[tuple[float, Place]] = field(default_factory=list)
    """Each block's rms error, in floors."""
    max_ulp: float = 0.0
    across: dict[int, Array] = field(default_factory=dict)
    """For each position of an axis, the sums of z², z·signal and signal² over all blocks."""

    def add(self, other: Screened) -> None:
        self.doubts += other.doubts
        self.levels += other.levels
        self.max_ulp = max(self.max_ulp, other.max_ulp)
        self.across |= {axis: sums + self.across.get(axis, 0) for axis, sums in other.across.items()}


class Screen:
    """Without noise, only a correctly rounded result is settled. `is_exact` says that intervals alone decide."""

    def __init__(self, type_: TensorType, noise: Noise | None, most_strays: float, *, is_exact: bool) -> None:
        self._type, self._noise = type_, noise
        self._rounding = _CORRECTLY_ROUNDED if is_exact else _ROUNDED_ONCE
        self._most_strays = most_strays if noise is None else min(most_strays, _MOST_STRAYS)

    def compare(self, got: Array, quick: Quick, place: Place, found: Screened) -> None:
        """One block of the stored result against its quick values."""
        dtype, value = self._type.dtype, quick.value
        if dtype.kind != "float":
            self._leave(narrow(value, dtype) != got, place, found, math.inf)
            return
        if self._noise is None:
            self._hold_to_rounding(widened(got, value.dtype), value, place, found)
            return
        errors = widened(got, value.dtype) - value
        if dtype is not FLOAT64:
            errors, value = errors.astype(np.float32, copy=False), value.astype(np.float32, copy=False)
        size = value if quick.size is quick.value else quick.size.astype(value.dtype, copy=False)
        self._hold_to_noise(self._noise, errors, Quick(value, size), place, found)

    def _hold_to_rounding(self, got: Array, value: Array, place: Place, found: Screened) -> None:
        form = self._type.dtype.format
        errors = got - value
        errors /= (ulp := spacing(value, form))
        if not math.isfinite(ulps := _largest(errors)):
            ulps = _largest(np.where(np.isfinite(errors), errors, 0))
        elif ulps < self._rounding:
            found.max_ulp = max(found.max_ulp, ulps)
            return
        found.max_ulp = max(found.max_ulp, ulps)
        # Ties are common in a sum of two narrow values.
        is_left = (np.rint(value / ulp) * ulp != got) & ~(np.abs(errors, out=errors) < self._rounding)
        if is_left.any():
            if not np.isfinite(rest := got[is_left]).all():
                rounded = round_to(value[is_left], form)
                is_left[is_left] = (rest != rounded) & ~(np.isnan(rest) & np.isnan(rounded))
            self._leave(is_left, place, found, math.inf)

    def _hold_to_noise(self, noise: Noise, z: Array, quick: Quick, place: Place, found: Screened) -> None:
        """`z` is the error, and is overwritten."""
        value, size = quick
        if not math.isfinite(_largest(size)):
            # Witnesses are needed to say where infinity and NaN are right.
            found.doubts.append(Doubt(1.0, place))
            return
        ulp = spacing(value, noise.form)
        ulps = _largest(in_ulps := z / ulp)
        found.max_ulp = max(found.max_ulp, ulps if math.isfinite(ulps) else 0.0)
        if ulps <= _ROUNDED_ONCE and not noise.share:
            found.levels.append((_ROUNDING_RMS / noise.ulps, place))
            return
        cancelling, size_ulp = noise.cancelling(value), ulp if size is value else spacing(size, noise.form)
        strays = None
        # The error of one last rounding is bounded, and so many deviations would admit the wrong neighbour.
        if _ROUNDED_ONCE + noise.reach < min(ulps, MOST_Z * noise.ulps / _TIGHTER):
            strays = _beyond_reach(noise, in_ulps, ulp, size_ulp, cancelling)
        floor = noise.floor(size_ulp, cancelling)
        z /= floor
        if not (largest := _largest(z)) <= MOST_Z:
            strays = ~(np.abs(z) <= MOST_Z) | (False if strays is None else strays)
        if strays is not None:
            if not self._leave(strays, place, found, max(largest / MOST_Z, 1)):
                return
            z[strays] = 0
        signal = np.divide(value, floor, out=floor)
        squares, along, power = slice_sums(z, z), slice_sums(z, signal), slice_sums(signal, signal)
        sums = {key: np.stack([squares[key], along[key], power[key]]) for key in squares}
        if z.size >= _LEAST_SLICE**2:
            found.levels.append((math.sqrt(squares["whole"][0] / z.size), place))
        margin = max(
            self._margins(noise, key, x, z.size).max() for key, x in sums.items() if x.size > 3 or key == "whole"
        )
        if ulps <= _ROUNDED_ONCE:
            return
        if not margin <= 1:
            found.doubts.append(Doubt(float(margin), place))
        else:
            self._accumulate(sums, place, found)

    def _accumulate(self, sums: dict[Slicing, Array], place: Place, found: Screened) -> None:
        for axis, length in enumerate(self._type.shape):
            if axis in sums and length <= _MOST_SLICES:
                if axis not in found.across:
                    found.across[axis] = np.zeros((3, length))
                found.across[axis][:, place[axis]] += sums[axis]

    def _leave(self, strays: Array, place: Place, found: Screened, margin: float) -> bool:
        """Whether these elements could be left to their own intervals. If not, the block is in doubt."""
        positions = np.flatnonzero(strays)
        if positions.size > self._most_strays * strays.size:
            found.doubts.append(Doubt(margin if math.isfinite(margin) else float(positions.size), place))
            return False
        found.strays += [(place, positions)] if positions.size else []
        return True

    def _margins(self, noise: Noise, slicing: Slicing, sums: Array, size: int) -> Array:
        """For each slice of so many elements in all, the share of a limit that it uses."""
        squares, along, power = sums
        count = size / squares.size
        if count < _LEAST_SLICE:
            return np.zeros(1)
        chance = self._chance(count)
        rms_limit = noise.level * (1 + math.hypot(RMS_TAIL * chance * _RMS_DEVIATION / math.sqrt(count), RMS_MARGIN))
        independent = (chance * noise.level) ** 2 * max(count / _MOST_EVIDENCE, 1)
        shared = noise.shared_gain.get(slicing, noise.shared_gain["whole"])
        tiny = np.finfo(sums.dtype).tiny
        gains = along * along / (power * (independent + shared**2 * power) + tiny)
        # A gain that all elements may share, as of a rounded denominator, is not noise.
        squares = squares - np.minimum(along * along / (power + tiny), shared**2 * power)
        # Each slice may be off by its own factor, too little to show alone. A limit is about 4 deviations.
        spread = gains.sum() / (gains.size + 6 * math.sqrt(gains.size) + 12) * 3**2
        return np.asarray(np.sqrt(np.maximum(np.maximum(squares / (count * rms_limit**2), gains), spread)))

    def surely_doubted(self, block_size: int) -> float:
        """The uniform relative error that puts a block in doubt, whichever way the block's own errors lean."""
        if (noise := self._noise) is None or not noise.signal:
            return 0.0
        deviation = noise.level / noise.signal / math.sqrt(min(block_size, _MOST_EVIDENCE))
        limit = math.hypot(self._chance(block_size) * deviation, noise.shared_gain["whole"]) + deviation
        return max(limit, 4 * (_ROUNDED_ONCE - 0.5) * noise.form.unit_roundoff)

    def _chance(self, count: float) -> float:
        """How many deviations no correct slice of so many elements is likely to exceed."""
        return -NormalDist().inv_cdf(_ESCALATION_RATE * count / self._type.size / 2)

    def doubts_across(self, found: Screened) -> Sequence[tuple[int, int]]:
        """The axis and position of the worst slice, for each axis whose slices are off when all blocks are added."""
        if (noise := self._noise) is None:
            return []
        margins = {axis: self._margins(noise, axis, sums, self._type.size) for axis, sums in found.across.items()}
        return [(axis, int(x.argmax())) for axis, x in margins.items() if not x.max() <= 1]


def _beyond_reach(noise: Noise, errors: Array, ulp: Array, size_ulp: Array, cancelling: Array | None) -> Array | None:
    """Where an error in ULPs is more than the last rounding and the reach before it, if anywhere."""
    at = np.flatnonzero(np.abs(errors, out=errors) > _ROUNDED_ONCE + noise.reach)
    reach = np.fmax(noise.reach * size_ulp.flat[at], 0 if cancelling is None else MOST_Z * cancelling.flat[at])
    if not (at := at[errors.flat[at] > _ROUNDED_ONCE + reach / ulp.flat[at]]).size:
        return None
    beyond = np.zeros(errors.shape, bool)
    beyond.flat[at] = True
    return beyond


def _largest(x: Array) -> float:
    """The largest magnitude, or NaN."""
    return float(np.maximum(x.max(), -x.min()))
