"""A program: typed inputs, steps in order, and named outputs. Values are numbered as they come to exist."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from specrun.errors import RejectionKind
from specrun.numerics.formats import Array, TensorType
from specrun.ops import OPS
from specrun.ops.base import as_results as as_results

VJP = "vjp"


class Node(NamedTuple):
    """A node of a model's graph."""

    name: str
    """Unique in its model. A node that the file leaves unnamed goes by its op type and its position."""
    op_type: str


class Model(Protocol):
    """The file that a program was imported from. Frozen, hashable and picklable."""

    @property
    def path(self) -> str: ...

    def holds(self, name: str) -> bool:
        """Whether the file itself supplies this input of the program, as it does a weight."""

    def save(self, program: Program, constants: Mapping[str, Array], path: Path) -> None:
        """Write the file's own nodes between the program's inputs and outputs as a model, with all its data.

        `constants` has the values of the inputs that are constant. The others are the graph's inputs, by name. The
        graph's outputs are the program's, in order.
        """

    def file_for(self, program: Program, constants: Mapping[str, Array], path: Path) -> Path:
        """The user's own file if it is just what `save` would write. If not, that is saved at the path."""

    def retyped(self, program: Program, types: Sequence[TensorType]) -> Program:
        """The program imported again for inputs of other shapes. Raises `RejectedError` if they do not fit."""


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
    node: Node | None = None
    """The node of a model that this step is a part of. A node's steps stand together."""
    tensors: tuple[str, ...] = ()
    """The graph's name for each result, or "" for one that exists only within the node. Empty if none has a name."""


class Program(NamedTuple):
    input_names: tuple[str, ...]
    input_types: tuple[TensorType, ...]
    steps: tuple[Step, ...]
    output_names: tuple[str, ...]
    outputs: tuple[int, ...]
    output_types: tuple[TensorType, ...]
    rejection: tuple[RejectionKind, str] | None = None
    """Why the last step is invalid, in a program that a backend is expected to refuse."""
    model: Model | None = None
    """Set only while the steps compute just what this file does between the tensors that `input_names` and
    `output_names` name. A backend that reads ONNX then runs the file. A pass that changes the steps drops it."""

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
