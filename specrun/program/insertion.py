"""`mode.insert`: finding fusions, and putting `reduce_precision` into a program."""

import itertools
from typing import Any, NamedTuple

from specrun.ops import OPS
from specrun.ops.symbol import Symbol, ops
from specrun.program.builder import Builder, rewritten
from specrun.program.graph import VJP, Program, Step

PLACES = ("op_inputs", "op_outputs", "unfused_op_outputs", "fusion_inputs_by_content", "fusion_outputs_by_content")
FUSION = "fusion"


class Insertion(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    at: str
    ops: tuple[str, ...] | None = None
    """None selects every op."""

    def selects(self, op: str) -> bool:
        return op != "constant" and (self.ops is None or op in self.ops)


def _result_slots(program: Program) -> list[range]:
    spans, first = [], len(program.input_types)
    for step in program.steps:
        spans.append(range(first, first := first + len(step.result_types)))
    return spans


def fusions(program: Program) -> list[frozenset[int]]:
    """The connected groups of two or more elementwise steps, by their positions."""
    groups: list[frozenset[int]] = []
    spans = _result_slots(program)
    for position, step in enumerate(program.steps):
        if step.body is None and step.op != "constant" and OPS[step.op].elementwise:
            joined = [group for group in groups if any(spans[member][0] in step.operands for member in group)]
            groups = [group for group in groups if group not in joined] + [frozenset({position}).union(*joined)]
    return [group for group in groups if len(group) > 1]


def _edges(program: Program, insertion: Insertion) -> set[tuple[int, int | None]]:
    """The uses that see a reduced value, as its slot and the using step's position, or None for an output."""
    spans, at = _result_slots(program), insertion.at
    uses: list[tuple[int, int | None]] = [(slot, None) for slot in program.outputs]
    uses += [(slot, i) for i, step in enumerate(program.steps) for slot in step.operands if slot is not None]
    groups = fusions(program)
    units: list[frozenset[int]] = []
    if not at.endswith("by_content"):
        hidden = frozenset[int]().union(*groups) if at == "unfused_op_outputs" else frozenset()
        units += [
            frozenset({i}) for i, step in enumerate(program.steps) if insertion.selects(step.op) and i not in hidden
        ]
    for group in groups:
        by_content = at.endswith("by_content") and any(insertion.selects(program.steps[i].op) for i in group)
        if by_content or insertion.selects(FUSION):
            units.append(group)
    edges: set[tuple[int, int | None]] = set()
    for unit in units:
        made = {slot for member in unit for slot in spans[member]}
        entering = {(slot, user) for slot, user in uses if user in unit and slot not in made}
        leaving = {(slot, user) for slot, user in uses if user not in unit and slot in made}
        edges |= entering if "inputs" in at else leaving
    return edges


def inserted(program: Program, insertion: Insertion) -> Program:
    """The program with `reduce_precision` at the chosen places, on those values that are floats with an infinity."""
    edges, positions = _edges(program, insertion), itertools.count()
    reduced: dict[int, Symbol] = {}

    def seen(symbol: Any, slot: int | None, user: int | None) -> Any:
        if slot is None or (slot, user) not in edges:
            return symbol
        if slot not in reduced and symbol.dtype.kind == "float" and symbol.dtype.format.has_infinity:
            reduced[slot] = ops.reduce_precision(symbol, insertion.exponent_bits, insertion.mantissa_bits)
        return reduced.get(slot, symbol)

    def rule(builder: Builder, step: Step, operands: list[Any]) -> list[Symbol]:
        position = next(positions)
        if step.body is not None and step.op != VJP:
            step = step._replace(body=inserted(step.body, insertion))
        return builder.replay(step, [seen(x, slot, position) for x, slot in zip(operands, step.operands)])

    def outputs(old: dict[str, Symbol]) -> dict[str, Symbol]:
        return {name: seen(old[name], slot, None) for name, slot in zip(program.output_names, program.outputs)}

    return rewritten(program, rule, outputs=outputs)
