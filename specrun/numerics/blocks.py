"""Elementwise work on large arrays, in blocks that stay in the cache and on the threads that BLAS may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from specrun.numerics.environment import start_thread
from specrun.numerics.formats import Array

Part = TypeVar("Part")
BLOCK = 1 << 15
_WORTH_THREADS = 16 * BLOCK
_THREADED_BLOCK = 4 * BLOCK
"""On shorter blocks, handing the interpreter's lock over takes longer than a NumPy call."""


def spans(start: int, stop: int, length: int = BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + length, stop)) for first in range(start, stop, length))


def over_blocks[Part](work: Callable[[slice], Part], size: int) -> list[Part]:
    """The results of the work on each block of a flat range, in order, with floating-point warnings off."""
    given = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    # More threads than this would wait for the interpreter's lock.
    threads = min(int(given) if given.isdigit() else os.cpu_count() or 1, 4)
    if size < _WORTH_THREADS or threads < 2:
        return list(map(work, spans(0, size)))
    with ThreadPoolExecutor(threads, initializer=start_thread) as pool:
        return list(pool.map(work, spans(0, size, _THREADED_BLOCK)))


def blockwise(function: Callable[..., Sequence[Array]], *arrays: Array) -> Sequence[Array]:
    """An elementwise function with several results, on arrays of one shape, without temporaries of their size."""
    shape, size = arrays[0].shape, arrays[0].size
    if size <= 4 * BLOCK or not all(x.shape == shape and x.flags.c_contiguous for x in arrays):
        return function(*arrays)
    flat = [x.reshape(-1) for x in arrays]
    results = [np.empty(size, sample.dtype) for sample in function(*(x[:1] for x in flat))]

    def fill(span: slice) -> None:
        for result, part in zip(results, function(*(x[span] for x in flat))):
            result[span] = part

    over_blocks(fill, size)
    return [result.reshape(shape) for result in results]
