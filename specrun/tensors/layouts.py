"""The same values, stored in different ways. Gaps hold poison, so that a kernel which reads them is wrong."""

import math
from typing import NamedTuple

import numpy as np

from specrun.numerics.convert import narrow
from specrun.numerics.formats import Array, DType, dtype_of

LAYOUTS = ("contiguous", "transposed", "strided", "offset")
Layout = str | tuple[int, ...]
"""One of `LAYOUTS`, or the axes from slowest to fastest."""
_ALIGNMENT = 64


class Storage(NamedTuple):
    buffer: Array
    """Flat, aligned, and with the gaps."""
    view: Array
    offset: int
    """Of the view's first element, in elements."""

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride // self.view.itemsize for stride in self.view.strides)


def axis_order(layout: Layout, rank: int) -> tuple[int, ...]:
    if isinstance(layout, tuple):
        return layout
    return (*range(rank - 2), rank - 1, rank - 2) if layout == "transposed" and rank > 1 else tuple(range(rank))


def is_plain(layout: Layout, rank: int) -> bool:
    """Whether the layout is in effect contiguous."""
    return layout not in ("strided", "offset") and axis_order(layout, rank) == tuple(range(rank))


def store(values: Array, layout: Layout) -> Storage:
    shape, offset = values.shape, int(layout == "offset")
    if layout == "contiguous":
        buffer = _aligned(values.size, values)
        view = buffer.reshape(shape)
    elif layout in ("strided", "offset"):
        step = 2 - offset
        buffer = _aligned(values.size * step + 2 * offset, values)
        buffer[...] = _poison(dtype_of(values))
        view = buffer[offset : offset + values.size * step : step].reshape(shape)
    else:
        order = axis_order(layout, len(shape))
        buffer = _aligned(math.prod(shape), values)
        view = buffer.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
    view[...] = values
    return Storage(buffer, view, offset)


def store_padded(values: Array) -> Storage:
    """Each row is contiguous and aligned as before, and a gap follows it, as in a slice of a wider tensor."""
    shape = (*values.shape[:-1], values.shape[-1] + _ALIGNMENT // values.itemsize)
    buffer = _aligned(math.prod(shape), values)
    buffer[...] = _poison(dtype_of(values))
    view = buffer.reshape(shape)[..., : values.shape[-1]]
    view[...] = values
    return Storage(buffer, view, 0)


def _aligned(count: int, like: Array) -> Array:
    size = count * like.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % _ALIGNMENT
    return raw[start : start + size].view(like.dtype)


def _poison(dtype: DType) -> Array:
    if not dtype.inexact:
        return narrow(np.array(dtype.limits[1], dtype.wide), dtype)
    return narrow(np.array(np.nan if dtype.format.has_nan else dtype.format.largest, dtype.wide), dtype)
