"""A model's file and its external data. Each process reads a file once, and keeps one copy of its weights."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, inliner, numpy_helper
from onnx.checker import ValidationError

from specrun.errors import LFS_CAUSE, LFS_POINTER, InvalidValueError
from specrun.importers.onnx.protos import Declared, declared, stored_tensors, stored_type
from specrun.numerics.formats import Array
from specrun.tensors.files import File
from specrun.tensors.tensor import TensorSpec

_KEPT_MODELS = 2


@dataclass(frozen=True)
class ModelFile:
    """Where a model lies. A cluster ships each `File`, so its data need not lie beside it there."""

    file: File
    data: tuple[tuple[str, File], ...] = ()
    """The files of external data, by the location that the model gives."""

    @property
    def contents(self) -> Contents:
        return _contents(self.file.path)

    @property
    def is_in_place(self) -> bool:
        """Whether a runtime that is given the path will find the external data."""
        return all(Path(self.file.path).parent / location == Path(file.path) for location, file in self.data)

    def initializer(self, name: str) -> Array:
        """Read-only, and not a copy."""
        contents = self.contents
        return contents.weights[name] if name in contents.weights else self.array(contents.initializers[name])

    def array(self, tensor: TensorProto) -> Array:
        """The values of a tensor that holds them itself, or that refers to external data."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return _decoded(tensor)
        type_, (location, offset, length) = stored_type(tensor), _extent(tensor)
        path = dict(self.data)[location].path
        data = np.asarray(np.memmap(path, np.uint8, "r", offset, (length,))) if length else np.empty(0, np.uint8)
        if type_.dtype.bits < 8 and type_.dtype.kind != "bool":
            return _decoded(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes()))
        return data.view(type_.dtype.numpy).reshape(type_.shape)


@dataclass(frozen=True)
class Weight:
    """The source of a tensor that is one of a model's initializers."""

    model: ModelFile
    name: str

    @property
    def path(self) -> str:
        return self.model.file.path

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        values = self.model.initializer(self.name)
        return values.copy() if tensor.put else values


class Contents:
    """A parsed model, with its weights taken out so that ONNX's passes need not copy them."""

    def __init__(self, data: bytes) -> None:
        model = ModelProto.FromString(data)
        if not model.HasField("graph") or not model.opset_import:
            raise DecodeError
        if model.graph.sparse_initializer:
            raise InvalidValueError("sparse initializers cannot be imported")
        self.weights: dict[str, Array] = {}
        for tensor in model.graph.initializer:
            if tensor.HasField("raw_data") and tensor.data_location != TensorProto.EXTERNAL:
                self.weights[tensor.name] = _decoded(tensor)
                tensor.ClearField("raw_data")
        # Protobuf frees what was cleared only with the whole message.
        self.original = ModelProto.FromString(model.SerializeToString())
        self.initializers = {tensor.name: tensor for tensor in self.original.graph.initializer}

    @cached_property
    def model(self) -> ModelProto:
        """With the model's own functions inlined, so that each of their nodes can be named."""
        try:
            return inliner.inline_local_functions(self.original, True) if self.original.functions else self.original
        except (RuntimeError, ValidationError) as error:
            raise InvalidValueError(f"the model's functions cannot be inlined: {error}") from None

    @cached_property
    def inputs(self) -> Mapping[str, Declared]:
        """Those that have no initializer to fall back on."""
        return {x.name: declared(x) for x in self.original.graph.input if x.name not in self.initializers}

    def tensors(self) -> Iterator[TensorProto]:
        yield from self.original.graph.initializer
        for nodes in (self.original.graph.node, *(function.node for function in self.original.functions)):
            yield from stored_tensors(nodes)


def open_model(path: Path) -> ModelFile:
    """Raises `InvalidValueError` if it is no model, or if its external data is missing or lies outside its folder."""
    ends: dict[str, int] = {}
    for tensor in _contents(str(path)).tensors():
        if tensor.data_location == TensorProto.EXTERNAL:
            location, offset, length = _extent(tensor)
            ends[location] = max(ends.get(location, 0), offset + length)
    return ModelFile(File(str(path)), tuple((name, _data_file(path, name, end)) for name, end in ends.items()))


def _contents(path: str) -> Contents:
    try:
        status = os.stat(path)
        return _read(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {error.strerror}") from None


@lru_cache(maxsize=_KEPT_MODELS)
def _read(path: str, modified: int, size: int) -> Contents:
    data = Path(path).read_bytes()
    if data.startswith(LFS_POINTER):
        raise InvalidValueError(f"cannot read {path}: {LFS_CAUSE}")
    try:
        return Contents(data)
    except DecodeError:
        is_pytorch = data.startswith((b"PK", b"\x80"))
        hint = "; write a PyTorch model as a spec with specrun.save_spec, or export it" if is_pytorch else ""
        raise InvalidValueError(f"{path} is no ONNX model, or it is truncated{hint}") from None


def _decoded(tensor: TensorProto) -> Array:
    type_ = stored_type(tensor)
    try:
        return numpy_helper.to_array(tensor)
    except ValueError:
        raise InvalidValueError(f"the data of the tensor {tensor.name} does not fit {type_}") from None


def _extent(tensor: TensorProto) -> tuple[str, int, int]:
    """The file, the first byte and the number of bytes of a tensor's external data."""
    entries, (dtype, _) = {entry.key: entry.value for entry in tensor.external_data}, (type_ := stored_type(tensor))
    length = type_.size if dtype.kind == "bool" else -(-type_.size * dtype.bits // 8)
    offset = entries.get("offset", "0")
    if "location" not in entries or not offset.isdecimal() or entries.get("length", str(length)) != str(length):
        raise InvalidValueError(f"the external data of {tensor.name} does not describe the {length:,} bytes of {type_}")
    return entries["location"], int(offset), length


def _data_file(model: Path, location: str, end: int) -> File:
    path = model.parent / location
    # A download cache keeps a model and its data side by side, and links to both from a second folder.
    folders = model.parent.resolve(), model.resolve().parent
    leaves = "\0" in location or Path(location).is_absolute() or ".." in Path(location).parts
    if leaves or not any(map(path.resolve().is_relative_to, folders)):
        raise InvalidValueError(f"the external data {location!r} lies outside the model's folder")
    if not path.is_file():
        raise InvalidValueError(f"the model's external data, {path}, is missing")
    with path.open("rb") as stream:
        if stream.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InvalidValueError(f"cannot read {path}: {LFS_CAUSE}")
    if (size := path.stat().st_size) < end:
        raise InvalidValueError(f"{path} is truncated: it has {size:,} bytes, and the model needs {end:,}")
    return File(str(path))
