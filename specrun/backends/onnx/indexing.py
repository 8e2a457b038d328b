"""Indexing, ordering and logic as ONNX nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from specrun.backends.onnx.graph import Graph, Value
from specrun.numerics.formats import BOOL, DTYPES, INT64, DType, Shape, TensorType
from specrun.ops.addressing import SLICES
from specrun.ops.base import broadcasts_to
from specrun.ops.gathering import arange_of

_LOGICAL = ("And", "Or", "Xor", "Not")
_REDUCTIONS = {"": "none", "_add": "add", "_max": "max", "_min": "min", "_prod": "mul"}


def _index(g: Graph, index: Value) -> Value:
    return index if index.dtype.name in ("int32", "int64") else g.cast(index, INT64)


def _fitted(g: Graph, src: Value, shape: Shape) -> Value:
    if src.shape == shape:
        return src
    if broadcasts_to(src.shape, shape):
        return g.broadcast(src, shape)
    return g("Slice", src, g.integers([0] * len(shape)), g.integers(shape))


def _scatter(reduction: str, g: Graph, x: Value, index: Value, src: Value, axis: int) -> Value:
    return g("ScatterElements", x, _index(g, index), _fitted(g, src, index.shape), axis=axis, reduction=reduction)


def _write_slices(reduction: str, g: Graph, x: Value, index: Value, src: Value, axis: int) -> Value:
    """ScatterND indexes the leading axis."""
    rank, axis = len(x.shape), axis % len(x.shape)
    shape = SLICES.shape(TensorType(x.dtype, x.shape), TensorType(index.dtype, index.shape), axis)
    count, order = int(np.prod(index.shape)), [axis, *range(axis), *range(axis + 1, rank)]
    slices = g.reshaped(_fitted(g, src, shape), (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    column = g.reshaped(g.cast(index, INT64), (count, 1))
    written = g("ScatterND", g.transposed(x, order), column, g.transposed(slices, order), reduction=reduction)
    return g.transposed(written, sorted(range(rank), key=order.__getitem__))


def _top(g: Graph, x: Value, k: int, axis: int, largest: bool) -> tuple[Value, Value]:
    values, indices = g.several(2, "TopK", x, g.integers([k]), axis=axis, largest=largest)
    return values, indices._replace(dtype=INT64)


def _arange(g: Graph, dtype: DType, **limits: Any) -> Value:
    numbers = arange_of(**limits)
    whole = g("Range", *map(g.integers, (numbers.start, numbers.stop, numbers.step)))
    return whole if dtype is INT64 else g.cast(whole, dtype)


def _bitwise(op: str, g: Graph, *operands: Value) -> Value:
    return g(op if operands[0].dtype is BOOL else f"Bitwise{op}", *operands)


def _shift(direction: str, g: Graph, x: Value, y: Value) -> Value:
    """BitShift takes unsigned integers. A negative x is shifted right as its complement."""
    if x.dtype.name in ("uint8", "uint32", "uint64"):
        return g("BitShift", x, y, direction=direction)
    wide = g.cast(x, INT64)
    is_negative = g("Less", wide, g.integers(0), dtype=BOOL) if direction == "RIGHT" else g.full((), False, BOOL)
    ones = g("Neg", g.cast(is_negative, INT64))
    unsigned = (g.cast(value, DTYPES["uint64"]) for value in (g("BitwiseXor", wide, ones), y))
    return g.cast(g("BitwiseXor", g.cast(g("BitShift", *unsigned, direction=direction), INT64), ones), x.dtype)


def _truncated(g: Graph, x: Value, y: Value) -> Value:
    quotient = g("Div", x, y)
    return g("Mul", g("Floor", g("Abs", quotient)), g("Sign", quotient)) if x.dtype.inexact else quotient


def _floored(g: Graph, x: Value, y: Value) -> Value:
    quotient, zero = g("Div", x, y), g.full((), 0, x.dtype)
    if x.dtype.inexact:
        return g("Floor", quotient)
    is_inexact = g("Not", g("Equal", g("Mul", quotient, y), x, dtype=BOOL))
    is_negative = g("Xor", *(g("Less", value, zero, dtype=BOOL) for value in (x, y)))
    return g("Sub", quotient, g.cast(g("And", is_inexact, is_negative), x.dtype))


def _signbit(g: Graph, x: Value) -> Value:
    return g("Or", *(g("Less", value, g.full((), 0, x.dtype), dtype=BOOL) for value in (x, g("Reciprocal", x))))


COMPOSED: dict[str, Callable[..., Any]] = {
    "bitwise_left_shift": partial(_shift, "LEFT"),
    "bitwise_right_shift": partial(_shift, "RIGHT"),
    "floor_divide": _floored,
    "trunc_divide": _truncated,
    "signbit": _signbit,
    "isfinite": lambda g, x: g("Not", g("Or", g("IsNaN", x, dtype=BOOL), g("IsInf", x, dtype=BOOL))),
}
NODES: dict[str, Callable[..., Any]] = {
    **{f"{kind}_{op.lower()}": partial(_bitwise, op) for kind in ("logical", "bitwise") for op in _LOGICAL},
    **{f"scatter{suffix}": partial(_scatter, reduction) for suffix, reduction in _REDUCTIONS.items()},
    "isnan": lambda g, x: g("IsNaN", x, dtype=BOOL),
    "isinf": lambda g, x: g("IsInf", x, dtype=BOOL),
    "arange": _arange,
    "stop_gradient": lambda g, x: x,
    "gather": lambda g, x, index, axis: g("GatherElements", x, _index(g, index), axis=axis),
    "take": lambda g, x, index, axis: g("Gather", x, _index(g, index), axis=axis),
    "index_copy": partial(_write_slices, "none"),
    "index_add": partial(_write_slices, "add"),
    "topk": _top,
    "sort": lambda g, x, axis, descending: _top(g, x, x.shape[axis], axis, descending)[0],
    "argsort": lambda g, x, axis, descending, stable: _top(g, x, x.shape[axis], axis, descending)[1],
    "tile": lambda g, x, repeats: g("Tile", x, g.integers(repeats)),
    "tril": lambda g, x, diagonal: g("Trilu", x, g.integers(diagonal), upper=0),
    "triu": lambda g, x, diagonal: g("Trilu", x, g.integers(diagonal), upper=1),
}
