"""Reverse-mode differentiation on the `numpy` backend, through kernels that have a backward."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from specrun.errors import ContractError, Unsupported
from specrun.numerics.convert import narrow, widen
from specrun.numerics.environment import kernel_arithmetic
from specrun.numerics.formats import Array, type_of
from specrun.program.builder import Builder
from specrun.program.graph import VJP, Program, Step

if TYPE_CHECKING:
    from specrun.backends.numpy import NumpyBackend


def gradients(
    backend: NumpyBackend, program: Program, inputs: Sequence[Array], wrt: Sequence[int], cotangent: Array
) -> list[Array]:
    """The gradients of the program's one output by the inputs at these positions."""
    values, varying = list(inputs), set(wrt)
    tape: list[tuple[Step, list[Any], list[int]]] = []

    def record(step: Step, slots: list[Any]) -> Sequence[int]:
        if step.body is not None and step.op != VJP and not backend.info.has_kernel_for(step):
            return step.body.walk(slots, record)
        with kernel_arithmetic():
            results = backend.run_step(step, [None if slot is None else values[slot] for slot in slots])
        made = list(range(len(values), len(values) + len(results)))
        values.extend(np.array(backend.download(x)) for x in results)
        if varying.intersection(slots) and any(x.dtype.inexact for x in step.result_types):
            varying.update(slot for slot, x in zip(made, step.result_types, strict=True) if x.dtype.inexact)
            tape.append((step, slots, made))
        return made

    (output,) = program.walk(range(len(inputs)), record)
    found = {output: cotangent}
    for step, slots, made in reversed(tape):
        if found.keys().isdisjoint(made):
            continue
        operands, grads = [None if slot is None else values[slot] for slot in slots], list(map(found.get, made))
        wanted = [position for position, slot in enumerate(slots) if slot in varying]
        if backend.info.has_kernel_for(step):
            grads = [
                np.zeros_like(values[slot]) if x is None else x.copy() for slot, x in zip(made, grads, strict=True)
            ]
            parts = _by_kernel(backend, step, operands, grads, wanted)
        else:
            parts = _by_rule(backend, step, operands, grads, wanted)
        for position, part in parts:
            slot, dtype = slots[position], step.operand_types[position].dtype
            found[slot] = narrow(np.asarray(widen(found[slot]) + widen(part)), dtype) if slot in found else part
    return [found.get(position, np.zeros_like(inputs[position])) for position in wrt]


def _by_kernel(
    backend: NumpyBackend, step: Step, operands: list[Any], grads: list[Any], wanted: list[int]
) -> list[tuple[int, Array]]:
    if backend.backward_for is None or (backward := backend.backward_for(step)) is None:
        raise Unsupported(f"the kernel for {step.op} has no backward; give it one with @backend.backward")
    with kernel_arithmetic():
        found = backward(grads[0] if len(grads) == 1 else tuple(grads), *operands)
    found = list(found) if isinstance(found, tuple | list) else [found]
    if len(found) > len(operands):
        raise ContractError(f"the backward for {step.op} gave {len(found)} gradients for {len(operands)} operands")
    parts = [(i, np.array(backend.download(found[i]))) for i in wanted if i < len(found) and found[i] is not None]
    for position, part in parts:
        if type_of(part) != step.operand_types[position]:
            raise ContractError(
                f"the backward for {step.op} gave {type_of(part)} for its operand {position + 1}, "
                f"which is {step.operand_types[position]}"
            )
    return parts


def _by_rule(
    backend: NumpyBackend, step: Step, operands: list[Any], grads: list[Any], wanted: list[int]
) -> list[tuple[int, Array]]:
    """By the op's own gradient rule, as a `vjp` step for each result that has a gradient."""
    if step.body is not None and any(map(backend.info.has_kernel_for, step.body.all_steps())):
        raise Unsupported("a NumPy kernel's backward cannot be differentiated again")
    order = [*wanted, *(i for i, x in enumerate(operands) if x is not None and i not in wanted)]
    builder = Builder([f"x{i}" for i in order], [step.operand_types[i] for i in order])
    symbols = dict(zip(order, builder.inputs, strict=True))
    results = builder.replay(step, [symbols.get(i) for i in range(len(operands))])
    parts: list[tuple[int, Array]] = []
    for result, grad in zip(results, grads, strict=True):
        if grad is not None:
            body = builder.finish({"y": result})
            vjp = Step(VJP, (), (), (*body.input_types, result.type), body.input_types[: len(wanted)], body=body)
            parts += zip(wanted, backend.apply(vjp, [*(operands[i] for i in order), grad]), strict=True)
    return parts
