"""A convolution and its gradients as one matrix product each, so that every result is one chain along K.

K runs over the filter's taps and, within each, the channels. For the filter's gradient it runs over the batch and
the output's positions. Padding takes part as zeros.
"""

import math
from collections.abc import Callable

import numpy as np

from specrun.backends.compiled import inverse
from specrun.errors import Unsupported
from specrun.numerics.formats import Array, Shape
from specrun.ops.windows import Geometry

_NOWHERE = -1
"""The position of the zero that `_gathered` appends."""
_MOST_ELEMENTS = 1 << 28


class Patches:
    def __init__(self, shape: Geometry, multiply: Callable[[Array, Array], Array]) -> None:
        self._shape, self._multiply = shape, multiply
        self._taps, self._outputs = math.prod(shape.kernel), math.prod(shape.out_size)
        self._group_in, self._group_out = shape.in_channels // shape.groups, shape.out_channels // shape.groups
        self.terms = {
            "forward": self._taps * self._group_in,
            "backprop_input": self._taps * self._group_out,
            "backprop_filter": shape.batch * self._outputs,
        }

    def forward(self, x: Array, w: Array) -> Array:
        filters = self._filters(w).reshape(self._shape.groups, self.terms["forward"], self._group_out)
        return self._image(self._multiply(self._gathered(x, self._inputs_met()), filters), self._shape.out_size)

    def backprop_input(self, w: Array, grad: Array) -> Array:
        self._require_room(math.prod(self._shape.size), self._shape.out_channels)
        outputs_met = np.full((math.prod(self._shape.size) + 1, self._taps), _NOWHERE)
        outputs_met[self._inputs_met(), np.arange(self._taps)] = np.arange(self._outputs)[:, None]
        filters = self._filters(w).mT.reshape(self._shape.groups, self.terms["backprop_input"], self._group_in)
        return self._image(self._multiply(self._gathered(grad, outputs_met[:_NOWHERE]), filters), self._shape.size)

    def backprop_filter(self, x: Array, grad: Array) -> Array:
        shape, rows = self._shape, self._gathered(grad, np.arange(self._outputs)[:, None])
        filters = self._multiply(self._gathered(x, self._inputs_met()).mT, rows).swapaxes(0, 1)
        return filters.reshape(*shape.kernel, self._group_in, shape.out_channels).transpose(inverse(shape.filter_axes))

    def _require_room(self, positions: int, channels: int) -> None:
        if self._shape.batch * positions * self._taps * channels > _MOST_ELEMENTS:
            raise Unsupported("the convolution is too large to simulate, since its patches are held whole")

    def _inputs_met(self) -> Array:
        """For each position of the output and each tap, a flat position of the input."""
        shape = self._shape
        self._require_room(self._outputs, shape.in_channels)
        positions = np.pad(np.arange(math.prod(shape.size)).reshape(shape.size) + 1, shape.padding) + _NOWHERE
        corners = np.indices(shape.out_size).reshape(-1, self._outputs, 1) * np.reshape(shape.strides, (-1, 1, 1))
        offsets = np.indices(shape.kernel).reshape(-1, 1, self._taps) * np.reshape(shape.dilations, (-1, 1, 1))
        return np.asarray(positions[*(corners + offsets)])

    def _gathered(self, image: Array, met: Array) -> Array:
        """A matrix to a group: its rows are the batch and the rows of `met`; its columns, theirs and the channels."""
        shape, image = self._shape, image.transpose(self._shape.data_axes)
        channels = image.shape[-1] // shape.groups
        flat = image.reshape(shape.batch, math.prod(image.shape[1:-1]), shape.groups, channels)
        padded = np.pad(np.moveaxis(flat, 2, 0), ((0, 0), (0, 0), (0, 1), (0, 0)))
        return padded.take(met, 2).reshape(shape.groups, shape.batch * len(met), met.shape[1] * channels)

    def _filters(self, w: Array) -> Array:
        """With the axes group, tap, input and output."""
        split = w.transpose(self._shape.filter_axes).reshape(
            self._taps, self._group_in, self._shape.groups, self._group_out
        )
        return np.moveaxis(split, 2, 0)

    def _image(self, rows: Array, size: Shape) -> Array:
        merged = rows.swapaxes(0, 1).reshape(self._shape.batch, *size, len(rows) * rows.shape[-1])
        return merged.transpose(inverse(self._shape.data_axes))
