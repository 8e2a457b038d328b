"""The shared part of backends that apply a framework's functions to its arrays, one step at a time."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from specrun.backends.base import Backend, Call
from specrun.errors import ContractError, Unsupported
from specrun.numerics.convert import bits_of
from specrun.numerics.formats import Array, DType
from specrun.ops.shape import constant_array, to_python_index
from specrun.program.graph import VJP, Program, Step, as_results
from specrun.tensors.layouts import Storage, store

Native = Any
"""An array of the framework."""

OPERATORS: Mapping[str, Callable[..., Native]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{"pow": operator.pow, "remainder": operator.mod, "negative": operator.neg},
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le},
    **{"greater": operator.gt, "greater_equal": operator.ge},
    "matmul": lambda a, b, initial, **_: a @ b,
    "slice": lambda x, index: x[to_python_index(index)],
}


class ArrayBackend(Backend):
    functions: Mapping[str, Callable[..., Native]]
    """By op. Each takes all operands by position and all attributes by keyword."""
    kernel_for: Callable[[Step], Callable[..., Native] | None] | None = None
    """Set for a user's kernels: the function that stands for a step, on its operands."""

    @abstractmethod
    def upload(self, storage: Storage) -> tuple[Native, Native]:
        """The view and its whole buffer, on the device, with their bits and layout unchanged."""

    @abstractmethod
    def download(self, array: Native) -> Array:
        """The same bits on the host. Raises `ContractError` for anything but one of the framework's arrays."""

    def native_dtype(self, dtype: DType) -> Any:
        return dtype.numpy

    def vjp(self, function: Callable[..., Native], primals: Sequence[Native], cotangent: Native) -> Sequence[Native]:
        raise Unsupported("the backend does not differentiate")

    def lacks(self, call: Call) -> str | None:
        for step in self.own_steps(call.program):
            if step.body is None and not self.has_op(step.op):
                return f"the op {step.op}"
        return super().lacks(call)

    def has_op(self, name: str) -> bool:
        return name in self.functions or name in ("constant", "slice")

    def run(self, call: Call) -> Sequence[Array]:
        return self.on_inputs(call, lambda inputs: list(map(self.download, self.evaluate(call.program, inputs))))

    def on_inputs(self, call: Call, work: Callable[[list[Native]], Sequence[Array]]) -> Sequence[Array]:
        """Do the work on fresh copies of the inputs, and check that it leaves them alone."""
        storages = [tensor.stored() for tensor in call.inputs]
        before = [x.values if x.layout == "contiguous" else y.buffer.copy() for x, y in zip(call.inputs, storages)]
        uploaded = list(map(self.upload, storages))
        results = work([view for view, _ in uploaded])
        for tensor, (_, buffer), data in zip(call.inputs, uploaded, before):
            if not _same_bits(self.download(buffer), data):
                raise ContractError(f"the input {tensor.name} was written to")
        return results

    def evaluate(self, program: Program, inputs: Sequence[Native]) -> list[Native]:
        return program.walk(inputs, self._step)

    def _step(self, step: Step, operands: list[Native]) -> Sequence[Native]:
        if self.kernel_for is not None and (kernel := self.kernel_for(step)) is not None:
            results = kernel(*operands)
            results = results if isinstance(results, tuple | list) else (results,)
            if len(results) != len(step.result_types):
                raise ContractError(
                    f"the kernel for {step.op} gave {len(results)} values, not {len(step.result_types)}"
                )
            return results
        if step.body is not None and step.op != VJP:
            return self.evaluate(step.body, operands)
        return self.apply(step, operands)

    def apply(self, step: Step, operands: list[Native]) -> Sequence[Native]:
        attributes = dict(step.attributes)
        if (body := step.body) is not None:
            count = len(step.result_types)
            fixed = operands[count:-1]
            return self.vjp(lambda *primals: self.evaluate(body, [*primals, *fixed])[0], operands[:count], operands[-1])
        if step.op == "constant":
            return [self.constant(constant_array(**attributes))]
        function = OPERATORS[step.op] if step.infix else self.functions[step.op]
        return as_results(function(*operands, **attributes))

    def constant(self, values: Array) -> Native:
        return self.upload(store(values, "contiguous"))[0]


def _same_bits(a: Array, b: Array) -> bool:
    if a.size != b.size or a.size < 1 << 14:
        return a.tobytes() == b.tobytes()
    return np.array_equal(bits_of(a).reshape(-1), bits_of(b).reshape(-1))
