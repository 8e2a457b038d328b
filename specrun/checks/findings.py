"""What a check has found in some of a sweep's inputs. Findings add up to the same whole in any order.

They are plain data, since they pass through a shard's results file. Their field names are part of its format.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from specrun.checks.mismatches import MAP_CELLS, SHOWN, lines_of
from specrun.checks.verdict import Verdict
from specrun.numerics.formats import Array

type Places = Sequence[int] | Array
"""Where some elements stand in the whole sweep."""


@dataclass
class Findings:
    """The sum of a check's verdicts on stretches of a sweep. Subclasses keep more than verdicts say."""

    total: int
    """The number of inputs of the whole sweep."""
    elements: int = 0
    wrong: int = 0
    max_ulp: float = 0.0
    passes: int = 0
    """How many stretches the check has passed."""
    reason: str = ""
    """Why the check was not applied, or was inconclusive."""
    fault: list[Any] = field(default_factory=list)
    """The start of the first stretch that failed, and the message."""

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """From the fields in a results file, which may hold those of other kinds of findings too."""
        return cls(**{x.name: record[x.name] for x in fields(cls) if x.name in record})

    def add(self, other: Self) -> None:
        """Take in the findings on other inputs."""
        self.elements += other.elements
        self.wrong += other.wrong
        self.passes += other.passes
        self.max_ulp = max(self.max_ulp, other.max_ulp)
        self.reason = max(self.reason, other.reason)
        self.fault = min(filter(None, (self.fault, other.fault)), default=[])

    def add_verdict(self, verdict: Verdict, places: Places) -> None:
        """Take in the check's verdict on the elements at these places, which lie close together."""
        self.elements += verdict.elements or 0
        self.wrong += verdict.wrong or 0
        self.max_ulp = max(self.max_ulp, verdict.max_ulp or 0.0)
        if verdict.status == "passed":
            self.passes += 1
        elif verdict.status == "failed":
            self._add_failure(verdict, places)
        else:
            self.reason = verdict.message

    def _add_failure(self, verdict: Verdict, places: Places) -> None:
        if not self.fault:
            self.fault = [int(places[0]), f"in the block that starts at input {places[0]:,}: {verdict.message}"]

    def conclude(self) -> Verdict:
        """The verdict on all the inputs that have been taken in."""
        if self.fault:
            return Verdict("failed", self.fault[1])
        if self.reason:
            return Verdict("inconclusive" if self.passes else "not applied", self.reason)
        if self.elements:
            return Verdict("passed", "", self.elements, 0, self.max_ulp)
        return Verdict("passed") if self.passes else Verdict("not applied", "no input was run")


@dataclass
class Mismatches(Findings):
    """The findings of a check that compares element by element: where the wrong ones lie, and the worst in full."""

    headline: str = ""
    mismatches: list[dict[str, Any]] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    """The likely cause in each stretch that failed; empty text for none."""
    wrong_by_cell: list[int] = field(default_factory=lambda: [0] * MAP_CELLS)

    def add(self, other: Self) -> None:
        super().add(other)
        self.headline = max(self.headline, other.headline)
        self.wrong_by_cell = [a + b for a, b in zip(self.wrong_by_cell, other.wrong_by_cell, strict=True)]
        self._keep(other.mismatches, other.causes)

    def _add_failure(self, verdict: Verdict, places: Places) -> None:
        self.wrong_by_cell[int(places[0]) * MAP_CELLS // self.total] += verdict.wrong or 0
        self.add_examples(verdict, places)

    def add_examples(self, verdict: Verdict, places: Places) -> None:
        """Take in the words and the worst elements of a failed comparison, without its counts."""
        details = verdict.details or {}
        self.headline = max(self.headline, verdict.headline)
        found = [{**entry, "index": [int(places[entry["index"][0]])]} for entry in details["mismatches"]]
        self._keep(found, [details["cause"] or ""])

    def _keep(self, mismatches: list[dict[str, Any]], causes: list[str]) -> None:
        self.mismatches = sorted([*self.mismatches, *mismatches], key=lambda x: (-x["ulp"], x["index"]))[:SHOWN]
        self.causes = sorted({*self.causes, *causes})

    def conclude(self) -> Verdict:
        if not self.wrong:
            return super().conclude()
        cause = self.causes[0] if len(self.causes) == 1 and self.causes[0] else None
        lines = [f"{self.wrong:,} of {self.elements:,} elements {self.headline}"]
        lines += [f"likely cause: {cause}"] if cause else []
        lines += [line for entry in self.mismatches for line in lines_of(entry)]
        shares = [float(f"{min(wrong * MAP_CELLS / self.total, 1):.2g}") for wrong in self.wrong_by_cell]
        details = {"mismatches": self.mismatches, "shape": [self.total], "error_map": [shares], "cause": cause}
        return Verdict(
            "failed", "\n".join(lines), self.elements, self.wrong, self.max_ulp, details, headline=self.headline
        )
