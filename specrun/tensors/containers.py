"""The layouts of `.npy`, `.npz` and `.safetensors` files. Nothing is ever unpickled."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from specrun.errors import LFS_CAUSE, LFS_POINTER, InvalidValueError, did_you_mean
from specrun.numerics.formats import DTYPES, Array, dtype_named

_SAFETENSORS_NAMES = {
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"},
    **{"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "C64": "complex64"},
    **{"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"},
}
_LONGEST_HEADER = 100_000_000
"""The limit of the safetensors format."""
_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"


class Stored(NamedTuple):
    """One tensor in a file that is open at its first byte."""

    stream: IO[bytes]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool = False
    packed_bits: int | None = None
    """The width of elements that share bytes."""

    @property
    def length(self) -> int:
        """How many bytes it takes up in the file."""
        return math.ceil(math.prod(self.shape) * (self.packed_bits or 8 * self.dtype.itemsize) / 8)

    def read(self) -> Array:
        """Its elements, read-only."""
        data = np.frombuffer(self.stream.read(self.length), np.uint8)
        if width := self.packed_bits:
            # The first element lies in the lowest bits.
            bits = np.unpackbits(data, count=math.prod(self.shape) * width, bitorder="little")
            data = np.packbits(bits.reshape(-1, width), axis=1, bitorder="little")
        return data.view(self.dtype).reshape(self.shape, order="F" if self.is_fortran else "C")


@contextmanager
def opened(path: str, key: str | None) -> Iterator[Stored]:
    """Only the header is read. Raises `InvalidValueError` with what is wrong with the file."""
    with _reading(path) as (stream, start, size):
        if path.lower().endswith(".safetensors"):
            yield _from_safetensors(stream, size, path, key)
        elif path.lower().endswith(".npz"):
            with _archive(stream, start) as archive:
                name = _chosen((name.removesuffix(".npy") for name in archive.namelist()), path, key) + ".npy"
                with archive.open(name) as member:
                    yield _from_npy(member, archive.getinfo(name).file_size)
        else:
            yield _from_npy(stream, size)


def keys_in(path: str) -> list[str]:
    """The names of a file's tensors. That of a `.npy` file has none."""
    with _reading(path) as (stream, start, size):
        if path.lower().endswith(".safetensors"):
            return list(_safetensors_header(stream, size))
        if path.lower().endswith(".npz"):
            with _archive(stream, start) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        return []


@contextmanager
def _reading(path: str) -> Iterator[tuple[IO[bytes], bytes, int]]:
    """The open file, its first bytes and its size."""
    try:
        with open(path, "rb") as stream:
            start, size = stream.peek(len(LFS_POINTER)), Path(path).stat().st_size
            if not start:
                raise ValueError("the file is empty")
            if start.startswith(LFS_POINTER):
                raise ValueError(LFS_CAUSE)
            yield stream, start, size
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _chosen(keys: Iterable[str], path: str, key: str | None) -> str:
    keys = list(keys)
    if key is None and len(keys) == 1:
        return keys[0]
    if key not in keys:
        lack = "needs a key, as FILE:KEY" if key is None else f"has no {key!r}"
        raise InvalidValueError(f"{path} {lack}{did_you_mean(key or '', keys)}")
    return key


def _require(needed: int, size: int) -> None:
    if size < needed:
        raise ValueError(f"the file is truncated: it has {size:,} bytes, and needs at least {needed:,}")


def _archive(stream: IO[bytes], start: bytes) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except zipfile.BadZipFile:
        is_cut = start.startswith(_ZIP_MAGIC)
        raise ValueError("the file is truncated: its index is missing" if is_cut else "it is no .npz file") from None


def _from_npy(stream: IO[bytes], size: int) -> Stored:
    """The header is the magic, two bytes of version, its length, and a Python literal."""
    start = stream.read(len(_NPY_MAGIC) + 2)
    if not _NPY_MAGIC.startswith(start[: len(_NPY_MAGIC)]):
        raise ValueError("it is no .npy file; save the tensor with numpy.save, numpy.savez or safetensors")
    is_first_version = start.endswith(b"\1\0")
    length = stream.read(2 if is_first_version else 4)
    _require(len(_NPY_MAGIC) + 4 + int.from_bytes(length, "little"), size)
    header = stream.read(int.from_bytes(length, "little"))
    formats: Any = np.lib.format
    read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
    # NumPy writes float8_e5m2 as <f1, which it then cannot read.
    shape, is_fortran, dtype = read(io.BytesIO(length + header.replace(b"'<f1'", b"'|u1'")))
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, not numbers")
    stored = Stored(stream, DTYPES["float8_e5m2"].numpy if b"'<f1'" in header else dtype, shape, is_fortran)
    _require(stream.tell() + stored.length, size)
    return stored


def _safetensors_header(stream: IO[bytes], size: int) -> dict[str, Any]:
    """The entry of each tensor. The stream is left at the first byte of the data."""
    length = int.from_bytes(stream.read(8), "little")
    if length > _LONGEST_HEADER:
        raise ValueError("it is no .safetensors file")
    _require(8 + length, size)
    header = json.loads(stream.read(length))
    return {name: header[name] for name in header if name != "__metadata__"}


def _from_safetensors(stream: IO[bytes], size: int, path: str, key: str | None) -> Stored:
    # The safetensors package gives NumPy neither bfloat16 nor float8 without reading the whole file.
    header = _safetensors_header(stream, size)
    entry, data = header[_chosen(header, path, key)], stream.tell()
    dtype, (first, last) = dtype_named(_SAFETENSORS_NAMES.get(entry["dtype"], entry["dtype"])), entry["data_offsets"]
    is_packed = dtype.kind == "float" and dtype.bits < 8
    stored = Stored(stream, dtype.numpy, tuple(entry["shape"]), packed_bits=dtype.bits if is_packed else None)
    if first < 0 or last - first != stored.length:
        raise ValueError(f"its header gives {last - first:,} bytes to a tensor of {stored.length:,}")
    _require(data + last, size)
    stream.seek(data + first)
    return stored
