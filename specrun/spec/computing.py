"""Reading `compute`."""

from collections.abc import Mapping
from typing import NamedTuple

from specrun.errors import InvalidValueError
from specrun.numerics.formats import TensorType
from specrun.program.compute import Computation, Definition, check_calls, read_compute
from specrun.spec.cursor import Cursor
from specrun.spec.nodes import LocatedError, Mark, Text
from specrun.spec.tensors import check_size

NamedTypes = tuple[tuple[str, TensorType], ...]


class Outline(NamedTuple):
    """All of a computation that its checks can depend on. Many computations share one."""

    inputs: NamedTypes
    values: NamedTypes
    """The inputs, and whatever was assigned."""
    defaults: tuple[str, ...]
    rejection: tuple[Mark, str] | None
    """Where and why an op refused its operands."""


def read_computation(
    cursor: Cursor, inputs: NamedTypes, definitions: Mapping[str, Definition], *, streamed: bool
) -> tuple[Computation, Outline]:
    text = _text(cursor)
    try:
        computation = read_compute(text, dict(inputs), cursor.scope, definitions)
        for symbol in computation.builder.symbols[len(inputs) :]:
            check_size(symbol.type, streamed)
    except InvalidValueError as error:
        raise _located(error, text) from None
    values = tuple([(name, symbol.type) for name, symbol in computation.values.items()])
    refusal = computation.rejection
    rejection = None if refusal is None else (text.mark_of_line(refusal.line), str(refusal))
    return computation, Outline(inputs, values, computation.defaults, rejection)


def check_without_inputs(cursor: Cursor, definitions: Mapping[str, Definition]) -> None:
    """The syntax and the names of ops can be checked even where the inputs are faulty."""
    text = _text(cursor)
    try:
        check_calls(text, definitions)
    except InvalidValueError as error:
        raise _located(error, text) from None


def _text(cursor: Cursor) -> Text:
    node = cursor.node
    return node if isinstance(node, Text) else cursor.fail("compute is text; put it in quotes, or in a block after |")


def _located(error: InvalidValueError, text: Text) -> LocatedError:
    is_folded = "\n" not in text.strip() and text.count(" = ") > 1
    return LocatedError(text.mark_of_line(error.line), f"{error}{'; start several lines with |' * is_folded}")
