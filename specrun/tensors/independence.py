"""Telling from its values alone whether an array may be treated as independent random data."""

import numpy as np

from specrun.numerics.convert import widen
from specrun.numerics.estimate import Origin
from specrun.numerics.formats import Array

_LEAST_ELEMENTS = 32
_SIDE = 128
_LAGS = (1, 2, 3, 4, 8, 16, 32)


def origin_of(values: Array) -> Origin:
    """Random if neighbours along each axis are uncorrelated, and no stretch of an axis has a level of its own."""
    if values.size <= 1 or (values.flat[0] == values.flat[-1] and (values == values.flat[0]).all()):
        return "constant"
    if values.size < _LEAST_ELEMENTS:
        return "other"
    for axis, length in enumerate(values.shape):
        lines = np.moveaxis(values, axis, -1)
        # A few whole lines are enough to show a trend or a period along this axis.
        lines = lines[
            tuple(slice(0, max(_SIDE * 32 // length, 1) if i == 0 else 2) for i in range(values.ndim - 1))[::-1]
        ]
        if length > 1 and not _looks_independent(
            np.real(widen(np.array(lines))).astype(np.float64).reshape(-1, length)
        ):
            return "other"
    return "random"


def _looks_independent(lines: Array) -> bool:
    centred = lines - lines.mean()
    deviation = float(np.sqrt(np.mean(centred * centred)))
    if not 0 < deviation < np.inf:
        return False
    centred, length = centred / deviation, lines.shape[1]
    if np.abs(np.cumsum(centred, 1)).max() > 6 * np.sqrt(length):
        return False
    pairs = (centred[:, lag:] * centred[:, :-lag] for lag in _LAGS if lag < length)
    return all(abs(products.mean()) < min(6 / np.sqrt(products.size), 0.8) + 0.05 for products in pairs)
