"""The shared part of backends that apply a framework's functions to its arrays, one step at a time."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from specrun.backends.base import Backend, Call
from specrun.backends.in_place import call_in_place, declared_operands
from specrun.errors import ContractError, Unsupported
from specrun.numerics.convert import same_bits
from specrun.numerics.formats import Array, DType
from specrun.ops.shape import constant_array, to_python_index
from specrun.program.derivation import decomposition
from specrun.program.graph import VJP, Program, Step, as_results
from specrun.tensors.layouts import Storage, store
from specrun.tensors.tensor import Tensor

Native = Any
"""An array of the framework."""

OPERATORS: Mapping[str, Callable[..., Native]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{"pow": operator.pow, "remainder": operator.mod, "negative": operator.neg},
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le},
    **{"greater": operator.gt, "greater_equal": operator.ge},
    **{"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor},
    **{"bitwise_left_shift": operator.lshift, "bitwise_right_shift": operator.rshift},
    **{"bitwise_not": operator.invert, "floor_divide": operator.floordiv},
    "matmul": lambda a, b, initial, **_: a @ b,
    "slice": lambda x, index: x[to_python_index(index)],
}

LITERAL_OPS: Mapping[str, Callable[..., Array]] = {
    "constant": constant_array,
    "iota": lambda length: np.arange(length, dtype=np.int64),
}
"""The ops without operands, which reach a framework as constants."""


class ArrayBackend(Backend):
    """A backend that is a table of functions on a framework's arrays, with `upload` and `download` around them."""

    functions: Mapping[str, Callable[..., Native]]
    """By op. Each takes all operands by position and all attributes by keyword."""
    kernel_for: Callable[[Step], Callable[..., Native] | None] | None = None
    """Set for a user's kernels: the function that stands for a step, on its operands."""
    overwritten_by: Callable[[Step], Sequence[int]] = staticmethod(lambda step: ())
    """The positions of the operands that the user's kernel for a step declares `in_place`."""
    _declared_in_place: Mapping[int, Sequence[int]] = {}
    """The same as the spec of the call in progress declares them, by the `id` of the step."""
    _inputs: Mapping[int, Tensor] = {}
    """The inputs of the call in progress, by the `id` of their arrays."""

    @abstractmethod
    def upload(self, storage: Storage) -> tuple[Native, Native]:
        """The view and its whole buffer, on the device, with their bits and layout unchanged."""

    @abstractmethod
    def download(self, array: Native) -> Array:
        """The same bits on the host. Raises `ContractError` for anything but one of the framework's arrays."""

    def native_dtype(self, dtype: DType) -> Any:
        """The framework's own name for a dtype, which is how a kernel receives it."""
        return dtype.numpy

    def writable_copy(self, array: Native) -> Native:
        """A copy for a kernel to overwrite."""
        return self.constant(self.download(array))

    def vjp(self, function: Callable[..., Native], primals: Sequence[Native], cotangent: Native) -> Sequence[Native]:
        """The gradients of `function(*primals)` by each primal. A backend that has this runs `vjp` and `gradient`."""
        raise Unsupported("the backend does not differentiate")

    def has_op(self, name: str) -> bool:
        return name in self.functions or name in LITERAL_OPS or name == "slice"

    def run(self, call: Call) -> Sequence[Array]:
        return self.on_inputs(call, lambda inputs: list(map(self.download, self.evaluate(call.program, inputs))))

    def pullbacks(self, call: Call, wrt: tuple[int, ...], cotangents: Array) -> Sequence[Array]:
        def work(inputs: list[Native]) -> list[Array]:
            function, primals = self.as_function_of(wrt, call.program, inputs), [inputs[position] for position in wrt]
            rows = []
            for cotangent in cotangents:
                gradients = self.vjp(function, primals, self.constant(np.asarray(cotangent)))
                rows.append([self.download(gradient).copy() for gradient in gradients])
            return [np.stack(column) for column in zip(*rows)]

        return self.on_inputs(call, work)

    def as_function_of(self, wrt: tuple[int, ...], program: Program, inputs: Sequence[Native]) -> Callable[..., Native]:
        """The program's one output as a function of the inputs at these positions, with the others held."""

        def function(*primals: Native) -> Native:
            varied = dict(zip(wrt, primals, strict=True))
            return self.evaluate(program, [varied.get(position, x) for position, x in enumerate(inputs)])[0]

        return function

    def on_inputs(self, call: Call, work: Callable[[list[Native]], Sequence[Array]]) -> Sequence[Array]:
        """Do the work on fresh copies of the inputs, and check that it leaves them alone."""
        storages = [tensor.stored() for tensor in call.inputs]
        before = [x.values if x.layout == "contiguous" else y.buffer.copy() for x, y in zip(call.inputs, storages)]
        uploaded = list(map(self.upload, storages))
        self._inputs = {id(view): tensor for tensor, (view, _) in zip(call.inputs, uploaded)}
        self._declared_in_place = declared_operands(call)
        try:
            results = work([view for view, _ in uploaded])
        finally:
            self._inputs, self._declared_in_place = {}, {}
        for tensor, (_, buffer), data in zip(call.inputs, uploaded, before):
            if not same_bits(self.download(buffer), data):
                hint = "; if a kernel is meant to leave its result there, declare it in_place"
                raise ContractError(f"the input {tensor.name} was written to{hint if self.info.kernels else ''}")
        return results

    def evaluate(self, program: Program, inputs: Sequence[Native]) -> list[Native]:
        return program.walk(inputs, self.run_step)

    def run_step(self, step: Step, operands: list[Native]) -> Sequence[Native]:
        """By the user's kernel, the step's body, its decomposition or the framework's function, in that order."""
        if self.kernel_for is not None and (kernel := self.kernel_for(step)) is not None:
            self.before_kernel(step)
            positions = dict.fromkeys((*self.overwritten_by(step), *self._declared_in_place.get(id(step), ())))
            inputs = {i: self._inputs.get(id(operands[i])) for i in positions if operands[i] is not None}
            results = call_in_place(self, step, kernel, operands, inputs) if inputs else kernel(*operands)
            if results is None:
                raise ContractError(
                    f"the kernel for {step.op} returned nothing; if its result is in an operand, declare that in_place"
                )
            results = results if isinstance(results, tuple | list) else (results,)
            if len(results) != len(step.result_types):
                raise ContractError(
                    f"the kernel for {step.op} gave {len(results)} values, not {len(step.result_types)}"
                )
            return results
        if step.body is not None and step.op != VJP:
            return self.evaluate(step.body, operands)
        if self.decomposes(step):
            return self.evaluate(decomposition(step), operands)
        return self.apply(step, operands)

    def before_kernel(self, step: Step) -> None:
        """Called just before a user's kernel runs for this step."""

    def apply(self, step: Step, operands: list[Native]) -> Sequence[Native]:
        attributes = dict(step.attributes)
        if (body := step.body) is not None:
            count = len(step.result_types)
            fixed = operands[count:-1]
            return self.vjp(lambda *primals: self.evaluate(body, [*primals, *fixed])[0], operands[:count], operands[-1])
        if step.op in LITERAL_OPS:
            return [self.constant(LITERAL_OPS[step.op](**attributes))]
        function = OPERATORS[step.op] if step.infix else self.functions[step.op]
        return as_results(function(*operands, **attributes))

    def constant(self, values: Array) -> Native:
        return self.upload(store(values, "contiguous"))[0]
