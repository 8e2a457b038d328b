"""The geometry of a convolution, and its three products on arrays."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from specrun.numerics.formats import Array, Shape
from specrun.ops.base import require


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
        x, w = self._padded(self._grouped(x)), self._grouped_filter(w)
        total = np.zeros((self.groups, self._positions, w.shape[-1]), np.result_type(x, w))
        for tap, window in self._windows():
            total += self._rows(x[window]) @ w[tap]
        return self._ungrouped(total.reshape(self.groups, self.batch, *self.out_size, w.shape[-1]))

    def backprop_input(self, w: Array, grad: Array) -> Array:
        grad, w = self._rows(self._grouped(grad)), self._grouped_filter(w)
        padded = [size + sum(pads) for size, pads in zip(self.size, self.padding)]
        total = np.zeros((self.groups, self.batch, *padded, w.shape[-2]), np.result_type(grad, w))
        for tap, window in self._windows():
            total[window] += (grad @ w[tap].mT).reshape(total[window].shape)
        return self._ungrouped(total[:, :, *(slice(low, low + n) for n, (low, _) in zip(self.size, self.padding))])

    def backprop_filter(self, x: Array, grad: Array) -> Array:
        x, grad = self._padded(self._grouped(x)), self._rows(self._grouped(grad))
        taps = np.stack([self._rows(x[window]).mT @ grad for _, window in self._windows()])
        merged = taps.swapaxes(1, 2).reshape(*self.kernel, x.shape[-1], self.out_channels)
        return merged.transpose(np.argsort(self.filter_axes))

    @property
    def _positions(self) -> int:
        return self.batch * math.prod(self.out_size)

    def _windows(self) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """Each tap of the filter, and the elements of the grouped, padded input that it meets."""
        for tap in itertools.product(*map(range, self.kernel)):
            spans = zip(tap, self.dilations, self.strides, self.out_size)
            yield tap, (slice(None), slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in spans))

    def _rows(self, grouped: Array) -> Array:
        return grouped.reshape(self.groups, self._positions, grouped.shape[-1])

    def _grouped(self, x: Array) -> Array:
        """To the axes group, batch, space and channel."""
        x = x.transpose(self.data_axes)
        return np.moveaxis(x.reshape(*x.shape[:-1], self.groups, x.shape[-1] // self.groups), -2, 0)

    def _ungrouped(self, x: Array) -> Array:
        merged = np.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], self.groups * x.shape[-1])
        return merged.transpose(np.argsort(self.data_axes))

    def _grouped_filter(self, w: Array) -> Array:
        """To the axes space, group, input and output."""
        w = w.transpose(self.filter_axes)
        split = w.reshape(*w.shape[:-1], self.groups, self.out_channels // self.groups)
        return np.ascontiguousarray(split.swapaxes(-3, -2))

    def _padded(self, x: Array) -> Array:
        return np.pad(x, ((0, 0), (0, 0), *self.padding, (0, 0))) if any(map(any, self.padding)) else x


def _arranged(sizes: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(sizes[axes.index(position)] for position in range(len(axes)))


def _axes(layout: str, before: str, after: str, rank: int) -> tuple[int, ...]:
    # The one spatial axis of a 1-D convolution goes by several letters.
    letters = layout.upper().translate(str.maketrans("HLD", "WWW")) if rank == 1 else layout.upper()
    wanted = before + "DHW"[-rank:] + after
    require(sorted(letters) == sorted(wanted), f"the format {layout!r} is no order of the letters {wanted}", "value")
    return tuple(map(letters.index, wanted))


def _per_axis(attributes: Mapping[str, Any], name: str, rank: int) -> Shape:
    given = attributes[name]
    values: Shape = given if isinstance(given, tuple) else (given,) * rank
    require(len(values) == rank and min(values) > 0, f"{name} is one positive number, or {rank} of them", "value")
    return values


def geometry(rank: int, input_shape: Shape, filter_shape: Shape, attributes: Mapping[str, Any]) -> Geometry:
    """From an op's attributes. `rank` counts the spatial axes."""
    require(len(input_shape) == len(filter_shape) == rank + 2, f"the input and the filter have {rank + 2} axes")
    require(min(*input_shape, *filter_shape) >= 0, "a size cannot be negative")
    data_axes = _axes(attributes["data_format"], "N", "C", rank)
    filter_axes = _axes(attributes["filter_format"], "", "IO", rank)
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
