"""A floor under the witnesses' scatter, learnt from a few parts of a large output, by which the rest is screened.

An element's floor is the larger of two sizes: so many ULPs of its value or of the rounded terms that were added to give
it, and, where a long sum cancels, a share of the values around it. Both are the least that the parts show. The limits
are stricter than those of a thorough panel.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from specrun.checks.measurement import SAMPLE
from specrun.checks.statistics import RUN, Statistics
from specrun.numerics.blocks import in_threads
from specrun.numerics.formats import Array, FloatFormat
from specrun.numerics.rounding import spacing
from specrun.numerics.scatter import Scatter

type Slicing = int | str
"""An axis, each of whose positions is a slice; or "whole", "rows" or "runs"."""
type Sums = dict[Slicing, Array]

MOST_Z = 6.0
"""A thorough panel admits at least 8 deviations in a part."""
_LEAST_ULPS = 0.15
"""A result that is rounded at all scatters by 0.29 ULP."""
_LEAST_ELEMENTS = 16
_GROUPS = 4
"""The floor in ULPs must hold for so many ranges of size."""
_SMALLEST, _CANCELLATION = 8, 16
"""Terms cancel if the few smallest elements may be off by so many times more of their value than a typical one."""
_NEIGHBOURS = 32
_LEAST_ROWS, _LEAST_WIDTH = 8, 16
_MOST_LEVEL = 1.5
"""Beyond this the witnesses' rms comes from a few elements that the floor fits badly, and would excuse the others."""
_UNSEEN_REACH = 1.2
"""For the elements that no sample holds."""
_SHARED_SIGMAS = 4.0
"""A thorough panel admits at least 6.3."""


@dataclass(frozen=True)
class Noise:
    form: FloatFormat
    ulps: float
    share: float
    """Of `local_size`."""
    reach: float
    """The most ULPs by which one of the larger elements may be off before its last rounding."""
    level: float = 1.0
    """The witnesses' rms error, in floors."""
    signal: float = 0.0
    """The values' rms, in floors."""
    shared_gain: Mapping[Slicing, float] = field(default_factory=dict)
    """The relative error that all elements of a slice may have in common."""

    @classmethod
    def learn(cls, parts: Sequence[tuple[Statistics, Array]], form: FloatFormat) -> Self | None:
        """From each part's witnesses and its `Quick.size`. None if a correct result need not scatter at all."""
        usable = [(x, size.reshape(-1)) for x, size in parts if np.count_nonzero(x.is_used) >= _LEAST_ELEMENTS]
        if not usable:
            return None
        ulps, share, reach = map(min, zip(*in_threads(lambda part: _floors(*part, form), usable), strict=True))
        if ulps < _LEAST_ULPS:
            return None
        noise = cls(form, ulps, share, reach)
        levels, signals, gains = zip(*in_threads(lambda part: noise._of_witnesses(*part), usable), strict=True)
        shared = {key: min(x.get(key, x["whole"]) for x in gains) for key in set().union(*gains)}
        return replace(noise, level=min(*levels, _MOST_LEVEL), signal=min(signals), shared_gain=shared)

    def cancelling(self, value: Array) -> Array | None:
        """For each element of a block, the floor that comes of terms that cancel, if any."""
        # With few rows, a column of small values cannot be told from terms that cancel.
        has_columns = value.size >= _LEAST_ROWS * value.shape[-1]
        if not (self.share and has_columns) or (around := local_size(value)) is None:
            return None
        around *= self.share
        if not value.all():
            # A zero is there by structure, and no terms cancel to it.
            around *= value != 0
        return around

    def floor(self, ulp: Array, cancelling: Array | None) -> Array:
        """For each element of a block. It takes the place of `ulp`."""
        floor = np.multiply(ulp, self.ulps, out=ulp)
        return floor if cancelling is None else np.asarray(np.fmax(floor, cancelling, out=floor))

    def _of_witnesses(self, part: Statistics, size: Array) -> tuple[float, float, dict[Slicing, float]]:
        """Their level, the signal and their shared gains, when they are screened as a result is."""
        value = np.where(part.is_used, part.value, 0.0).reshape(part.shape)
        ulp = spacing(np.where(part.is_used, size, 0.0).reshape(part.shape), self.form)
        floor = self.floor(ulp, self.cancelling(value))
        z, signal = part.errors().reshape(-1, *part.shape) / floor, value / floor
        z[np.abs(z) > MOST_Z * _MOST_LEVEL] = 0
        dithered = z[part.panel.plain :]
        level = math.sqrt(np.vdot(dithered, dithered) / len(dithered) / np.count_nonzero(part.is_used))
        power, along, shared = slice_sums(signal, signal), [slice_sums(one, signal) for one in z], {}
        for key, squares in power.items():
            if (has_signal := squares > 0).any():
                gains = np.stack([sums[key] for sums in along])[:, has_signal] / squares[has_signal]
                excess = Scatter.of(gains, part.panel).reach(_SHARED_SIGMAS) ** 2
                excess -= (_SHARED_SIGMAS * level) ** 2 / squares[has_signal]
                shared[key] = math.sqrt(max(np.median(excess), part.least_gain**2))
        return level, math.sqrt(power["whole"][0] / signal.size), {"whole": 0.0} | shared


def _floors(part: Statistics, size: Array, form: FloatFormat) -> tuple[float, float, float]:
    """In ULPs, and as a share of the local size; and `Noise.reach`."""
    counts = np.isfinite(part.sigma) & (part.value != 0) & (size != 0)
    sigma, size = part.sigma[counts], np.abs(size[counts], dtype=np.float64)
    if sigma.size < _LEAST_ELEMENTS:
        return math.inf, math.inf, math.inf
    in_ulps = sigma / (ulp := spacing(size, form))
    some = slice(0, None, size.size // SAMPLE | 1)
    ulps = min(_quantile(group, 1 / 4) for group in np.array_split(in_ulps[some][np.argsort(size[some])], _GROUPS))
    if np.count_nonzero(in_ulps < ulps / 8) > sigma.size / 20:
        # Some elements are exact among noisy ones.
        return 0.0, 0.0, 0.0
    before_rounding = part.radius[counts][some] - spacing(part.value[counts][some], form) / 2
    reach = max(_UNSEEN_REACH * (before_rounding / ulp[some])[size[some] >= _quantile(size[some], 1 / 2)].max(), 0.0)
    if (around := local_size(np.where(part.is_used, part.value, 0.0).reshape(part.shape))) is None:
        return ulps, 0.0, reach
    around, room = np.fmax(around.reshape(-1)[counts], form.smallest), part.least_reach()[counts] / MOST_Z
    smallest = np.argpartition(size / around, _SMALLEST)[:_SMALLEST]
    cancels = _quantile((room / size)[smallest], 1 / 4) > _CANCELLATION * _quantile(room / size, 1 / 2)
    share = min(_quantile((room / around)[smallest], 1 / 4), _quantile(room / around, 1 / 50)) if cancels else 0.0
    return ulps, share, reach


def _quantile(x: Array, share: float) -> float:
    return float(np.partition(x, rank := int(x.size * share))[rank])


def local_size(value: Array) -> Array | None:
    """The rms of each element's neighbours in its row, scaled to its column. None for a vector or short rows."""
    if value.ndim < 2 or (width := value.shape[-1]) < _LEAST_WIDTH:
        return None
    rows = value.reshape(-1, width)
    squares, tiny = rows * rows, np.finfo(value.dtype).tiny
    by_column = (1 / (np.vecdot(rows, rows) + tiny)) @ squares + tiny
    by_column = by_column if len(rows) >= _LEAST_ROWS else np.ones_like(by_column)
    squares /= by_column
    starts = np.linspace(0, width, max(width // _NEIGHBOURS, 1), endpoint=False).astype(np.intp)
    lengths = np.diff(starts, append=width)
    near = np.sqrt(np.add.reduceat(squares, starts, 1) / lengths.astype(value.dtype))
    sizes: Array = np.repeat(np.where(np.isfinite(near), near, 0), lengths, 1)
    sizes *= np.sqrt(by_column)
    return sizes.reshape(value.shape)


def slice_sums(a: Array, b: Array) -> Sums:
    """The sum of a·b over each slice of a block."""
    width = a.shape[-1]
    sums: Sums = {}
    if width >= 4 * RUN:
        sums["runs"] = np.vecdot(*(x.reshape(-1)[: x.size - x.size % RUN].reshape(-1, RUN) for x in (a, b)))
    has_whole_runs = "runs" in sums and width % RUN == 0
    by_row = np.asarray(sums["runs"].reshape(*a.shape[:-1], -1).sum(-1) if has_whole_runs else np.vecdot(a, b))
    sums["whole"] = by_row.sum().reshape(1)
    for axis in range(a.ndim - 1):
        sums[axis] = by_row.sum(tuple(other for other in range(a.ndim - 1) if other != axis))
    if sum(length > 1 for length in by_row.shape) > 1:
        sums["rows"] = by_row.reshape(-1)
    if by_row.size >= 4:
        sums[a.ndim - 1] = np.einsum("ij,ij->j", a.reshape(-1, width), b.reshape(-1, width))
    return sums
