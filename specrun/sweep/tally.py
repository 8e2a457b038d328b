"""What one check has found in some of a sweep's inputs. Tallies add up to the same in any order."""

from dataclasses import dataclass, field
from typing import Any

from specrun.checks.base import Verdict
from specrun.checks.close import all_within
from specrun.checks.mismatches import MAP_CELLS, SHOWN, lines_of

_SUMMED = ("elements", "wrong", "undecided", "correctly_rounded", "flushed", "passes")
_GREATEST = ("margin", "test", "headline", "reason", "within")


@dataclass
class Tally:
    """Plain data, which passes through a shard's results file."""

    check: str
    output: str
    total: int
    """The number of inputs of the whole sweep."""
    elements: int = 0
    wrong: int = 0
    max_ulp: float = 0.0
    passes: int = 0
    """How many stretches the check has passed."""
    reason: str = ""
    """Why the check was not applied, or was inconclusive."""
    headline: str = ""
    mismatches: list[dict[str, Any]] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    """The likely cause in each stretch that failed; empty text for none."""
    wrong_by_cell: list[int] = field(default_factory=lambda: [0] * MAP_CELLS)
    fault: list[Any] = field(default_factory=list)
    """Where a check that compares no elements first failed, and its message."""
    within: str = ""
    """For `not_close`, its tolerance, once a stretch lay inside it."""

    # Only `accurate` has these.
    undecided: int = 0
    correctly_rounded: int = 0
    flushed: int = 0
    margin: float = 0.0
    test: str = ""
    worst_place: int = -1
    worst_input: dict[str, Any] = field(default_factory=dict)
    binades: dict[str, list[Any]] = field(default_factory=dict)
    """By sign and exponent, as "-1 7": the largest error, and the number of wrong elements."""

    def add(self, other: Tally) -> None:
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in _GREATEST:
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        if other.worst_place >= 0 and self.is_worst(other.max_ulp, other.worst_place):
            self.worst_place, self.worst_input = other.worst_place, other.worst_input
        self.max_ulp = max(self.max_ulp, other.max_ulp)
        self.fault = min(filter(None, (self.fault, other.fault)), default=[])
        self.wrong_by_cell = [a + b for a, b in zip(self.wrong_by_cell, other.wrong_by_cell)]
        self._keep(other.mismatches, other.causes)
        for binade, (max_ulp, wrong) in other.binades.items():
            self.add_binade(binade, max_ulp, wrong)

    def is_worst(self, ulps: float, place: int) -> bool:
        return self.worst_place < 0 or (-ulps, place) < (-self.max_ulp, self.worst_place)

    def add_binade(self, binade: str, max_ulp: float, wrong: int) -> None:
        before = self.binades.get(binade, [0.0, 0])
        self.binades[binade] = [max(before[0], max_ulp), before[1] + wrong]

    def add_verdict(self, verdict: Verdict, places: Any) -> None:
        """The check's own verdict on the elements at these places, which lie close together."""
        details, first = verdict.details or {}, int(places[0])
        self.elements += verdict.elements or 0
        self.wrong += verdict.wrong or 0
        self.wrong_by_cell[first * MAP_CELLS // self.total] += verdict.wrong or 0
        self.max_ulp = max(self.max_ulp, verdict.max_ulp or 0.0)
        if verdict.status == "passed":
            self.passes += 1
        elif verdict.status != "failed":
            self.reason = verdict.message
        elif "within" in details:
            self.within = details["within"]
        elif "mismatches" in details and self.check in ("equal", "close", "not_close"):
            self.add_account(verdict, places)
        elif not self.fault:
            self.fault = [first, f"in the block that starts at input {first:,}: {verdict.message}"]

    def add_account(self, verdict: Verdict, places: Any) -> None:
        """The words and the worst elements of a failed comparison, without its counts."""
        details = verdict.details or {}
        self.headline = max(self.headline, verdict.message.partition("\n")[0].partition(" elements ")[2])
        found = [{**entry, "index": [int(places[entry["index"][0]])]} for entry in details["mismatches"]]
        self._keep(found, [details["cause"] or ""])

    def _keep(self, mismatches: list[dict[str, Any]], causes: list[str]) -> None:
        self.mismatches = sorted([*self.mismatches, *mismatches], key=lambda x: (-x["ulp"], x["index"]))[:SHOWN]
        self.causes = sorted({*self.causes, *causes})

    def statistics(self) -> dict[str, Any]:
        rows = sorted((*map(int, binade.split()), *found) for binade, found in self.binades.items())
        return {
            "inputs": self.elements,
            "wrong": self.wrong,
            "max_ulp": self.max_ulp,
            "worst_input": self.worst_input,
            "correctly_rounded": self.correctly_rounded / max(self.elements, 1),
            "flushed": self.flushed,
            "binades": [dict(zip(("sign", "exponent", "max_ulp", "wrong"), row)) for row in rows],
        }

    def verdict(self) -> Verdict:
        details: dict[str, Any] = {}
        if self.check == "accurate" and self.elements > 0:
            share = self.undecided / self.elements
            details = {"test": self.test, "margin": self.margin, "undecided": share, "sweep": self.statistics()}
        if self.fault:
            return Verdict("failed", self.fault[1])
        if self.wrong:
            return self._failure(details)
        if self.reason:
            return Verdict("inconclusive" if self.passes else "not applied", self.reason)
        if self.undecided > self.elements / 2:
            return Verdict("inconclusive", "almost any result would pass for most elements", details=details)
        if self.within and not self.passes:
            return all_within(self.within, self.elements, self.max_ulp)
        if self.elements:
            return Verdict("passed", "", self.elements, 0, self.max_ulp, details)
        return Verdict("passed") if self.passes else Verdict("not applied", "no input was run")

    def _failure(self, details: dict[str, Any]) -> Verdict:
        cause = self.causes[0] if len(self.causes) == 1 and self.causes[0] else None
        lines = [f"{self.wrong:,} of {self.elements:,} elements {self.headline}"]
        lines += [f"likely cause: {cause}"] if cause else []
        lines += [line for entry in self.mismatches for line in lines_of(entry)]
        shares = [float(f"{min(wrong * MAP_CELLS / self.total, 1):.2g}") for wrong in self.wrong_by_cell]
        details |= {"mismatches": self.mismatches, "shape": [self.total], "error_map": [shares], "cause": cause}
        return Verdict("failed", "\n".join(lines), self.elements, self.wrong, self.max_ulp, details)
