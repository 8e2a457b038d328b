"""Working through large arrays in pieces, so that the temporaries stay in the cache."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from specrun.numerics.formats import Array

BLOCK = 1 << 15


def spans(start: int, stop: int, length: int = BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + length, stop)) for first in range(start, stop, length))


def in_spans(function: Callable[[Array], Array], x: Array, dtype: Any) -> Array:
    """An elementwise function's result, which has this NumPy dtype."""
    flat, result = x.reshape(-1), np.empty(x.size, dtype)
    for span in spans(0, x.size):
        result[span] = function(flat[span])
    return result.reshape(x.shape)
