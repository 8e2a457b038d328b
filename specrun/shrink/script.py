"""A case as a script for a bug report: it needs only the framework, and ends in an assertion that fails."""

import re
import textwrap
from collections.abc import Sequence
from pkgutil import resolve_name

import numpy as np

from specrun.backends.base import BackendInfo
from specrun.backends.descriptors import descriptor_of
from specrun.backends.scripting import ScriptWriter, UnwritableError, python_number
from specrun.numerics.formats import Array
from specrun.program.source import listed
from specrun.shrink.editing import values_of
from specrun.shrink.search import NotShrunkError
from specrun.spec.case import Case
from specrun.tensors.spelling import MOST_LISTED, as_filled, numbers_are_exact
from specrun.tensors.tensor import TensorSpec

_IMPORTS = {
    r"\b(inf|nan)\b": "from math import inf, nan",
    r"\bPath\(": "from pathlib import Path",
    r"\bnp\.": "import numpy as np",
}


def script_for(case: Case, info: BackendInfo, name: str) -> Script | None:
    """None for a backend without a script writer, and for a user's kernels, which are bound through specrun."""
    descriptor = None if info.kernels else descriptor_of(info.name)
    if descriptor is None or descriptor.script_writer is None:
        return None
    writer = resolve_name(descriptor.script_writer)(case.program, case.inputs, case.mode, info)
    return Script(case, writer, name)


class Script:
    """The parts of a script that are the same in every framework. The writer spells the others."""

    def __init__(self, case: Case, writer: ScriptWriter, name: str) -> None:
        self.case, self.writer, self._name = case, writer, name
        self.info, self.names = writer.info, writer.names
        self.files: dict[str, Array] = {}

    def rolled(self, name: str, shift: int) -> str:
        return self.writer.rolled(name, shift)

    def tensor(self, name: str, spec: TensorSpec) -> list[str]:
        values = values_of(spec, self.case)
        as_numbers = numbers_are_exact(values)
        if as_numbers and (filled := as_filled(values)):
            puts = [self.writer.put(name, place, python_number(value)) for place, value in filled.puts.items()]
            lines = [f"{name} = {self.writer.array(python_number(filled.fill), spec.dtype, values.shape)}", *puts]
        elif as_numbers and values.size <= MOST_LISTED:
            elements = listed(values, python_number) if values.size else "0"
            lines = [f"{name} = {self.writer.array(elements, spec.dtype, None if values.size else values.shape)}"]
        else:
            flat = self.writer.from_bytes(self._bytes(spec.name, values), spec.dtype)
            lines = [f"{name} = {flat}.reshape({values.shape})"]
        return lines + self.writer.stored(name, spec, values)

    def _bytes(self, name: str, values: Array) -> str:
        if values.size <= MOST_LISTED:
            return f"np.frombuffer(bytearray.fromhex({values.tobytes().hex()!r}), np.uint8)"
        self.files[file := f"{self._name}.{name}.npy"] = np.frombuffer(values.tobytes(), np.uint8)
        return f"np.load(Path(__file__).with_name({file!r}))"

    def calling(self, names: Sequence[str] = ()) -> str:
        return f"f({', '.join(names or self.names)})"

    def text(self, comment: str, ending: Sequence[str]) -> str:
        try:
            inputs = [line for name, spec in zip(self.names, self.case.inputs) for line in self.tensor(name, spec)]
            parts = self.writer.settings(), inputs, self.writer.function(), ending
        except UnwritableError as error:
            raise NotShrunkError(str(error)) from None
        body = "\n\n".join("\n".join(part) for part in parts if part)
        patterns = _IMPORTS | {rf"(?<![\w.]){module}\.": line for module, line in self.writer.imports.items()}
        imports = "\n".join(line for pattern, line in patterns.items() if re.search(pattern, body))
        return f"{textwrap.indent(textwrap.fill(comment, 110), '# ')}\n{imports}\n\n{body}\n"
