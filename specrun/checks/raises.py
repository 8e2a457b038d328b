"""`raises`: the backend itself rejects the call."""

import re
from dataclasses import dataclass
from typing import Self

from specrun.checks.base import Arguments, Check, Subject
from specrun.checks.scripting import Failure
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict, verdict


@dataclass(frozen=True)
class Raises(Check):
    key, per_output, expects_rejection = "raises", False, True
    kind: str | None = None
    match: str | None = None

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        kind, match = arguments.get("kind"), arguments.get("match")
        if match is not None:
            try:
                re.compile(match.text())
            except (re.error, OverflowError, RecursionError) as error:
                match.fail(f"this is no regular expression: {error}")
        return cls(kind.choice(("shape", "dtype", "value"), "kind") if kind else None, match.text() if match else None)

    def to_assertion(self, failure: Failure) -> list[str]:
        return [
            "try:",
            f"    got = {failure.script.calling()}",
            "except Exception as error:",
            "    print(error)",
            "else:",
            '    raise AssertionError(f"the call should be refused, and gives {got}")',
        ]

    def judge(self, trial: Trial, output: str) -> Verdict:
        if trial.error is None:
            return Verdict("failed", "the backend accepted the call")
        kind, shown = trial.asked.rejection_kind(trial.error), f"{type(trial.error).__name__}: {trial.error}"
        if kind is None or self.kind not in (None, kind):
            found = f"a {kind} error" if kind else "an error that rejects no shape, dtype or value"
            return Verdict("failed", f"expected a {self.kind or 'shape, dtype or value'} error, got {found}: {shown}")
        return verdict(not self.match or bool(re.search(self.match, shown)), f"{self.match!r} is not in: {shown}")
