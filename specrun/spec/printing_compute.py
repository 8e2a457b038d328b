"""A program as the text of `compute`, and of the `define` entries that it needs."""

from collections.abc import Sequence
from typing import Any

from specrun.errors import UsageError
from specrun.numerics.convert import show_value
from specrun.numerics.formats import Array
from specrun.ops import OPS
from specrun.ops.parameters import REQUIRED
from specrun.program.graph import Program, Step
from specrun.program.source import Source


def compute_text(program: Program) -> tuple[str, dict[str, str]]:
    """The lines of `compute`, whose last assigns all the outputs, and the body of each definition by its heading."""
    source = _Compute([*program.input_names, *program.output_names], {})
    outputs = dict(zip(program.output_names, source.write(program, program.input_names), strict=True))
    lines = [*source.lines, f"{', '.join(outputs)} = {', '.join(outputs.values())}"]
    if source.lines:
        assigned, _, expression = source.lines[-1].partition(" = ")
        results = assigned.split(", ")
        if [name for name in results if name in outputs.values()] == list(outputs.values()):
            renamed = {value: name for name, value in outputs.items()}
            lines[-2:] = [f"{', '.join(renamed.get(name, '_') for name in results)} = {expression}"]
    return "\n".join(lines), source.definitions


def _expression(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_expression, value))}]"
    return repr(str(value)) if isinstance(value, str) else str(value).lower()


class _Compute(Source):
    def __init__(self, taken: Sequence[str], definitions: dict[str, str]) -> None:
        super().__init__(taken)
        self.definitions = definitions

    def constant(self, value: Array) -> str:
        return show_value(value)

    def call(self, step: Step, operands: list[Any]) -> Sequence[str]:
        op = OPS[step.op]
        if not op.public:
            raise UsageError(f"a spec cannot name the op {step.op}, which only decompositions use")
        given = dict(zip(op.operand_names, [f"[{', '.join(operands)}]"] if op.variadic else operands, strict=True))
        defaults = {parameter.name: parameter.default for parameter in op.parameters}
        given |= {name: _expression(value) for name, value in step.attributes if value != defaults[name]}
        arguments, by_position = [], True
        for name in defaults:
            by_position = by_position and name in op.operand_names and defaults[name] is REQUIRED
            if (text := given.get(name)) is not None:
                arguments.append(text if by_position else f"{name}={text}")
        return self.assign(f"{step.op}({', '.join(arguments)})", len(step.result_types))

    def vjp(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]:
        count, (output,) = len(step.result_types), self.write(body, operands[:-1])
        return self.assign(f"vjp({output}, [{', '.join(operands[:count])}], {operands[-1]})", count)

    def defined(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]:
        parameters = [*body.input_names, *dict(step.attributes)]
        inner = _Compute(parameters, self.definitions)
        returned = ", ".join(inner.write(body, body.input_names))
        text = "\n".join([*inner.lines, f"return {returned}"])
        # A step holds the body with its plain arguments filled in, not the text that was written.
        if self.definitions.setdefault(f"{step.op}({', '.join(parameters)})", text) != text:
            raise UsageError(f"{step.op} stands for two different programs in this case, which one spec cannot say")
        arguments = [*operands, *(_expression(value) for _, value in step.attributes)]
        return self.assign(f"{step.op}({', '.join(arguments)})", len(step.result_types))
