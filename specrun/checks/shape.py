"""`shape`: the output has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from specrun.checks.base import Arguments, Check, Concern, Subject, TensorWriter
from specrun.checks.findings import Findings
from specrun.checks.streaming import Streaming, Stretch
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict, verdict
from specrun.numerics.formats import Shape


@dataclass(frozen=True)
class HasShape(Check):
    key = "shape"
    concern, streaming = Concern.SHAPES, Streaming.BY_MEASURE
    shape: Shape

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        return cls(tuple(size.integer(0) for size in arguments.items()))

    def to_spec(self, write_tensor: TensorWriter) -> Shape:
        return self.shape

    def judge(self, trial: Trial, output: str) -> Verdict:
        return self._verdict(trial.outputs[output].shape)

    def measure(self, stretch: Stretch, output: str) -> Sequence[Findings]:
        # Each block's shape has been held against the program's already.
        found = Findings(stretch.total)
        found.add_verdict(self._verdict((stretch.total,)), [0])
        return [found for _ in stretch.trials(slice(0, 1))]

    def _verdict(self, shape: Shape) -> Verdict:
        return verdict(shape == self.shape, f"the shape is {list(shape)}, not {list(self.shape)}")
