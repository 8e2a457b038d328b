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
from specrun.numerics.convert import to_pairs
from specrun.numerics.formats import Array, Shape
from specrun.numerics.scatter import BIAS_MARGIN, Scatter
from specrun.numerics.witnesses import Panel
from specrun.program.witnessing import Witnessed, element_sigmas

_RMS_MARGIN = 0.15
"""How much noisier than the witnesses a correct result may be, where there are so many elements that chance is out."""
_RMS_TAIL = 1.3
"""The size of a normal value deviates by 0.6 about its mean of 0.8, so it needs more deviations than the value."""
_RUN = 1024
"""Long rows are judged in runs of so many elements as well."""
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
    """One way to cut an output into slices."""

    sums: Callable[[Array], Array]
    """From arrays of the output's shape along a leading axis, a row of each one's sums."""
    place: Callable[[int], tuple[int | slice, ...] | slice]
    """A slice's place in the output, or in its flat form."""
    name: Callable[[int], str]


def slicings(shape: Shape) -> Iterator[Slicing]:
    """The whole; each position along each axis; each row; and runs of long rows."""
    size, rank = int(np.prod(shape)), len(shape)
    yield Slicing(lambda x: x.reshape(len(x), 1, -1).sum(2), lambda _: (), lambda _: "the whole output")
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    for axis in long_axes if len(long_axes) > 1 else ():
        yield _along(axis, rank)
    if len(long_axes) > 2:
        rows, width = shape[: long_axes[-1]], shape[long_axes[-1]]
        yield Slicing(
            lambda x: x.reshape(len(x), -1, width).sum(2),
            lambda i: slice(i * width, (i + 1) * width),
            lambda i: f"the row {list(map(int, np.unravel_index(i, rows)))}",
        )
    if long_axes and shape[long_axes[-1]] >= 4 * _RUN:
        yield Slicing(
            lambda x: np.add.reduceat(x.reshape(len(x), -1), np.arange(0, size, _RUN), 1),
            lambda i: slice(i * _RUN, (i + 1) * _RUN),
            lambda i: f"the flat positions from {i * _RUN:,} on",
        )


def _along(axis: int, rank: int) -> Slicing:
    others = tuple(1 + other for other in range(rank) if other != axis)
    return Slicing(lambda x: x.sum(others), lambda i: (*[slice(None)] * axis, i), lambda i: f"index {i} of axis {axis}")


class Statistics:
    """The limits for one output, to which any candidate result can be held."""

    def __init__(self, output: Witnessed, panel: Panel) -> None:
        estimate, self.panel, self.shape = output.estimate, panel, output.estimate.value.shape
        self._value = _real(estimate.value)
        errors = _real(output.stack[1:]) - self._value
        scatter = Scatter.of(errors, panel)
        # The interval may know of an outcome that no witness has met.
        least = np.reshape(estimate.radius(), (*self.shape, *[1] * (self._value.ndim - len(self.shape))))
        scale = np.maximum(np.maximum(scatter.sigma, scatter.bias / 2), least / (2 * element_sigmas(panel, estimate)))
        self.is_used = np.asarray(np.isfinite(scale) & (scale > 0))
        self._scale = np.where(self.is_used, scale, np.inf)
        self.witnesses = self.in_scatters(errors)
        """Each witness's z."""
        self.signal = self.in_scatters(self._value[None]).clip(-1e100, 1e100)
        """The exact value, in scatters."""
        squares, products = self.witnesses**2, self.witnesses * self.signal
        self._tests = [_SliceTests(self, slicing, squares, products) for slicing in slicings(self._value.shape)]

    def in_scatters(self, errors: Array) -> Array:
        """Zero where the witnesses say nothing. The interval alone judges those elements."""
        z = np.asarray(errors / self._scale)
        return z if np.isfinite(z).all() else np.where(np.isfinite(z), z, 0.0)

    def z_of(self, wide: Array) -> Array:
        """With a leading axis of length one."""
        return self.in_scatters(_real(wide)[None] - self._value)

    @property
    def detects(self) -> float:
        """The uniform relative error that a thorough panel's test of the whole output's gain would fail."""
        whole = self._tests[0]
        # Few witnesses may underestimate the deviation, which is 1 for independent errors.
        scatter = whole.gains if self.panel.thorough else replace(whole.gains, tail=np.fmax(whole.gains.tail * 1.2, 1))
        return float(((scatter.reach(_FINAL.sigmas(1)) + scatter.sigma) / whole.signal)[0])

    def objection(self, wide: Array, mistakes: Sequence[Mistake]) -> Objection:
        """The test that uses most of its limit."""
        z = self.z_of(wide)
        squares, products = z * z, z * self.signal
        found = [objection for tests in self._tests for objection in tests.objections(squares, products)]
        found += [(self._toward(z, x), "fingerprint", partial(str, x.headline), self._tests[0], 0) for x in mistakes]
        margin, test, words, tests, number = max(found, key=lambda x: x[0])
        if margin <= 1:
            return Objection(margin, test)
        return Objection(margin, test, words(), self._blamed(z[0], tests.slicing.place(number)))

    def _toward(self, z: Array, mistake: Mistake) -> float:
        """The error's part along a mistake's own error, over the most that a correct result can have."""
        direction = self.z_of(mistake.result).reshape(-1)
        if not 0 < (power := direction @ direction) < np.inf:
            return 0.0
        of_witnesses = self.witnesses.reshape(len(self.witnesses), -1) @ direction / power
        reach = Scatter.of(of_witnesses, self.panel).reach(self.panel.sigmas(1))
        return float(abs(z.reshape(-1) @ direction / power) / np.hypot(reach, mistake.least))

    def _blamed(self, z: Array, index: tuple[int | slice, ...] | slice) -> Array:
        """The elements of a slice that are further off than the witnesses typically are, or else its worst."""
        sizes = np.zeros(z.shape)
        target, source = (sizes.reshape(-1), z.reshape(-1)) if isinstance(index, slice) else (sizes, z)
        target[index] = np.abs(source[index])
        wrong = np.asarray((sizes > 1) | (sizes == sizes.max()))
        return wrong if wrong.shape == self.shape else np.asarray(wrong.any(-1))


type _Found = tuple[float, str, Callable[[], str], _SliceTests, int]
"""A margin, its test, the words for a failure, and the slice."""


class _SliceTests:
    """For each slice of one slicing: the rms of z, and the gain, which is the error's part along the exact value."""

    def __init__(self, of: Statistics, slicing: Slicing, squares: Array, products: Array) -> None:
        self.slicing, self._panel = slicing, of.panel
        self._counts = np.maximum(slicing.sums(of.is_used[None].astype(np.float64))[0], 1)
        self.signal = np.sqrt(slicing.sums(of.signal**2)[0])
        self._rms_limits = _rms_limits(self._rms(squares), of.panel, of.witnesses if len(self.signal) == 1 else None)
        gains = self._gains(products)
        self.gains = Scatter.of(gains, of.panel)
        self._gain_limits = self.gains.reach(of.panel.sigmas(len(self.signal)))
        if len(self.signal) > 1:
            scale = np.maximum(self.gains.sigma, self.gains.bias / 2)
            self._gain_scale = np.where(scale > 0, scale, np.inf)
            self._spread_limit = _rms_limits(self._spread(gains), of.panel, gains / self._gain_scale)

    def _rms(self, squares: Array) -> Array:
        return np.asarray(np.sqrt(self.slicing.sums(squares) / self._counts))

    def _gains(self, products: Array) -> Array:
        return np.asarray(self.slicing.sums(products) / np.where(self.signal > 0, self.signal, np.inf))

    def _spread(self, gains: Array) -> Array:
        """The rms of the slices' gains. It sees a wrong denominator in every row, each too small to show alone."""
        return np.asarray(np.sqrt(np.mean((gains / self._gain_scale) ** 2, 1, keepdims=True)))

    def objections(self, squares: Array, products: Array) -> Iterator[_Found]:
        rms, gains, name = self._rms(squares)[0], self._gains(products), self.slicing.name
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
    limit = mean + np.hypot(_RMS_TAIL * panel.sigmas(count) * _deviation(dithered), _RMS_MARGIN * mean)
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
    return to_pairs(np.ascontiguousarray(x)).reshape(*x.shape, 2) if x.dtype.kind == "c" else np.asarray(x, np.float64)
