"""Updates that are written in terms of the plain scatters."""

import math
from collections.abc import Sequence
from typing import Any

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import BOOL, INT64, DType, TensorType
from specrun.ops import parameters as read
from specrun.ops.addressing import ELEMENTS, Indexing
from specrun.ops.base import ANY_KIND, NUMBERS, REALS, Expanded, Op, axis_index, broadcasts_to, common_dtype, require
from specrun.ops.gathering import AXIS, INDEX
from specrun.ops.parameters import Parameter
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.scattering import WRITTEN, Write
from specrun.ops.symbol import Symbol, as_dtype, ops, zeros_like

_REDUCTIONS = {
    "sum": "scatter_add",
    "mean": "scatter_add",
    "prod": "scatter_prod",
    "amax": "scatter_max",
    "amin": "scatter_min",
}


class ScatterReduce(Expanded, Write):
    kinds = REALS
    parameters = (
        *Write.parameters,
        Parameter("reduce", read.one_of(*_REDUCTIONS), "sum"),
        Parameter("include_self", read.boolean, True),
    )

    def decompose(self, x: Symbol, index: Symbol, src: Symbol, axis: int, reduce: str, include_self: bool) -> Symbol:
        least, most = (-math.inf, math.inf) if x.dtype.inexact else x.dtype.limits
        neutral = {"prod": 1, "amax": least, "amin": most}.get(reduce, 0)
        start = x if include_self else ops.scatter(x, index, neutral, axis)
        result: Symbol = x.emit(_REDUCTIONS[reduce], start, index, src, axis)
        if reduce == "prod" and x.dtype.inexact:
            return ops.may_round_gradient(result)
        if reduce != "mean":
            return result
        writers = ops.scatter_add(zeros_like(x, INT64), index, 1, axis)
        count = as_dtype(writers + 1 if include_self else ops.maximum(writers, 1), x.dtype)
        return result / count if x.dtype.inexact else ops.floor_divide(result, count)

    def sample(self, draw: Sampler) -> Arguments:
        return super().sample(draw) | {"reduce": draw.pick(*_REDUCTIONS), "include_self": draw.flag()}


class IndexPut(Expanded, Indexing):
    name, accuracy = "index_put", "as `index_copy` or `index_add`"
    summary = "x with `values` put at, or added to, the places whose coordinates lie along the index's last axis"
    parameters = (WRITTEN, INDEX, Parameter("values"), Parameter("accumulate", read.boolean, False))

    def infer(self, x: TensorType, index: TensorType, values: TensorType, accumulate: bool) -> TensorType:
        common_dtype(("int",), index)
        require(index.rank and 0 < index.shape[-1] <= x.rank, f"an index holds 1 to {x.rank} coordinates")
        require(math.prod(x.shape[: index.shape[-1]]) or not index.size, "an empty axis has no element to index")
        shape = (*index.shape[:-1], *x.shape[index.shape[-1] :])
        require(broadcasts_to(values.shape, shape), f"the values do not broadcast to {list(shape)}")
        return TensorType(common_dtype(NUMBERS if accumulate else ANY_KIND, x, values), x.shape)

    def decompose(self, x: Symbol, index: Symbol, values: Symbol, accumulate: bool) -> Symbol:
        leading, index = x.shape[: index.shape[-1]], as_dtype(index, INT64)
        rows, row = math.prod(leading), zeros_like(ops.slice(index, (..., 0)))
        for axis, size in enumerate(leading):
            given = ops.slice(index, (..., axis))
            coordinate = ops.where(given < 0, given + size, given)
            # A coordinate that is out of range must not name a neighbouring row.
            row = ops.where(ops.logical_or(coordinate < 0, coordinate > size - 1), rows, row * size + coordinate)
        flat = ops.reshape(x, (rows, *x.shape[len(leading) :]))
        return ops.reshape((ops.index_add if accumulate else ops.index_copy)(flat, row, values), x.shape)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(NUMBERS, (1, 3))
        count, places = draw.between(1, x.rank), draw.size()
        index = draw.index((places, count), 0, min(x.shape[:count]) - 1)
        return {"x": x, "index": index, "values": x.like((places, *x.shape[count:])), "accumulate": draw.flag()}


class SliceScatter(Expanded, Indexing):
    name, summary, accuracy = "slice_scatter", "x with src in place of x[start:stop:step] along the axis", "exact"
    parameters = (
        *(WRITTEN, Parameter("src"), AXIS),
        *(Parameter(name, read.optional(to_integer), None) for name in ("start", "stop")),
        Parameter("step", to_integer, 1),
    )

    @staticmethod
    def _places(length: int, start: int | None, stop: int | None, step: int) -> range:
        require(step > 0, "the step is positive", "value")
        return range(length)[start:stop:step]

    def infer(self, x: TensorType, src: TensorType, axis: int, **limits: Any) -> TensorType:
        shape = list(x.shape)
        shape[axis] = len(self._places(x.shape[axis_index(axis, x.rank)], **limits))
        require(broadcasts_to(src.shape, tuple(shape)), f"src does not broadcast to the slice, {shape}")
        return TensorType(common_dtype(ANY_KIND, x, src), x.shape)

    def decompose(self, x: Symbol, src: Symbol, axis: int, **limits: Any) -> Symbol:
        places = self._places(x.shape[axis], **limits)
        return ops.index_copy(x, x.emit("iota", len(places)) * places.step + places.start, src, axis)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        axis, shape = draw.axis(x.rank), list(x.shape)
        start = draw.between(0, x.shape[axis] // 2)
        limits = {"start": start, "stop": draw.maybe(draw.between(start, x.shape[axis])), "step": draw.pick(1, 1, 2, 3)}
        shape[axis] = len(self._places(x.shape[axis], **limits))  # type: ignore[arg-type]
        return {"x": x, "src": x.like(shape), "axis": axis, **limits}


class MaskedFill(Expanded):
    name, family, summary, accuracy = "masked_fill", "indexing", "x with a scalar value where the mask holds", "exact"
    parameters, elementwise = (WRITTEN, *read.operands("mask", "value")), True

    def infer(self, x: TensorType, mask: TensorType, value: TensorType) -> TensorType:
        common_dtype(("bool",), mask)
        require(broadcasts_to(mask.shape, x.shape), f"the mask does not broadcast to {list(x.shape)}")
        require(not value.shape, "the value is a scalar")
        return TensorType(common_dtype(ANY_KIND, x, value), x.shape)

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return BOOL if position == 1 else super().number_dtype(position, operands)

    def decompose(self, x: Symbol, mask: Symbol, value: Symbol) -> Symbol:
        return ops.where(mask, value, x)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND)
        return {"x": x, "mask": x.like(draw.broadcastable(x.shape), dtype=BOOL), "value": x.like(())}


OPS: list[Op] = [
    ScatterReduce("scatter_reduce", ELEMENTS, "as `scatter_add`, with the reduction sum, mean, prod, amax or amin"),
    IndexPut(),
    SliceScatter(),
    MaskedFill(),
]
