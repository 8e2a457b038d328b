"""An imported model: its program, and the way back from a program to the user's own file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from specrun.errors import InvalidValueError, RejectedError, Unsupported, did_you_mean
from specrun.importers.onnx.cutting import cut, typed_only
from specrun.importers.onnx.file import ModelFile
from specrun.importers.onnx.graphs import GraphWriter
from specrun.importers.onnx.protos import declared, dtype_from
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.formats import Array, TensorType
from specrun.ops.symbol import Symbol
from specrun.program.builder import Builder
from specrun.program.graph import Program
from specrun.tensors.sources import Literal
from specrun.tensors.spelling import patterns_of
from specrun.tensors.tensor import TensorSpec, build

_LARGEST_MESSAGE = 2**31 - 2**26
"""Protobuf writes no more than 2 GiB. This leaves room for the nodes."""


@dataclass(frozen=True)
class OnnxModel:
    """The `Model` of a program. Its methods are documented there."""

    file: ModelFile
    given: tuple[TensorSpec, ...] = field(hash=False)
    """The inputs that it was imported for."""
    held: Mapping[str, TensorSpec] = field(hash=False)
    """The inputs of the program that come from the file."""
    decisive: frozenset[str] = field(hash=False)
    """The inputs whose values are written into the steps, as shapes and settings."""
    types: Mapping[str, TensorType] = field(hash=False)
    """Of the tensors that a node reads only for their shape or dtype."""

    @property
    def path(self) -> str:
        return self.file.file.path

    def holds(self, name: str) -> bool:
        return name in self.held

    def file_for(self, program: Program, constants: Mapping[str, Array], path: Path) -> Path:
        contents = self.file.contents
        if (
            program.output_names == tuple(x.name for x in contents.original.graph.output)
            and set(program.input_names) - constants.keys() == contents.inputs.keys()
            and all(self._has(self.held.get(name), x) for name, x in constants.items())
            and self.file.is_in_place
        ):
            return Path(self.path)
        self.save(program, constants, path)
        return path

    def save(self, program: Program, constants: Mapping[str, Array], path: Path) -> None:
        changed = {name: x for name, x in constants.items() if not self._has(self.held.get(name), x)}
        inputs = {name: x for name, x in zip(program.input_names, program.input_types) if name not in constants}
        given = {spec.name: spec for spec in self.given}
        for name in self.decisive.intersection([*changed, *inputs]):
            if name in inputs or not self._has(given.get(name), changed[name]):
                raise Unsupported(f"{name} decides a shape in the model, so it cannot change")
        fixed = {name: build(given[name], 0).values for name in self.decisive if name in given}
        types = {**self.types, **{spec.name: spec.type for spec in self.given}}
        outputs = dict(zip(program.output_names, program.output_types, strict=True))
        model = cut(self.file, inputs, fixed | changed, outputs, types)
        is_large = sum(x.size * x.dtype.itemsize for x in program.input_types) > _LARGEST_MESSAGE
        onnx.save_model(model, path, "protobuf", save_as_external_data=is_large, location=f"{path.name}.data")

    def _has(self, spec: TensorSpec | None, values: Array) -> bool:
        if spec is None or spec.type.shape != values.shape or spec.dtype.numpy != values.dtype:
            return False
        own = build(spec, 0).values
        is_same = own.__array_interface__ == values.__array_interface__
        return is_same or np.array_equal(patterns_of(own), patterns_of(values))

    def retyped(self, program: Program, types: Sequence[TensorType]) -> Program:
        wanted = dict(zip(program.input_names, types, strict=True))
        changed = {name for name, before in zip(program.input_names, program.input_types) if wanted[name] != before}
        if not changed <= {spec.name for spec in self.given} - self.decisive:
            raise RejectedError("shape", "only the inputs of a model can change their shapes")
        given = [
            TensorSpec(x.name, *wanted[x.name], x.source, constant=x.constant) if x.name in changed else x
            for x in self.given
        ]
        try:
            imported = import_model(self.file, given)
        except InvalidValueError as error:
            raise RejectedError("shape", str(error)) from None
        other = imported.program(program.output_names)
        held = [name for name in other.input_names if imported.model.holds(name)]
        if other.input_names != program.input_names or any(imported.model.held[x] != self.held[x] for x in held):
            raise RejectedError("shape", "the model has other constants at these shapes")
        return other


class Imported(NamedTuple):
    model: OnnxModel
    builder: Builder
    inputs: dict[str, Symbol]
    """Those that were given, and then those that the file holds."""
    tensors: dict[str, Symbol]
    """By the graph's names."""
    outputs: tuple[str, ...]

    def program(self, outputs: Sequence[str] = ()) -> Program:
        """By default with the graph's outputs. It takes every input that was given, as the file does."""
        chosen = {name: self.tensors[name] for name in outputs or self.outputs}
        whole = self.builder.finish(chosen, self.inputs)
        used = {*whole.outputs, *(slot for step in whole.steps for slot in step.operands)}
        inputs = {
            name: x for slot, (name, x) in enumerate(self.inputs.items()) if slot in used or not self.model.holds(name)
        }
        return self.builder.finish(chosen, inputs)._replace(model=self.model)


@own_arithmetic()
def import_model(file: ModelFile, inputs: Sequence[TensorSpec], seed: int = 0) -> Imported:
    """The model for these inputs. Raises `InvalidValueError` with all that stands in the way."""
    graph = file.contents.model.graph
    _check_inputs(file, inputs)
    writer = GraphWriter(file, inputs, seed)
    with np.errstate(all="ignore"):
        outputs = writer.write()
    if not outputs:
        raise InvalidValueError("the model has no outputs")
    for output in graph.output:
        code, found = output.type.tensor_type.elem_type, outputs[output.name].dtype
        if code and dtype_from(code) is not found:
            raise InvalidValueError(f"the output {output.name} is declared {dtype_from(code)}, but computed as {found}")
    folder = writer.folder
    tensors = {name: x for name, x in writer.tensors.items() if isinstance(x, Symbol)} | outputs
    held = {spec.name: spec for spec in list(folder.inputs.values())[len(inputs) :]}
    types = {name: tensors[name].type for node in graph.node for name in typed_only(node) if name in tensors}
    given = tuple(_frozen(spec, seed) if spec.name in folder.decisive else spec for spec in inputs)
    model = OnnxModel(file, given, held, frozenset(folder.decisive), types)
    symbols = {spec.name: symbol for symbol, spec in folder.inputs.items()}
    return Imported(model, folder.builder, symbols, tensors, tuple(outputs))


def _frozen(spec: TensorSpec, seed: int) -> TensorSpec:
    """The steps were written for these values, so another seed must not change them."""
    return TensorSpec(spec.name, *spec.type, Literal(build(spec, seed).values.tobytes()), constant=True)


def _check_inputs(file: ModelFile, inputs: Sequence[TensorSpec]) -> None:
    known = {x.name: x for x in file.contents.original.graph.input}
    for spec in inputs:
        if spec.name not in known:
            raise InvalidValueError(f"the model has no input {spec.name!r}{did_you_mean(spec.name, known)}")
        dtype, shape = stated = declared(known[spec.name])
        fits = shape is None or (
            len(shape) == spec.type.rank and all(isinstance(n, str) or n == m for n, m in zip(shape, spec.type.shape))
        )
        if dtype is not spec.dtype or not fits:
            raise InvalidValueError(f"the model takes {spec.name} as {stated}, not {spec.type}")
    given = {spec.name for spec in inputs}
    if missing := [f"{name} ({type_})" for name, type_ in file.contents.inputs.items() if name not in given]:
        raise InvalidValueError(f"inputs lacks {', '.join(missing)}, which the model takes")
