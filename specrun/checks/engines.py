"""`engines`: how many compiled programs were built for all the calls of a case, and how many one call ran."""

from dataclasses import dataclass
from typing import Self

from specrun.checks.base import Arguments, Check, Concern, Subject
from specrun.checks.streaming import Streaming
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict, verdict


@dataclass(frozen=True)
class Engines(Check):
    key, per_output, spans_calls = "engines", False, True
    concern, streaming = Concern.PROGRAM, Streaming.BY_VERDICT
    built: int | None
    run: int | None

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        built, run = arguments.get("built"), arguments.get("run")
        if not (built or run):
            arguments.fail("engines needs built, run or both")
        return cls(built.integer(0) if built else None, run.integer(0) if run else None)

    def judge(self, trial: Trial, output: str) -> Verdict:
        found = trial.asked.engines_over(trial.series) if trial.series else trial.asked.engines(trial.call)
        counts = zip(("built", "ran"), found, (self.built, self.run))
        faults = [f"{verb} {count} engine(s), not {want}" for verb, count, want in counts if want not in (None, count)]
        return verdict(not faults, f"the backend {', and '.join(faults)}")
