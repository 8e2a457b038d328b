"""The base class for a runtime that reads ONNX."""

import tempfile
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from specrun.backends.arrays import LITERAL_OPS
from specrun.backends.base import BackendInfo, Call
from specrun.backends.compiled import Recent, told_of_inputs
from specrun.backends.exporting import ExportingBackend
from specrun.backends.onnx.composed import COMPOSED_FORMS
from specrun.backends.onnx.export import model_of, model_of_step
from specrun.backends.onnx.gaps import GAPS
from specrun.backends.onnx.layers import LACKS_FORM
from specrun.backends.onnx.nodes import COMPOSED, NODES
from specrun.errors import RejectedError, Unsupported
from specrun.numerics.formats import Array
from specrun.numerics.modes import Mode
from specrun.ops import OPS
from specrun.program.derivation import meaning
from specrun.program.graph import VJP, Program, Step
from specrun.tensors.layouts import is_plain

_KEPT_ANSWERS = 4096


class OnnxBackend[Compiled](ExportingBackend[Hashable, Compiled]):
    """A backend for a runtime that reads ONNX. A subclass supplies `compile` and `execute`.

    It may also set `info`, `dtypes` and `gaps`. What ONNX itself cannot express is skipped without being listed.
    """

    lacks_form = LACKS_FORM

    @abstractmethod
    def compile(self, path: Path, mode: Mode) -> Compiled:
        """Load the model in this file. Raises `Unsupported` if the runtime lacks one of its ops.

        For a `model:` spec it is the user's own file. Otherwise it is deleted when this returns.
        """

    @abstractmethod
    def execute(self, compiled: Compiled, inputs: Mapping[str, Array]) -> Sequence[Any]:
        """Run what `compile` returned on the graph's inputs, by name. Gives its outputs in order, as NumPy arrays."""

    def described(self) -> BackendInfo:
        info = super().described()
        return replace(
            info,
            versions={**info.versions, "onnx": onnx.__version__},
            lacks=(*info.lacks, *(gap.what for gap in GAPS), "the dtypes of an op for which it has no kernel"),
            composed=info.composed | COMPOSED | {VJP},
        )

    def has_op(self, name: str) -> bool:
        return name in NODES or name in LITERAL_OPS

    def decomposes(self, step: Step) -> bool:
        if super().decomposes(step):
            return True
        if step.body is not None or not OPS[step.op].decomposes:
            return False
        key = step.op, step.operand_types, step.attributes
        return self._missing_kernels.get(key, lambda: self._lacks_kernel(step))

    def composes(self, step: Step) -> bool:
        return super().composes(step) or (step.op in COMPOSED_FORMS and COMPOSED_FORMS[step.op](step))

    def composed_in(self, program: Program) -> tuple[str, ...]:
        if program.model is not None:
            return ()
        # The runtime differentiates nothing: it is given specrun's own gradient rules.
        return super().composed_in(program) + ((VJP,) if VJP in program.op_names else ())

    def own_steps(self, program: Program) -> Iterator[Step]:
        for step in super().own_steps(program) if program.model is None else ():
            yield step
            if step.op == VJP and (gradients := meaning(step)) is not None:
                yield from self.own_steps(gradients)

    def lacks(self, call: Call) -> str | None:
        if call.program.model is not None and not all(is_plain(x.layout, x.values.ndim) for x in call.inputs):
            return "layouts for the inputs of a model"
        if lack := super().lacks(call):
            return lack
        written = (step for step in self.own_steps(call.program) if not self.decomposes(step))
        return next((gap.what for step in written for gap in GAPS if gap.applies(step)), None)

    def ir(self, call: Call, dialect: str | None) -> str:
        """The model in ONNX's text form."""
        if dialect not in (None, "onnx"):
            raise Unsupported(f"the backend has no dialect {dialect}")
        with self._file(self._source(call, [call]), call) as path:
            return str(onnx.printer.to_text(onnx.load(path, load_external_data=False)))

    def _source(self, call: Call, series: Sequence[Call]) -> Hashable:
        """The bytes of a model, or what tells one use of the user's file from another."""
        if (model := call.program.model) is not None:
            program = call.program
            use: tuple[object, ...] = model, program.input_names, program.input_types, program.output_names
            return (*use, told_of_inputs(call))
        return bytes(model_of(call, series, self.decomposes).SerializeToString())

    @contextmanager
    def _file(self, source: Hashable, call: Call | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="specrun-") as folder:
            path = Path(folder, "model.onnx")
            if isinstance(source, bytes):
                path.write_bytes(source)
            else:
                assert call is not None and call.program.model is not None
                constants = {x.name: x.values for x in call.inputs if x.constant}
                path = call.program.model.file_for(call.program, constants, path)
            yield path

    def _build(self, source: Hashable, call: Call) -> Compiled:
        with self._file(source, call) as path:
            return self.compile(path, call.mode)

    def _launch(self, compiled: Compiled, inputs: dict[str, Array]) -> Sequence[Any]:
        return self.execute(compiled, inputs)

    @cached_property
    def _missing_kernels(self) -> Recent[bool]:
        return Recent(_KEPT_ANSWERS)

    def _lacks_kernel(self, step: Step) -> bool:
        """Whether ONNX or the runtime has no such node for these operands, which only compiling it can tell."""
        try:
            OPS[step.op].infer(*step.operand_types, **dict(step.attributes))
        except RejectedError:
            return False
        if any(x.dtype.name not in self.dtypes for x in step.operand_types if x):
            return False
        # Any other error is a failure of the case, and comes up again when that is compiled.
        with suppress(Exception):
            try:
                with self._file(model_of_step(step).SerializeToString()) as path:
                    self.compile(path, Mode())
            except Unsupported:
                return True
        return False
