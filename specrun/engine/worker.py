"""A worker, as its parent sees it: a process of its own, in which a crash or a hang costs one case."""

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import TYPE_CHECKING, Any, Protocol

from specrun.engine.serve import Next, tail_of
from specrun.errors import BackendUnavailableError, UsageError
from specrun.judging.result import Result

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo
    from specrun.sweep.plan import Task

_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from specrun.engine.serve import main; main()"
_IS_POSIX = os.name == "posix"
_START_SECONDS = 600.0
_POLL_MILLISECONDS = 100
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC")


class Runner(Protocol):
    """Somewhere to run batches of cases on one backend."""

    def info(self) -> BackendInfo:
        """Waits for the backend. Raises `BackendUnavailableError`."""

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        """The results of one or more cases from the start of the batch, in order. The rest is the caller's again."""

    def close(self) -> None: ...


class _Life:
    """One process, from its start to its end.

    It is a plain subprocess. One from `multiprocessing` would run the user's main script again, and could not be
    started from a daemon, which a Dask worker is.
    """

    def __init__(self, backend: str, environment: Mapping[str, str]) -> None:
        if not _IS_POSIX:
            raise UsageError("workers need Linux or macOS; use WSL, or run without them by --in-process")
        try:
            self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
            self.connection, theirs = Pipe()
            with theirs:
                # In a session of its own it gets no Ctrl-C, and whatever it starts can be killed along with it.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), backend, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=self._log,
                    stderr=self._log,
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise UsageError(f"cannot start a worker: {error}") from None
        self._poll = select.poll()
        self._poll.register(self.connection, select.POLLIN)
        self._ending = threading.Lock()
        self._killed = False

    def receive(self, seconds: float) -> Any:
        """Raises `TimeoutError`, or `EOFError` if the process has died."""
        deadline = time.monotonic() + seconds
        while not self._poll.poll(_POLL_MILLISECONDS):
            # A child of the worker can keep the pipe open after its death.
            if self._process.poll() is not None and not self._poll.poll(0):
                raise EOFError
            if time.monotonic() > deadline:
                raise TimeoutError
        return self.connection.recv()

    def kill(self) -> None:
        """Any thread may call this, at any time."""
        with self._ending, suppress(ProcessLookupError, PermissionError):
            if not self._killed:
                self._killed = True
                os.killpg(self._process.pid, signal.SIGKILL)

    def end(self, *, hung: bool = False, patience: float = 2.0) -> str:
        """Kill the process, release what it held, and tell how it ended and what it printed."""
        if hung:
            self._process.send_signal(signal.SIGUSR1)  # It prints where it is, and ends.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self.kill()
        # A process that is stuck in a driver outlasts even SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        printed = tail_of(self._log.fileno()).partition("\n\nExtension modules")[0]
        for resource in (self.connection, self._log, self._process.stdin):
            if resource is not None:
                resource.close()
        how = "" if hung else f"the worker {_ending(self._process.returncode or 0)}"
        return how + (f"\nprinted:\n{printed}" if printed else "")


def _ending(status: int) -> str:
    if -status not in set(signal.Signals):
        return f"exited with status {status}"
    return f"was killed by {signal.Signals(-status).name}{', perhaps for lack of memory' * (status == -signal.SIGKILL)}"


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
        self._life: _Life | None = _Life(backend, self._environment)
        self._info: BackendInfo | None = None
        self._closed = False
        self._starting = threading.Lock()
        """No process starts after `close`."""
        self._loading = threading.Lock()
        """Only one thread waits for a new process's info."""
        self._using = threading.Lock()
        """A pipe is not closed while it is being read."""

    def _ready(self) -> tuple[_Life, BackendInfo]:
        with self._loading:
            return self._load(retry=True)

    def _load(self, *, retry: bool) -> tuple[_Life, BackendInfo]:
        with self._starting:
            if self._closed:
                raise BackendUnavailableError("the worker has been closed")
            life = self._life = self._life or _Life(self._backend, self._environment)
        if self._info is not None:
            return life, self._info
        try:
            answer = self._receive(life, _START_SECONDS)
        except (EOFError, OSError) as error:
            hung = isinstance(error, TimeoutError)
            cause = ("it took too long" if hung else "") + self._bury(hung=hung)
            # Something outside may have killed it, which says nothing about the backend.
            if retry and not hung:
                return self._load(retry=False)
            raise BackendUnavailableError(f"the backend {self._backend} failed to load: {cause}") from None
        if isinstance(answer, UsageError):
            self._bury(patience=0)
            raise answer
        self._info = answer
        return life, answer

    def _receive(self, life: _Life, seconds: float) -> Any:
        with self._using:
            if life is not self._life:
                raise EOFError
            return life.receive(seconds)

    def _bury(self, **manner: Any) -> str:
        with self._using:
            life, self._life, self._info = self._life, None, None
            return life.end(**manner) if life else ""

    def info(self) -> BackendInfo:
        return self._ready()[1]

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        """The worker is free again by the time the last result is yielded."""
        life, next_step = self._ready()[0], Next.CASE
        with suppress(OSError):  # A dead worker is found out below.
            life.connection.send(batch)
        for task in batch:
            start = time.monotonic()
            try:
                result, next_step = self._receive(life, self._timeout)
            except (EOFError, OSError) as error:
                hung = isinstance(error, TimeoutError)
                message = (f"no result after {self._timeout:g} s" if hung else "") + self._bury(hung=hung)
                if not self._closed:
                    yield Result(task.id, self._backend, "crashed", message, duration=time.monotonic() - start)
                return
            if next_step == Next.REPLACEMENT:
                self._bury(patience=0)
            yield result
            if next_step != Next.CASE:
                return

    def close(self) -> None:
        with self._starting:
            self._closed, life = True, self._life
        if life is not None:
            life.kill()
            self._bury()


class InProcess:
    """For debuggers: nothing is isolated, and nothing times out."""

    def __init__(self, backend: str) -> None:
        from specrun.backends.registry import load_backend

        self._backend = load_backend(backend)

    def info(self) -> BackendInfo:
        return self._backend.info

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        from specrun.engine.judge import run_case

        return (run_case(case, self._backend) for case in batch)

    def close(self) -> None:
        pass
