"""The reference backend: each op's exact value, rounded once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from specrun.backends.arrays import ArrayBackend
from specrun.backends.base import BackendInfo, Call
from specrun.backends.numpy_gradients import gradients
from specrun.errors import ContractError, Unsupported
from specrun.numerics.convert import narrow, widen
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.formats import Array, type_of
from specrun.numerics.modes import NARROWED_FORMATS, Mode, Rules
from specrun.ops import OPS
from specrun.program import oracle
from specrun.program.cutting import values_in_slabs
from specrun.program.derivation import gradient_program
from specrun.program.graph import Program, Step
from specrun.tensors.layouts import Storage

_SLAB = 1 << 22
"""The most elements of a step that are held in float64 at once."""


class NumpyBackend(ArrayBackend):
    backward_for: Callable[[Step], Callable[..., Any] | None] | None = None
    """Set for a user's kernels: the backward of a step's kernel, on the cotangent and the operands."""

    def __init__(self) -> None:
        features = frozenset({"tf32", "autodiff"})
        self.info = BackendInfo("numpy", features=features, versions={"numpy": np.__version__})
        self.rules = Rules()

    def has_op(self, name: str) -> bool:
        return True

    @contextmanager
    def configured(self, mode: Mode) -> Iterator[None]:
        before, self.rules = self.rules, Rules(narrowing=NARROWED_FORMATS.get(mode.precision))
        try:
            yield
        finally:
            self.rules = before

    def upload(self, storage: Storage) -> tuple[Array, Array]:
        return storage.view, storage.buffer

    def download(self, array: Any) -> Array:
        if not isinstance(array, np.ndarray | np.generic):
            raise ContractError(f"a result is a {type(array).__name__}, not a NumPy array")
        return np.asarray(array)

    @own_arithmetic()
    def apply(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        operands = [None if operand is None else self.download(operand) for operand in operands]
        types = tuple(None if operand is None else type_of(operand) for operand in operands)
        if types != step.operand_types:
            shown = (", ".join(map(str, side)) for side in (types, step.operand_types))
            raise ContractError("{} was given {} in place of {}".format(step.op, *shown))
        if step.body is None:
            OPS[step.op].infer(*types, **dict(step.attributes))
        elif self._calls_kernel(step.body):
            return gradients(self, step.body, operands[:-1], range(len(step.result_types)), operands[-1])
        return values_in_slabs(step, operands, self.rules, self._stored_results, _SLAB)

    def _stored_results(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        wide = [None if operand is None else widen(operand) for operand in operands]
        results = self.step_values(step, wide)
        # A kernel may be handed the result, and has the right to a plain, writable array.
        return [np.array(narrow(x, dtype), order="C") for x, (dtype, _) in zip(results, step.result_types)]

    def step_values(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        """One step's wide results for wide operands, not yet rounded."""
        return oracle.step_values(step, operands, self.rules)

    def _calls_kernel(self, program: Program) -> bool:
        return any(map(self.info.has_kernel_for, program.all_steps()))

    @own_arithmetic()
    def pullbacks(self, call: Call, wrt: tuple[int, ...], cotangents: Array) -> Sequence[Array]:
        def through_kernels(inputs: list[Array]) -> list[Array]:
            rows = [gradients(self, call.program, inputs, wrt, np.asarray(row)) for row in cotangents]
            return [np.stack(column) for column in zip(*rows)]

        if self._calls_kernel(call.program):
            return self.on_inputs(call, through_kernels)
        program, inputs = gradient_program(call.program, wrt), [tensor.wide for tensor in call.inputs]
        rows = [program.walk([*inputs, np.asarray(row)], self.step_values) for row in widen(cotangents)]
        return [narrow(np.stack(column), dtype) for column, (dtype, _) in zip(zip(*rows), program.output_types)]

    def flops(self, call: Call) -> int:
        """A multiplication and an addition for each term of a product or convolution; other ops count nothing."""
        steps = [step for step in call.program.all_steps() if step.body is None]
        if any(step.op == "vjp" for step in call.program.all_steps()) or self.info.kernels:
            raise Unsupported("the reference counts the FLOPs of its own forward products only")
        return sum(2 * OPS[step.op].products(oracle.site_of(step, self.rules)) for step in steps)
