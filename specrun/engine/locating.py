"""Which results get a search for their first wrong step, and fitting those searches in between the cases."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from specrun.backends.base import BackendInfo
from specrun.engine.judge import Task
from specrun.engine.settings import Settings
from specrun.engine.worker import InProcess, Runner
from specrun.judging.result import Result
from specrun.judging.symptom import headline, symptom_of
from specrun.spec.case import Case
from specrun.steps.task import StepSearch, can_be_located, has_several_steps, unfinished

_FREE_SECONDS, _SHARE_OF_RUN = 10.0, 0.25
"""Searches may take this long in all, and this share of what the cases took."""
_KINDS_BEYOND = 8
"""Beyond that time, so many kinds of failure still get one search each."""
_SHARE_OF_TIMEOUT = 0.75
"""A search stops by itself then, with what it has, before its worker would be ended."""


def search_for(case: Case, result: Result, settings: Settings) -> StepSearch:
    """The task that searches the steps of a case that has run."""
    return StepSearch(case, result, _SHARE_OF_TIMEOUT * settings.timeout, settings.each_step)


class Budget:
    """A search may compile a dozen programs, so a run with many failures searches only some. Its threads share this."""

    def __init__(self) -> None:
        self._seconds_left = _FREE_SECONDS
        self._kinds: set[object] = set()
        self._kinds_left = _KINDS_BEYOND
        self._lock = threading.Lock()

    def add(self, seconds: float) -> None:
        with self._lock:
            self._seconds_left += seconds

    def allows(self, kind: object) -> bool:
        with self._lock:
            is_new = kind not in self._kinds
            self._kinds.add(kind)
            if self._seconds_left > 0:
                return True
            self._kinds_left -= is_new
            return is_new and self._kinds_left >= 0


class Locating:
    """A runner that follows a case with the search of its steps, where one is due."""

    def __init__(
        self, runner: Runner, settings: Settings, budget: Budget, is_known: Callable[[Case, Result], bool]
    ) -> None:
        self._runner, self._settings, self._budget, self._is_known = runner, settings, budget, is_known

    def info(self) -> BackendInfo:
        return self._runner.info()

    def close(self) -> None:
        self._runner.close()

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        finished = zip(batch, self._runner.run(batch), strict=False)
        for task, result in finished:
            # A worker goes on with its batch, and is free for a search only after that.
            must_wait = self.is_due(task, result) and not isinstance(self._runner, InProcess)
            for pair in [(task, result), *(finished if must_wait else ())]:
                yield self.searched(*pair)

    def is_due(self, task: Task, result: Result) -> bool:
        """Whether the result calls for a search, if there is time for one."""
        each_step = self._settings.each_step and result.outcome in ("passed", "inconclusive")
        if not (isinstance(task, Case) and (each_step or result.failed) and has_several_steps(task)):
            return False
        return each_step or (can_be_located(result) and not self._is_known(task, result))

    def searched(self, task: Task, result: Result) -> Result:
        """The result, with what a search adds if one is due. The runner must be free."""
        self._budget.add(_SHARE_OF_RUN * result.duration)
        if not (isinstance(task, Case) and self.is_due(task, result)):
            return result
        if not (self._settings.each_step or self._budget.allows((task.program.op_names, symptom_of(result)))):
            note = "many cases failed, so the first wrong step of this one is looked for only when it is run again"
            return replace(result, message=f"{result.message}\n{note}")
        start, search = time.monotonic(), search_for(task, result, self._settings)
        answer = next(self._runner.run([search]), result)
        if answer.outcome == "crashed":
            answer = unfinished(search, headline(answer))
        seconds = time.monotonic() - start
        self._budget.add(-seconds)
        return replace(answer, duration=result.duration + seconds)
