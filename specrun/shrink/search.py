"""The state of a search: the smallest case so far, and the test of whether another still fails in the same way."""

import time
from collections.abc import Callable, Iterable

from specrun.backends.numpy import NumpyBackend
from specrun.engine.judge import run_case
from specrun.errors import SpecrunError
from specrun.judging.result import Result
from specrun.judging.symptom import symptom_of
from specrun.shrink.order import is_simpler
from specrun.spec.case import Case

Runner = Callable[[Case], Result]


class NotShrunkError(SpecrunError):
    """The message says why."""


class OutOfTimeError(Exception):
    """Ends the search from wherever it is."""


class Search:
    """`case` and `result` are the simplest failure so far."""

    def __init__(self, case: Case, result: Result, run: Runner, seconds: float) -> None:
        self.case, self.result, self.run = case, result, run
        self.history = [case]
        """Each case that was taken, the smallest last."""
        self.attempts = 0
        self.reference = NumpyBackend()
        self._symptom, self._deadline = symptom_of(result), time.monotonic() + seconds
        self._tried: set[int] = set()
        self._on_reference: str | None = None

    def hold_to_reference(self) -> str:
        """From now on, a case must fare on the reference backend as the present one does, which is returned.

        Otherwise the search could end at a case that every backend fails, and that shows nothing.
        """
        self._on_reference = run_case(self.case, self.reference).outcome
        return self._on_reference

    def forget(self) -> None:
        """Let the cases that were tried be tried again."""
        self._tried.clear()

    def fails_alike(self, result: Result) -> bool:
        is_failure = result.is_wrong or result.outcome == "xfailed"
        return is_failure and symptom_of(result) == self._symptom

    def take(self, case: Case) -> bool:
        """Go on from this case if it is simpler and fails in the same way."""
        return is_simpler(case, self.case) and self.restate(case)

    def restate(self, case: Case) -> bool:
        """Go on from this case, simpler or not, if it fails in the same way by each of its checks."""
        if (key := hash(case)) in self._tried:
            return False
        if time.monotonic() > self._deadline:
            raise OutOfTimeError
        self._tried.add(key)
        self.attempts += 1
        result = self.run(case)
        if not self.fails_alike(result) or any(check["status"] != "failed" for check in result.checks):
            return False
        if self._on_reference not in (None, "failed") and (
            run_case(case, self.reference).outcome not in ("passed", self._on_reference)
        ):
            return False
        self.case, self.result = case, result
        self.history.append(case)
        return True

    def take_first(self, cases: Iterable[Case]) -> bool:
        """Take the first of the cases that will do, and try no more."""
        return any(map(self.take, cases))
