"""`interpolate`, as in PyTorch. Source positions are held as exact fractions."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from specrun.numerics.formats import Shape, TensorType
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, REALS, Expanded, Op, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.pooling import per_axis
from specrun.ops.rearranging import take_grid
from specrun.ops.sampling import FINITE, Arguments, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted

_RANKS = {"nearest": None, "nearest-exact": None, "linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_CUBIC = -0.75
"""The free coefficient of Keys' cubic convolution, as PyTorch and OpenCV set it."""


class Grid(NamedTuple):
    """Output element i of an axis lies at (i·step + start) / unit in the input."""

    length: int
    outputs: int
    step: int
    start: int
    unit: int

    def split(self, x: Symbol) -> tuple[Symbol, Symbol]:
        """Each position's whole part, and the rest in units."""
        positions = x.emit("iota", self.outputs) * self.step + self.start
        whole = ops.floor_divide(positions, self.unit)
        return whole, positions - whole * self.unit

    def clipped(self, places: Symbol) -> Symbol:
        return ops.clip(places, 0, self.length - 1)


def _grid(length: int, count: int, factor: float | None, mode: str, align_corners: bool) -> Grid:
    if align_corners:
        return Grid(length, count, length - 1, 0, max(count - 1, 1))
    # The limit keeps every position within int64, and reads 0.3333333333333333 as the third that it stands for.
    ratio = Fraction(length, count) if factor is None else 1 / Fraction(factor).limit_denominator(1 << 28)
    top, bottom = ratio.as_integer_ratio()
    start = {"nearest": 0, "nearest-exact": top}.get(mode, top - bottom)
    return Grid(length, count, 2 * top, start, 2 * bottom)


def _along(per_output: Symbol, x: Symbol, axis: int) -> Symbol:
    return ops.reshape(per_output, (*per_output.shape, *[1] * (len(x.shape) - 1 - axis)))


class _Source(NamedTuple):
    """For each output along one axis, a place that `nearest` reads."""

    places: Symbol
    chosen: Symbol | None = None
    """Where it may read this place instead of the exact one. None for the exact one."""


def _sources(x: Symbol, axis: int, grid: Grid) -> Iterator[_Source]:
    """Kernels find the position in float32. Where that can land across an edge, the element there is right too."""
    if grid.outputs == grid.length:
        yield _Source(x.emit("iota", grid.length))
        return
    (whole, rest), outputs = grid.split(x), np.arange(grid.outputs)
    yield _Source(grid.clipped(whole))
    exact = (outputs * grid.step + grid.start) // grid.unit
    centres = (outputs + (0.5 if grid.start else 0)).astype(np.float32)
    rounded = centres * np.float32(grid.step / grid.unit), centres / np.float32(grid.unit / grid.step)
    strays = np.unique(np.floor(rounded) - exact)
    # Two roundings in float32 move a position by at most this many units.
    reach = 2.0**-23 * grid.length * grid.unit
    for side in {-1, 1} & set(strays.tolist()) if x.dtype.inexact else ():
        distance = rest if side < 0 else grid.unit - rest
        # `exceeds` is false for equal operands, and admits that it may be true.
        crosses = ops.exceeds(as_dtype(distance < int(reach) + 1, x.dtype), 1)
        yield _Source(grid.clipped(whole + side), _along(crosses, x, axis))


def _nearest(x: Symbol, grids: list[Grid]) -> Symbol:
    exact, *others = itertools.product(*(_sources(x, axis, grid) for axis, grid in enumerate(grids, 2)))
    result = take_grid(x, [source.places for source in exact])
    for sources in others:
        chosen = reduce(ops.logical_and, (source.chosen for source in sources if source.chosen is not None))
        result = ops.where(chosen, take_grid(x, [source.places for source in sources]), result)
    return result


def cubic_weights(t: Symbol) -> list[Symbol]:
    def near(d: Symbol) -> Symbol:
        return ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1

    def far(d: Symbol) -> Symbol:
        return ((_CUBIC * d - 5 * _CUBIC) * d + 8 * _CUBIC) * d - 4 * _CUBIC

    return [far(t + 1), near(t), near(1 - t), far(2 - t)]


def _blended(x: Symbol, axis: int, grid: Grid, *, cubic: bool) -> Symbol:
    wide, (whole, rest) = promoted(x), grid.split(x)
    t = as_dtype(rest, wide.dtype) / grid.unit
    # A kernel may round t to the dtype before it takes 1 − t.
    weights = dict(enumerate(cubic_weights(t), -1) if cubic else enumerate([1 - ops.may_round(t, x.dtype), t]))
    taps = {offset: ops.take(wide, grid.clipped(whole + offset), axis) for offset in range(-1, 3)}
    terms = (taps[offset] * _along(ops.may_round(weight, x.dtype), x, axis) for offset, weight in weights.items())
    # A kernel computes the position in floating point, so its error grows with the position, times the local slope.
    slopes = (ops.abs(taps[offset + 1] - taps[offset]) for offset in range(-1, 2))
    position = _along(as_dtype(ops.abs(whole) + 1, wide.dtype), x, axis)
    return as_dtype(ops.may_cancel(reduce(ops.add, terms), 2 * position * reduce(ops.maximum, slopes)), x.dtype)


def _factors(value: object) -> float | tuple[float | None, ...]:
    return tuple(map(read.optional(read.number), value)) if isinstance(value, tuple) else read.number(value)


class Interpolate(Expanded):
    name, family = "interpolate", "pooling"
    summary = "x resampled along the axes after the first two, by nearest, nearest-exact, (bi, tri)linear or bicubic"
    parameters = (
        Parameter("x"),
        Parameter("size", read.optional(read.integer_or_list), None),
        Parameter("scale_factor", read.optional(_factors), None),
        Parameter("mode", read.one_of(*_RANKS), "nearest"),
        Parameter("align_corners", read.boolean, False),
    )

    @staticmethod
    def grids(shape: Shape, size: int | Shape | None, scale_factor: Any, mode: str, align_corners: bool) -> list[Grid]:
        """For each spatial axis."""
        lengths, rank = shape[2:], len(shape) - 2
        require(1 <= rank <= 3 and all(lengths), "x has the axes batch and channel, and 1 to 3 more that are not empty")
        require(_RANKS[mode] in (None, rank), f"{mode} takes {_RANKS[mode]} axes after batch and channel, not {rank}")
        require(_RANKS[mode] or not align_corners, f"{mode} has no corners to align", "value")
        factors = per_axis(scale_factor, rank, "scale_factor")
        require(all(f is None or 2**-20 < f < 2**20 for f in factors), "a scale factor is positive", "value")
        require(size is not None or None not in factors, "it needs a size or a scale_factor", "value")
        scaled = (math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True))
        counts = tuple(scaled) if size is None else per_axis(size, rank, "size")
        require(min(counts) > 0, "the result would have an empty axis", "value")
        return [_grid(*axis, mode, align_corners) for axis in zip(lengths, counts, factors, strict=True)]

    def infer(self, x: TensorType, **attributes: Any) -> TensorType:
        dtype = common_dtype(FLOATS if _RANKS[attributes["mode"]] else REALS, x)
        return TensorType(dtype, (*x.shape[:2], *(grid.outputs for grid in self.grids(x.shape, **attributes))))

    def decompose(self, x: Symbol, **attributes: Any) -> Symbol:
        mode, grids = attributes["mode"], self.grids(x.shape, **attributes)
        if not _RANKS[mode]:
            return _nearest(x, grids)
        for axis, grid in reversed(list(enumerate(grids, 2))):
            if grid.outputs != grid.length or (mode == "bicubic" and grid.step != grid.unit):
                x = _blended(x, axis, grid, cubic=mode == "bicubic")
        return x

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (3, 5), FINITE)
        mode = draw.pick("nearest", *(mode for mode, rank in _RANKS.items() if rank in (None, x.rank - 2)))
        factors = tuple(draw.pick(0.5, 0.75, 1.0, 1.25, 1.5, 1.7, 2.0, 2.0, 3.0) for _ in x.shape[2:])
        size = tuple(max(1, int(n * factor) + draw.between(-1, 1)) for n, factor in zip(x.shape[2:], factors))
        target = {"size": size} if draw.flag() else {"scale_factor": factors}
        return {"x": x, **target, "mode": mode, "align_corners": bool(_RANKS[mode]) and draw.flag()}


OPS: list[Op] = [Interpolate()]
