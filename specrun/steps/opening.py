"""Spelling out the steps that hold others: definitions and gradients."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from specrun.ops.symbol import Symbol, zeros_like
from specrun.program.builder import Builder, rewritten
from specrun.program.graph import VJP, Program, Step

type Predicate = Callable[[Step], bool]


def with_names(program: Program, names: Sequence[str]) -> Program:
    """With a case's `value_names` written into the steps, where a model's are."""
    if not names:
        return program
    remaining = iter(names)
    steps = (step._replace(tensors=tuple(islice(remaining, len(step.result_types)))) for step in program.steps)
    return program._replace(steps=tuple(steps))


def without_definitions(program: Program, has_kernel: Predicate) -> Program:
    """With each name from `define` replaced by its body, unless a kernel stands for it."""

    def is_opened(step: Step) -> bool:
        return step.body is not None and step.op != VJP and step.node is None and not has_kernel(step)

    def rule(builder: Builder, step: Step, operands: list[Any]) -> Sequence[Symbol]:
        if step.body is not None and is_opened(step):
            names, slot = dict(zip(step.body.outputs, step.tensors)), len(step.body.input_types)
            body = with_names(step.body, [names.get(slot + i, "") for i in range(_results_in(step.body))])
            return body.walk(operands, lambda inner, given: rule(builder, inner, given))
        return builder.replay(step, operands)

    return rewritten(program, rule) if any(map(is_opened, program.steps)) else program


def _results_in(program: Program) -> int:
    return sum(len(step.result_types) for step in program.steps)


def by_the_chain_rule(program: Program, has_kernel: Predicate) -> Program | None:
    """With each `vjp` of several steps replaced by those steps and a `vjp` of each. None if there is no such `vjp`."""
    bodies = {x: without_definitions(x.body, has_kernel) for x in program.steps if x.op == VJP and x.body is not None}
    bodies = {step: body for step, body in bodies.items() if sum(bool(inner.operands) for inner in body.steps) > 1}

    def rule(builder: Builder, step: Step, operands: list[Any]) -> Sequence[Symbol] | None:
        return _chained(builder, bodies[step], operands, len(step.result_types)) if step in bodies else None

    return rewritten(program, rule) if bodies else None


def _chained(builder: Builder, function: Program, operands: list[Symbol], count: int) -> list[Symbol]:
    """The gradients by the first `count` operands. The last operand is the cotangent."""
    varying, tape = set(operands[:count]), list[tuple[Step, list[Any], list[Symbol]]]()

    def record(step: Step, given: list[Any]) -> list[Symbol]:
        results = builder.replay(step, given)
        if varying.intersection(given):
            varying.update(result for result in results if result.dtype.inexact)
            tape.append((step, given, results))
        return results

    (output,) = function.walk(operands[:-1], record)
    gradients = {output: operands[-1]}
    for _, given, results in reversed(tape):
        wrt = [x for x in dict.fromkeys(given) if x in varying]
        for result in filter(gradients.__contains__, results):
            # A number stays within the step, so that the backend still sees it as one.
            held = [
                x for x in dict.fromkeys(given) if x is not None and x not in varying and not _is_number(builder, x)
            ]
            body = builder.finish({"y": result}, {f"x{i}": x for i, x in enumerate([*wrt, *held])})
            shares = builder.add(VJP, [*wrt, *held, gradients[result]], body=body, results=[x.type for x in wrt])
            for operand, share in zip(wrt, shares, strict=True):
                gradients[operand] = gradients[operand] + share if operand in gradients else share
    return [gradients.get(x) or zeros_like(x) for x in operands[:count]]


def _is_number(builder: Builder, symbol: Symbol) -> bool:
    return any(step.op == "constant" and symbol.slot in slots for step, slots in builder.steps)
