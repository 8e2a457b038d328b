"""Leaving steps out of a region for as long as something stays true of it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from specrun.numerics.convert import widen
from specrun.numerics.formats import Array, dtype_of
from specrun.steps.graph import Graph, Region

_DRIFT = 32
"""In unit roundoffs. Two sound arrangements of a few dozen steps usually differ by less. No verdict rests on this."""


class Sighting(Protocol):
    """A region, and the output in which something was seen."""

    @property
    def region(self) -> Region: ...

    @property
    def slot(self) -> int: ...


class Lead(NamedTuple):
    """A region with an output that `drifts`. It has not been judged."""

    region: Region
    slot: int


def drifts(values: Array, exposed: Array) -> bool:
    """Whether two results of the same steps differ, on the whole, by more than rounding would suggest."""
    got, other, dtype = widen(values), widen(exposed), dtype_of(values)
    if not dtype.inexact:
        return not np.array_equal(got, other)
    if not np.array_equal(finite := np.isfinite(got), np.isfinite(other)):
        return True
    limit = _DRIFT * dtype.format.unit_roundoff * np.linalg.norm(other[finite])
    return bool(np.linalg.norm(got[finite] - other[finite]) > limit)


def narrowed[S: Sighting](graph: Graph, seen: S, look: Callable[[Region], S | None]) -> Iterator[S]:
    """Ever smaller regions in which `look` still sees something, by delta debugging.

    Later steps are left out first, so that of two faults the earlier remains.
    """
    size = len(seen.region.units)
    while len(seen.region.units) > 1:
        size = max(min(size, len(seen.region.units) // 2), 1)
        if smaller := next(filter(None, map(look, _smaller(graph, seen, size))), None):
            yield (seen := smaller)
        elif size == 1:
            return
        else:
            size //= 2


def _smaller(graph: Graph, seen: Sighting, size: int) -> Iterator[Region]:
    units = seen.region.units
    if (needed := graph.leading_to([seen.slot], set(units))) != seen.region:
        yield needed
    for stop in range(len(units), 0, -size):
        if (rest := graph.ending([*units[: max(stop - size, 0)], *units[stop:]], kept=[seen.slot])).outputs:
            yield rest
