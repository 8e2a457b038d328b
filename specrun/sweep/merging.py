"""Joining the results of a sweep's parts, from workers or from shards, into the result of the case.

A result of less than a whole sweep has a `part`: the stretches of inputs that it covers, the total, each check's
findings (under `tallies`), and the first error if there was one.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from specrun.checks import CHECKS
from specrun.checks.findings import Findings
from specrun.errors import UsageError
from specrun.judging.result import Outcome, Result
from specrun.judging.verdicts import conclude
from specrun.sweep.block import inputs_between
from specrun.sweep.plan import Part, size_of

_SEVERITY: tuple[Outcome, ...] = ("crashed", "failed", "skipped")


class _Error(NamedTuple):
    """What stopped a part. In a results file it is a list, which may lack the fields that have defaults."""

    rank: int
    """In `_SEVERITY`."""
    place: int
    message: str
    exception: str = ""
    timed_out: bool = False


def part_record(part: Part, findings: Sequence[Findings]) -> dict[str, Any]:
    """The `part` of a result, from the findings of each of the case's checks, or of none."""
    named = [_record(x.check.key, x.output, found) for x, found in zip(part.case.expectations, findings, strict=False)]
    return {"spans": [[part.start, part.stop]], "total": size_of(part.case), "tallies": named}


def _record(check: str, output: str, found: Findings) -> dict[str, Any]:
    return {"check": check, "output": output, **vars(found)}


def _findings_type(check: str) -> type[Findings]:
    """An extension need not be installed where results files are merged. Its check's verdicts add up even so."""
    return CHECKS[check].findings if check in CHECKS else Findings


class Joined:
    """The parts of one sweep on one backend, as they come."""

    def __init__(self) -> None:
        self._spans: list[list[int]] = []
        self._findings: list[tuple[str, str, Findings]] = []
        """With the key of each check, and its output."""
        self._errors: list[_Error] = []
        """At most one: the first of the most severe."""
        self._total, self._seconds = 0, 0.0

    @property
    def inputs(self) -> int:
        return sum(stop - start for start, stop in self._spans)

    def add_part(self, part: Part, result: Result) -> None:
        """What a worker gave for a part, or what was said of the worker's death."""
        record = {**(result.part or part_record(part, []))}
        if result.outcome != "passed":
            where = "" if result.outcome == "skipped" else f"\non {inputs_between(part.case, part.start, part.stop)}"
            first, newline, rest = result.message.partition("\n")
            rank, message = _SEVERITY.index(result.outcome), first + where + newline + rest
            record["errors"] = [_Error(rank, part.start, message, result.error, result.timed_out)]
        self.add_record(record, result.duration)

    def add_record(self, record: dict[str, Any], seconds: float) -> None:
        self._spans += record["spans"]
        self._total, self._seconds = record["total"], self._seconds + seconds
        self._errors = sorted([*self._errors, *(_Error(*fields) for fields in record.get("errors", ()))])[:1]
        if not self._findings:
            self._findings = [
                (x["check"], x["output"], _findings_type(x["check"])(x["total"])) for x in record["tallies"]
            ]
        for (_, _, own), fields in zip(self._findings, record["tallies"], strict=False):
            own.add(own.from_record(fields))

    def result(self, like: Result, *, keep_part: bool) -> Result:
        """The verdict on the inputs that have been run."""
        result = replace(like, checks=[], elements=None, max_ulp=None, duration=self._seconds, part=None)
        conclude(result, ((check, output, found.conclude()) for check, output, found in self._findings))
        for error in self._errors:
            outcome = _SEVERITY[error.rank]
            if not result.is_wrong:
                result = replace(result, outcome=outcome, message=error.message, checks=[], elements=None, max_ulp=None)
            elif outcome != "skipped":
                result.outcome, result.message = outcome, f"{error.message}\n{result.message}"
            result.error, result.timed_out = error.exception, error.timed_out
        if keep_part:
            tallies = [_record(*entry) for entry in self._findings]
            result.part = {"spans": sorted(self._spans), "total": self._total, "tallies": tallies}
            result.part["errors"] = list(map(list, self._errors))
        return result


def merge_parts(results: Iterable[Result]) -> list[Result]:
    """The results in their order, with the shards' parts of each sweep joined where the first of them stood.

    A sweep with a part missing keeps its `part` and is skipped, unless a part has failed. A part that comes twice
    counts once.
    """
    groups: dict[object, list[Result]] = {}
    for position, result in enumerate(results):
        groups.setdefault(position if result.part is None else (result.id, result.backend), []).append(result)
    try:
        return [group[0] if group[0].part is None else _merged(group) for group in groups.values()]
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise UsageError(f"the record of a part of a sweep is damaged: {error!r}") from None


def _merged(results: list[Result]) -> Result:
    joined, first = Joined(), results[0]
    assert first.part is not None
    total, seen = first.part["total"], set[int]()
    for result in results:
        assert result.part is not None
        starts = {start for start, _ in result.part["spans"]}
        if result.part["total"] != total or (starts & seen and not starts <= seen):
            raise UsageError(f"the parts of {first.id} do not come from the shards of one run")
        if not starts & seen:
            joined.add_record(_with_infinities(result.part), result.duration)
        seen |= starts
    merged = joined.result(next((x for x in results if x.rerun), first), keep_part=joined.inputs < total)
    merged.known_failure = next((x.known_failure for x in results if x.known_failure), None)
    if merged.failed:
        # Whether an entry covers a failure was decided on the shard that met it.
        if any(x.outcome == "xfailed" for x in results) and not any(x.failed for x in results):
            merged.outcome = "xfailed"
        else:
            merged.known_failure = None
    elif joined.inputs < total and merged.outcome == "passed":
        merged.outcome, merged.known_failure = "skipped", None
        merged.message = f"incomplete sweep: only {joined.inputs:,} of its {total:,} inputs were run"
    elif merged.outcome == "passed" and merged.known_failure:
        merged.outcome = "xpassed"
    return merged


def _with_infinities(value: Any) -> Any:
    """In a results file the largest float stands for infinity, and messages are written anew from these numbers."""
    if isinstance(value, dict):
        return {key: _with_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_infinities, value))
    return math.inf if value == sys.float_info.max else value
