"""Constants, and the ops that only move elements."""

import itertools
import math
from typing import Any

import numpy as np

from specrun.errors import InvalidValueError
from specrun.importers.onnx.call import Call, along, broadcast_to, reshaped, rule
from specrun.numerics.formats import Array, Shape
from specrun.ops.base import axis_index, axis_indices, broadcast, require
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted, sliced

_PAD_OPS = {"reflect": "reflection_pad", "edge": "replication_pad", "wrap": "circular_pad"}


@rule("Constant", since=1)
def constant(call: Call) -> Symbol | Array:
    (name,) = (attribute.name for attribute in call.node.attribute)
    if name not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise InvalidValueError(f"its {name} cannot be imported")
    values = call[name] if name == "value" else np.array(call[name], np.float32 if "float" in name else np.int64)
    return call.stored(values) if values.ndim else values


@rule("ConstantOfShape")
def filled(call: Call, shape: Symbol) -> Symbol:
    value = call.get("value", np.zeros((), np.float32))
    return broadcast_to(call.stored(value.reshape(())), tuple(call.value(shape).tolist()))


@rule("Shape")
def shape_of(call: Call, x: Symbol) -> Symbol:
    """The sizes are steps and not data, so that the program has the same inputs at every shape."""
    sizes = x.shape[call.get("start", 0) : call.get("end")]
    return ops.stack(tuple(map(call.constant, sizes))) if sizes else call.constant(sizes)


@rule("Size")
def size_of(call: Call, x: Symbol) -> Symbol:
    return call.constant(x.type.size)


@rule("Range")
def number_range(call: Call, start: Symbol, limit: Symbol, delta: Symbol) -> Symbol:
    first, last, step = map(call.one, ("start", "limit", "delta"))
    if not start.dtype.inexact:
        return as_dtype(call.emit("arange", first, last, step), start.dtype)
    # Runtimes add the step again and again, or multiply it.
    count, wide = max(math.ceil((last - first) / step), 0), promoted(reshaped(start))
    steps = broadcast_to(promoted(reshaped(delta, 1)), (max(count - 1, 0),))
    return as_dtype(sliced(ops.cumsum(ops.concat((reshaped(wide, 1), steps))), 0, 0, count), start.dtype)


@rule("EyeLike")
def eye(call: Call, x: Symbol) -> Symbol:
    rows, columns = (call.emit("arange", size) for size in x.shape)
    return as_dtype(ops.equal(along(rows, 0, 2) + call["k"], columns), call.dtype("dtype", x.dtype))


@rule("Reshape")
def reshape(call: Call, x: Symbol, shape: Symbol) -> Symbol:
    keeps_zeros = call.get("allowzero", 0)
    return ops.reshape(x, tuple(n if n or keeps_zeros else x.shape[i] for i, n in enumerate(call["shape"])))


@rule("Flatten")
def flatten(call: Call, x: Symbol) -> Symbol:
    return reshaped(x, math.prod(x.shape[: call["axis"]]), math.prod(x.shape[call["axis"] :]))


def _axes(call: Call) -> Any:
    axes = call.get("axes")
    return (axes,) if isinstance(axes, int) else axes


@rule("Squeeze")
def squeeze(call: Call, x: Symbol, *_: Symbol | None) -> Symbol:
    return ops.squeeze(x, _axes(call))


@rule("Unsqueeze")
def unsqueeze(call: Call, x: Symbol, *_: Symbol) -> Symbol:
    rank, sizes = len(x.shape) + len(_axes(call)), iter(x.shape)
    new = axis_indices(_axes(call), rank)
    return reshaped(x, *(1 if axis in new else next(sizes) for axis in range(rank)))


@rule("Transpose")
def transpose(call: Call, x: Symbol) -> Symbol:
    return ops.transpose(x, call.get("perm"))


@rule("Expand")
def expand(call: Call, x: Symbol, shape: Symbol) -> Symbol:
    return broadcast_to(x, broadcast(x.shape, tuple(call.value(shape).ravel().tolist())))


@rule("Tile")
def tile(call: Call, x: Symbol, repeats: Symbol) -> Symbol:
    return ops.tile(x, call["repeats"])


@rule("Concat")
def concat(call: Call, *operands: Symbol) -> Symbol:
    return ops.concat(operands, call["axis"])


def item_of(x: Symbol, axis: int, place: int) -> Symbol:
    """x at one place along an axis, without that axis."""
    return ops.slice(x, (*[(None, None, None)] * (axis % len(x.shape)), place))


def pieces(x: Symbol, axis: int, lengths: Shape) -> list[Symbol]:
    length = x.shape[axis_index(axis, len(x.shape))]
    require(sum(lengths) == length and min(lengths, default=0) >= 0, f"{list(lengths)} does not add up to {length}")
    return [sliced(x, axis, *ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


@rule("Split")
def split(call: Call, x: Symbol, *_: Symbol | None) -> tuple[Symbol, ...]:
    length, count = x.shape[call["axis"]], len(call.node.output)
    most = -(-length // count)
    lengths = call.get("split") or tuple(max(min(most, length - i * most), 0) for i in range(count))
    return tuple(pieces(x, call["axis"], lengths))


@rule("Slice")
def slice_of(call: Call, x: Symbol, *_: Symbol | None) -> Symbol:
    starts, index = call["starts"], [(None, None, None)] * len(x.shape)
    axes = axis_indices(call.get("axes", tuple(range(len(starts)))), len(x.shape))
    for axis, start, end, step in zip(axes, starts, call["ends"], call.get("steps", [1] * len(starts)), strict=True):
        # Going backward, ONNX holds a start that is too small to the first element, where Python takes nothing.
        span = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        stop = None if span.stop < 0 else span.stop
        index[axis] = (span.start, stop, None if step == 1 else step) if span else (0, 0, None)  # type: ignore[assignment]
    return ops.slice(x, tuple(index))


@rule("Pad")
def pad(call: Call, x: Symbol, _: Symbol | None = None, value: Symbol | None = None, *__: Symbol | None) -> Symbol:
    """A negative width crops."""
    rank, pads, mode = len(x.shape), call["pads"], call["mode"]
    axes = axis_indices(call.get("axes"), rank)
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(rank)]
    widths = tuple((max(before, 0), max(after, 0)) for before, after in pairs)

    def cropped(y: Symbol) -> Symbol:
        index = tuple((max(-before, 0), after if after < 0 else None, None) for before, after in pairs)
        return y if tuple(pairs) == widths else ops.slice(y, index)

    if mode != "constant":
        padded: Symbol = _padded_with_itself(call, cropped(x), widths, mode)
        return padded
    if value is None or not value.type.size:
        return cropped(ops.pad(x, widths, call.get("value", 0)))
    inside = ops.pad(broadcast_to(call.constant(1), x.shape), widths)
    return cropped(ops.where(inside > 0, ops.pad(x, widths), reshaped(value)))


def _padded_with_itself(call: Call, x: Symbol, widths: tuple[tuple[int, int], ...], mode: Any) -> Any:
    if all(max(pair) < size for pair, size in zip(widths, x.shape)):
        return call.emit(_PAD_OPS[mode], x, widths)
    for axis, pair in enumerate(widths):
        if any(pair):
            x = ops.take(x, call.constant(np.pad(np.arange(x.shape[axis]), pair, mode)), axis)
    return x


@rule("Trilu")
def triangle(call: Call, x: Symbol, *_: Symbol | None) -> Symbol:
    return (ops.triu if call["upper"] else ops.tril)(x, call.one("k", 0))


@rule("DepthToSpace")
def depth_to_space(call: Call, x: Symbol) -> Symbol:
    (batch, channels, height, width), block = x.shape, call["blocksize"]
    depth = channels // block**2
    if call.get("mode", "DCR") == "DCR":
        x = ops.transpose(reshaped(x, batch, block, block, depth, height, width), (0, 3, 4, 1, 5, 2))
    else:
        x = ops.transpose(reshaped(x, batch, depth, block, block, height, width), (0, 1, 4, 2, 5, 3))
    return reshaped(x, batch, depth, height * block, width * block)


@rule("SpaceToDepth")
def space_to_depth(call: Call, x: Symbol) -> Symbol:
    (batch, channels, height, width), block = x.shape, call["blocksize"]
    blocks = reshaped(x, batch, channels, height // block, block, width // block, block)
    order = (0, 3, 5, 1, 2, 4) if call.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshaped(ops.transpose(blocks, order), batch, channels * block**2, height // block, width // block)
