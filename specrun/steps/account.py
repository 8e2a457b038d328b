"""A finding in words: the step's name, the lines for the message, and the program around it for the page."""

import textwrap
from collections.abc import Sequence
from typing import Any

from specrun.checks.mismatches import lines_of
from specrun.numerics.convert import show_value
from specrun.ops import OPS
from specrun.ops.shape import constant_array
from specrun.program.graph import VJP, Step
from specrun.steps.bench import Fault
from specrun.steps.graph import Graph

_CONTEXT, _MOST_LISTED, _MOST_NAMED = 6, 60, 10


def name_of(graph: Graph, unit: int) -> str:
    """A node's own name, or a step as a line of `compute`."""
    node = graph.units[unit].node
    return node.name if node else _assignment(graph, unit)


def name_of_fault(graph: Graph, fault: Fault) -> str:
    """For a region, the names of all its steps."""
    return "; ".join(name_of(graph, unit) for unit in fault.region.units)


def _assignment(graph: Graph, position: int) -> str:
    unit = graph.units[position]
    results = ", ".join(graph.names[slot] for slot in unit.results)
    if unit.node:
        return f"{results} = {unit.node.op_type}({', '.join(graph.names[slot] for slot in unit.operands)})"
    (step,) = unit.steps
    operands = [x if x is None else graph.names.get(x) or _call(graph.step_at(x), [])[0] for x in step.operands]
    return f"{results} = {_call(step, operands)[0]}"


def _call(step: Step, operands: list[Any]) -> Sequence[str]:
    """Its text, once for each result. Operators are spelled out, so that the op's name can be searched for."""
    if step.op == "constant":
        return [show_value(constant_array(**dict(step.attributes)))]
    if step.op == VJP and step.body is not None:
        is_short = sum(bool(inner.operands) for inner in step.body.steps) == 1
        function = step.body.walk(operands[:-1], _call)[0] if is_short else "…"
        arguments = [function, f"[{', '.join(operands[: len(step.result_types)])}]", operands[-1]]
    else:
        defaults = {} if step.body else {parameter.name: parameter.default for parameter in OPS[step.op].parameters}
        given = ((name, value) for name, value in step.attributes if name not in defaults or value != defaults[name])
        attributes = (f"{name}={textwrap.shorten(str(value), 40, placeholder=' …')}" for name, value in given)
        arguments = [*filter(None, operands), *attributes]
    return [f"{step.op}({', '.join(arguments)})"] * len(step.result_types)


def message(graph: Graph, faults: Sequence[Fault], *, is_narrowest: bool) -> str:
    """What follows the case's own message."""
    first, count = faults[0], len(graph.units)
    if len(units := first.region.units) == 1:
        node = graph.units[units[0]].node
        place = f"{node.op_type}, node" if node else "step"
        lines = [f"first wrong step: {name_of(graph, units[0])}  ({place} {units[0] + 1:,} of {count:,})"]
    else:
        ending = "which are wrong only when they run together" if is_narrowest else "which were not narrowed further"
        lines = [f"first wrong step: these {len(units):,} of {count:,} steps, {ending}"]
        lines += _first_few([f"    {name_of(graph, unit)}" for unit in units], _MOST_LISTED)
    lines.append(textwrap.indent(_evidence(graph, first), "  "))
    lines += _first_few([f"also wrong: {name_of_fault(graph, fault)}" for fault in faults[1:]], _MOST_NAMED)
    return "\n".join(lines)


def _first_few(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]


def _evidence(graph: Graph, fault: Fault) -> str:
    """The verdict with its worst element alone."""
    if not (details := fault.verdict.details):
        return fault.verdict.message
    lines = [f"{fault.check.key} of {graph.names[fault.slot]}: {fault.verdict.message.partition('\n')[0]}"]
    if details.get("cause"):
        lines.append(f"likely cause: {details['cause']}")
    lines += lines_of(details["mismatches"][0])
    if not fault.is_repeated:
        lines.append("it was wrong within the program, but not when it ran again alone")
    if details.get("declaration"):
        lines.append(f"if this is by design, declare it: traits={details['declaration']}")
    return "\n".join(lines)


def details(graph: Graph, faults: Sequence[Fault]) -> dict[str, Any]:
    """For the results file: what is wrong, and the steps around the first of it."""
    first = faults[0]
    units, wrong = first.region.units, {unit for fault in faults for unit in fault.region.units}
    start, stop = max(units[0] - _CONTEXT, 0), min(units[-1] + _CONTEXT + 1, len(graph.units))
    return {
        "count": len(graph.units),
        "ops": list(first.call.program.op_names),
        "cause": (first.verdict.details or {}).get("cause"),
        "evidence": _evidence(graph, first),
        "worst": next(iter((first.verdict.details or {}).get("mismatches", ())), None),
        "wrong": [name_of_fault(graph, fault) for fault in faults],
        "listing": [_row(graph, unit, unit in wrong) for unit in range(start, min(stop, start + _MOST_LISTED))],
    }


def _row(graph: Graph, position: int, is_wrong: bool) -> dict[str, Any]:
    unit = graph.units[position]
    types = ", ".join(str(graph.types[slot]) for slot in unit.results)
    row = {"number": position + 1, "text": _assignment(graph, position), "type": types, "wrong": is_wrong}
    return row | {"node": unit.node.name} if unit.node else row
