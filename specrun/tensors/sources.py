"""The sources that need no more than a formula: literal values, `arange` and `linspace`."""

import math
from dataclasses import dataclass

import numpy as np

from specrun.numerics.convert import narrow
from specrun.numerics.exact import Real, to_float
from specrun.numerics.formats import Array
from specrun.tensors.tensor import TensorSpec


@dataclass(frozen=True)
class Literal:
    """The stored bytes of every element, or of one that fills the shape."""

    data: bytes
    fills: bool = False

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        elements = np.frombuffer(self.data, tensor.dtype.numpy)
        return np.repeat(elements, math.prod(tensor.source_shape) if self.fills else 1)


@dataclass(frozen=True)
class Arange:
    start: Real
    step: Real

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        count, dtype = math.prod(tensor.source_shape), tensor.dtype
        if dtype.inexact:
            return narrow((to_float(self.start) + np.arange(count) * to_float(self.step)).astype(dtype.wide), dtype)
        start, step = (np.uint64(int(number) % 2**64) for number in (self.start, self.step))
        return narrow((start + np.arange(count, dtype=np.uint64) * step).astype(dtype.wide), dtype)


@dataclass(frozen=True)
class Linspace:
    start: float
    stop: float

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        wide = np.linspace(self.start, self.stop, math.prod(tensor.source_shape), dtype=tensor.dtype.wide)
        return narrow(wide, tensor.dtype)
