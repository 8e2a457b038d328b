"""Which inputs of a program are indices, and into how many places."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from specrun.ops import OPS
from specrun.ops.properties import Arithmetic, Role
from specrun.ops.shape import constant_array
from specrun.program.graph import Program, Step


class _Origin(NamedTuple):
    """An integer tensor holds elements of these inputs, each with a number added."""

    offsets: dict[str, int]
    number: int | None = None
    """Its value, if it is a plain number."""


def index_lengths(program: Program) -> dict[str, int]:
    """For each integer input that indexes a table, how many values from 0 are valid."""
    lengths: dict[str, int] = {}

    def follow(step: Step, operands: list[Any]) -> Sequence[_Origin]:
        op, given = OPS[step.op], [x or _Origin({}) for x in operands]
        data: dict[str, int] = {}
        for position, origin in enumerate(given):
            if op.role(position) is not Role.INDEX:
                data = origin.offsets | data
                continue
            for name, offset in origin.offsets.items():
                room = max(_length(step) - offset, 1)
                lengths[name] = min(lengths.get(name, room), room)
        if step.result_types[0].dtype.kind != "int":
            return [_Origin({})] * len(step.result_types)
        if step.op == "constant":
            return [_Origin({}, int(constant_array(**dict(step.attributes))))]
        # The sum that makes a negative index positive is no offset, and is not a node of its own.
        if step.op == "add" and step.node and step.node.op_type == "Add":
            return [
                _Origin({name: offset + (given[0].number or given[1].number or 0) for name, offset in data.items()})
            ]
        keeps_values = op.arithmetic is Arithmetic.EXACT or step.op == "cast"
        return [_Origin(data if keeps_values else {})] * len(step.result_types)

    kinds = (type_.dtype.kind for type_ in program.input_types)
    program.walk(
        [_Origin({name: 0} if kind == "int" else {}) for name, kind in zip(program.input_names, kinds)], follow
    )
    return lengths


def _length(step: Step) -> int:
    """Of the axis that the step indexes. The classes of a loss lie along axis 1."""
    return int(step.operand_types[0].shape[dict(step.attributes).get("axis", 1)])
