"""`ir`: the compiler's text holds, or lacks, something."""

from dataclasses import dataclass
from typing import Self

from specrun.backends.descriptors import dialect_of
from specrun.checks.base import Arguments, Check, Concern, Subject
from specrun.checks.streaming import Streaming
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict, verdict

_SHOWN_LINES = 40


@dataclass(frozen=True)
class Ir(Check):
    key, per_output = "ir", False
    concern, streaming = Concern.PROGRAM, Streaming.BY_VERDICT
    contains: tuple[str, ...]
    lacks: tuple[str, ...]
    dialect: str | None

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        contains, lacks = (
            tuple(item.text() for item in given.one_or_many()) if given else ()
            for given in map(arguments.get, ("contains", "lacks"))
        )
        if not (contains or lacks) or "" in contains:
            arguments.fail("ir needs some text under contains or lacks")
        dialect = arguments.get("dialect")
        return cls(contains, lacks, dialect.text() if dialect else None)

    def judge(self, trial: Trial, output: str) -> Verdict:
        info = trial.asked.info
        text = trial.asked.ir(trial.call, dialect_of(info.base or info.name, self.dialect))
        if not text.strip():
            return Verdict("failed", "the compiler's text is empty")
        faults = [f"lacks {part!r}" for part in self.contains if part not in text]
        faults += [f"holds {part!r}" for part in self.lacks if part in text]
        lines = [line[:200] for line in text.splitlines() if line.strip()][:_SHOWN_LINES]
        return verdict(not faults, "\n".join([f"the compiler's text {' and '.join(faults)}:", *lines]))
