"""A model that is run without a spec: inputs are drawn for it, and the spec is written."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specrun.errors import InvalidValueError, Problem, SpecError, UsageError, did_you_mean
from specrun.numerics.formats import BOOL, TensorType
from specrun.spec.case import Case
from specrun.spec.document import FORMAT_VERSION
from specrun.spec.loader import load_bytes
from specrun.spec.models import require_onnx
from specrun.spec.printing import flow_yaml, quoted
from specrun.spec.tensors import FILE_AND_KEY
from specrun.tensors.containers import keys_in
from specrun.tensors.files import File
from specrun.tensors.sources import Literal
from specrun.tensors.tensor import TensorSpec

if TYPE_CHECKING:
    from specrun.importers.onnx import ModelFile
    from specrun.importers.onnx.protos import Declared

_BATCH, _LENGTH, _IMAGE_SIDE, _COLOURS = 2, 24, 64, 3
"""The free sizes that no option sets."""
_COUNTS = [1, 4]
"""The range of an integer that indexes nothing. It may be a length, so it is neither zero nor large."""


def load_model(file: Path, shown: str, sizes: Sequence[str] = (), data: Sequence[str] = ()) -> list[Case]:
    """The one case of a model. `sizes` and `data` are the texts of `--size` and `--input`."""
    try:
        require_onnx()
        return load_bytes(_spec_text(file, _read_sizes(sizes), data).encode(), file.absolute(), shown)
    except InvalidValueError as error:
        raise SpecError([Problem(shown, 1, 1, str(error))]) from None
    except SpecError as error:
        raise SpecError(problem._replace(line=1, column=1) for problem in error.problems) from None


def _read_sizes(texts: Sequence[str]) -> dict[str, int]:
    pairs = [text.rpartition("=")[::2] for text in texts]
    for text, (name, size) in zip(texts, pairs):
        if not name.strip() or not size.strip().isdecimal():
            raise UsageError(f"--size takes NAME=N, such as batch_size=4, not {text!r}")
    return {name.strip(): int(size) for name, size in pairs}


def _spec_text(file: Path, sizes: dict[str, int], data: Sequence[str]) -> str:
    from specrun.importers.onnx import open_model

    model = open_model(file.absolute())
    declared = model.contents.inputs
    files = _data_files(data, declared)
    types = _input_types(declared, sizes, files)
    lengths, constants = _uses(model, types, files)
    lines = [f"specrun: {FORMAT_VERSION}", "tests:", "  - name: model", f"    model: {flow_yaml(file.name)}"]
    lines.append("    inputs:" if types else "    inputs: {}")
    for name, type_ in types.items():
        source = (
            {"file": ":".join(filter(None, (files[name].path, files[name].key)))}
            if name in files
            else _drawn(name, type_, lengths.get(name))
        )
        tensor = {"dtype": type_.dtype.name, "shape": type_.shape, **source, "constant": name in constants or None}
        lines.append(f"      {quoted(name)}: {flow_yaml(tensor)}")
    return "\n".join(lines)


def _data_files(texts: Sequence[str], declared: Mapping[str, Declared]) -> dict[str, File]:
    """`NAME=FILE` is for one input. A bare file is for the only input, or for those that its keys name."""
    files = {}
    for text in texts:
        name = next((name for name in declared if text.startswith(f"{name}=")), None)
        match = FILE_AND_KEY.fullmatch(text if name is None else text.removeprefix(f"{name}="))
        if not match:
            raise UsageError(f"--input takes a .npy, .npz or .safetensors file, as FILE or NAME=FILE, not {text!r}")
        path, key = Path(match[1]).expanduser().absolute(), match[2]
        if name is None and "=" in match[1] and not path.exists():
            unknown = text.partition("=")[0]
            raise UsageError(f"the model has no input {unknown!r}{did_you_mean(unknown, declared)}")
        keys = [key] if key else keys_in(str(path))
        if name is not None:
            files[name] = File(str(path), key or (name if name in keys else None))
        elif len(declared) == 1 and len(keys) <= 1:
            files[next(iter(declared))] = File(str(path), key)
        elif not keys:
            raise UsageError(f"say which input {text} is for, as NAME={text}; the model has {', '.join(declared)}")
        elif strays := [key for key in keys if key not in declared]:
            raise UsageError(f"{text} holds {strays[0]!r}, which is no input{did_you_mean(strays[0], declared)}")
        else:
            files |= {key: File(str(path), key) for key in keys}
    return files


def _input_types(
    declared: Mapping[str, Declared], chosen: Mapping[str, int], files: Mapping[str, File]
) -> dict[str, TensorType]:
    """A free size comes from an option, from a data file with a size of that name, or else is a default."""
    shapes = {name: file.shape(declared[name].dtype) for name, file in files.items()}
    if unranked := [name for name, (_, shape) in declared.items() if shape is None and name not in shapes]:
        raise UsageError(f"the model states no shape for {unranked[0]}; give it data, as --input {unranked[0]}=FILE")
    # A free size without a name goes by its input and axis.
    axes = {
        name: [f"{name}.{axis}" if size == "" else size for axis, size in enumerate(shape or ())]
        for name, (_, shape) in declared.items()
    }
    free = dict.fromkeys(
        term for sizes in axes.values() for x in sizes if isinstance(x, str) for term in (x, *_terms(x))
    )
    if unknown := [name for name in chosen if name not in free]:
        raise UsageError(f"the model has no free size {unknown[0]!r}{did_you_mean(unknown[0], free)}")
    sizes = dict(chosen)
    for name, shape in shapes.items():
        for label, size in zip(axes[name], shape):
            if isinstance(label, str) and sizes.setdefault(label, size) != size and label in chosen:
                raise UsageError(f"{label} is {size} in the data for {name}, not {chosen[label]}")

    def size_of(label: int | str, axis: int, rank: int) -> int:
        if isinstance(label, int) or label.isdecimal():
            return int(label)
        if label not in sizes and len(terms := _terms(label)) > 1:
            return sum(size_of(term, -1, rank) for term in terms)
        return sizes.setdefault(label, _default_size(label.lower(), axis, rank))

    for name, labels in axes.items():
        if name not in shapes:
            shapes[name] = tuple(size_of(label, axis, len(labels)) for axis, label in enumerate(labels))
    return {name: TensorType(dtype, shapes[name]) for name, (dtype, _) in declared.items()}


def _terms(label: str) -> list[str]:
    """Exporters write sums, such as `past_sequence_length + sequence_length`."""
    return [term.strip() for term in label.split("+")]


def _default_size(label: str, axis: int, rank: int) -> int:
    if "batch" in label or (axis == 0 and rank > 1 and "seq" not in label):
        return _BATCH
    if "channel" in label:
        return _COLOURS
    return _IMAGE_SIDE if "height" in label or "width" in label else _LENGTH


def _uses(
    model: ModelFile, types: Mapping[str, TensorType], files: Mapping[str, File]
) -> tuple[dict[str, int], set[str]]:
    """From a trial import: how many places each input can index, and the inputs that have to be constant."""
    from specrun.importers.onnx import NotConstantError, import_model, index_lengths

    constants: set[str] = set()
    while True:
        specs = [
            TensorSpec(name, *type_, files.get(name, Literal(b"")), constant=name in constants)
            for name, type_ in types.items()
        ]
        try:
            return index_lengths(import_model(model, specs).program()), constants
        except NotConstantError as error:
            if drawn := [name for name in error.names if name not in files]:
                options = " ".join(f"--input {name}=FILE" for name in drawn)
                raise UsageError(f"a shape in the model depends on the values of an input; give {options}") from None
            constants.update(error.names)


def _drawn(name: str, type_: TensorType, length: int | None) -> dict[str, Any]:
    dtype = type_.dtype
    if "mask" in name.lower():
        # The end of the last row is padding, as in a real batch.
        padding = math.prod(type_.shape[-1:]) // 4 if type_.size else 0
        return {"fill": 1, "put": {-1 - place: 0 for place in range(padding)} or None}
    if length is not None:
        return {"random": {"integers": [0, length - 1]}}
    if dtype.inexact:
        return {"random": {"normal": [0, 1]}}
    return {"random": {"integers": dtype.limits if dtype is BOOL or dtype.bits <= 8 else _COUNTS}}
