"""A case as a script for a bug report: it needs only the framework, and ends in an assertion that fails."""

import re
import textwrap
from abc import abstractmethod
from collections.abc import Sequence
from importlib import import_module

from specrun.backends.base import BackendInfo
from specrun.numerics.convert import show_value, widen
from specrun.numerics.formats import Array, DType, dtype_of
from specrun.program.graph import Program, Step
from specrun.shrink.editing import values_of
from specrun.shrink.source import Source
from specrun.shrink.tensor_text import MOST_LISTED, as_filled, listed, numbers_are_exact, storable
from specrun.spec.case import Case
from specrun.tensors.tensor import TensorSpec

_WRITERS = {"torch": "torch_script", "cuda": "torch_script", "inductor": "torch_script", "jax": "jax_script"}
_IMPORTS = {
    r"\b(inf|nan)\b": "from math import inf, nan",
    r"\bPath\(": "from pathlib import Path",
    r"\bjax\.": "import jax",
    r"\bjnp\.": "import jax.numpy as jnp",
    r"\bnp\.": "import numpy as np",
    r"\btorch\.": "import torch",
    r"(?<!\.)\blax\.": "from jax import lax",
}
_RESERVED = "inf", "nan", "jax", "jnp", "lax", "np", "torch", "f", "got", "want", "print", "abs", "str"


def script_for(case: Case, info: BackendInfo, name: str) -> Script | None:
    """None for a backend of another framework, and for a user's kernels, which are bound through specrun."""
    module = None if info.kernels else _WRITERS.get(info.name.partition(":")[0])
    return module and import_module(f"specrun.shrink.{module}").Writer(case, info, name)  # type: ignore[return-value]


def python_number(element: Array) -> str:
    dtype = dtype_of(element)
    if dtype.kind == "complex":
        return f"complex({show_value(element.real)}, {show_value(element.imag)})"
    return show_value(element) if dtype.kind == "float" else str(widen(element).item())


class Script(Source):
    def __init__(self, case: Case, info: BackendInfo, name: str) -> None:
        super().__init__([*_RESERVED, *case.program.input_names])
        self.case, self.info, self._name = case, info, name
        self.names = [self.fresh(x) if x in _RESERVED else x for x in case.program.input_names]
        self.files: dict[str, Array] = {}

    @abstractmethod
    def settings(self) -> list[str]:
        """The lines that set the case's mode."""

    @abstractmethod
    def array(self, elements: str, dtype: DType, shape: tuple[int, ...] | None = None) -> str:
        """From nested lists; or, with a shape, from the one number that fills it."""

    @abstractmethod
    def from_bytes(self, loaded: str, dtype: DType) -> str:
        """From a NumPy array of bytes."""

    @abstractmethod
    def put(self, name: str, place: int, number: str) -> str: ...

    @abstractmethod
    def rolled(self, name: str, shift: int) -> str:
        """Along the first axis."""

    @abstractmethod
    def stored(self, name: str, spec: TensorSpec, values: Array) -> list[str]:
        """The lines that take a plain array to the input's device and layout."""

    @abstractmethod
    def function(self) -> list[str]:
        """The lines that define `f`, which takes the inputs and returns the outputs."""

    def definition(self, name: str, parameters: Sequence[str], program: Program, inputs: Sequence[str]) -> list[str]:
        outer, self.lines = self.lines, []
        outputs = ", ".join(self.write(program, inputs))
        inner, self.lines = self.lines, outer
        direct = bool(inner) and inner[-1].startswith(f"{outputs} = ")
        last = f"return {inner.pop().partition(' = ')[2] if direct else outputs}"
        return [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in (*inner, last))]

    def vjp(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]:
        count, name = len(step.result_types), self.fresh("forward")
        parameters = [self.fresh("p") for _ in range(count)]
        definition = self.definition(name, parameters, body, [*parameters, *operands[count:-1]])
        self.lines += definition
        pulled = self.pullback(name, operands[:count], operands[-1], step)
        return self.assign(pulled + "[0]" * (count == 1), count)

    @abstractmethod
    def pullback(self, function: str, primals: list[str], cotangent: str, step: Step) -> str:
        """An expression for the sequence of gradients."""

    def constant(self, value: Array) -> str:
        return self.array(python_number(value), dtype_of(value))

    def tensor(self, name: str, spec: TensorSpec) -> list[str]:
        values = values_of(spec, self.case)
        as_numbers = numbers_are_exact(values)
        if as_numbers and (filled := as_filled(values)):
            puts = [self.put(name, place, python_number(value)) for place, value in filled.puts.items()]
            lines = [f"{name} = {self.array(python_number(filled.fill), spec.dtype, values.shape)}", *puts]
        elif as_numbers and values.size <= MOST_LISTED:
            elements = listed(values, python_number) if values.size else "0"
            lines = [f"{name} = {self.array(elements, spec.dtype, None if values.size else values.shape)}"]
        else:
            lines = [f"{name} = {self.from_bytes(self._bytes(spec.name, values), spec.dtype)}.reshape({values.shape})"]
        return lines + self.stored(name, spec, values)

    def _bytes(self, name: str, values: Array) -> str:
        if values.size <= MOST_LISTED:
            return f"np.frombuffer(bytearray.fromhex({values.tobytes().hex()!r}), np.uint8)"
        self.files[file := f"{self._name}.{name}.npy"] = storable(values)
        return f"np.load(Path(__file__).with_name({file!r})).view(np.uint8)"

    def calling(self, names: Sequence[str] = ()) -> str:
        return f"f({', '.join(names or self.names)})"

    def text(self, comment: str, ending: Sequence[str]) -> str:
        inputs = [line for name, spec in zip(self.names, self.case.inputs) for line in self.tensor(name, spec)]
        body = "\n\n".join("\n".join(part) for part in (self.settings(), inputs, self.function(), ending) if part)
        imports = "\n".join(line for pattern, line in _IMPORTS.items() if re.search(pattern, body))
        return f"{textwrap.indent(textwrap.fill(comment, 110), '# ')}\n{imports}\n\n{body}\n"
