"""A program as lines of text, in the Python syntax that specs and scripts share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from specrun.numerics.formats import Array
from specrun.ops.shape import constant_array
from specrun.program.graph import VJP, Program, Step

_SIGNS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "pow": "**", "remainder": "%", "matmul": "@"},
    **{"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "floor_divide": "//"},
    **{"bitwise_left_shift": "<<", "bitwise_right_shift": ">>", "bitwise_not": "~", "negative": "-"},
}


def has_operator(op: str) -> bool:
    """Whether the op can be written as a sign between its two operands."""
    return op in _SIGNS


def unused_name(stem: str, taken: Collection[str]) -> str:
    """The stem itself, or the stem with the first number that makes it new."""
    return next(name for number in range(len(taken) + 1) if (name := f"{stem}{number or ''}") not in taken)


def listed(values: Array, show: Callable[[Array], str]) -> str:
    """The elements as nested lists."""
    return f"[{', '.join(listed(part, show) for part in values)}]" if values.ndim else show(values)


class Source(ABC):
    """Writes one assignment for each step. A subclass spells the calls."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.lines: list[str] = []
        self._taken = set(taken)

    def fresh(self, stem: str = "t") -> str:
        """A name that is not yet in use."""
        self._taken.add(name := unused_name(stem, self._taken))
        return name

    def assign(self, expression: str, count: int = 1) -> list[str]:
        names = [self.fresh() for _ in range(count)]
        self.lines.append(f"{', '.join(names)} = {expression}")
        return names

    def write(self, program: Program, inputs: Sequence[str]) -> list[str]:
        """Add the program's lines. The answer names its outputs."""
        return program.walk(inputs, self._step)

    def _step(self, step: Step, operands: list[Any]) -> Sequence[str]:
        if step.op == "constant":
            return [self.constant(constant_array(**dict(step.attributes)))]
        if step.body is not None:
            return (self.vjp if step.op == VJP else self.defined)(step, step.body, operands)
        return self.assign(_infix(step, operands)) if step.infix else self.call(step, operands)

    def defined(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]:
        return self.write(body, operands)

    @abstractmethod
    def constant(self, value: Array) -> str: ...

    @abstractmethod
    def call(self, step: Step, operands: list[Any]) -> Sequence[str]:
        """An operand that is left out is None."""

    @abstractmethod
    def vjp(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]: ...


def _infix(step: Step, operands: list[Any]) -> str:
    first, second = (f"({x})" if x and not x.isidentifier() and set(x) & set("+-") else x for x in [*operands, ""][:2])
    if step.op == "slice":
        return f"{first}[{', '.join(map(_index_entry, dict(step.attributes)['index']))}]"
    return f"{_SIGNS[step.op]}{first}" if len(step.operands) == 1 else f"{first} {_SIGNS[step.op]} {second}"


def _index_entry(entry: Any) -> str:
    if isinstance(entry, tuple):
        return ":".join("" if part is None else str(part) for part in (entry if entry[2] else entry[:2]))
    return "..." if entry is ... else str(entry)
