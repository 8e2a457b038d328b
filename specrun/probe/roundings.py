"""Telling a way of rounding from its results."""

from collections.abc import Callable

import numpy as np

from specrun.numerics.formats import Array

_TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "nearest even": np.rint,
    "nearest away": lambda x: np.where(np.abs(x) % 1 == 0.5, np.trunc(x) + np.sign(x), np.rint(x)),
    "nearest, ties toward zero": lambda x: np.where(np.abs(x) % 1 == 0.5, np.trunc(x), np.rint(x)),
    "nearest, ties up": lambda x: np.where(x % 1 == 0.5, np.ceil(x), np.rint(x)),
    "toward zero": np.trunc,
    "away from zero": lambda x: np.copysign(np.ceil(np.abs(x)), x),
    "up": np.ceil,
    "down": np.floor,
    "to odd": lambda x: np.where(x % 1 == 0, x, 2 * np.floor(x / 2) + 1),
}


def rounding_of(exact: Array, got: Array, step: Array | float) -> str | None:
    """The one way of rounding to multiples of `step` that gives all these results, if there is just one."""
    fits = [name for name, rule in _TO_INTEGER.items() if np.array_equal(rule(exact / step) * step, got)]
    return fits[0] if len(fits) == 1 else None


def around_ties(step: float, nudge: float) -> Array:
    """Offsets from an even multiple of `step`: four multiples, and the ties after them, with the neighbours of each."""
    offsets = np.add.outer(np.arange(8) * step / 2, [-nudge, 0.0, nudge]).ravel()
    return offsets[offsets >= 0]
