"""Elementwise work on large arrays, in blocks that stay in the cache and on the threads that BLAS may use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from specrun.numerics.environment import blas_shared_among, start_thread
from specrun.numerics.formats import Array

BLOCK = 1 << 15
_WORTH_THREADS = 16 * BLOCK
_THREADED_BLOCK = 4 * BLOCK
"""On shorter blocks, handing the interpreter's lock over takes longer than a NumPy call."""
_MOST_THREADS = 4
"""More would wait for the interpreter's lock."""
_POOL = "specrun-oracle"


def spans(start: int, stop: int, length: int = BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + length, stop)) for first in range(start, stop, length))


def thread_count() -> int:
    """How many threads the caller may start: as many as BLAS may use, and none from within one of them."""
    given = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    most = int(given) if given.isdigit() else os.process_cpu_count() or 1
    return 1 if threading.current_thread().name.startswith(_POOL) else max(min(most, _MOST_THREADS), 1)


def keep_freed_memory() -> None:
    """Once it has freed this much, glibc keeps the memory of one block for the next and spares us the page faults."""
    np.empty(30 << 20, np.uint8)


def in_threads[Item, Part](work: Callable[[Item], Part], items: Sequence[Item]) -> list[Part]:
    """The results of the work on each item, in order, with floating-point warnings off."""
    if (threads := min(thread_count(), len(items))) < 2:
        return list(map(work, items))
    keep_freed_memory()
    with blas_shared_among(threads), ThreadPoolExecutor(threads, _POOL, start_thread) as pool:
        return list(pool.map(work, items))


def over_blocks[Part](work: Callable[[slice], Part], size: int) -> list[Part]:
    """The results of the work on each block of a flat range, in order."""
    if size < _WORTH_THREADS or thread_count() < 2:
        return list(map(work, spans(0, size)))
    return in_threads(work, list(spans(0, size, _THREADED_BLOCK)))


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
