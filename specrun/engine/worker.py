"""A worker, as its parent sees it: a process of its own, in which a crash or a hang costs one case."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from specrun.engine.process import WorkerProcess, with_output
from specrun.engine.serve import Next
from specrun.errors import BackendUnavailableError, UsageError
from specrun.judging.result import Result

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo
    from specrun.engine.judge import Task

_START_SECONDS = 600.0
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC")


class Runner(Protocol):
    """Somewhere to run batches of cases on one backend."""

    def info(self) -> BackendInfo:
        """Waits for the backend. Raises `BackendUnavailableError`."""

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        """The results of one or more cases from the start of the batch, in order. The rest is the caller's again."""

    def close(self) -> None:
        """End its process, if it has one."""


class Worker:
    """It starts at once, and again after each death. One thread at a time runs batches; any may do the rest."""

    def __init__(self, backend: str, threads: int, timeout: float, environment: Mapping[str, str] = {}) -> None:
        self._backend, self._timeout = backend, timeout
        self._environment = {
            **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            **os.environ,
            **environment,
        }
        self._process: WorkerProcess | None = WorkerProcess(backend, self._environment)
        self._info: BackendInfo | None = None
        self._closed = False
        self._starting = threading.Lock()
        """No process starts after `close`."""
        self._loading = threading.Lock()
        """Only one thread waits for a new process's info."""
        self._using = threading.Lock()
        """A pipe is not closed while it is being read."""

    def _ready(self) -> tuple[WorkerProcess, BackendInfo]:
        with self._loading:
            return self._load(retry=True)

    def _load(self, *, retry: bool) -> tuple[WorkerProcess, BackendInfo]:
        with self._starting:
            if self._closed:
                raise BackendUnavailableError("the worker has been closed")
            process = self._process = self._process or WorkerProcess(self._backend, self._environment)
        if self._info is not None:
            return process, self._info
        try:
            answer = self._receive(process, _START_SECONDS)
        except (EOFError, OSError) as error:
            hung = isinstance(error, TimeoutError)
            cause = self._reap(hang="it took too long" if hung else "")
            # Something outside may have killed it, which says nothing about the backend.
            if retry and not hung:
                return self._load(retry=False)
            raise BackendUnavailableError(f"the backend {self._backend} failed to load: {cause}") from None
        if isinstance(answer, UsageError):
            self._reap(patience=0)
            raise answer
        self._info = answer
        return process, answer

    def _receive(self, process: WorkerProcess, seconds: float) -> Any:
        with self._using:
            if process is not self._process:
                raise EOFError
            return process.receive(seconds)

    def _reap(self, *, hang: str = "", patience: float = 2.0) -> str:
        """End the process, and give an account of its end. `hang` is what to say of one that has hung."""
        with self._using:
            process, self._process, self._info = self._process, None, None
            if process is None:
                return ""
            ending, printed = process.end(hung=bool(hang), patience=patience)
        return with_output(hang or ending, printed)

    def info(self) -> BackendInfo:
        return self._ready()[1]

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        """The worker is free again by the time the last result is yielded."""
        process = self._ready()[0]
        with suppress(OSError):  # A dead worker is found out below.
            process.connection.send(batch)
        for task in batch:
            start = time.monotonic()
            try:
                answer = self._receive(process, self._timeout)
            except (EOFError, OSError) as error:
                hung = isinstance(error, TimeoutError)
                message = self._reap(hang=f"no result after {self._timeout:g} s" if hung else "")
                if not self._closed:
                    seconds = time.monotonic() - start
                    yield Result(task.id, self._backend, "crashed", message, duration=seconds, timed_out=hung)
                return
            if isinstance(answer, UsageError):
                raise answer
            result, next_step = answer
            if next_step == Next.REPLACEMENT:
                self._reap(patience=0)
            yield result
            if next_step != Next.CASE:
                return

    def close(self) -> None:
        with self._starting:
            self._closed, process = True, self._process
        if process is not None:
            process.kill()
            self._reap()


class InProcess:
    """For debuggers: nothing is isolated, and nothing times out."""

    def __init__(self, backend: str) -> None:
        from specrun.numerics.environment import own_arithmetic

        with own_arithmetic():
            # What the backend's import does to the floating-point environment must not reach these imports.
            from specrun.engine.judge import run_case
            from specrun.judging.isolation import load_isolated

            self._run_case, self._backend = run_case, load_isolated(backend)

    def info(self) -> BackendInfo:
        return self._backend.info

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        return (self._run_case(case, self._backend) for case in batch)

    def close(self) -> None:
        pass
