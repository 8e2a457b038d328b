"""Sharing cases, and the parts of sweeps, out among the runners of one backend."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from specrun.engine.worker import Runner
from specrun.judging.result import Result

if TYPE_CHECKING:
    from specrun.engine.judge import Task

_LARGEST_BATCH = 128


class _Backlog:
    """The cases that no runner holds. Batches shrink toward the end, so that the runners finish together."""

    def __init__(self, cases: Sequence[Task], runners: int) -> None:
        self._cases, self._runners, self._held = deque(cases), runners, 0
        self._changed = threading.Condition()

    def take(self) -> list[Task]:
        with self._changed:
            self._changed.wait_for(lambda: self._cases or self._held <= 0)
            size = min(len(self._cases) // (2 * self._runners) + 1, _LARGEST_BATCH, len(self._cases))
            self._held += bool(size)
            return [self._cases.popleft() for _ in range(size)]

    def has_work(self) -> bool:
        return bool(self._cases)

    def give_back(self, rest: Sequence[Task]) -> None:
        with self._changed:
            self._cases.extendleft(reversed(rest))
            self._held -= 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._cases, self._held = deque(maxlen=0), 0
            self._changed.notify_all()


def run_on[T: Task](
    runners: Sequence[Runner], tasks: Sequence[T], hardware: str | None = None
) -> Iterator[tuple[T, Result]]:
    """Results as they finish. The runners work ahead of the caller, each driven by a thread.

    Once a part of a sweep has crashed, those that have not begun are dropped: each might hang for as long. A runner
    that turns out to have other `hardware` than that named takes nothing.
    """
    backlog, crashed = _Backlog(tasks, len(runners)), set[str]()
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for runner in runners:
        work = runner, hardware, backlog, crashed, finished.put
        threading.Thread(target=_drive, args=work, daemon=True).start()
    try:
        for _ in tasks:
            if isinstance(item := finished.get(), BaseException):
                raise item
            if item is not None:
                yield item
    finally:
        backlog.abandon()


def _drive(
    runner: Runner, hardware: str | None, backlog: _Backlog, crashed: set[str], report: Callable[[Any], None]
) -> None:
    try:
        # Asking for the info waits for a worker to start, during which it should hold no batch.
        while hardware in (runner.info().hardware, None) and (taken := backlog.take()):
            # Neighbouring cases often share a compiled program, so the rest goes back only if a runner may be idle.
            while (taken := _run_batch(runner, taken, crashed, report)) and backlog.has_work():
                pass
            backlog.give_back(taken)
    except BaseException as error:
        report(error)


def _run_batch(runner: Runner, taken: list[Task], crashed: set[str], report: Callable[[Any], None]) -> list[Task]:
    """The answer is the tasks that are left."""
    batch, done = [task for task in taken if not crashed or task.id not in crashed], 0
    for _ in range(len(taken) - len(batch)):
        report(None)
    for result in runner.run(batch) if batch else ():
        if result.outcome == "crashed":
            crashed.add(result.id)
        report((batch[done], result))
        done += 1
    return batch[done:]
