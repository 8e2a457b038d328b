"""What a check says of one output."""

from dataclasses import dataclass
from typing import Any, Literal

type Status = Literal["passed", "failed", "inconclusive", "not applied"]


@dataclass(slots=True)
class Verdict:
    """A status, and what it rests on."""

    status: Status
    message: str = ""
    """Why it did not pass; for a pass, a note on how little it shows."""
    elements: int | None = None
    """How many values were compared."""
    wrong: int | None = None
    max_ulp: float | None = None
    details: dict[str, Any] | None = None
    """Plain data for the results file and the reports."""
    detects: float | None = None
    """The smallest uniform relative error that would have failed."""
    headline: str = ""
    """For a failed comparison, the words of the message that follow "N of M elements"."""


def verdict(holds: bool, otherwise: str) -> Verdict:
    """A pass, or a failure with this message."""
    return Verdict("passed") if holds else Verdict("failed", otherwise)
