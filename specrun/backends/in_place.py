"""Kernels that overwrite an operand with a result, as the kernel or the spec declares."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from specrun.backends.base import Call
from specrun.errors import ContractError
from specrun.numerics.convert import same_bits
from specrun.numerics.formats import Array, type_of
from specrun.program.graph import VJP, Step
from specrun.tensors.tensor import Tensor

if TYPE_CHECKING:
    from specrun.backends.arrays import ArrayBackend


def declared_operands(call: Call) -> dict[int, list[int]]:
    """By the `id` of each step, the positions at which it is given an input that the spec declares `in_place`."""
    found: dict[int, list[int]] = {}

    def visit(step: Step, operands: list[Any]) -> Sequence[bool]:
        found.setdefault(id(step), []).extend(position for position, marked in enumerate(operands) if marked)
        if step.body is not None:
            step.body.walk(operands[:-1] if step.op == VJP else operands, visit)
        return [False] * len(step.result_types)

    if any(marks := [tensor.in_place for tensor in call.inputs]):
        call.program.walk(marks, visit)
    return found


def call_in_place(
    backend: ArrayBackend,
    step: Step,
    kernel: Callable[..., Any],
    operands: Sequence[Any],
    overwritable: Mapping[int, Tensor | None],
) -> Any:
    """The kernel's results; if it returns None, the overwritable operands, in order.

    `overwritable` has their positions, each with the input that stands there, if one does. The kernel writes to copies,
    since later steps may need the old values. The copy of an input has its layout.
    """
    # While a compiler traces the kernel, there are no values to look at.
    has_values = "compiler" not in backend.info.features
    given, buffers = list(operands), []
    for position, tensor in overwritable.items():
        if has_values and tensor is not None:
            given[position], buffer = backend.upload(tensor.stored())
            buffers.append((tensor, buffer))
        else:
            given[position] = backend.writable_copy(operands[position])
    results = kernel(*given)
    if results is None:
        results = [given[position] for position in overwritable]
    elif has_values:
        returned = [backend.download(x) for x in (results if isinstance(results, tuple | list) else [results])]
        for position in overwritable:
            after, before = backend.download(given[position]), backend.download(operands[position])
            if not any(type_of(after) == type_of(x) and same_bits(after, x) for x in (before, *returned)):
                raise ContractError(
                    f"the kernel for {step.op} left something in its operand {position + 1} that is none of its results"
                )
    for tensor, buffer in buffers:
        if not _has_gaps_intact(tensor, backend.download(buffer)):
            raise ContractError(f"the kernel for {step.op} wrote between or beside the elements of {tensor.name}")
    return results


def _has_gaps_intact(tensor: Tensor, buffer: Array) -> bool:
    """Whether the memory between and beside the tensor's elements is as it was stored."""
    before, after = tensor.stored(), tensor.stored()
    after.buffer[...] = buffer.reshape(-1)
    after.view[...] = before.view
    return same_bits(after.buffer, before.buffer)
