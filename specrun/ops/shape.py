"""Ops that move elements and compute nothing."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from specrun.numerics.convert import narrow, representable
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import FLOAT32, INT64, Array, DType, Shape, TensorType
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import parameters as read
from specrun.ops.base import (
    ANY_KIND,
    Gradients,
    Op,
    Site,
    aligned_axes,
    axis_index,
    axis_indices,
    broadcasts_to,
    common_dtype,
    require,
)
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Arithmetic
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol, ops, unbroadcast, zeros_like

Index = tuple[Any, ...]
"""Each entry is an integer, None, an ellipsis, or a slice as (start, stop, step), since slices cannot be hashed."""
type Widths = int | tuple[Shape, ...]
"""One padding for every side, or a pair for each axis."""


def to_python_index(index: Index) -> tuple[Any, ...]:
    return tuple(slice(*entry) if isinstance(entry, tuple) else entry for entry in index)


def _as_given[Value](value: Value) -> Value:
    return value


def _with_length(site: Site, axis: int, span: slice) -> Mapping[str, Any]:
    shape = site.results[0].shape
    return {"shape": (*shape[:axis], span.stop - span.start, *shape[axis + 1 :])}


class Movement(Op):
    family, accuracy = "shape", "exact"
    arithmetic = Arithmetic.EXACT
    only_moves = computes_in_float32 = True

    @abstractmethod
    def value(self, site: Site, /, *operands: Any, **_: Any) -> Array:
        """It is also given the other parts of the operands' estimates."""

    def bound(self, site: Site, *operands: Estimate) -> Estimate:
        if len(operands) == 1:
            return operands[0].moved(lambda part: self.value(site, part))
        result = Estimate.exactly(site.dtype, self.value(site, *(x.value for x in operands)))
        if doubtful := [x for x in operands if not x.certain]:
            result.low = self.value(site, *(x.low for x in operands))
            result.high, result.test = self.value(site, *(x.high for x in operands)), doubtful[0].test
            nans = (np.zeros(x.value.shape, bool) if x.may_be_nan is None else x.may_be_nan for x in operands)
            result = result.or_nan(self.value(site, *nans))
        return result


class Reshape(Movement):
    name, summary = "reshape", "the same elements in another shape; one size may be −1"
    parameters: tuple[Parameter, ...] = (Parameter("x"), Parameter("shape", read.integers))

    def infer(self, x: TensorType, shape: Shape) -> TensorType:
        known = math.prod(size for size in shape if size != -1)
        if shape.count(-1) == 1 and known > 0:
            shape = tuple(x.size // known if size == -1 else size for size in shape)
        fits = math.prod(shape) == x.size and min(shape, default=0) >= 0
        require(fits, f"the shape {list(x.shape)} cannot become {list(shape)}")
        return TensorType(x.dtype, shape)

    def value(self, site: Site, x: Array) -> Array:
        return x.reshape(site.results[0].shape)

    def operand_axes(self, site: Site, axis: int) -> list[int] | None:
        """The axis that has as many positions before it."""
        shape, before = site.operands[0].shape, math.prod(site.results[0].shape[:axis])
        return next(([own] for own, n in enumerate(shape) if n > 1 and math.prod(shape[:own]) == before), None)

    def cut_attributes(self, site: Site, axis: int, span: slice) -> Mapping[str, Any]:
        return _with_length(site, axis, span) if "shape" in site.attributes else site.attributes

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, **_: Any) -> Gradients:
        return [ops.reshape(grad, x.shape)]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND)
        cut, order = draw.between(0, x.rank), draw.permutation(x.rank)
        merged = math.prod(x.shape[:cut]), math.prod(x.shape[cut:])
        return {"x": x, "shape": draw.pick((x.type.size,), merged, (*x.shape, 1), tuple(x.shape[i] for i in order))}


class Squeeze(Reshape):
    name, summary = "squeeze", "x without the given axes of size 1, or without all of them"
    parameters = (Parameter("x"), Parameter("axis", read.optional(read.integer_or_list), None))

    def infer(self, x: TensorType, **attributes: Any) -> TensorType:  # type: ignore[override]
        axes = axis_indices(attributes["axis"], x.rank)
        require(attributes["axis"] is None or all(x.shape[i] == 1 for i in axes), "only an axis of size 1 can go")
        return TensorType(x.dtype, tuple(size for i, size in enumerate(x.shape) if size != 1 or i not in axes))

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND)
        if draw.first is None:
            x = x.like((*x.shape[:1], 1, *x.shape[1:]))
        return {"x": x, "axis": draw.pick(None, *(axis for axis, size in enumerate(x.shape) if size == 1))}


def permutation(axes: Shape | None, rank: int) -> Shape:
    return tuple(reversed(range(rank))) if axes is None else axis_indices(axes, rank)


class Transpose(Movement):
    name, summary = "transpose", "the axes in another order; reversed by default"
    parameters = (Parameter("x"), Parameter("axes", read.optional(read.integers), None))

    def infer(self, x: TensorType, axes: Shape | None) -> TensorType:
        require(axes is None or len(axes) == x.rank, f"axes must name each of the {x.rank} axes", "value")
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in permutation(axes, x.rank)))

    def value(self, site: Site, x: Array) -> Array:
        return x.transpose(site["axes"])

    def operand_axes(self, site: Site, axis: int) -> list[int]:
        return [permutation(site["axes"], site.operands[0].rank)[axis]]

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, axes: Shape | None) -> Gradients:
        order = permutation(axes, len(x.shape))
        return [ops.transpose(grad, tuple(map(order.index, range(len(order)))))]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        return {"x": x, "axes": draw.maybe(draw.permutation(x.rank), 0.8)}


class BroadcastTo(Movement):
    name, summary = "broadcast_to", "x repeated to a shape"
    parameters = (Parameter("x"), Parameter("shape", read.integers))

    def infer(self, x: TensorType, shape: Shape) -> TensorType:
        fits = broadcasts_to(x.shape, shape) and min(shape, default=0) >= 0
        require(fits, f"the shape {list(x.shape)} does not broadcast to {list(shape)}")
        return TensorType(x.dtype, shape)

    def value(self, site: Site, x: Array) -> Array:
        return np.broadcast_to(x, site["shape"])

    def operand_axes(self, site: Site, axis: int) -> list[int | None]:
        return aligned_axes(site, axis)

    def cut_attributes(self, site: Site, axis: int, span: slice) -> Mapping[str, Any]:
        return _with_length(site, axis, span)

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, **_: Any) -> Gradients:
        return [unbroadcast(grad, x)]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (0, 3))
        leading = [draw.size() for _ in range(draw.between(0, 1))]
        return {"x": x, "shape": (*leading, *(draw.size() if size == 1 else size for size in x.shape))}


class Concat(Movement):
    name, summary, variadic = "concat", "a list of tensors joined along an axis", True
    parameters = (Parameter("tensors"), Parameter("axis", to_integer, 0))

    def infer(self, *operands: TensorType, axis: int) -> TensorType:
        first = operands[0]
        axis = axis_index(axis, first.rank)
        others = {(x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in operands}
        require(len(others) == 1, f"the shapes differ along other axes than {axis}")
        shape = (*first.shape[:axis], sum(x.shape[axis] for x in operands), *first.shape[axis + 1 :])
        return TensorType(common_dtype(ANY_KIND, *operands), shape)

    def value(self, site: Site, *operands: Array) -> Array:
        return np.concatenate(operands, site["axis"])

    def operand_axes(self, site: Site, axis: int) -> list[int] | None:
        return None if axis == site["axis"] % site.results[0].rank else [axis] * len(site.operands)

    def backward(self, grad: Symbol, y: Symbol, *operands: Symbol, axis: int) -> Gradients:
        axis %= len(y.shape)
        edges = itertools.accumulate((x.shape[axis] for x in operands), initial=0)
        return [ops.slice(grad, (*[(None,) * 3] * axis, (*span, None))) for span in itertools.pairwise(edges)]

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        axis = draw.between(0, x.rank - 1)
        others = (x.like((*x.shape[:axis], draw.size(), *x.shape[axis + 1 :])) for _ in range(draw.between(1, 3)))
        return {"tensors": (x, *others), "axis": draw.pick(axis, axis - x.rank)}


def _widths(value: object) -> Widths:
    return read.pairs(value) if isinstance(value, tuple) else to_integer(value)


def pad_widths(widths: Widths, rank: int) -> tuple[Shape, ...]:
    """A pair for each axis."""
    pairs = widths if isinstance(widths, tuple) else ((widths, widths),) * rank
    valid = len(pairs) == rank and min(map(min, pairs), default=0) >= 0
    require(valid, f"widths is {rank} pairs, none negative", "value")
    return pairs


class Pad(Movement):
    name, summary = "pad", "x with `value` before and after each axis; widths are [[before, after], ...] or one number"
    parameters = (Parameter("x"), Parameter("widths", _widths), Parameter("value", default=0))

    def infer(self, x: TensorType, value: TensorType, widths: Widths) -> TensorType:
        widths = pad_widths(widths, x.rank)
        require(not value.shape, "the value is a scalar")
        return TensorType(common_dtype(ANY_KIND, x, value), tuple(n + sum(pair) for n, pair in zip(x.shape, widths)))

    @staticmethod
    def _inside(shape: Shape, widths: Widths) -> Index:
        return tuple((low, low + size, None) for size, (low, _) in zip(shape, pad_widths(widths, len(shape))))

    def value(self, site: Site, x: Array, value: Array) -> Array:
        padded = np.full(site.results[0].shape, value)
        padded[to_python_index(self._inside(x.shape, site["widths"]))] = x
        return padded

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, value: Symbol, widths: Widths) -> Gradients:
        inside = self._inside(x.shape, widths)
        is_padding = ops.equal(ops.unslice(zeros_like(x, INT64) + 1, inside, y.shape), 0)
        return ops.slice(grad, inside), ops.sum(ops.where(is_padding, grad, 0))

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(ANY_KIND, (1, 4))
        return {"x": x, "widths": tuple((draw.between(0, 3), draw.between(0, 3)) for _ in x.shape), "value": x.like(())}


def _untouched_axes(index: Index, rank: int) -> list[int | None]:
    """For each axis of x[index]: the axis of x that it is all of, if it is."""
    everything, own = (None, None, None), itertools.count()
    implied = [everything] * (rank - sum(entry is not None and entry is not ... for entry in index))
    position = index.index(...) if ... in index else len(index)
    axes: list[int | None] = []
    for entry in (*index[:position], *implied, *index[position + 1 :]):
        axis = None if entry is None else next(own)
        if entry is None or isinstance(entry, tuple):
            axes.append(axis if entry == everything else None)
    return axes


class Slice(Movement):
    name, summary, public = "slice", "x[...]", False
    parameters = (Parameter("x"), Parameter("index", _as_given))

    def infer(self, x: TensorType, index: Index) -> TensorType:
        try:
            return TensorType(x.dtype, np.broadcast_to(False, x.shape)[to_python_index(index)].shape)
        except (IndexError, ValueError) as error:
            require(False, str(error), "value")
            raise

    def value(self, site: Site, x: Array) -> Array:
        return np.asarray(x[to_python_index(site["index"])])

    def operand_axes(self, site: Site, axis: int) -> list[int] | None:
        own = _untouched_axes(site["index"], site.operands[0].rank)[axis]
        return None if own is None else [own]

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, index: Index) -> Gradients:
        return [ops.unslice(grad, index, x.shape)]


class Unslice(Movement):
    name, summary, public = "unslice", "zeros, with x at the index", False
    parameters = (Parameter("x"), Parameter("index", _as_given), Parameter("shape", read.integers))

    def infer(self, x: TensorType, index: Index, shape: Shape) -> TensorType:
        return TensorType(x.dtype, shape)

    def value(self, site: Site, x: Array) -> Array:
        whole = np.zeros(site["shape"], x.dtype)
        whole[to_python_index(site["index"])] = x
        return whole

    def operand_axes(self, site: Site, axis: int) -> list[int] | None:
        axes = _untouched_axes(site["index"], site.results[0].rank)
        return [axes.index(axis)] if axis in axes else None

    def cut_attributes(self, site: Site, axis: int, span: slice) -> Mapping[str, Any]:
        return {**site.attributes, **_with_length(site, axis, span)}

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, index: Index, **_: Any) -> Gradients:
        return [ops.slice(grad, index)]


@own_arithmetic()
def constant_array(data: bytes, dtype: DType) -> Array:
    """The stored scalar of a `constant` step."""
    return narrow(np.frombuffer(data, dtype.wide).reshape(()).copy(), dtype)


class Constant(Op):
    """A plain number in a program. It is held as the bytes of its wide value, so that −0 and NaN compare properly."""

    name, family, summary, accuracy, public, elementwise = "constant", "shape", "a number", "exact", False, True
    arithmetic = Arithmetic.EXACT
    parameters = (Parameter("data", _as_given), Parameter("dtype", read.dtype))

    def infer(self, data: bytes, dtype: DType) -> TensorType:
        return TensorType(dtype, ())

    def _written(self, site: Site) -> Array:
        return np.frombuffer(site["data"], site.dtype.wide).reshape(())

    def value(self, site: Site) -> Array:
        """A spec's number takes the dtype, and a number of a derived formula stays as it is."""
        written = self._written(site)
        return written if site.rules.derived or site.dtype.bits > 16 else representable(written, site.dtype)

    def bound(self, site: Site) -> Estimate:
        written, value = self._written(site), self.value(site)
        result, stored = Estimate.exactly(site.dtype, value), representable(written, site.dtype)
        if stored == written or np.isnan(written):
            return result
        if site.rules.derived:
            return result.rounded(site.rules)
        # Frameworks keep a Python scalar in float32 beside a narrower tensor.
        return result if site.rules.ulp is not None else result.including(representable(written, FLOAT32))

    def witness(self, site: Site, panel: Panel) -> Stack:
        """A number has one error when it is rounded, and no scatter."""
        written = self._written(site)[None]
        if not site.dtype.inexact or representable(written, site.dtype) == written:
            return written
        stack = panel.rounded(written, site.dtype.format, dithers=False)
        stack[0] = stack[1 + panel.plain :] = self.value(site)
        return stack


class Iota(Op):
    name, family, summary, accuracy, public = "iota", "shape", "0, 1, 2, ... in int64", "exact", False
    parameters = (Parameter("length", to_integer),)
    arithmetic = Arithmetic.EXACT

    def infer(self, length: int) -> TensorType:
        return TensorType(INT64, (length,))

    def value(self, site: Site) -> Array:
        return np.arange(site["length"], dtype=np.int64)

    def bound(self, site: Site) -> Estimate:
        return Estimate.exactly(INT64, self.value(site))


OPS: list[Op] = [
    *(Reshape(), Transpose(), Squeeze(), BroadcastTo(), Concat(), Pad()),
    *(Slice(), Unslice(), Constant(), Iota()),
]
