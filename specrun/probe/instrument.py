"""The probe's one way to a backend: arrays in, an array out. Each call is a case, so it is isolated like any other."""

from dataclasses import dataclass, replace

import numpy as np

from specrun.checks.shape import HasShape
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.engine.worker import Runner
from specrun.numerics.convert import narrow, widen
from specrun.numerics.formats import Array, DType, TensorType
from specrun.numerics.modes import Mode
from specrun.probe.finding import NotTheirsError, UnavailableError, UndeterminedError
from specrun.program.compute import read_compute
from specrun.spec.case import Case, Expectation, Test
from specrun.spec.matrix import Combination
from specrun.tensors.layouts import Layout
from specrun.tensors.sources import Literal
from specrun.tensors.tensor import TensorSpec

_TEST = Test("probe", "", 0, 0, "probe")


@dataclass(frozen=True)
class Operand:
    values: Array
    """Wide; they are rounded to the dtype."""
    dtype: DType
    layout: Layout = "contiguous"

    def spec(self, name: str) -> TensorSpec:
        source = Literal(narrow(self.values, self.dtype).tobytes())
        return TensorSpec(name, self.dtype, self.values.shape, source, layout=self.layout)


class _Capture(HasShape):
    """Checks no more than the shape, and hands the output back with the verdict."""

    def judge(self, trial: Trial, output: str) -> Verdict:
        return replace(super().judge(trial, output), details={"values": widen(trial.outputs[output])})


class Instrument:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._info = runner, runner.info()
        self._crashes: dict[tuple[object, ...], str] = {}

    def __call__(self, compute: str, precision: str = "ieee", **operands: Operand) -> Array:
        """The one output of `compute`, in float64. Raises `UndeterminedError` if the backend gives none."""
        types = {name: TensorType(x.dtype, x.values.shape) for name, x in operands.items()}
        program = read_compute(compute, types, Combination(), {}).program()
        if not self._info.selects(program):
            raise NotTheirsError
        # Each crash costs a new worker, and each hang the whole timeout.
        kind = (program.op_names, program.input_types[0].dtype)
        if kind in self._crashes:
            raise UndeterminedError(self._crashes[kind])
        inputs = tuple(operands[name].spec(name) for name in program.input_names)
        capture = Expectation(_Capture(program.output_types[0].shape), program.output_names[0])
        (result,) = self._runner.run([Case(_TEST, (), inputs, program, (capture,), Mode(precision))])
        if result.outcome == "passed":
            return np.asarray(result.checks[0]["values"], np.float64)
        cause = result.message.partition("\n")[0]
        if result.outcome == "skipped":
            raise UnavailableError(cause)
        if result.outcome == "crashed":
            self._crashes[kind] = f"not tried after a crash ({cause})"
        raise UndeterminedError(f"the call {result.outcome} ({cause})")
