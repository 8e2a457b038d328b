"""The geometry of a convolution, and its three products on arrays."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from specrun.numerics.formats import Array, Shape
from specrun.ops.base import require

_PIECE_ELEMENTS, _LEAST_POSITIONS = 1 << 19, 128


@dataclass(frozen=True)
class Geometry:
    """Sizes and settings along the spatial axes, in the order D, H, W."""

    data_axes: tuple[int, ...]
    """Where the batch, spatial and channel axes stand in the input and the output."""
    filter_axes: tuple[int, ...]
    """Where the spatial, input and output axes stand in the filter."""
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    size: Shape
    kernel: Shape
    out_size: Shape
    strides: Shape
    dilations: Shape
    padding: tuple[tuple[int, int], ...]

    @property
    def input_shape(self) -> Shape:
        return _arranged((self.batch, *self.size, self.in_channels), self.data_axes)

    @property
    def output_shape(self) -> Shape:
        return _arranged((self.batch, *self.out_size, self.out_channels), self.data_axes)

    def forward(self, x: Array, w: Array) -> Array:
        patches, w = self._patches(x), self._filter_matrices(w)
        total = np.empty((self.groups, self.batch, *self.out_size, w.shape[-1]), np.result_type(x, w))
        for piece in self._pieces():
            np.matmul(self._rows(patches[piece]), w, out=self._rows(total[piece]))
        return self._ungrouped(total)

    def backprop_input(self, w: Array, grad: Array) -> Array:
        grad, w = self._grouped(grad), self._filter_matrices(w)
        total = np.zeros(self._padded_shape, np.result_type(grad, w))
        patches = self._windows(total)
        by_tap = np.ascontiguousarray(
            w.reshape(self.groups, math.prod(self.kernel), total.shape[-1], w.shape[-1]).transpose(1, 0, 3, 2)
        )
        for piece in self._pieces():
            rows, target = self._rows(grad[piece]), patches[piece]
            for tap, matrices in zip(itertools.product(*map(range, self.kernel)), by_tap):
                # Windows overlap, but the elements that one tap meets do not.
                met = target[(slice(None),) * (2 + len(tap)) + tap]
                met += (rows @ matrices).reshape(met.shape)
        return self._ungrouped(total[self._interior])

    def backprop_filter(self, x: Array, grad: Array) -> Array:
        patches, grad = self._patches(x), self._grouped(grad)
        inputs = self.in_channels // self.groups
        total = np.zeros((self.groups, math.prod(self.kernel) * inputs, grad.shape[-1]), np.result_type(x, grad))
        for piece in self._pieces():
            total += self._rows(patches[piece]).mT @ self._rows(grad[piece])
        merged = total.swapaxes(0, 1).reshape(*self.kernel, inputs, self.out_channels)
        return merged.transpose(_inverse(self.filter_axes))

    @property
    def _padded_shape(self) -> Shape:
        padded = (size + sum(pads) for size, pads in zip(self.size, self.padding))
        return (self.groups, self.batch, *padded, self.in_channels // self.groups)

    @property
    def _interior(self) -> tuple[slice, ...]:
        return (slice(None), slice(None), *(slice(low, low + n) for n, (low, _) in zip(self.size, self.padding)))

    def _pieces(self) -> Iterator[tuple[slice, ...]]:
        """Stretches of the output, over the batch and the first spatial axis, whose patches fit in the cache."""
        in_line = math.prod((*self.out_size[1:], *self.kernel)) * max(self.in_channels, 1)
        lines = max(_PIECE_ELEMENTS // in_line, -(-_LEAST_POSITIONS // math.prod(self.out_size[1:])))
        images = max(lines // self.out_size[0], 1)
        for image, line in itertools.product(range(0, self.batch, images), range(0, self.out_size[0], lines)):
            yield slice(None), slice(image, image + images), slice(line, line + lines)

    def _patches(self, x: Array) -> Array:
        x = self._grouped(x)
        if any(map(any, self.padding)) or not x.flags.c_contiguous:
            inner, x = x, np.zeros(self._padded_shape, x.dtype)
            x[self._interior] = inner
        return self._windows(x)

    def _windows(self, padded: Array) -> Array:
        """A view of a contiguous input with the axes group, batch, output position, tap and channel."""
        group, image, *space, channel = padded.strides
        steps = (stride * by for factors in (self.strides, self.dilations) for stride, by in zip(space, factors))
        shape = (self.groups, self.batch, *self.out_size, *self.kernel, padded.shape[-1])
        if not padded.size:
            return np.zeros(shape, padded.dtype)
        return np.ndarray(shape, padded.dtype, padded, 0, (group, image, *steps, channel))

    def _rows(self, piece: Array) -> Array:
        """For each group, a matrix with a row for each output position."""
        end = 2 + len(self.kernel)
        return piece.reshape(self.groups, math.prod(piece.shape[1:end]), math.prod(piece.shape[end:]))

    def _grouped(self, x: Array) -> Array:
        """To the axes group, batch, space and channel."""
        x = x.transpose(self.data_axes)
        split = x.reshape(*x.shape[:-1], self.groups, x.shape[-1] // self.groups)
        return split.transpose(x.ndim - 1, *range(x.ndim - 1), x.ndim)

    def _ungrouped(self, x: Array) -> Array:
        merged = x.transpose(*range(1, x.ndim - 1), 0, -1).reshape(*x.shape[1:-1], self.groups * x.shape[-1])
        return merged.transpose(_inverse(self.data_axes))

    def _filter_matrices(self, w: Array) -> Array:
        """For each group, a matrix with a row for each tap and input channel."""
        w = w.transpose(self.filter_axes)
        split = w.reshape(math.prod(w.shape[:-1]), self.groups, self.out_channels // self.groups)
        return np.ascontiguousarray(split.swapaxes(0, 1))


def _inverse(axes: tuple[int, ...]) -> list[int]:
    return list(map(axes.index, range(len(axes))))


def _arranged(sizes: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(sizes[axes.index(position)] for position in range(len(axes)))


def _axes(layout: str, before: str, after: str, rank: int) -> tuple[int, ...]:
    # The one spatial axis of a 1-D convolution goes by several letters.
    letters = layout.upper().translate(str.maketrans("HLD", "WWW")) if rank == 1 else layout.upper()
    wanted = before + "DHW"[-rank:] + after
    require(sorted(letters) == sorted(wanted), f"the format {layout!r} is no order of the letters {wanted}", "value")
    return tuple(map(letters.index, wanted))


def format_axes(rank: int, attributes: Mapping[str, Any]) -> tuple[Shape, Shape]:
    """The `data_axes` and `filter_axes` of a `Geometry`."""
    return _axes(attributes["data_format"], "N", "C", rank), _axes(attributes["filter_format"], "", "IO", rank)


def _per_axis(attributes: Mapping[str, Any], name: str, rank: int) -> Shape:
    given = attributes[name]
    values: Shape = given if isinstance(given, tuple) else (given,) * rank
    require(len(values) == rank and min(values) > 0, f"{name} is one positive number, or {rank} of them", "value")
    return values


def geometry(rank: int, input_shape: Shape, filter_shape: Shape, attributes: Mapping[str, Any]) -> Geometry:
    """From an op's attributes. `rank` counts the spatial axes."""
    require(len(input_shape) == len(filter_shape) == rank + 2, f"the input and the filter have {rank + 2} axes")
    require(min(*input_shape, *filter_shape) >= 0, "a size cannot be negative")
    data_axes, filter_axes = format_axes(rank, attributes)
    batch, *size, channels = (input_shape[axis] for axis in data_axes)
    *kernel, per_group, out_channels = (filter_shape[axis] for axis in filter_axes)
    groups = attributes["groups"]
    require(groups > 0 and out_channels % groups == 0, "groups must divide the output channels", "value")
    require(per_group * groups == channels, f"the input has {channels} channels; the filter takes {per_group * groups}")
    require(min(kernel) > 0, "the filter is empty")
    strides, dilations = _per_axis(attributes, "strides", rank), _per_axis(attributes, "dilations", rank)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations)]
    padding = attributes["padding"]
    if isinstance(padding, str):
        totals = [max((-(-n // s) - 1) * s + span - n, 0) for n, s, span in zip(size, strides, spans)]
        padding = tuple((total // 2, total - total // 2) if padding == "SAME" else (0, 0) for total in totals)
    require(len(padding) == rank and min(map(min, padding)) >= 0, f"padding is {rank} pairs, none negative", "value")
    out_size = tuple((n + sum(pads) - span) // s + 1 for n, pads, span, s in zip(size, padding, spans, strides))
    require(min(out_size) > 0, "the filter is larger than the padded input")
    sizes = tuple(size), tuple(kernel), out_size
    return Geometry(data_axes, filter_axes, batch, channels, out_channels, groups, *sizes, strides, dilations, padding)
