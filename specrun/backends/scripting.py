"""How a framework spells a case, in a script that needs nothing but that framework."""

import keyword
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from specrun.backends.base import BackendInfo
from specrun.errors import SpecrunError
from specrun.numerics.convert import show_value, widen
from specrun.numerics.formats import INT64, Array, DType, dtype_of
from specrun.numerics.modes import Mode
from specrun.program.derivation import decomposition
from specrun.program.graph import Program, Step
from specrun.program.source import Source
from specrun.tensors.layouts import is_plain
from specrun.tensors.tensor import TensorSpec

_RESERVED = "inf", "nan", "np", "Path", "f", "got", "want", "print", "abs", "str", "range"
"""The names that every script may use."""


class UnwritableError(SpecrunError):
    """The framework has no way to spell a step in a script."""


def python_number(element: Array) -> str:
    """One element as Python source that gives it exactly."""
    dtype = dtype_of(element)
    if dtype.kind == "complex":
        return f"complex({show_value(element.real)}, {show_value(element.imag)})"
    return show_value(element) if dtype.kind == "float" else str(widen(element).item())


class ScriptWriter(Source):
    """Each method returns Python source. The shrinker puts the parts together, and runs the script to check it.

    A subclass needs `has_op` and `native_call`. The other methods suit a framework that takes NumPy arrays.
    """

    imports: ClassVar[Mapping[str, str]] = {"ml_dtypes": "import ml_dtypes"}
    """For each module name that the source may use, the line that imports it."""
    lacks_form: ClassVar[Mapping[str, Callable[[Step], bool]]] = {}
    """As the backend's own."""

    def __init__(self, program: Program, inputs: Sequence[TensorSpec], mode: Mode, info: BackendInfo) -> None:
        reserved = [*_RESERVED, *self.imports]
        super().__init__([*reserved, *program.input_names])
        self.program, self.inputs, self.mode, self.info = program, inputs, mode, info
        self.names = [self._variable(name, reserved) for name in program.input_names]
        """The inputs' variables."""

    def _variable(self, name: str, reserved: Sequence[str]) -> str:
        """A model's tensor may have any text as its name."""
        if not name.isidentifier() or keyword.iskeyword(name):
            return self.fresh("x")
        return self.fresh(name) if name in reserved else name

    @abstractmethod
    def has_op(self, name: str) -> bool:
        """Whether `native_call` can write this op. If not, its decomposition is written."""

    @abstractmethod
    def native_call(self, step: Step, operands: list[Any]) -> Sequence[str]:
        """Add the lines of one step with `assign`, and return the names of its results."""

    def settings(self) -> list[str]:
        """The lines that set the case's mode."""
        return []

    def array(self, elements: str, dtype: DType, shape: tuple[int, ...] | None = None) -> str:
        """An array from nested lists; or, with a shape, from the one number that fills it."""
        name = self.dtype_name(dtype)
        return f"np.array({elements}, {name})" if shape is None else f"np.full({shape}, {elements}, {name})"

    def dtype_name(self, dtype: DType) -> str:
        return f"np.{dtype}" if dtype.numpy.isbuiltin == 1 else f"ml_dtypes.{dtype}"

    def from_bytes(self, loaded: str, dtype: DType) -> str:
        """An array from a NumPy array of bytes."""
        return f"{loaded}.view({self.dtype_name(dtype)})"

    def put(self, name: str, place: int, number: str) -> str:
        """The statement that sets the element at a flat index."""
        return f"{name}.flat[{place}] = {number}"

    def rolled(self, name: str, shift: int) -> str:
        """The array, rotated along its first axis."""
        return f"np.roll({name}, {shift}, 0)"

    def stored(self, name: str, spec: TensorSpec, values: Array) -> list[str]:
        """The lines that take a plain array to the input's device and layout."""
        if not is_plain(spec.layout, values.ndim):
            raise UnwritableError(f"the backend's scripts have no layout {spec.layout}")
        return []

    def function(self) -> list[str]:
        """The lines that define `f`, which takes the inputs and returns the outputs."""
        return self.definition("f", self.names, self.program, self.names)

    def pullback(self, function: str, primals: list[str], cotangent: str, step: Step) -> str:
        """An expression for the sequence of gradients."""
        raise UnwritableError("the backend's scripts have no gradients")

    def call(self, step: Step, operands: list[Any]) -> Sequence[str]:
        if step.op == "iota":
            return self.assign(self.array(f"[*range({step.result_types[0].size})]", INT64))
        is_native = self.has_op(step.op) and not (step.op in self.lacks_form and self.lacks_form[step.op](step))
        return self.native_call(step, operands) if is_native else self.write(decomposition(step), operands)

    def definition(self, name: str, parameters: Sequence[str], program: Program, inputs: Sequence[str]) -> list[str]:
        """The lines of a function that computes the program on these expressions."""
        outer, self.lines = self.lines, []
        outputs = ", ".join(self.write(program, inputs))
        inner, self.lines = self.lines, outer
        if inner and inner[-1].startswith(f"{outputs} = "):
            outputs = inner.pop().partition(" = ")[2]
        return [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in (*inner, f"return {outputs}"))]

    def vjp(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]:
        count, name = len(step.result_types), self.fresh("forward")
        parameters = [self.fresh("p") for _ in range(count)]
        definition = self.definition(name, parameters, body, [*parameters, *operands[count:-1]])
        self.lines += definition
        gradients = self.pullback(name, operands[:count], operands[-1], step)
        return self.assign(f"{gradients}[0]" if count == 1 else gradients, count)

    def constant(self, value: Array) -> str:
        return self.array(python_number(value), dtype_of(value))
