"""How far a panel's witnesses lie from the exact value, and how far that says a correct result can."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from specrun.numerics.formats import Array
from specrun.numerics.witnesses import STACK_BLOCK, Panel, Stack

BIAS_MARGIN = 1.5
"""How many times the largest error of a plain witness a result may have. Such errors are bounded, not normal."""
_LARGEST_OF_MANY = 2.4
"""The largest of 48 normal samples, in deviations. One that lies further out shows a heavy tail, and sets the scale."""
_MOST_LIFT = 2.5
"""Six samples underestimate a deviation by more than this factor once in a hundred times."""
_QUIETEST, _LEAST_ROWS = 0.001, 8
_SQUARES_FIT = (1e-140, 1e140)


@dataclass(frozen=True, slots=True)
class Scatter:
    """For each element. NaN where a witness is not finite, and so says nothing."""

    sigma: Array
    """The root mean square of the dithered witnesses' errors."""
    tail: Array
    """The deviation that the largest of those errors suggests, or σ if that is more."""
    bias: Array
    """The largest error of a plain witness."""

    @classmethod
    def of(cls, errors: Array, panel: Panel) -> Self:
        """From each witness's error, along the first axis."""
        return cls._pooled(*_moments(np.abs(errors), panel), panel)

    @classmethod
    def around(cls, stack: Stack, panel: Panel) -> Self:
        """From a stack, a block at a time."""
        if stack.size <= STACK_BLOCK:
            return cls.of(stack[1:] - stack[0], panel)
        flat = stack.reshape(len(stack), -1)
        moments = np.empty((3, flat.shape[1]))
        for span in panel.spans(flat.shape[1]):
            moments[:, span] = _moments(np.abs(flat[1:, span] - flat[0, span]), panel)
        return cls._pooled(*moments.reshape(3, *stack.shape[1:]), panel)  # type: ignore[call-arg]

    @classmethod
    def _pooled(cls, sigma: Array, largest: Array, bias: Array, panel: Panel) -> Self:
        if panel.is_rough and sigma.size > 1:
            sigma = np.maximum(sigma, _shared_floor(sigma, panel))
        elif not panel.thorough and sigma.ndim and sigma.size:
            # With few witnesses, some elements always come out far too small. Their row knows better.
            sigma = np.maximum(sigma, np.fmin(sigma.mean(-1, keepdims=True), _MOST_LIFT * sigma))
        return cls(sigma, np.asarray(np.maximum(sigma, largest / _LARGEST_OF_MANY)), bias)

    def reach(self, sigmas: float) -> Array:
        """The largest error that a correct result can have."""
        return hypot(sigmas * self.tail, BIAS_MARGIN * self.bias)


def _shared_floor(sigma: Array, panel: Panel) -> Array:
    """A size for each row times one for each column, lowered until only chance leaves the quietest elements below."""
    rows = sigma.reshape(-1, sigma.shape[-1])
    by_row = rows.mean(1, keepdims=True)
    by_column = rows.mean(0) / rows.mean() if len(rows) >= _LEAST_ROWS else np.ones(rows.shape[1])
    model = (by_row * by_column).reshape(sigma.shape)
    if not (ratios := (sigma / model)[model > 0]).size:
        return sigma
    # The lower tail of a χ² distribution with 2k degrees of freedom is (x/2)ᵏ / k!.
    k, rank = panel.dithered / 2, min(max(int(ratios.size * _QUIETEST), _LEAST_ROWS), ratios.size // 2)

    def by_chance(share: float) -> float:
        return math.sqrt((share * math.gamma(k + 1)) ** (1 / k) / k)

    fit = min(np.partition(ratios, rank)[rank] / by_chance((rank + 1) / ratios.size), 1)
    # No element is lifted by more than the unluckiest of so many needs.
    return np.asarray(np.fmin(fit * model, sigma / by_chance(1 / ratios.size)))


def _moments(sizes: Array, panel: Panel) -> tuple[Array, Array, Array]:
    """The dithered witnesses' root mean square and largest error, and the plain ones' largest."""
    dithered = sizes[panel.plain :]
    largest, bias = np.asarray(dithered.max(0)), np.asarray(sizes[: panel.plain].max(0))
    unit: Array | float = 1.0
    if not squares_fit(largest):
        unit = np.where(largest > 0, largest, 1.0)
        dithered = dithered / unit
    return np.asarray(np.sqrt(np.einsum("i...,i...->...", dithered, dithered) / panel.dithered) * unit), largest, bias


def squares_fit(sizes: Array) -> bool:
    """Whether the squares of these magnitudes stay in float64's range. Infinity and NaN do not count."""
    if sizes.size and _SQUARES_FIT[0] <= sizes.min() and sizes.max() <= _SQUARES_FIT[1]:
        return True
    return not ((sizes < _SQUARES_FIT[0]) & (sizes > 0) | (sizes > _SQUARES_FIT[1]) & (sizes < np.inf)).any()


def hypot(a: Array, b: Array) -> Array:
    """Of magnitudes. NumPy's own is ten times slower."""
    return np.asarray(np.sqrt(a * a + b * b) if squares_fit(a + b) else np.hypot(a, b))
