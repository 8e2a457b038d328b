"""What changed between a baseline and a run: two versions of a framework, or two devices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from specrun.errors import UsageError
from specrun.judging.result import Result
from specrun.judging.signature import signature_of
from specrun.report.run import Run
from specrun.spec.collector import collector_paused

NEW_FAILURES, VANISHED, FIXED = "new failures", "vanished", "fixed"
LESS_ACCURATE, MORE_ACCURATE = "less accurate", "more accurate"
NEWLY_KNOWN, UNSUPPORTED = "newly listed as known failures", "skipped on this backend only"
STILL_FAILING, ADDED = "still failing", "added"
KINDS = NEW_FAILURES, VANISHED, FIXED, LESS_ACCURATE, MORE_ACCURATE, NEWLY_KNOWN, UNSUPPORTED, STILL_FAILING, ADDED
REGRESSIONS = NEW_FAILURES, VANISHED
WARNINGS = LESS_ACCURATE, NEWLY_KNOWN
UNLISTED = STILL_FAILING, ADDED
"""Summaries give only their number."""

_WRONG = ("failed", "crashed", "inconclusive", "xfailed")
_DRIFT_FACTOR, _DRIFT_ULP = 1.25, 0.25
"""The largest error has drifted if it changed by more than both."""


class Change(NamedTuple):
    """One case that differs, and how."""

    result: Result
    """The baseline's, if the case is gone."""
    what: str
    was_failing: bool = False


@dataclass
class Comparison:
    """A run against its baseline."""

    changes: dict[str, list[Change]]
    """By kind, in the order of `KINDS`. None is empty."""
    circumstances: list[str]
    """What differs in versions, hardware, threads and seed."""

    @property
    def regressed(self) -> bool:
        """Whether the comparison fails."""
        return any(kind in self.changes for kind in REGRESSIONS)

    @property
    def warns(self) -> bool:
        """Whether something has become worse without failing."""
        return any(kind in self.changes for kind in WARNINGS)

    @property
    def summary(self) -> str:
        """Such as "1 new failure, 3 fixed"."""
        counts = (
            f"{len(changes):,} {kind.replace('failures', 'failure') if len(changes) == 1 else kind}"
            for kind, changes in self.changes.items()
        )
        return ", ".join(counts) or "no change"


@collector_paused()
def compare(run: Run, baseline: Run) -> Comparison:
    """Cases are paired by id, and backends by name."""
    names = _paired(run, baseline)
    before = {(names.get(result.backend, result.backend), result.id): result for result in baseline.results}
    changes: dict[str, list[Change]] = {kind: [] for kind in KINDS}
    for new in run.results:
        old = before.pop((new.backend, new.id), None)
        if kind := _kind(new, old):
            changes[kind].append(Change(new, _what(kind, new, old), old is not None and old.outcome in _WRONG))
    changes[VANISHED] += (Change(old, f"{old.outcome} → absent") for old in before.values() if old.outcome != "skipped")
    return Comparison(
        {kind: found for kind, found in changes.items() if found}, list(_circumstances(run, baseline, names))
    )


def _paired(run: Run, baseline: Run) -> dict[str, str]:
    """The run's name for each backend of the baseline: its own, or the only one that is left on both sides."""
    names = {name: name for name in baseline.backends if name in run.backends}
    old, new = ([name for name in side.backends if name not in names] for side in (baseline, run))
    if len(old) == len(new) == 1:
        names[old[0]] = new[0]
    if not names:
        raise UsageError(f"cannot tell which of {', '.join(new)} to compare with which of {', '.join(old)}")
    return names


def _kind(new: Result, old: Result | None) -> str | None:
    if old is None or (old.outcome == "skipped" and not (old.is_undecided and new.outcome != "skipped")):
        return NEW_FAILURES if new.failed else None if new.outcome == "skipped" else ADDED
    if new.outcome == "skipped":
        return VANISHED if new.backend == old.backend else UNSUPPORTED
    # Format 1 has an inconclusive case as skipped.
    if old.outcome in _WRONG or old.is_undecided:
        if new.outcome not in _WRONG:
            return FIXED
        if signature_of(old).covers(new):
            return STILL_FAILING
        is_listed_anew = new.outcome == "xfailed" and new.known_failure != old.known_failure
        return NEWLY_KNOWN if is_listed_anew else NEW_FAILURES
    if new.outcome in _WRONG:
        return NEW_FAILURES if new.failed else NEWLY_KNOWN
    # On other random inputs the largest error differs by chance.
    if new.max_ulp is None or old.max_ulp is None or new.seed != old.seed:
        return None
    least, most = sorted((new.max_ulp, old.max_ulp))
    if most > least * _DRIFT_FACTOR and most - least > _DRIFT_ULP:
        return LESS_ACCURATE if new.max_ulp > old.max_ulp else MORE_ACCURATE
    return None


def _what(kind: str, new: Result, old: Result | None) -> str:
    if old is not None and kind in (LESS_ACCURATE, MORE_ACCURATE):
        return f"{old.max_ulp:.3g} → {new.max_ulp:.3g} ULP"
    if old is not None and kind != STILL_FAILING and old.outcome in _WRONG and new.outcome in _WRONG:
        return f"{signature_of(old)} → {signature_of(new)}"
    reason = f": {new.message}" if new.outcome == "skipped" else ""
    return f"{old.outcome if old else 'absent'} → {new.outcome}{reason}"


def _circumstances(run: Run, baseline: Run, names: dict[str, str]) -> Iterator[str]:
    for old, new in names.items():
        if baseline.title(old) != run.title(new):
            yield f"{baseline.title(old)} → {run.title(new)}"
        if (was := baseline.backends[old].get("threads")) != (now := run.backends[new].get("threads")):
            yield f"threads of {new}: {was} → {now}"
    for key in ("specrun", "seed"):
        if (was := baseline.header.get(key)) != (now := run.header.get(key)):
            yield f"{key}: {'default' if was is None else was} → {'default' if now is None else now}"
