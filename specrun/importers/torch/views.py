"""Reading and writing a strided view of a dense tensor, in terms of reshapes, slices and transposes."""

import math
from typing import NamedTuple

from specrun.importers.torch.writing import (
    broadcast,
    converted,
    inverse,
    reshaped,
    sliced,
    sliced_along,
    transposed,
    writer_of,
)
from specrun.numerics.formats import DTYPES, INT64, DType, Shape
from specrun.ops.symbol import Symbol, ops


class Geometry(NamedTuple):
    """Where a tensor's elements lie in its storage, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def contiguous(cls, shape: Shape) -> Geometry:
        return cls(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def moving_axes(self) -> list[int]:
        """The axes along which the position in the storage changes, from slowest to fastest."""
        moving = (axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis])
        return sorted(moving, key=lambda axis: -self.strides[axis])

    def fills(self, count: int) -> bool:
        """Whether it holds each element of a storage of this many exactly once."""
        axes = self.moving_axes
        dense = Geometry.contiguous(tuple(self.shape[axis] for axis in axes))
        is_dense = dense.strides == tuple(self.strides[axis] for axis in axes)
        return is_dense and self.offset == 0 and self.size == dense.size == count


class Content(NamedTuple):
    """All that a storage holds: a tensor whose geometry fills it."""

    symbol: Symbol
    geometry: Geometry

    def shaped(self, shape: Shape) -> Content:
        """The same storage as a contiguous tensor of another shape."""
        moving = self.geometry.moving_axes
        x = self.symbol
        if moving != sorted(moving):
            x = transposed(x, [*moving, *(axis for axis in range(len(x.shape)) if axis not in moving)])
        return Content(reshaped(x, shape), Geometry.contiguous(shape))

    @property
    def flat(self) -> Content:
        return self.shaped((self.geometry.size,))


class _Cut(NamedTuple):
    """A view as a slice of a tensor, whose axes are then put in another order."""

    spans: list[range]
    axes: list[int]


def read(content: Content, view: Geometry) -> Symbol:
    if view == content.geometry:
        return content.symbol
    content, cut = _located(content, view)
    if cut is None:
        return ops.take(content.symbol, _positions(content.symbol, view))
    x = transposed(sliced(content.symbol, cut.spans), cut.axes)
    return broadcast(reshaped(x, _unrepeated(view)), view.shape)


def written(content: Content, view: Geometry, value: Symbol) -> Content:
    """The content with the view's elements replaced."""
    content, cut = _located(content, view)
    if cut is None:
        return content._replace(symbol=ops.index_copy(content.symbol, _positions(value, view), value))
    value = sliced(value, list(map(range, _unrepeated(view))))
    value = transposed(reshaped(value, [len(cut.spans[axis]) for axis in cut.axes]), inverse(cut.axes))
    return content._replace(symbol=_replaced(content.symbol, cut.spans, value))


def _replaced(x: Symbol, spans: list[range], value: Symbol) -> Symbol:
    for axis, span in enumerate(spans):
        if len(span) < x.shape[axis]:
            if value.shape[axis + 1 :] != x.shape[axis + 1 :]:
                rest = [*spans[:axis], range(len(span)), *spans[axis + 1 :]]
                value = _replaced(sliced_along(x, axis, span), rest, value)
            return ops.slice_scatter(x, value, axis, span.start, span.stop, span.step)
    return value


def _unrepeated(view: Geometry) -> list[int]:
    return [size if stride else 1 for size, stride in zip(view.shape, view.strides)]


def _located(content: Content, view: Geometry) -> tuple[Content, _Cut | None]:
    """The content in a shape of which the view is a slice, and that slice; else the flat content and None."""
    if cut := _cut(content.geometry, view):
        return content, cut
    shape, rest = [], content.geometry.size
    for axis in view.moving_axes:
        stride = math.gcd(view.strides[axis], rest)
        shape.append(rest // stride)
        rest = stride
    shape += [rest] if rest > 1 else []
    if view.fills(content.geometry.size) and view.moving_axes == sorted(view.moving_axes):
        shape = list(view.shape)
    cut = _cut(Geometry.contiguous(tuple(shape)), view)
    return content.shaped(tuple(shape)) if cut else content.flat, cut


def _cut(base: Geometry, view: Geometry) -> _Cut | None:
    spans, rest = [range(1)] * len(base.shape), view.offset
    for axis in base.moving_axes:
        start, rest = divmod(rest, base.strides[axis])
        spans[axis] = range(start, start + 1)
    sources: dict[int, int] = {}
    for own in view.moving_axes:
        stride = view.strides[own]
        source = next((axis for axis in base.moving_axes if base.strides[axis] <= stride), None)
        if source is None or source in sources.values() or stride % base.strides[source]:
            return None
        start, step = spans[source].start, stride // base.strides[source]
        spans[source] = range(start, start + (view.shape[own] - 1) * step + 1, step)
        if spans[source].stop > base.shape[source]:
            return None
        sources[own] = source
    in_order = [sources[own] for own in sorted(sources)]
    if in_order == sorted(in_order):
        return _Cut(spans, list(range(len(spans))))
    # Axes of size 1 go where the view has such axes, so that a plain transpose needs no reshape.
    idle = [axis for axis in range(len(spans)) if axis not in in_order]
    axes = [sources[own] if own in sources else idle.pop(0) for own in range(len(view.shape)) if own in sources or idle]
    return _Cut(spans, axes + idle)


def _positions(beside: Symbol, view: Geometry) -> Symbol:
    """The place of each of the view's elements in the storage."""
    writer, rank = writer_of(beside), len(view.shape)
    positions = writer.operand(view.offset, INT64)
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides)):
        positions = positions + reshaped(writer.arange(size), (size,) + (1,) * (rank - axis - 1)) * stride
    return positions


def reinterpreted(content: Content, dtype: DType) -> Content:
    """The same bytes, which are little-endian, as another dtype."""
    x = content.symbol
    if x.dtype.itemsize == dtype.itemsize and "complex" not in (x.dtype.kind, dtype.kind):
        return content._replace(symbol=_bits_as(x, dtype))
    x = content.flat.symbol
    if x.dtype.kind == "complex":
        x = reshaped(ops.stack((ops.real(x), ops.imag(x)), -1), (-1,))
    x = _regrouped(x, dtype.real if dtype.kind == "complex" else dtype)
    if dtype.kind == "complex":
        real, imaginary = (sliced(x, [range(part, x.shape[0] // 2 * 2, 2)]) for part in (0, 1))
        x = converted(real, dtype) + converted(imaginary, dtype) * writer_of(x).operand(1j, dtype)
    return Content(x, Geometry.contiguous(x.shape))


def _bits_as(x: Symbol, dtype: DType) -> Symbol:
    if x.dtype.kind == "bool":
        x = ops.cast(x, DTYPES["uint8"])
    if x.dtype is dtype:
        return x
    return ops.cast(_bits_as(x, DTYPES["uint8"]), dtype) if dtype.kind == "bool" else ops.bitcast(x, dtype)


def _regrouped(flat: Symbol, dtype: DType) -> Symbol:
    old, new = 8 * flat.dtype.itemsize, 8 * dtype.itemsize
    if old == new:
        return _bits_as(flat, dtype)
    words, count = _bits_as(flat, DTYPES[f"int{old}"]), max(old, new) // min(old, new)
    shifts = ops.cast(writer_of(flat).arange(count) * min(old, new), DTYPES[f"int{max(old, new)}"])
    if old > new:
        parts = ops.bitwise_right_shift(reshaped(words, (-1, 1)), shifts)
        return _bits_as(reshaped(ops.cast(parts, DTYPES[f"int{new}"]), (-1,)), dtype)
    words = sliced(words, [range(words.shape[0] // count * count)])
    parts = ops.bitwise_and(ops.cast(reshaped(words, (-1, count)), shifts.dtype), 2**old - 1)
    return _bits_as(ops.sum(ops.bitwise_left_shift(parts, shifts), -1), dtype)
