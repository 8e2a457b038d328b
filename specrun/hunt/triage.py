"""From a failure to a finding: it is run again, held against the reference, shrunk, and grouped with its like."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from specrun.backends.base import BackendInfo
from specrun.backends.numpy import NumpyBackend
from specrun.engine.judge import run_case
from specrun.engine.known import KnownFailures
from specrun.errors import ContractError
from specrun.hunt.data import Data, lies_in
from specrun.hunt.faults import KnownFaults, Sighting, dtypes_of
from specrun.judging.result import Result
from specrun.judging.symptom import symptom_of
from specrun.numerics.convert import widen
from specrun.shrink.editing import values_of
from specrun.shrink.reduction import shrink
from specrun.shrink.search import NotShrunkError, Search
from specrun.spec.case import Case

_REPEATS = 3
"""A race does not show in every run."""
DISPUTED = "it does not pass on numpy either, so it shows no fault of the backend's"
NOT_REPEATED = "it failed once, and not when it ran again"
REFUSED_EMPTY = "the backend raises an exception for an empty tensor, which is no wrong result"
MISFIT = "specrun's witnesses would fail a correct run of it too, so it is inconclusive"
SET_ASIDE = DISPUTED, NOT_REPEATED, REFUSED_EMPTY, MISFIT


@dataclass
class Finding:
    """One fault, by its smallest case."""

    search: Search
    drawn: Case
    """The first case that showed it."""
    count: int = 1
    dtypes: set[str] = field(default_factory=set)
    rerun: str | None = None
    source: str | None = None
    """The text of its spec."""

    @property
    def sighting(self) -> Sighting:
        return Sighting(self.search.case, self.search.result)


class Recorder(Protocol):
    def __call__(self, finding: Finding, *, may_run: bool) -> None:
        """Keep a new finding. After an interruption it may run no more cases."""


class Triage:
    """The failures of one backend."""

    def __init__(
        self, info: BackendInfo, run: Callable[[Case], Result], known: KnownFailures, record: Recorder
    ) -> None:
        self._info, self._run, self._record = info, run, record
        self._known, self._reference = KnownFaults(known, info, run), NumpyBackend()
        self.findings: list[Finding] = []

    def settle(self, case: Case, result: Result, seconds: float) -> Result:
        """The result as it is to be reported: failed only if it shows a finding. `seconds` is for shrinking."""
        if self._refuses_empty(case, result):
            return _set_aside(result, REFUSED_EMPTY)
        new = Sighting(case, result)
        # Which op of a program is at fault shows only once it is shrunk, but on a compiler that takes minutes.
        is_clear = len(new.ops - {"vjp"}) == 1 or not result.checks or "compiler" in self._info.features
        if is_clear and (record := self._on_record(new)):
            return self._reported(result, record)
        if not self._is_sound(case):
            return _set_aside(result, DISPUTED)
        repeats = 1 if result.timed_out else _REPEATS
        if not any(
            (again := self._run(case)).is_wrong and symptom_of(again) == symptom_of(result) for _ in range(repeats)
        ):
            return _set_aside(result, NOT_REPEATED)
        return self._reported(result, self._shrunk(self._on_plain_data(new) or new, seconds))

    def _refuses_empty(self, case: Case, result: Result) -> bool:
        """Few kernels promise to take them. The reference does, and a crash or a wrong shape is no refusal."""
        has_raised = result.outcome == "failed" and result.error not in ("", ContractError.__name__)
        return has_raised and self._info.name != "numpy" and any(not x.type.size for x in case.inputs)

    def _on_plain_data(self, new: Sighting) -> Sighting | None:
        """A fault that needs no special values must not be told apart by what it makes of them."""
        inputs = tuple(
            x._replace(source=Data("normal", x.source.seed, domain=x.source.domain))
            if isinstance(x.source, Data) and x.source.extreme
            else x
            for x in new.case.inputs
        )
        plain = new.case._replace(inputs=inputs)
        if inputs != new.case.inputs and (result := self._run(plain)).is_wrong and self._is_sound(plain):
            return Sighting(plain, result)
        return None

    def _is_sound(self, case: Case) -> bool:
        """Whether the reference passes it. What the reference itself fails is a fault of specrun's, and is reported."""
        return self._info.name == "numpy" or run_case(case, self._reference).outcome == "passed"

    def _on_record(self, new: Sighting) -> Finding | str | None:
        """The finding that it repeats, or the reason of the known failure that it is."""
        if reason := self._known.reason_for(new):
            return reason
        kinds = {dtype.kind for dtype in dtypes_of(new.case)}
        alike = (x for x in self.findings if kinds & {dtype.kind for dtype in dtypes_of(x.search.case)})
        return next((x for x in alike if x.sighting.fails_like(new)), None)

    def _shrunk(self, new: Sighting, seconds: float) -> Finding | str:
        latest = Search(new.case, new.result, self._run, 0)

        def is_settled(search: Search) -> bool:
            nonlocal latest
            latest = search
            return self._on_record(Sighting(search.case, search.result)) is not None

        try:
            latest = shrink(new.case, new.result, self._info, self._within_domains(new.case), seconds, is_settled)
        except NotShrunkError:
            pass
        except KeyboardInterrupt:
            self._add(Finding(latest, new.case), may_run=False)
            raise
        return self._on_record(Sighting(latest.case, latest.result)) or self._add(Finding(latest, new.case, 0))

    def _add(self, finding: Finding, *, may_run: bool = True) -> Finding:
        self.findings.append(finding)
        self._record(finding, may_run=may_run)
        return finding

    def _within_domains(self, drawn: Case) -> Callable[[Case], Result]:
        """The shrinker must not reach values on which the op is not defined, where any result is right."""
        domains = {(x.name, x.dtype): x.source.domain for x in drawn.inputs if isinstance(x.source, Data)}

        def run(case: Case) -> Result:
            bounded = ((x, domain) for x in case.inputs if (domain := domains.get((x.name, x.dtype))))
            if case.inputs == drawn.inputs or all(lies_in(widen(values_of(x, case)), domain) for x, domain in bounded):
                return self._run(case)
            return Result(case.id, self._info.name, "skipped")

        return run

    @staticmethod
    def _reported(result: Result, record: Finding | str) -> Result:
        if isinstance(record, str):
            return replace(result, outcome="xfailed", excused=result.outcome, known_failure=record, rerun=None)
        record.count += 1
        record.dtypes.add(result.dtype)
        return replace(result, rerun=record.rerun, source=record.source)


def _set_aside(result: Result, reason: str) -> Result:
    return replace(result, outcome="skipped", message=reason, checks=[], rerun=None, error="", timed_out=False)
