"""`flops`: the backend's own counter says so."""

from dataclasses import dataclass
from typing import Self

from specrun.checks.base import Arguments, Check, Concern, Subject, TensorWriter
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict, verdict


@dataclass(frozen=True)
class Flops(Check):
    key, per_output = "flops", False
    concern = Concern.SHAPES
    count: int

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        return cls(arguments.integer(0))

    def to_spec(self, write_tensor: TensorWriter) -> int:
        return self.count

    def judge(self, trial: Trial, output: str) -> Verdict:
        counted = trial.asked.flops(trial.call)
        return verdict(counted == self.count, f"the backend counts {counted:,} FLOPs, not {self.count:,}")
