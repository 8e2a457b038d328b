"""The programs that stand for gradients and for ops with a decomposition."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from specrun.numerics.formats import BOOL, TensorType
from specrun.ops import OPS
from specrun.ops.base import Expanded
from specrun.ops.symbol import Symbol, zeros_like
from specrun.program.builder import Builder, rewritten
from specrun.program.graph import VJP, Program, Step, as_results

_ABSENT = TensorType(BOOL, ())
"""Stands for an optional operand that is left out. No step uses it."""


def meaning(step: Step) -> Program | None:
    """The program of other ops that defines a step, on the step's operands. None for an op with a value of its own."""
    if step.op == VJP:
        assert step.body is not None
        return gradient_program(step.body, tuple(range(len(step.result_types))))
    if step.body is None and isinstance(OPS[step.op], Expanded):
        return decomposition(step)
    return step.body


def decomposition(step: Step) -> Program:
    """The step's op in other ops, on the step's operands. The op must declare one."""
    return _decomposition(step.op, step.operand_types, step.attributes)


@lru_cache(maxsize=1024)
def _decomposition(name: str, types: tuple[TensorType | None, ...], attributes: tuple[tuple[str, Any], ...]) -> Program:
    op = OPS[name]
    builder = Builder([f"x{i}" for i in range(len(types))], [type_ or _ABSENT for type_ in types])
    builder.derived = True
    operands = (type_ and symbol for type_, symbol in zip(types, builder.inputs, strict=True))
    results = as_results(op.decompose(*operands, **dict(attributes)))
    return builder.finish(dict(zip(op.result_names, results, strict=True)))


def decomposed(program: Program, wanted: Callable[[Step], bool]) -> Program:
    """The program with each wanted step that has a decomposition replaced by it, at any depth and again within it."""

    def rule(builder: Builder, step: Step, operands: list[Any]) -> Sequence[Symbol]:
        if step.body is not None:
            return builder.replay(step._replace(body=decomposed(step.body, wanted)), operands)
        if OPS[step.op].decomposes and wanted(step):
            return decomposition(step).walk(operands, lambda inner, given: rule(builder, inner, given))
        return builder.replay(step, operands)

    return rewritten(program, rule)


def _has_gradient_rule(step: Step) -> bool:
    return step.body is None and type(OPS[step.op]).backward is not Expanded.backward


@lru_cache(maxsize=256)
def gradient_program(program: Program, wrt: tuple[int, ...]) -> Program:
    """From the inputs and the cotangent of the one output, the gradients by the inputs at these positions."""
    builder = Builder((*program.input_names, "cotangent "), (*program.input_types, *program.output_types))
    tape: list[tuple[Step, list[Any], list[Symbol]]] = []
    varying = {builder.inputs[position] for position in wrt}

    def record(step: Step, operands: list[Any]) -> list[Symbol]:
        if (inner := meaning(step)) is not None and not _has_gradient_rule(step):
            return inner.walk(operands, record)
        results = builder.replay(step, operands)
        if varying.intersection(operands) and any(result.dtype.inexact for result in results):
            varying.update(results)
            tape.append((step, operands, results))
        return results

    (output,) = program.walk(builder.inputs[:-1], record)
    builder.derived = True
    grads = {output: builder.inputs[-1]}
    for step, operands, results in reversed(tape):
        if grads.keys().isdisjoint(results):
            continue
        given = [grads.get(result) or zeros_like(result) for result in results]
        pair = (given[0], results[0]) if len(results) == 1 else (given, results)
        for operand, grad in zip(operands, OPS[step.op].backward(*pair, *operands, **dict(step.attributes))):
            if grad is not None and operand in varying:
                grads[operand] = grads[operand] + grad if operand in grads else grad
    chosen = (builder.inputs[position] for position in wrt)
    return builder.finish({f"d{i}": grads.get(x) or zeros_like(x) for i, x in enumerate(chosen)})
