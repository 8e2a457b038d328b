"""The programs that stand for gradients and for expanded ops."""

from functools import lru_cache
from typing import Any

from specrun.numerics.formats import TensorType
from specrun.ops import OPS
from specrun.ops.base import Expanded
from specrun.ops.symbol import Symbol, zeros_like
from specrun.program.builder import Builder
from specrun.program.graph import VJP, Program, Step, as_results


def meaning(step: Step) -> Program | None:
    """The program of other ops that a step stands for, on those of its operands that are given."""
    if step.op == VJP:
        assert step.body is not None
        return gradient_program(step.body, tuple(range(len(step.result_types))))
    if step.body is None and isinstance(OPS[step.op], Expanded):
        return _expansion(step.op, step.operand_types, step.attributes)
    return step.body


@lru_cache(maxsize=256)
def _expansion(name: str, types: tuple[TensorType, ...], attributes: tuple[tuple[str, Any], ...]) -> Program:
    op = OPS[name]
    assert isinstance(op, Expanded)
    builder = Builder(op.operand_names, types)
    builder.derived = True
    return builder.finish(dict(zip(op.result_names, as_results(op.expand(*builder.inputs, **dict(attributes))))))


@lru_cache(maxsize=256)
def gradient_program(program: Program, wrt: tuple[int, ...]) -> Program:
    """From the inputs and the cotangent of the one output, the gradients by the inputs at these positions."""
    builder = Builder((*program.input_names, "cotangent "), (*program.input_types, *program.output_types))
    tape: list[tuple[Step, list[Any], list[Symbol]]] = []
    varying = {builder.inputs[position] for position in wrt}

    def record(step: Step, operands: list[Any]) -> list[Symbol]:
        if (inner := meaning(step)) is not None:
            return inner.walk(operands, record)
        results = builder.replay(step, operands)
        if varying.intersection(operands) and results[0].dtype.inexact:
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
