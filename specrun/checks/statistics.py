"""The tests that hold a whole output to the witnesses' scatter.

Each element's error is divided by its own scatter, which gives z. A test sums up z over a slice of the output, and its
limit comes from what the witnesses reach when they are put to the same test.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from specrun.checks.mistakes import Mistake
from specrun.numerics.convert import representable, to_pairs
from specrun.numerics.formats import Array, Shape
from specrun.numerics.scatter import BIAS_MARGIN, Scatter
from specrun.numerics.witnesses import Panel
from specrun.program.cutting import Place
from specrun.program.witnessing import Witnessed, element_sigmas

RMS_MARGIN = 0.15
"""How much noisier than the witnesses a correct result may be, where there are so many elements that chance is out."""
RMS_TAIL = 1.3
"""The size of a normal value deviates by 0.6 about its mean of 0.8, so it needs more deviations than the value."""
RUN = 1024
"""Long rows are judged in runs of so many elements as well."""
_WORTH_DOTS = 16
_UNSEEN = 1.35
"""A thorough panel tries more orders and roundings. Its limit was at most 1.28 times a small one's in 45 cases."""
_SEVERAL_BUDGETS = 16
"""In ULPs of a wide format."""
_COINCIDENCE_SIGMAS, _NO_SCATTER = (1.5, 3.0), 0.01
"""For a small and a thorough panel, where a result is a mistake's in every bit. A correct one that is so far off
would still have to hit that one point."""
_LEAST_TELLING, _SAME_BITS = 64, 0.95
"""A noisy result has a mistake's bits in half of the elements at most. For 61 of 64, the chance is 2·10⁻¹⁵."""
_FINAL = Panel(plain=16, dithered=48, thorough=True)


class Objection(NamedTuple):
    """The outcome of one test."""

    margin: float
    """The share of the limit that was used. Over 1 is a failure."""
    test: str
    headline: str = ""
    """Completes "N of M elements ..."."""
    wrong: Array | None = None


class Slicing(NamedTuple):
    """One way to cut a flat output into slices: seen with the shape (outer, count, inner), along the middle axis."""

    slices: int
    inner: int
    name: Callable[[int], str]

    def products(self, a: Array, b: Array) -> Array:
        """For flat arrays along a leading axis, a row of the sums of their products in each slice."""
        a, b = (x[:, : x.shape[1] - x.shape[1] % (self.slices * self.inner)] for x in (a, b))
        a, b = (x.reshape(len(x), -1, self.slices, self.inner) for x in (a, b))
        if self.inner < _WORTH_DOTS:
            return np.asarray(np.einsum("...ijk,...ijk->...j", a, b))
        return np.asarray(np.vecdot(a, b).sum(1))

    def holds(self, number: int, size: int) -> Array:
        """Which elements of the flat output belong to a slice."""
        return np.arange(size) // self.inner % self.slices == number


def slicings(shape: Shape, place: Place | None = None) -> Iterator[Slicing]:
    """The whole; each position along each axis; each row; and runs of long rows.

    `place` is where the output lies in a larger one, whose positions are then the ones named.
    """
    size, starts = math.prod(shape), [span.start for span in place or ()] + [0] * len(shape)

    def position(axis: int, number: int) -> str:
        return f"index {starts[axis] + number} of axis {axis}"

    def index(shape: Shape, number: int) -> list[int]:
        return [start + int(own) for start, own in zip(starts, np.unravel_index(number, shape))]

    yield Slicing(1, size, lambda _: "the whole output" if place is None else "this part")
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    for axis in long_axes if len(long_axes) > 1 else ():
        yield Slicing(shape[axis], math.prod(shape[axis + 1 :]), partial(position, axis))
    width = shape[long_axes[-1]] if long_axes else 1
    if len(long_axes) > 2:
        yield Slicing(size // width, width, lambda i: f"the row {index(shape[: long_axes[-1]], i)}")
    if width >= 4 * RUN:
        yield Slicing(size // RUN, RUN, lambda i: f"the run of {RUN:,} elements from {index(shape, i * RUN)}")


class Statistics:
    """The limits for one output, to which any candidate result can be held."""

    def __init__(self, output: Witnessed, panel: Panel, place: Place | None = None) -> None:
        estimate, self.panel, self.shape = output.estimate, panel, output.estimate.value.shape
        stack = _real(output.stack)
        self.value, scatter = stack[0].reshape(-1), Scatter.around(stack, panel)
        self._estimate, self.sigma = estimate, scatter.sigma.reshape(-1)
        # The interval may know of an outcome that no witness has met.
        self.radius = estimate.radius().reshape(-1)
        least = np.reshape(self.radius, (*self.shape, *[1] * (stack.ndim - 1 - len(self.shape))))
        least = least / (2 * element_sigmas(panel, estimate.value.size))
        scale = np.maximum(np.maximum(scatter.sigma, scatter.bias / 2), least).reshape(-1)
        self.is_used = np.isfinite(scale) & (scale > 0)
        self._scale = np.where(self.is_used, scale, np.inf)
        self.witnesses = self._in_scatters(stack[1:].reshape(len(stack) - 1, -1) - self.value)
        """Each witness's z, flat."""
        self.signal = self._in_scatters(self.value.copy()[None]).clip(-1e100, 1e100)
        """The exact value, in scatters."""
        is_wide = estimate.dtype.inexact and estimate.dtype.real.bits >= 32
        self.least_gain = 2 * estimate.dtype.format.unit_roundoff if is_wide else 0.0
        """A rearranged formula may round a factor that all elements share. Wide formats can afford to admit it."""
        self._tests = [_SliceTests(self, slicing) for slicing in slicings(stack.shape[1:], place)]

    def _in_scatters(self, errors: Array) -> Array:
        """In place. Zero where the witnesses say nothing: the interval alone judges those elements."""
        errors /= self._scale
        return errors if np.isfinite(errors.sum()) else np.nan_to_num(errors, copy=False, posinf=0.0, neginf=0.0)

    def errors(self) -> Array:
        """Each witness's error, flat."""
        return np.asarray(self.witnesses * np.where(self.is_used, self._scale, 0.0))

    def least_reach(self) -> Array:
        """How far each element may be off before its last rounding, which has widened its interval on one side."""
        estimate = self._estimate
        return np.asarray(np.minimum(estimate.high - estimate.value, estimate.value - estimate.low)).reshape(-1)

    def z_of(self, wide: Array) -> Array:
        """Flat, with a leading axis of length one."""
        return self._in_scatters(_real(wide).reshape(1, -1) - self.value)

    def whole_gains(self) -> tuple[Array, float, float]:
        """Each witness's z along the exact value, that value's own square, and the least variance of the former.

        The variance is that of independent slices, which are so many more samples than the witnesses are.
        """
        variance = max(float(np.square(x.gains.sigma * x.signal).sum()) for x in self._tests)
        return self.witnesses @ self.signal[0], float(self.signal[0] @ self.signal[0]), variance

    def objection(self, wide: Array, mistakes: Sequence[Mistake]) -> Objection:
        """The test that uses most of its limit."""
        z = self.z_of(wide)
        found = [objection for tests in self._tests for objection in tests.objections(z)]
        plain = max(found, key=lambda x: x[0])
        for mistake in mistakes:
            margin = max(self._toward(z, mistake), self._same_bits(wide, mistake))
            found.append((margin, "fingerprint", partial(str, mistake.headline), self._tests[0], 0))
        worst = max(found, key=lambda x: x[0])
        # Any large error has some part along a mistake, so that is only named where nothing else shows.
        margin, (_, test, words, tests, number) = worst[0], plain if plain[0] > 1 else worst
        if margin <= 1:
            return Objection(margin, test)
        return Objection(margin, test, words(), self._blamed(z[0], tests.slicing.holds(number, z.size)))

    def _toward(self, z: Array, mistake: Mistake) -> float:
        """The error's part along a mistake's own error, over the most that a correct result can have."""
        direction = self.z_of(mistake.result).reshape(-1)
        if not 0 < (power := direction @ direction) < np.inf:
            return 0.0
        of_witnesses = self.witnesses @ direction / power
        scatter = Scatter.of(of_witnesses, self.panel)
        if np.array_equal(z.reshape(-1), direction):
            return float(1 / (scatter.reach(_COINCIDENCE_SIGMAS[self.panel.thorough]) + _NO_SCATTER))
        reach = scatter.reach(self.panel.sigmas(1))
        return float(abs(z.reshape(-1) @ direction / power) / np.hypot(reach, mistake.least))

    def _same_bits(self, wide: Array, mistake: Mistake) -> float:
        """How nearly the result is the mistake's, rounded once. Over 1 it is, also where that is not the right one."""
        if not mistake.is_own_function:
            return 0.0
        wrong, right = (representable(x, self._estimate.dtype) for x in (mistake.result, self._estimate.value))
        agrees, tells = wide == wrong, np.abs(wrong - right) > 0
        if np.unique(self._estimate.value[tells]).size < _LEAST_TELLING:
            return 0.0
        return float(min(agrees[tells].mean(), agrees.mean()) / _SAME_BITS)

    def _blamed(self, z: Array, in_slice: Array) -> Array:
        """The elements of a slice that are further off than the witnesses typically are, or else its worst."""
        sizes = np.where(in_slice, np.abs(z), 0.0)
        return np.asarray(((sizes > 1) | (sizes == sizes.max())).reshape(*self.shape, -1).any(-1))


def gain_detected(parts: Sequence[Statistics]) -> float:
    """The uniform relative error that a thorough panel's test of the gain over all these parts would fail."""
    panel = parts[0].panel
    along, powers, variances = zip(*(part.whole_gains() for part in parts if part.panel == panel), strict=True)
    if not (signal := math.sqrt(sum(powers))) > 0:
        return math.inf
    scatter = Scatter.of(np.sum(along, 0) / signal, panel)
    if not panel.thorough:
        # Few witnesses may underestimate the deviation, which is 1 for independent errors.
        scatter = replace(scatter, tail=1.2 * np.fmax(scatter.tail, max(math.sqrt(sum(variances)) / signal, 1)))
    reach = scatter.reach(_FINAL.sigmas(1)) * (1 if panel.thorough else _UNSEEN)
    least = parts[0].least_gain
    if not panel.thorough:
        # Two plain witnesses miss the worst signs of several budgets, which add up to some scatters of one element.
        least = max(least, min(4 * math.sqrt(sum(x.value.size for x in parts)) / signal, _SEVERAL_BUDGETS * least))
    return float(max(reach / signal, least) + scatter.sigma / signal)


type _Found = tuple[float, str, Callable[[], str], _SliceTests, int]
"""A margin, its test, the words for a failure, and the slice."""


class _SliceTests:
    """For each slice of one slicing: the rms of z, and the gain, which is the error's part along the exact value."""

    def __init__(self, of: Statistics, slicing: Slicing) -> None:
        self.slicing, self._exact = slicing, of.signal
        used = of.is_used[None].astype(np.float64) if not of.is_used.all() else None
        self._counts = (
            of.is_used.size // slicing.slices if used is None else np.maximum(slicing.products(used, used)[0], 1)
        )
        self.signal = np.sqrt(slicing.products(of.signal, of.signal)[0])
        self._rms_limits = _rms_limits(self._rms(of.witnesses), of.panel, of.witnesses if slicing.slices == 1 else None)
        gains = self._gains(of.witnesses)
        self.gains = Scatter.of(gains, of.panel)
        self._gain_limits = np.maximum(self.gains.reach(of.panel.sigmas(len(self.signal))), of.least_gain * self.signal)
        if len(self.signal) > 1:
            scale = np.maximum(np.maximum(self.gains.sigma, self.gains.bias / 2), of.least_gain * self.signal / 2)
            self._gain_scale = np.where(scale > 0, scale, np.inf)
            self._spread_limit = _rms_limits(self._spread(gains), of.panel, gains / self._gain_scale)

    def _rms(self, z: Array) -> Array:
        return np.asarray(np.sqrt(self.slicing.products(z, z) / self._counts))

    def _gains(self, z: Array) -> Array:
        return np.asarray(self.slicing.products(z, self._exact) / np.where(self.signal > 0, self.signal, np.inf))

    def _spread(self, gains: Array) -> Array:
        """The rms of the slices' gains. It sees a wrong denominator in every row, each too small to show alone."""
        return np.asarray(np.sqrt(np.mean((gains / self._gain_scale) ** 2, 1, keepdims=True)))

    def objections(self, z: Array) -> Iterator[_Found]:
        rms, gains, name = self._rms(z)[0], self._gains(z), self.slicing.name
        noisy, noise = _worst(rms, self._rms_limits)
        scaled, gain = _worst(np.abs(gains[0]), self._gain_limits)

        def too_noisy() -> str:
            sizes = f"{rms[noisy]:.3g} times the witnesses' scatter, and at most {self._rms_limits[noisy]:.3g} is right"
            return f"are too far off: over {name(noisy)}, the rms error is {sizes}"

        def off_scale() -> str:
            found, limit = (100 * x / self.signal[scaled] for x in (gains[0, scaled], self._gain_limits[scaled]))
            way = "large" if found > 0 else "small"
            return f"are off in scale: {name(scaled)} is {abs(found):.3g}% too {way}, and at most {limit:.2g}% is right"

        yield noise, "statistical", too_noisy, self, noisy
        yield gain, "statistical", off_scale, self, scaled
        if len(self.signal) > 1:
            _, spread = _worst(self._spread(gains)[0], self._spread_limit)
            words = f"are off in scale, each slice by its own factor; the worst is {name(scaled)}"
            yield spread, "statistical", lambda: words, self, scaled


def _rms_limits(rms: Array, panel: Panel, z: Array | None = None) -> Array:
    """From each witness's rms in each slice. For one slice, their z in it too."""
    plain, dithered = rms[: panel.plain], rms[panel.plain :]
    mean, count = dithered.mean(0), rms.shape[1]
    limit = mean + np.hypot(RMS_TAIL * panel.sigmas(count) * _deviation(dithered), RMS_MARGIN * mean)
    # An error that many elements share, as that of a denominator, gives the mean square a longer tail than that.
    squares = dithered**2
    shared = _deviation(squares) / math.sqrt(2) if z is None else _largest_mode(z[panel.plain :])
    limit = np.maximum(limit, np.sqrt(squares.mean(0) + shared * panel.normal_sigmas(count) ** 2))
    lined_up = np.sqrt(np.maximum(plain.max(0) ** 2 - mean**2, 0.0))
    return np.asarray(np.hypot(limit, BIAS_MARGIN * lined_up))


def _deviation(samples: Array) -> Array:
    """Of each column, and at least the average of all, since few samples may underestimate it."""
    deviation = np.sqrt(np.square(samples - samples.mean(0)).sum(0) / (len(samples) - 1))
    return np.asarray(np.maximum(deviation, deviation.mean()))


def _largest_mode(z: Array) -> float:
    """The part of the mean square that the largest principal component has beyond a typical one."""
    rows = z.reshape(len(z), -1)
    variances = np.linalg.eigvalsh(rows @ rows.T) / len(rows) / max(np.count_nonzero(rows[-1]), 1)
    return float(variances[-1] - variances[len(rows) // 2])


def _worst(sizes: Array, limits: Array) -> tuple[int, float]:
    """Where the limit is zero, no witness errs, and the interval decides."""
    margins = sizes / np.where(limits > 0, limits, np.inf)
    return int(margins.argmax()), float(margins.max())


def _real(x: Array) -> Array:
    """A complex number counts as its two parts."""
    return to_pairs(x) if x.dtype.kind == "c" else np.asarray(x, np.float64)
