"""The description of a tensor, and the values that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from specrun.numerics.convert import flip_sign, widen
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array, DType, Shape, TensorType, dtype_of
from specrun.tensors.layouts import Layout, Storage, store

_MOST_CACHED_ELEMENTS = 1 << 14


class Source(Protocol):
    """Sources are frozen and hashable, and equal only if they give the same bits."""

    def __hash__(self) -> int: ...

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        """A new stored array with as many elements as the tensor's `source_shape`."""


class TensorSpec(NamedTuple):
    name: str
    dtype: DType
    source_shape: Shape
    source: Source
    put: tuple[tuple[int, bytes], ...] = ()
    """Flat indices, and the stored bytes of their values."""
    both_signs: bool = False
    layout: Layout = "contiguous"
    constant: bool = False
    dynamic: tuple[int, ...] = ()
    in_place: bool = False
    """A user's kernel that is given this input may overwrite it with a result."""
    scalar: bool = False
    """A compiler that takes Python numbers is given one, in place of an array without axes."""

    @property
    def type(self) -> TensorType:
        if not self.both_signs:
            return TensorType(self.dtype, self.source_shape)
        first, *rest = self.source_shape or (1,)
        return TensorType(self.dtype, (2 * first, *rest))


@dataclass(frozen=True, eq=False)
class Tensor:
    """The values of one input, and how a backend is to hold them."""

    name: str
    values: Array
    """Read-only, in the tensor's own dtype."""
    layout: Layout = "contiguous"
    constant: bool = False
    dynamic: tuple[int, ...] = ()
    in_place: bool = False
    scalar: bool = False

    @cached_property
    def type(self) -> TensorType:
        return TensorType(dtype_of(self.values), self.values.shape)

    @cached_property
    def wide(self) -> Array:
        # A backend may be the first to ask, and the oracle is then given the same array.
        with own_arithmetic():
            return widen(self.values)

    def estimate(self) -> Estimate:
        return Estimate.exactly(self.type.dtype, self.wide)

    def stored(self) -> Storage:
        """A new, writable copy in the tensor's layout."""
        return store(self.values, self.layout)

    def holding(self, values: Array) -> Tensor:
        return replace(self, values=values)


def build(spec: TensorSpec, seed: int) -> Tensor:
    """Small tensors recur across the cases of a matrix, and are shared."""
    return (_build_shared if spec.type.size <= _MOST_CACHED_ELEMENTS and _is_stable(spec) else _build)(spec, seed)


def _is_stable(spec: TensorSpec) -> bool:
    return not hasattr(spec.source, "path")


def _build(spec: TensorSpec, seed: int) -> Tensor:
    with np.errstate(all="ignore"):
        flat = spec.source.generate(spec, seed).reshape(-1)
        for index, data in spec.put:
            flat[index] = np.frombuffer(data, spec.dtype.numpy)[0]
        values = (np.concatenate([flat, flip_sign(flat)]) if spec.both_signs else flat).reshape(spec.type.shape)
    values.flags.writeable = False
    return Tensor(spec.name, values, spec.layout, spec.constant, spec.dynamic, spec.in_place, spec.scalar)


_build_shared: Callable[[TensorSpec, int], Tensor] = lru_cache(maxsize=512)(_build)
