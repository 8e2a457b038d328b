"""What a rule is given, and the tables that rules are entered in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from specrun.importers.torch.writing import Value, Writer
from specrun.numerics.formats import Array, DType, Shape, TensorType
from specrun.ops.symbol import Symbol

RULES: dict[str, Callable[..., Any]] = {}
"""By the name of an ATen op, for all its overloads and its in-place form."""
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
"""Ops written in other torch ops, where torch has no such decomposition itself."""


class Tracing(Protocol):
    """What the tracer offers to rules."""

    writer: Writer
    epsilons: dict[Symbol, float]
    """The epsilon of each norm, by the inverse deviation that it saved. The norm's backward op is not told it."""

    def constant(self, values: Array) -> Symbol: ...

    def observe(self, symbol: Symbol, tensor: Any) -> Array: ...


@dataclass
class Call:
    """One call of an ATen op, which torch has already carried out."""

    tracing: Tracing
    op: Any
    arguments: Sequence[Any]
    """The positional arguments as torch got them."""
    tensors: dict[Symbol, Any]
    """The tensor that each operand stands for."""
    results: Sequence[Any]
    """A `TensorType` each, or None for a result that is not a tensor."""

    @property
    def writer(self) -> Writer:
        return self.tracing.writer

    @property
    def type(self) -> TensorType:
        """Of the first result."""
        type_: TensorType = self.results[0]
        return type_

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def operand(self, value: Value, dtype: DType | None = None) -> Symbol:
        """A tensor or a number in this dtype, by default that of the first result."""
        return self.writer.operand(value, dtype or self.dtype)

    def observe(self, operand: Symbol) -> Array:
        """The values that an operand had in torch's run, for an op whose shape depends on them."""
        return self.tracing.observe(operand, self.tensors[operand])

    def by_name(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """The arguments by their names in the op's schema, for a rule that serves ops with different signatures."""
        return dict(zip((argument.name for argument in self.op._schema.arguments), arguments)) | keywords


def rule[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    """Enter a function as the rule of these ATen ops.

    It takes a `Call` and then the op's arguments, with a `Symbol` for each tensor, a tuple for each list and a `DType`
    for each dtype. It returns a value for each result, which the tracer casts, reshapes or broadcasts to the type that
    torch gave. None stands for a result that it cannot give. It raises `Unsupported` to leave the call to torch's
    decomposition.
    """

    def enter(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, function))
        return function

    return enter


def decomposition[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    """Enter a function on torch's tensors as the meaning of these ATen ops."""

    def enter(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return enter
