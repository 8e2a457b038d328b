"""Sharing cases out among the runners of one backend."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from specrun.engine.result import Result
from specrun.engine.worker import Runner

if TYPE_CHECKING:
    from specrun.spec.case import Case

_LARGEST_BATCH = 128


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Backlog:
    """The cases that no runner holds. Batches shrink toward the end, so that the runners finish together."""

    def __init__(self, cases: Sequence["Case"], runners: int) -> None:
        self._cases, self._runners, self._held = deque(cases), runners, 0
        self._changed = threading.Condition()

    def take(self) -> list["Case"]:
        with self._changed:
            self._changed.wait_for(lambda: self._cases or self._held <= 0)
            size = min(len(self._cases) // (2 * self._runners) + 1, _LARGEST_BATCH, len(self._cases))
            self._held += bool(size)
            return [self._cases.popleft() for _ in range(size)]

    def give_back(self, rest: Sequence["Case"]) -> None:
        with self._changed:
            self._cases.extendleft(reversed(rest))
            self._held -= 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._cases, self._held = deque(maxlen=0), 0
            self._changed.notify_all()


def run_on(runners: Sequence[Runner], cases: Sequence["Case"]) -> Iterator[tuple["Case", Result]]:
    """Results as they finish. The runners work ahead of the caller, each driven by a thread."""
    backlog = _Backlog(cases, len(runners))
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for runner in runners:
        threading.Thread(target=_drive, args=(runner, backlog, finished.put), daemon=True).start()
    try:
        for _ in cases:
            if isinstance(item := finished.get(), BaseException):
                raise item
            yield item
    finally:
        backlog.abandon()


def _drive(runner: Runner, backlog: _Backlog, report: Callable[[Any], None]) -> None:
    try:
        while runner.info() and (batch := backlog.take()):
            done = 0
            for result in runner.run(batch):
                report((batch[done], result))
                done += 1
            backlog.give_back(batch[done:])
    except BaseException as error:
        report(error)
