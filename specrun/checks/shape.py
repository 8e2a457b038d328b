"""`shape`: the output has it."""

from dataclasses import dataclass
from typing import Self

from specrun.checks.base import Arguments, Check, Subject, Verdict, verdict
from specrun.checks.trial import Trial
from specrun.numerics.formats import Shape


@dataclass(frozen=True)
class HasShape(Check):
    key = "shape"
    shape: Shape

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        return cls(tuple(size.integer(0) for size in arguments.items()))

    def judge(self, trial: Trial, output: str) -> Verdict:
        shape = trial.outputs[output].shape
        return verdict(shape == self.shape, f"the shape is {list(shape)}, not {list(self.shape)}")
