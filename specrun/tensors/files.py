"""Tensors from files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from specrun.errors import InvalidValueError
from specrun.numerics.convert import narrow, widen
from specrun.numerics.formats import DTYPES, Array, DType, dtype_of
from specrun.ops.conversion import integer_to_float
from specrun.tensors.containers import opened
from specrun.tensors.tensor import TensorSpec


@dataclass(frozen=True)
class File:
    """The source `file`. Its `key` names one tensor of several."""

    path: str
    key: str | None = None

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        """Unsigned integers or raw bytes as wide as a float dtype are its bit patterns; other numbers are rounded."""
        with opened(self.path, self.key) as file:
            array, dtype = file.read(), tensor.dtype
        array = np.array(array, array.dtype.newbyteorder("=") if array.dtype.kind in "iufc" else None, order="C")
        if array.dtype == dtype.numpy or _holds_bits(array.dtype, dtype):
            if dtype.kind == "float" and dtype.bits < 8 and (array.view(np.uint8) >> dtype.bits).any():
                raise InvalidValueError(f"{self.path} holds patterns of more than the {dtype.bits} bits of {dtype}")
            return array.view(dtype.numpy)
        wide = widen(array)
        if dtype.inexact:
            reals = wide if wide.dtype.kind in "fc" else integer_to_float(wide, dtype)
            return narrow(reals.astype(dtype.wide, copy=False), dtype)
        stored = narrow(wide.astype(dtype.wide), dtype)
        if (widen(stored) != wide).any():
            raise InvalidValueError(f"{self.path} holds values that {dtype} cannot hold")
        return stored

    def shape(self, dtype: DType) -> tuple[int, ...]:
        """From the header alone, which must describe numbers that the dtype can take."""
        with opened(self.path, self.key) as file:
            stored = file.dtype
        if stored.kind == "c" and dtype.kind != "complex":
            raise InvalidValueError(f"{self.path} holds complex numbers, which {dtype} cannot hold")
        if _is_raw(stored) and not _holds_bits(stored, dtype):
            saved = {1: "most types of 8 bits or fewer", 2: "bfloat16"}.get(stored.itemsize, "a type that it lacks")
            raise InvalidValueError(
                f"{self.path} holds raw {stored.itemsize}-byte values, which is how NumPy saves {saved} and never "
                f"{dtype}; give the dtype that it was saved from, and cast in compute"
            )
        if not _holds_bits(stored, dtype) and stored != dtype.numpy:
            dtype_of(np.empty(0, stored.newbyteorder("=") if stored.kind in "iufc" else stored))
        return file.shape


def _is_raw(stored: np.dtype[Any]) -> bool:
    return stored.kind == "V" and stored.names is None and all(stored != known.numpy for known in DTYPES.values())


def _holds_bits(stored: np.dtype[Any], dtype: DType) -> bool:
    """Raw bytes can come only from a dtype that NumPy has no name for."""
    fits = dtype.numpy.kind == "V" if _is_raw(stored) else stored.kind == "u" and dtype.kind == "float"
    return fits and stored.itemsize == dtype.numpy.itemsize
