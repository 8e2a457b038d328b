"""Flips, rolls, repeats, triangles and the padding modes: ops that only move elements, written in the plain ones."""

import math
from collections.abc import Callable, Sequence

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import Shape, TensorType
from specrun.ops import parameters as read
from specrun.ops.base import ANY_KIND, Axis, Expanded, Op, axis_index, axis_indices, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.shape import Pad, Widths, pad_widths
from specrun.ops.symbol import Symbol, ops, sliced


def take_grid(x: Symbol, places: Sequence[Symbol]) -> Symbol:
    """The elements at every combination of places along the last axes, with a vector of places for each.

    It is one `take`, so its gradient is one sum, whose terms may come in any order.
    """
    first = len(x.shape) - len(places)
    index = places[0]
    for length, along in zip(x.shape[first + 1 :], places[1:], strict=True):
        index = ops.reshape(index * length, (*index.shape, 1)) + along
    return ops.take(ops.reshape(x, (*x.shape[:first], math.prod(x.shape[first:]))), index, -1)


class Rearrangement(Expanded):
    family, accuracy = "shape", "exact"


class Flip(Rearrangement):
    name, summary = "flip", "x reversed along the given axes, or along all"
    parameters = (Parameter("x"), Parameter("axis", read.optional(read.integer_or_list), None))

    def infer(self, x: TensorType, axis: Axis) -> TensorType:
        axis_indices(axis, x.rank)
        return x

    def decompose(self, x: Symbol, axis: Axis) -> Symbol:
        for one in axis_indices(axis, len(x.shape)):
            x = sliced(x, one, step=-1)
        return x

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        return {"x": x, "axis": draw.axes(x.rank)}


class Roll(Rearrangement):
    name, summary = "roll", "x moved `shift` places along an axis; what leaves at one end enters at the other"
    parameters = (Parameter("x"), Parameter("shift", to_integer), Parameter("axis", to_integer, -1))

    def infer(self, x: TensorType, shift: int, axis: int) -> TensorType:
        axis_index(axis, x.rank)
        return x

    def decompose(self, x: Symbol, shift: int, axis: int) -> Symbol:
        cut = -shift % max(x.shape[axis], 1)
        return ops.concat((sliced(x, axis, cut), sliced(x, axis, None, cut)), axis)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        axis = draw.axis(x.rank)
        return {"x": x, "shift": draw.between(-x.shape[axis] - 1, x.shape[axis] + 1), "axis": axis}


class Triangle(Rearrangement):
    parameters = (Parameter("x"), Parameter("diagonal", to_integer, 0))

    def __init__(self, name: str, summary: str, keeps: str) -> None:
        self.name, self.summary, self.keeps = name, summary, keeps

    def infer(self, x: TensorType, diagonal: int) -> TensorType:
        require(x.rank > 1, "a triangle is cut from the last two axes")
        return x

    def decompose(self, x: Symbol, diagonal: int) -> Symbol:
        rows, columns = x.shape[-2:]
        on_diagonal = ops.reshape(x.emit("iota", rows) + diagonal, (rows, 1))
        return ops.where(x.emit(self.keeps, x.emit("iota", columns), on_diagonal), x, 0)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (2, 4))
        return {"x": x, "diagonal": draw.pick(0, draw.between(-x.shape[-2], x.shape[-1]))}


class Stack(Rearrangement):
    name, summary, variadic = "stack", "a list of tensors of one shape, joined along a new axis", True
    parameters = (Parameter("tensors"), Parameter("axis", to_integer, 0))

    def infer(self, *operands: TensorType, axis: int) -> TensorType:
        shape = operands[0].shape
        require(all(x.shape == shape for x in operands), "the tensors must have one shape")
        axis = axis_index(axis, len(shape) + 1)
        return TensorType(common_dtype(ANY_KIND, *operands), (*shape[:axis], len(operands), *shape[axis:]))

    def decompose(self, *operands: Symbol, axis: int) -> Symbol:
        shape = self.infer(operands[0].type, axis=axis).shape
        return ops.concat(tuple(ops.reshape(x, shape) for x in operands), axis)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (0, 3))
        return {"tensors": (x,) * draw.between(1, 4), "axis": draw.axis(x.rank + 1)}


class Tile(Rearrangement):
    name, summary = "tile", "copies of x side by side; `repeats` has a count for each axis"
    parameters = (Parameter("x"), Parameter("repeats", read.integers))

    def infer(self, x: TensorType, repeats: Shape) -> TensorType:
        valid = len(repeats) == x.rank and min(repeats, default=0) >= 0
        require(valid, f"repeats is {x.rank} counts, none negative", "value")
        return TensorType(x.dtype, tuple(map(math.prod, zip(repeats, x.shape, strict=True))))

    def decompose(self, x: Symbol, repeats: Shape) -> Symbol:
        spaced = ops.reshape(x, tuple(n for size in x.shape for n in (1, size)))
        copies = ops.broadcast_to(spaced, tuple(n for pair in zip(repeats, x.shape, strict=True) for n in pair))
        return ops.reshape(copies, self.infer(x.type, repeats).shape)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 3))
        return {"x": x, "repeats": tuple(draw.pick(1, 1, 2, 3) for _ in x.shape)}


class Repeat(Rearrangement):
    name, summary = "repeat", "each element `repeats` times along an axis, as `torch.repeat_interleave`"
    parameters = (Parameter("x"), Parameter("repeats", to_integer), Parameter("axis", to_integer, -1))

    def infer(self, x: TensorType, repeats: int, axis: int) -> TensorType:
        require(repeats >= 0, "repeats cannot be negative", "value")
        axis = axis_index(axis, x.rank)
        return TensorType(x.dtype, (*x.shape[:axis], x.shape[axis] * repeats, *x.shape[axis + 1 :]))

    def decompose(self, x: Symbol, repeats: int, axis: int) -> Symbol:
        cut = axis % len(x.shape) + 1
        head, tail = x.shape[:cut], x.shape[cut:]
        copies = ops.broadcast_to(ops.reshape(x, (*head, 1, *tail)), (*head, repeats, *tail))
        return ops.reshape(copies, self.infer(x.type, repeats, axis).shape)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        return {"x": x, "repeats": draw.between(1, 4), "axis": draw.axis(x.rank)}


class EdgePad(Rearrangement):
    parameters = Pad.parameters[:2]

    def __init__(
        self, name: str, summary: str, source: Callable[[Symbol, int], Symbol], widest: Callable[[int], float]
    ) -> None:
        """`source` maps places in and beyond an axis of some length into it, and `widest` limits the padding."""
        self.name, self.summary, self.source, self.widest = name, summary, source, widest

    def infer(self, x: TensorType, widths: Widths) -> TensorType:
        widths = pad_widths(widths, x.rank)
        for size, pair in zip(x.shape, widths, strict=True):
            require(max(pair) <= (size and self.widest(size)), f"an axis of {size} cannot be padded by {max(pair)}")
        return TensorType(x.dtype, tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)))

    def decompose(self, x: Symbol, widths: Widths) -> Symbol:
        places: list[Symbol] = []
        for size, (before, after) in zip(x.shape, pad_widths(widths, len(x.shape)), strict=True):
            if before or after:
                places.append(self.source(x.emit("iota", before + size + after) - before, size))
            elif places:
                places.append(x.emit("iota", size))
        return take_grid(x, places) if places else x

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(("float", "int"), (2, 5))
        kept = draw.between(max(1, x.rank - 3), min(2, x.rank - 1))
        widest = [int(min(self.widest(size), 4)) for size in x.shape[kept:]]
        return {"x": x, "widths": (*[(0, 0)] * kept, *((draw.between(0, n), draw.between(0, n)) for n in widest))}


# fmt: off
OPS: list[Op] = [
    Stack(), Flip(), Roll(), Tile(), Repeat(),
    Triangle("tril", "x with zeros above the diagonal of its last two axes", "less_equal"),
    Triangle("triu", "x with zeros below the diagonal of its last two axes", "greater_equal"),
    EdgePad("reflection_pad", "x padded with its mirror image, without repeating the edge; widths are as for `pad`",
            lambda place, size: size - 1 - ops.abs(size - 1 - ops.abs(place)), lambda size: size - 1),
    EdgePad("replication_pad", "x padded with copies of its edge",
            lambda place, size: ops.clip(place, 0, size - 1), lambda size: math.inf),
    EdgePad("circular_pad", "x padded with its other end", ops.remainder, lambda size: size),
]
# fmt: on
