"""Reading `model`."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from specrun.errors import InvalidValueError
from specrun.program.graph import Program
from specrun.spec.computing import Outline
from specrun.spec.cursor import Cursor
from specrun.spec.tensors import check_size
from specrun.tensors.each import Each
from specrun.tensors.tensor import TensorSpec

if TYPE_CHECKING:
    from specrun.importers.onnx import Imported


@dataclass(eq=False)
class ModelComputation:
    """A model for one set of inputs. A case's program is cut from it, with the outputs that its checks name."""

    imported: Imported

    def program(self, outputs: Sequence[str] = ()) -> Program:
        return self.imported.program(outputs)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """Those of the spec, and those that the file holds."""
        return {spec.name: spec for spec in self.imported.model.given} | dict(self.imported.model.held)


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise InvalidValueError("reading a model needs the onnx package; install specrun with the extra [onnx]")


def read_model(
    cursor: Cursor, folder: Path, inputs: tuple[TensorSpec, ...], seed: int
) -> tuple[ModelComputation, Outline]:
    cursor.attempt(require_onnx)
    from specrun.importers.onnx import import_model, open_model

    file = cursor.attempt(open_model, folder / cursor.text().replace("\\", "/"))
    imported = cursor.attempt(import_model, file, inputs, seed)
    streamed = any(isinstance(spec.source, Each) for spec in inputs)
    for symbol in imported.builder.symbols:
        cursor.attempt(check_size, symbol.type, streamed)
    types = tuple((name, symbol.type) for name, symbol in imported.inputs.items())
    values = tuple((name, symbol.type) for name, symbol in imported.tensors.items())
    return ModelComputation(imported), Outline(types, values, imported.outputs, None)
