"""Ops that read the elements which a tensor of indices names, and those that make such tensors."""

from typing import Any

import numpy as np

from specrun.numerics.convert import representable
from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import INT64, Array, DType, TensorType
from specrun.ops import parameters as read
from specrun.ops.addressing import ELEMENTS, SLICES, Addressing, Indexing, or_any_of
from specrun.ops.base import ANY_KIND, FLOATS, ORDERED, REALS, Expanded, Gradients, Op, Site, common_dtype, require
from specrun.ops.conversion import integer_to_float
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Arithmetic, Role
from specrun.ops.sampling import Arguments, Domain, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops, zeros_like

INDEX = Parameter("index", role=Role.INDEX)
AXIS = Parameter("axis", to_integer, 0)


class Read(Indexing):
    accuracy, arithmetic = "exact", Arithmetic.EXACT
    parameters = (Parameter("x"), INDEX, AXIS)

    def __init__(self, addressing: Addressing, summary: str) -> None:
        self.name, self.addressing, self.summary = addressing.reader, addressing, summary

    def infer(self, x: TensorType, index: TensorType, axis: int) -> TensorType:
        return TensorType(x.dtype, self.addressing.shape(x, index, axis))

    def value(self, site: Site, x: Array, index: Array) -> Array:
        return self.addressing.select(x, index, site["axis"])

    def bound(self, site: Site, x: Estimate, index: Estimate) -> Estimate:
        axis, result = site["axis"], x.moved(lambda part: self.value(site, part, index.value))

        def spread(of_index: Array) -> Array:
            return np.broadcast_to(self.addressing.spread(of_index, x.value.ndim, axis), result.value.shape)

        def along_the_axis(combine: np.ufunc, part: Array) -> Array:
            return self.value(site, combine.reduce(part, axis, keepdims=True), index.value)

        if not index.certain:
            result = or_any_of(result, x, spread(np.asarray(index.low != index.high)), along_the_axis)
        return result.unbounded(spread(self.addressing.is_invalid(index, x.value.shape[axis])))

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, index: Symbol, axis: int) -> Gradients:
        return x.emit(self.addressing.adder, zeros_like(x), index, grad, axis), None

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        axis = draw.axis(x.rank)
        return {"x": x, "index": self.addressing.sample(draw, x, axis), "axis": axis}


class Embedding(Expanded, Indexing):
    name, accuracy = "embedding", "exact"
    summary = "the rows of the table that the indices name; the row `padding_index` gets no gradient"
    parameters = (Parameter("table"), INDEX, Parameter("padding_index", read.optional(to_integer), None))

    def infer(self, table: TensorType, index: TensorType, padding_index: int | None) -> TensorType:
        require(table.rank == 2, f"the table is a matrix, not {list(table.shape)}")
        rows = table.shape[0]
        require(padding_index is None or -rows <= padding_index < rows, f"the table has {rows} rows", "value")
        return TensorType(common_dtype(ANY_KIND, table), SLICES.shape(table, index, 0))

    def decompose(self, table: Symbol, index: Symbol, padding_index: int | None) -> Symbol:
        rows = ops.take(table, index)
        if padding_index is None:
            return rows
        is_padding = ops.equal(as_dtype(index, INT64), padding_index % table.shape[0])
        return ops.where(ops.reshape(is_padding, (*index.shape, 1)), ops.stop_gradient(rows), rows)

    def sample(self, draw: Sampler) -> Arguments:
        table = draw.operand(FLOATS, (2, 2))
        index = draw.index([draw.size() for _ in range(draw.between(1, 2))], 0, table.shape[0] - 1)
        return {"table": table, "index": index, "padding_index": draw.maybe(draw.between(0, table.shape[0] - 1), 0.3)}


class StopGradient(Op):
    name, family, summary, accuracy = "stop_gradient", "conversion", "x, with no gradient", "exact"
    parameters, arithmetic, elementwise = (Parameter("x"),), Arithmetic.EXACT, True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def value(self, site: Site, x: Array) -> Array:
        return x

    def bound(self, site: Site, x: Estimate) -> Estimate:
        return x

    def backward(self, *_: Symbol) -> Gradients:
        return [None]

    def sample(self, draw: Sampler) -> Arguments:
        return {"x": draw.operand(FLOATS)}


class OneHot(Expanded, Indexing):
    name, summary, accuracy = "one_hot", "a new last axis of `classes` zeros, with 1 at the index", "exact"
    parameters = (INDEX, Parameter("classes", to_integer), Parameter("dtype", read.dtype, INT64))

    def infer(self, index: TensorType, classes: int, dtype: DType) -> TensorType:
        common_dtype(("int",), index)
        require(classes > 0, "there must be a class", "value")
        return TensorType(dtype, (*index.shape, classes))

    def decompose(self, index: Symbol, classes: int, dtype: DType) -> Symbol:
        column = ops.reshape(as_dtype(index, INT64), (*index.shape, 1))
        return as_dtype(ops.equal(column, index.emit("iota", classes)), dtype)

    def sample(self, draw: Sampler) -> Arguments:
        classes = draw.size(1)
        index = draw.operand(("int",), (0, 2), Domain(0, classes - 1))
        return {"index": index, "classes": classes, "dtype": draw.dtype(ORDERED)}


def arange_of(start: int, stop: int | None, step: int, **_: Any) -> range:
    return range(0, start, step) if stop is None else range(start, stop, step)


class Arange(Op):
    name, family, accuracy = "arange", "indexing", "correctly rounded"
    summary = "the whole numbers of Python's `range`, as a tensor"
    parameters = (
        Parameter("start", to_integer),
        Parameter("stop", read.optional(to_integer), None),
        Parameter("step", to_integer, 1),
        Parameter("dtype", read.dtype, INT64),
    )

    def infer(self, dtype: DType, **limits: Any) -> TensorType:
        require(limits["step"], "the step cannot be zero", "value")
        least, most = dtype.limits if dtype.kind == "int" else INT64.limits
        numbers = arange_of(**limits)
        fits = not numbers or all(least <= end <= min(most, INT64.limits[1]) for end in (numbers[0], numbers[-1]))
        require(fits and not numbers[1 << 62 :], f"the numbers do not fit {dtype}", "value")
        return TensorType(common_dtype(REALS, TensorType(dtype, ())), (len(numbers),))

    def value(self, site: Site) -> Array:
        numbers = arange_of(**site.attributes)
        whole = np.fromiter(numbers, np.int64, len(numbers))
        return integer_to_float(whole, site.dtype) if site.dtype.inexact else representable(whole, site.dtype)

    def bound(self, site: Site) -> Estimate:
        return Estimate.exactly(site.dtype, self.value(site)).rounded(site.rules)

    def sample(self, draw: Sampler) -> Arguments:
        require(draw.first is None, "it has no operand")
        start, step = draw.between(-3, 8), draw.pick(1, 1, 2, 3, -1)
        return {"start": start, "stop": start + step * draw.size(), "step": step, "dtype": draw.dtype(REALS)}


OPS: list[Op] = [
    Read(ELEMENTS, "for each index the element of x at that place along the axis, as `torch.gather`"),
    Read(SLICES, "for each index the slice of x at that place along the axis, as `numpy.take`"),
    Embedding(),
    OneHot(),
    Arange(),
    StopGradient(),
]
