"""Gathering and scattering, and the ops whose shape depends on data."""

import math
from typing import Any, NamedTuple

import numpy as np

from specrun.importers.torch.call import Call, rule
from specrun.importers.torch.rules.elementwise import scaled
from specrun.importers.torch.rules.reductions import with_an_axis
from specrun.importers.torch.writing import Value, broadcast, converted, inverse, reshaped, transposed, truth
from specrun.numerics.formats import BOOL, INT64, TensorType
from specrun.ops.symbol import Symbol, ops

type Indices = tuple[Symbol | None, ...]


class _Indexing(NamedTuple):
    """Advanced indexing as one index into one axis, into which all indexed axes are merged."""

    merged: Symbol
    positions: Symbol
    axis: int
    order: list[int]
    """The tensor's axes as they stand before merging."""


def _true_positions(call: Call, mask: Symbol) -> Any:
    return np.argwhere(call.observe(mask))


def _is_mask(index: Symbol) -> bool:
    return index.dtype.name in ("bool", "uint8")


def _indexing(call: Call, x: Symbol, indices: Indices) -> _Indexing:
    by_axis: list[Symbol | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            by_axis += (call.tracing.constant(column.copy()) for column in _true_positions(call, index).T)
        else:
            by_axis.append(index)
    chosen = {axis: index for axis, index in enumerate(by_axis) if index is not None}
    # The indexed axes stay in place if they are neighbours, and go to the front otherwise.
    first = min(chosen) if max(chosen) - min(chosen) < len(chosen) else 0
    others = [axis for axis in range(len(x.shape)) if axis not in chosen]
    order = [*others[:first], *chosen, *others[first:]]
    sizes = [x.shape[axis] for axis in others]
    merged = reshaped(transposed(x, order), (*sizes[:first], math.prod(x.shape[i] for i in chosen), *sizes[first:]))
    if len(chosen) == 1:
        return _Indexing(merged, chosen[first], first, order)
    linear = None
    for axis, index in chosen.items():
        index = converted(index, INT64)
        index = ops.where(index < 0, index + x.shape[axis], index)
        linear = index if linear is None else linear * x.shape[axis] + index
    assert linear is not None
    return _Indexing(merged, linear, first, order)


@rule("index", "_unsafe_index")
def index(call: Call, x: Symbol, indices: Indices) -> Symbol:
    return ops.take(*_indexing(call, x, indices)[:3])


@rule("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(call: Call, x: Symbol, indices: Indices, values: Symbol, accumulate: bool = False, *_: Any) -> Symbol:
    values = call.operand(values)
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and _is_mask(mask) and values.type.size == 1 and not accumulate:
        mask = reshaped(truth(mask), mask.shape + (1,) * (len(x.shape) - len(mask.shape)))
        return ops.where(mask, reshaped(values, ()), x)
    merged, index, axis, order = _indexing(call, x, indices)
    rank = len(merged.shape) - 1 + len(index.shape)
    values = reshaped(values, values.shape[max(len(values.shape) - rank, 0) :])
    merged = (
        _added("index_add", merged, index, values, axis) if accumulate else ops.index_copy(merged, index, values, axis)
    )
    return transposed(reshaped(merged, [x.shape[axis] for axis in order]), inverse(order))


def _added(name: str, x: Symbol, index: Symbol, source: Symbol, axis: int) -> Any:
    """torch adds truth values too."""
    if x.dtype is BOOL:
        x, source = converted(x, INT64), converted(source, INT64)
    return x.emit(name, x, index, source, axis)


@rule("index_select")
def index_select(call: Call, x: Symbol, dim: int, index: Symbol) -> Symbol:
    return ops.take(with_an_axis(x), index, dim)


@rule("take")
def take(call: Call, x: Symbol, index: Symbol) -> Symbol:
    return ops.take(reshaped(x, (x.type.size,)), index)


@rule("embedding")
def embedding(call: Call, table: Symbol, index: Symbol, *_: Any) -> Symbol:
    return ops.take(table, index)


@rule("index_add")
def index_add(call: Call, x: Symbol, dim: int, index: Symbol, source: Symbol, alpha: Value = 1) -> Any:
    source = scaled(call, source, alpha)
    return _added("index_add", with_an_axis(x), with_an_axis(index), with_an_axis(source), dim)


@rule("index_copy", "index_fill")
def index_copy(call: Call, x: Symbol, dim: int, index: Symbol, source: Value) -> Symbol:
    return ops.index_copy(with_an_axis(x), with_an_axis(index), call.operand(source), dim)


@rule("gather")
def gather(call: Call, x: Symbol, dim: int, index: Symbol, sparse_grad: bool = False) -> Symbol:
    return ops.gather(with_an_axis(x), with_an_axis(index), dim)


@rule("scatter_reduce")
def scatter_reduce(
    call: Call, x: Symbol, dim: int, index: Symbol, source: Value, reduce: str | None, include_self: bool = True
) -> Any:
    if not index.type.size:
        return x
    source = call.operand(source) if isinstance(source, Symbol) else broadcast(call.operand(source), index.shape)
    x, index, source = map(with_an_axis, (x, index, source))
    if reduce is None:
        return ops.scatter(x, index, source, dim)
    if reduce == "sum" and include_self:
        return _added("scatter_add", x, index, source, dim)
    if x.dtype is BOOL:
        x, source = converted(x, INT64), converted(source, INT64)
    return ops.scatter_reduce(x, index, source, dim, reduce, include_self)


@rule("scatter")
def scatter(call: Call, x: Symbol, dim: int, index: Symbol, source: Value, reduce: str | None = None) -> Any:
    return scatter_reduce(call, x, dim, index, source, {None: None, "add": "sum", "multiply": "prod"}[reduce])


@rule("scatter_add")
def scatter_add(call: Call, x: Symbol, dim: int, index: Symbol, source: Symbol) -> Any:
    return scatter_reduce(call, x, dim, index, source, "sum")


@rule("masked_scatter")
def masked_scatter(call: Call, x: Symbol, mask: Symbol, source: Symbol) -> Symbol:
    if not source.type.size:
        return x
    mask = broadcast(truth(mask), call.shape)
    ranks = ops.cumsum(reshaped(converted(mask, INT64), (-1,))) - 1
    return ops.where(mask, ops.take(reshaped(source, (-1,)), reshaped(ops.maximum(ranks, 0), call.shape)), x)


@rule("nonzero")
def nonzero(call: Call, x: Symbol) -> Symbol:
    return call.tracing.constant(_true_positions(call, x))


@rule("masked_select")
def masked_select(call: Call, x: Symbol, mask: Symbol) -> Symbol:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    positions = np.flatnonzero(np.broadcast_to(call.observe(mask), shape))
    return take(call, broadcast(x, shape), call.tracing.constant(positions))


@rule("repeat_interleave")
def repeated_positions(call: Call, repeats: Symbol, output_size: int | None = None) -> Symbol:
    return call.tracing.constant(np.repeat(np.arange(repeats.type.size), call.observe(repeats)))


@rule("bincount")
def bincount(call: Call, x: Symbol, weights: Symbol | None = None, minlength: int = 0) -> Symbol:
    call.observe(x)
    return ops.index_add(call.writer.filled(0, call.type), x, call.operand(weights or 1))


@rule("_unique", "_unique2")
def unique(call: Call, x: Symbol, *_: Any) -> list[Symbol]:
    found = np.unique(call.observe(x), return_index=True, return_inverse=True, return_counts=True, equal_nan=False)
    first, where, counts = (call.tracing.constant(part.astype(np.int64)) for part in found[1:])
    return [take(call, x, first), where, counts][: len(call.results)]


@rule("searchsorted")
def search_sorted(
    call: Call, edges: Symbol, x: Value, right: bool = False, side: str | None = None, sorter: Any = None, **_: Any
) -> Symbol:
    """An element's place is the number of edges before it, in whatever order they are stored."""
    x = x if isinstance(x, Symbol) else call.operand(x, edges.dtype)
    dtype = max(x.dtype, edges.dtype, key=lambda dtype: (dtype.inexact, dtype.bits))
    x = reshaped(converted(x, dtype), (*x.shape, 1))
    edges = reshaped(converted(edges, dtype), (*edges.shape[:-1], 1, edges.shape[-1]))
    is_after = ops.greater(edges, x) if right or side == "right" else ops.greater_equal(edges, x)
    return ops.sum(converted(ops.logical_not(is_after), INT64), -1)


@rule("bucketize")
def bucketize(call: Call, x: Value, edges: Symbol, **keywords: Any) -> Symbol:
    return search_sorted(call, edges, x, **keywords)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(call: Call, *arguments: Any, **keywords: Any) -> list[Symbol]:
    given = call.by_name(arguments, keywords)
    table, indices, offsets = given["weight"], converted(given["indices"], INT64), converted(given["offsets"], INT64)
    rows = ops.take(table, indices)
    if (weights := given.get("per_sample_weights")) is not None:
        rows = rows * reshaped(weights, (-1, 1))
    bags = search_sorted(call, offsets, call.writer.arange(indices.shape[0]), right=True) - 1
    # Padding goes into one more bag, which is then left out.
    count = call.shape[0]
    bags = ops.where(ops.equal(indices, given.get("padding_idx", -1)), count, reshaped(bags, indices.shape))
    empty = call.writer.filled(0, TensorType(call.dtype, (count + 1, table.shape[1])))
    reduce = ("sum", "mean", "amax")[given.get("mode", 0)]
    filled = ops.scatter_reduce(empty, broadcast(reshaped(bags, (-1, 1)), rows.shape), rows, 0, reduce, False)
    return [ops.take(filled, call.writer.arange(count))]
