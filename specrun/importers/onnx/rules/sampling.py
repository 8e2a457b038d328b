"""`GridSample`: interpolation at positions that are data."""

import itertools
import math
from functools import reduce

from specrun.importers.onnx.call import Call, broadcast_to, converted, reshaped, rule
from specrun.importers.onnx.rules.shapes import item_of
from specrun.numerics.formats import INT64
from specrun.ops.interpolation import cubic_weights
from specrun.ops.symbol import Symbol, ops, promoted

type Tap = tuple[Symbol, Symbol | None]
"""A place along one axis, which may lie outside it, and its weight."""


def _taps(call: Call, coordinate: Symbol, length: int) -> list[Tap]:
    position = (coordinate + 1) * ((length - 1) / 2) if call["align_corners"] else ((coordinate + 1) * length - 1) * 0.5
    if call["mode"] == "nearest":
        return [(ops.cast(ops.round(position), INT64, "saturate"), None)]
    whole = ops.floor(position)
    t, first = position - whole, ops.cast(whole, INT64, "saturate")
    weights = enumerate(cubic_weights(t), -1) if "cubic" in call["mode"] else enumerate([1 - t, t])
    return [(first + offset, weight) for offset, weight in weights]


def _within(call: Call, place: Symbol, length: int) -> Symbol:
    if call["padding_mode"] == "reflection" and length > 1:
        # With aligned corners the mirror stands on the last element, and else just beyond it.
        period = 2 * (length - 1) if call["align_corners"] else 2 * length
        place = ops.remainder(place, period)
        return ops.minimum(place, 2 * length - 1 - call["align_corners"] - place)
    return ops.clip(place, 0, length - 1)


@rule("GridSample")
def grid_sample(call: Call, x: Symbol, grid: Symbol) -> Symbol:
    size, count = x.shape[2:], math.prod(grid.shape[1:-1])
    flat = reshaped(promoted(x), *x.shape[:2], math.prod(size))
    points = reshaped(converted(grid, flat.dtype) if x.dtype.inexact else grid, grid.shape[0], 1, count, len(size))
    # The grid's last axis names the spatial axes in reverse order.
    axes = [_taps(call, item_of(points, 3, -1 - axis), length) for axis, length in enumerate(size)]
    terms = []
    for corner in itertools.product(*axes):
        places = [_within(call, place, length) for (place, _), length in zip(corner, size)]
        index = reduce(ops.add, (place * math.prod(size[axis + 1 :]) for axis, place in enumerate(places)))
        values = ops.gather(flat, broadcast_to(index, (*x.shape[:2], count)), 2)
        if call["padding_mode"] == "zeros":
            inside = (ops.equal(held, place) for held, (place, _) in zip(places, corner))
            values = ops.where(reduce(ops.logical_and, inside), values, 0)
        terms.append(reduce(ops.multiply, (weight for _, weight in corner if weight), values))
    y = terms[0] if len(terms) == 1 else ops.sum(ops.stack(tuple(terms)), 0)
    return reshaped(converted(y, x.dtype), *x.shape[:2], *grid.shape[1:-1])
