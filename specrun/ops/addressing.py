"""The two ways in which a tensor of indices names elements, for the ops that read them and those that write them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import INT64, Array, DType, Shape, TensorType
from specrun.ops.base import Op, axis_index, require
from specrun.ops.properties import Role
from specrun.ops.sampling import Drawn, Sampler


class Addressing(ABC):
    counts_from_the_end: bool
    """A negative index is valid, and −1 names the last element."""
    reader: str
    adder: str
    writer: str
    """The names of the ops that read, add to and replace the elements that an index names."""

    def shape(self, x: TensorType, index: TensorType, axis: int) -> Shape:
        """The shape of the elements that the index names, or a `RejectedError`."""
        require(index.dtype.kind == "int", f"an index is an integer, not {index.dtype}", "dtype")
        axis = axis_index(axis, x.rank)
        require(x.shape[axis] or not index.size, "an empty axis has no element to index")
        return self._shape(x.shape, index.shape, axis)

    @abstractmethod
    def _shape(self, x: Shape, index: Shape, axis: int) -> Shape: ...

    @abstractmethod
    def _select(self, x: Array, index: Array, axis: int) -> Array: ...

    @abstractmethod
    def spread(self, of_index: Array, rank: int, axis: int) -> Array:
        """An array of the index's shape, made to broadcast against the named elements."""

    @abstractmethod
    def sample(self, draw: Sampler, x: Drawn, axis: int) -> Drawn:
        """A valid index."""

    def select(self, x: Array, index: Array, axis: int) -> Array:
        """The named elements. An index that is out of range wraps around."""
        return np.asarray(self._select(x, index.astype(np.int64) % max(x.shape[axis], 1), axis % x.ndim))

    def positions(self, shape: Shape, index: Array, axis: int) -> Array:
        """Where each named element lies in the flattened tensor."""
        return self.select(np.arange(np.prod(shape, dtype=np.int64)).reshape(shape), index, axis)

    def is_invalid(self, index: Estimate, length: int) -> Array:
        return np.asarray((index.value < (-length if self.counts_from_the_end else 0)) | (index.value >= length))


class _Elements(Addressing):
    """As in `torch.gather`: each index names one element, and the other coordinates are the index's own."""

    counts_from_the_end, reader, adder, writer = False, "gather", "scatter_add", "scatter"

    def _shape(self, x: Shape, index: Shape, axis: int) -> Shape:
        require(len(index) == len(x), f"the index must have the rank of x, {len(x)}")
        fits = all(n <= m for other, (n, m) in enumerate(zip(index, x, strict=True)) if other != axis)
        require(fits, f"the index, {list(index)}, is longer than x, {list(x)}, along another axis than {axis}")
        return index

    def _select(self, x: Array, index: Array, axis: int) -> Array:
        corner = tuple(slice(None if other == axis else size) for other, size in enumerate(index.shape))
        return np.take_along_axis(x[corner], index, axis)

    def spread(self, of_index: Array, rank: int, axis: int) -> Array:
        return of_index

    def sample(self, draw: Sampler, x: Drawn, axis: int) -> Drawn:
        shape = [size if draw.flag(0.9) else draw.between(0, size) for size in x.shape]
        shape[axis] = draw.size()
        return draw.index(shape, 0, x.shape[axis] - 1)


class _Slices(Addressing):
    """As in `numpy.take`: each index names a whole slice, and the index's axes stand in place of the indexed one."""

    counts_from_the_end, reader, adder, writer = True, "take", "index_add", "index_copy"

    def _shape(self, x: Shape, index: Shape, axis: int) -> Shape:
        return (*x[:axis], *index, *x[axis + 1 :])

    def _select(self, x: Array, index: Array, axis: int) -> Array:
        return np.take(x, index, axis)

    def spread(self, of_index: Array, rank: int, axis: int) -> Array:
        return np.reshape(of_index, (*np.shape(of_index), *[1] * (rank - 1 - axis % rank)))

    def sample(self, draw: Sampler, x: Drawn, axis: int) -> Drawn:
        shape, length = [draw.size() for _ in range(draw.pick(1, 1, 1, 2, 0))], x.shape[axis]
        return draw.index(shape, draw.pick(0, 0, -length), length - 1)


ELEMENTS, SLICES = _Elements(), _Slices()


class Indexing(Op):
    """An op with an operand of indices."""

    family = "indexing"

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return INT64 if self.role(position) is Role.INDEX else super().number_dtype(position, operands)


def or_any_of(result: Estimate, x: Estimate, where: Array, pooled: Callable[[np.ufunc, Array], Array]) -> Estimate:
    """Admitting, at these places, every value of x that `pooled(ufunc, part)` gathers into the result's shape."""
    if not where.any():
        return result
    if x.dtype.kind == "complex":
        return result.unbounded(where)
    low = np.where(where, np.fmin(result.low, pooled(np.fmin, x.low)), result.low)
    high = np.where(where, np.fmax(result.high, pooled(np.fmax, x.high)), result.high)
    wider = Estimate(result.dtype, result.value, low, high, result.may_be_nan, test=result.test)
    if not x.dtype.inexact:
        return wider
    return wider.or_nan(where & (pooled(np.logical_or, may_be_nan(x)) | np.isnan(result.low)))


def may_be_nan(x: Estimate) -> Array:
    return np.asarray(np.isnan(x.low) if x.may_be_nan is None else np.isnan(x.low) | x.may_be_nan)
