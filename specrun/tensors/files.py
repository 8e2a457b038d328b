"""Tensors from `.npy`, `.npz` and `.safetensors` files. Nothing is ever unpickled."""

import json
import math
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from specrun.errors import InvalidValueError, did_you_mean
from specrun.numerics.convert import narrow, widen
from specrun.numerics.estimate import Origin
from specrun.numerics.formats import DTYPES, Array, DType, dtype_named, dtype_of
from specrun.ops.conversion import integer_to_float
from specrun.tensors.tensor import TensorSpec

_SAFETENSORS_NAMES = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"}


@dataclass(frozen=True)
class File:
    path: str
    key: str | None = None
    origin: Origin = "other"

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        """Unsigned integers or raw bytes as wide as a float dtype are its bit patterns; other numbers are rounded."""
        array, dtype = self._open(header_only=False), tensor.dtype
        array = np.array(array, array.dtype.newbyteorder("=") if array.dtype.kind in "iufc" else None, order="C")
        if array.dtype == dtype.numpy or _holds_bits(array.dtype, dtype):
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
        array = self._open(header_only=True)
        if array.dtype.kind == "c" and dtype.kind != "complex":
            raise InvalidValueError(f"{self.path} holds complex numbers, which {dtype} cannot hold")
        if not _holds_bits(array.dtype, dtype) and array.dtype != dtype.numpy:
            dtype_of(np.empty(0, array.dtype.newbyteorder("=") if array.dtype.kind in "iufc" else array.dtype))
        return array.shape

    def _open(self, *, header_only: bool) -> Array:
        try:
            if self.path.endswith(".safetensors"):
                return self._from_safetensors()
            if self.path.endswith(".npz"):
                return self._from_archive(header_only)
            return np.lib.format.open_memmap(self.path, mode="r")  # type: ignore[no-any-return, no-untyped-call, unused-ignore]
        except (OSError, ValueError, KeyError, TypeError, EOFError, AttributeError, zipfile.BadZipFile) as error:
            raise InvalidValueError(f"cannot read {self.path}: {getattr(error, 'strerror', None) or error}") from None

    def _chosen(self, keys: Iterable[str]) -> str:
        keys = list(keys)
        if self.key is None and len(keys) == 1:
            return keys[0]
        if self.key not in keys:
            lack = "needs a key, as FILE:KEY" if self.key is None else f"has no {self.key!r}"
            raise InvalidValueError(f"{self.path} {lack}{did_you_mean(self.key or '', keys)}")
        return self.key

    def _from_archive(self, header_only: bool) -> Array:
        formats: Any = np.lib.format
        with zipfile.ZipFile(self.path) as archive:
            key = self._chosen(name.removesuffix(".npy") for name in archive.namelist())
            with archive.open(f"{key}.npy") as member:
                if not header_only:
                    return np.asarray(formats.read_array(member, allow_pickle=False))
                is_first_version = formats.read_magic(member) == (1, 0)
                read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
                shape, _, stored = read(member)
                return np.broadcast_to(np.zeros((), stored), shape)

    def _from_safetensors(self) -> Array:
        # The safetensors package gives NumPy neither bfloat16 nor float8 without reading the whole file.
        raw = np.memmap(self.path, np.uint8, "r")
        start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        header = json.loads(raw[8 : min(start, 100_000_000)].tobytes())
        entry = header[self._chosen(key for key in header if key != "__metadata__")]
        stored = dtype_named(_SAFETENSORS_NAMES.get(entry["dtype"], entry["dtype"])).numpy
        count, offset = math.prod(entry["shape"]), start + entry["data_offsets"][0]
        return np.frombuffer(raw, stored, count, offset).reshape(entry["shape"])


def _holds_bits(stored: np.dtype[Any], dtype: DType) -> bool:
    is_raw = stored.kind == "V" and stored.names is None and all(stored != known.numpy for known in DTYPES.values())
    return stored.itemsize == dtype.numpy.itemsize and (is_raw or (stored.kind == "u" and dtype.kind == "float"))
