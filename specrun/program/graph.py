"""A program: typed inputs, steps in order, and named outputs. Values are numbered as they come to exist."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from specrun.errors import RejectionKind
from specrun.numerics.formats import TensorType
from specrun.ops import OPS
from specrun.ops.base import as_results as as_results

VJP = "vjp"


class Step(NamedTuple):
    op: str
    """An op's name, a name from `define`, or `vjp`."""
    operands: tuple[int | None, ...]
    attributes: tuple[tuple[str, Any], ...]
    operand_types: tuple[Any, ...]
    """A `TensorType` each, or None for an optional operand that is left out."""
    result_types: tuple[TensorType, ...]
    infix: bool = False
    """Written as an operator, so a backend uses the framework's own."""
    derived: bool = False
    """Part of a gradient rule or an expansion."""
    body: Program | None = None
    """What a defined name stands for. For `vjp`, the function: it has the step's operands but the last, which is
    the cotangent, and there is one result for each of its leading inputs."""


class Program(NamedTuple):
    input_names: tuple[str, ...]
    input_types: tuple[TensorType, ...]
    steps: tuple[Step, ...]
    output_names: tuple[str, ...]
    outputs: tuple[int, ...]
    output_types: tuple[TensorType, ...]
    rejection: tuple[RejectionKind, str] | None = None
    """Why the last step is invalid, in a program that a backend is expected to refuse."""

    def all_steps(self) -> Iterator[Step]:
        """The steps, and those in their bodies."""
        for step in self.steps:
            yield step
            if step.body is not None:
                yield from step.body.all_steps()

    @property
    def op_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.op for step in self.all_steps() if step.op != "constant"))

    @property
    def elementwise(self) -> bool:
        return all(step.body is not None or OPS[step.op].elementwise for step in self.all_steps())

    def type_of(self, output: str) -> TensorType:
        return self.output_types[self.output_names.index(output)]

    def walk[Value](self, inputs: Sequence[Value], apply: Callable[[Step, list[Any]], Sequence[Value]]) -> list[Value]:
        """The outputs, given a way to get each step's results from its operands. A value is let go at its last use."""
        values: list[Any] = list(inputs)
        for step, spent in zip(self.steps, self.last_uses(), strict=True):
            values.extend(apply(step, [None if slot is None else values[slot] for slot in step.operands]))
            for slot in spent:
                values[slot] = None
        return [values[slot] for slot in self.outputs]

    def last_uses(self) -> list[list[int]]:
        """For each step, the slots that no later step or output needs."""
        spent: list[list[int]] = [[] for _ in self.steps]
        if len(self.steps) > 1:
            needed: set[int | None] = {None, *self.outputs}
            for position in reversed(range(len(self.steps))):
                spent[position] = [slot for slot in set(self.steps[position].operands) - needed if slot is not None]
                needed.update(spent[position])
        return spent
