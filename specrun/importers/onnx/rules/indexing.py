"""Gathers and scatters, and the ops whose shape depends on the values of a constant."""

import math
from typing import Any

import numpy as np

from specrun.importers.onnx.call import Call, along, broadcast_to, from_start, reshaped, rule
from specrun.numerics.formats import INT64, Shape
from specrun.ops.base import axis_index
from specrun.ops.symbol import Symbol, as_dtype, ops

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


@rule("Gather")
def gather(call: Call, x: Symbol, index: Symbol) -> Symbol:
    return ops.take(x, index, call["axis"])


@rule("GatherElements")
def gather_elements(call: Call, x: Symbol, index: Symbol) -> Symbol:
    return ops.gather(x, from_start(index, x.shape[call["axis"]]), call["axis"])


def _flat_places(call: Call, index: Symbol, sizes: Shape) -> Symbol:
    """For coordinates along the index's last axis, where each lies in a flattened tensor of these sizes."""
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return ops.sum(from_start(index, call.constant(sizes)) * call.constant(strides), -1)


@rule("GatherND")
def gather_nd(call: Call, x: Symbol, index: Symbol) -> Symbol:
    first = call.get("batch_dims", 0)
    end = first + index.shape[-1]
    places = _flat_places(call, index, x.shape[first:end])
    if first:
        starts = call.emit("arange", math.prod(x.shape[:first])) * math.prod(x.shape[first:end])
        places = places + reshaped(starts, *x.shape[:first], *[1] * (len(places.shape) - first))
    return ops.take(reshaped(x, math.prod(x.shape[:end]), *x.shape[end:]), places, 0)


def _scattered(call: Call, x: Symbol, index: Symbol, updates: Symbol, axis: int) -> Symbol:
    reduction = call.get("reduction", "none")
    if reduction in ("none", "add"):
        return (ops.scatter if reduction == "none" else ops.scatter_add)(x, index, updates, axis)
    return ops.scatter_reduce(x, index, updates, axis, _REDUCTIONS[reduction])


@rule("ScatterElements", "Scatter")
def scatter_elements(call: Call, x: Symbol, index: Symbol, updates: Symbol) -> Symbol:
    return _scattered(call, x, from_start(index, x.shape[call["axis"]]), updates, call["axis"])


@rule("ScatterND")
def scatter_nd(call: Call, x: Symbol, index: Symbol, updates: Symbol) -> Symbol:
    depth, count = index.shape[-1], math.prod(index.shape[:-1])
    rows, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    places = broadcast_to(reshaped(_flat_places(call, index, x.shape[:depth]), count, 1), (count, width))
    return reshaped(_scattered(call, reshaped(x, rows, width), places, reshaped(updates, count, width), 0), *x.shape)


@rule("TensorScatter")
def update_cache(call: Call, cache: Symbol, update: Symbol, starts: Symbol | None = None) -> Symbol:
    rank, axis = len(cache.shape), call["axis"]
    places = along(call.emit("arange", update.shape[axis]), axis, rank)
    if starts is not None:
        places = places + along(starts, 0, rank)
    if call["mode"] == "circular":
        places = ops.remainder(places, cache.shape[axis])
    return ops.scatter(cache, broadcast_to(places, update.shape), update, axis)


@rule("OneHot")
def one_hot(call: Call, index: Symbol, depth: Symbol, values: Symbol) -> Symbol:
    classes, rank = int(call.one("depth")), len(index.shape) + 1
    axis = axis_index(call["axis"], rank)
    index = reshaped(from_start(index, classes), *index.shape[:axis], 1, *index.shape[axis:])
    is_hot = ops.equal(index, along(call.emit("arange", classes), axis, rank))
    return ops.take(values, as_dtype(is_hot, INT64), 0)


@rule("ReverseSequence")
def reverse_sequence(call: Call, x: Symbol, lengths: Symbol) -> Symbol:
    return reversed_sequences(x, lengths, call["batch_axis"], call["time_axis"])


def reversed_sequences(x: Symbol, lengths: Symbol, batch_axis: int, time_axis: int) -> Symbol:
    """The first elements of each sequence in reverse order, and the rest as they are."""
    rank = len(x.shape)
    times = along(x.emit("arange", x.shape[time_axis]), time_axis, rank)
    lengths = along(as_dtype(lengths, INT64), batch_axis, rank)
    return ops.gather(x, broadcast_to(ops.where(times < lengths, lengths - 1 - times, times), x.shape), time_axis)


def _flat_without_axis(call: Call, x: Symbol) -> tuple[Symbol, int]:
    return (reshaped(x, x.type.size), 0) if call.get("axis") is None else (x, call["axis"])


@rule("Compress")
def compress(call: Call, x: Symbol, condition: Symbol) -> Symbol:
    x, axis = _flat_without_axis(call, x)
    return ops.take(x, call.constant(np.flatnonzero(call.value(condition))), axis)


@rule("NonZero")
def nonzero(call: Call, x: Symbol) -> Symbol:
    return call.constant(np.argwhere(call.value(x)).T)


@rule("Unique")
def unique(call: Call, x: Symbol) -> tuple[Any, ...]:
    x, axis = _flat_without_axis(call, x)
    values = call.value(x)
    _, first, inverse, counts = np.unique(values, True, True, True, axis if values.ndim > 1 else None)
    order = np.arange(len(first)) if call["sorted"] else np.argsort(first)
    places = call.constant(first[order])
    return ops.take(x, places, axis), places, call.constant(np.argsort(order)[inverse]), call.constant(counts[order])
