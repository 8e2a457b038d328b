"""How far a panel's witnesses lie from the exact value, and how far that says a correct result can."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from specrun.numerics.formats import Array
from specrun.numerics.witnesses import Panel

BIAS_MARGIN = 1.5
"""How many times the largest error of a plain witness a result may have. Such errors are bounded, not normal."""
_LARGEST_OF_MANY = 2.4
"""The largest of 48 normal samples, in deviations. One that lies further out shows a heavy tail, and sets the scale."""
_MOST_LIFT = 2.5
"""Six samples underestimate a deviation by more than this factor once in a hundred times."""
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
        sizes = np.abs(errors)
        dithered = sizes[panel.plain :]
        largest, bias = dithered.max(0), sizes[: panel.plain].max(0)
        unit: Array | float = 1.0
        if ((largest < _SQUARES_FIT[0]) & (largest > 0) | (largest > _SQUARES_FIT[1])).any():
            unit = np.where(largest > 0, largest, 1.0)
            dithered = dithered / unit
        sigma = np.asarray(np.sqrt(np.einsum("i...,i...->...", dithered, dithered) / panel.dithered) * unit)
        if not panel.thorough and sigma.ndim and sigma.size:
            # With few witnesses, some elements always come out far too small. Their row knows better.
            sigma = np.maximum(sigma, np.fmin(sigma.mean(-1, keepdims=True), _MOST_LIFT * sigma))
        return cls(sigma, np.asarray(np.maximum(sigma, largest / _LARGEST_OF_MANY)), np.asarray(bias))

    def reach(self, sigmas: float) -> Array:
        """The largest error that a correct result can have."""
        return np.asarray(np.hypot(sigmas * self.tail, BIAS_MARGIN * self.bias))
