"""Branches, loops and sequences. A program has no control flow, so loops are unrolled."""

import itertools
from typing import Any

from specrun.errors import InvalidValueError
from specrun.importers.onnx.call import Call, reshaped, rule
from specrun.importers.onnx.rules.shapes import item_of, pieces
from specrun.numerics.formats import BOOL
from specrun.ops.symbol import Symbol, ops

_MOST_ITERATIONS = 10_000


@rule("If", since=1)
def branch(call: Call, condition: Symbol) -> tuple[Any, ...]:
    if not call.is_known(condition):
        pairs = list(zip(*(call.subgraph(call[name], []) for name in ("then_branch", "else_branch")), strict=True))
        if all(isinstance(x, Symbol) and isinstance(y, Symbol) and x.type == y.type for x, y in pairs):
            return tuple(ops.where(reshaped(condition), x, y) for x, y in pairs)
    return tuple(call.subgraph(call["then_branch" if call.value(condition).item() else "else_branch"], []))


def _columns(rows: list[list[Symbol]], count: int) -> list[tuple[Symbol, ...]]:
    """Each of a loop's `count` scanned outputs, with a value from every iteration."""
    if count and not rows:
        raise InvalidValueError("it runs no iteration, so the shapes of its outputs are unknown")
    return list(zip(*rows, strict=True))


@rule("Loop", since=1)
def loop(call: Call, trips: Symbol | None, condition: Symbol | None, *given: Any) -> tuple[Any, ...]:
    state, rows = list(given), list[list[Symbol]]()
    proceeds = condition or call.constant(True, BOOL)
    for iteration in itertools.count() if trips is None else range(call.value(trips).item()):
        if condition is not None and not call.value(proceeds).item():
            break
        if iteration == _MOST_ITERATIONS:
            raise InvalidValueError(f"it runs more than {_MOST_ITERATIONS:,} iterations")
        proceeds, *results = call.subgraph(call["body"], [call.constant(iteration), proceeds, *state])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return *state, *map(ops.stack, _columns(rows, len(call.node.output) - len(state)))


@rule("Scan")
def scan(call: Call, *operands: Symbol) -> tuple[Any, ...]:
    if call.version < 9:
        raise InvalidValueError("in opset 8 it has a batch axis, which ONNX's version converter loses")
    count = call["num_scan_inputs"]
    state, rows = list(operands[:-count]), list[list[Symbol]]()
    axes, directions = (call.get(f"scan_input_{name}") or (0,) * count for name in ("axes", "directions"))
    for i in range(operands[-count].shape[axes[0]]):
        items = (item_of(x, axis, -1 - i if back else i) for x, axis, back in zip(operands[-count:], axes, directions))
        results = call.subgraph(call["body"], [*state, *items])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    columns = _columns(rows, len(call.node.output) - len(state))
    axes, directions = (call.get(f"scan_output_{name}") or (0,) * len(columns) for name in ("axes", "directions"))
    return *state, *(ops.stack(x[::-1] if back else x, axis) for x, axis, back in zip(columns, axes, directions))


@rule("SequenceEmpty", "SequenceConstruct")
def sequence(call: Call, *items: Symbol) -> list[Symbol]:
    return list(items)


@rule("SequenceLength")
def sequence_length(call: Call, items: list[Symbol]) -> Symbol:
    return call.constant(len(items))


@rule("SequenceAt")
def sequence_item(call: Call, items: list[Symbol], _: Symbol) -> Symbol:
    return items[int(call.one("position"))]


@rule("SequenceInsert")
def with_item(call: Call, items: list[Symbol], item: Symbol, *_: Symbol | None) -> list[Symbol]:
    place = call.one("position", len(items))
    return [*items[:place], item, *items[place:]]


@rule("SequenceErase")
def without_item(call: Call, items: list[Symbol], *_: Symbol | None) -> list[Symbol]:
    place = range(len(items))[call.one("position", -1)]
    return [*items[:place], *items[place + 1 :]]


@rule("SplitToSequence")
def split_to_sequence(call: Call, x: Symbol, *_: Symbol | None) -> list[Symbol]:
    axis, lengths = call["axis"], call.get("split")
    length = x.shape[axis]
    if lengths is None and not call["keepdims"]:
        return [item_of(x, axis, place) for place in range(length)]
    if not isinstance(lengths, tuple):
        most = lengths or 1
        lengths = tuple(min(most, length - start) for start in range(0, length, most))
    return pieces(x, axis, lengths)


@rule("ConcatFromSequence")
def joined_sequence(call: Call, items: list[Symbol]) -> Any:
    return call.emit("stack" if call["new_axis"] else "concat", tuple(items), call["axis"])


@rule("OptionalHasElement")
def is_given(call: Call, x: Any = None) -> Symbol:
    return call.constant(x is not None, BOOL)


@rule("OptionalGetElement", "Optional")
def given_value(call: Call, x: Any = None) -> Any:
    if x is None:
        raise InvalidValueError("an optional value that is empty is no tensor")
    return x
