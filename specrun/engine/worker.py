"""A worker, as its parent sees it: a spawned process in which a crash or a hang costs one case."""

import os
import select
import signal
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from pebble import concurrent

from specrun.engine.result import Result
from specrun.engine.serve import BATCH_ENDED, POISONED, serve, tail_of
from specrun.errors import BackendUnavailableError, UsageError

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo
    from specrun.spec.case import Case

_START_SECONDS = 600.0
_SPAWNING = threading.Lock()


class Runner(Protocol):
    """Somewhere to run batches of cases on one backend."""

    def info(self) -> "BackendInfo":
        """Waits for the backend. Raises `BackendUnavailableError`."""

    def run(self, batch: Sequence["Case"]) -> Iterator[Result]:
        """The results of one or more cases from the start of the batch, in order. The rest is the caller's again."""

    def close(self) -> None: ...


class _Process(SpawnProcess):
    def start(self) -> None:
        # Spawning would run the user's main script again, and one without a guard would start workers for ever.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            super().start()
        finally:
            sys.modules["__main__"] = main


class _Context(SpawnContext):
    """Keeps the process that Pebble starts through it."""

    process: _Process

    def Process(self, *arguments: Any, **keywords: Any) -> _Process:  # type: ignore[override]
        self.process = _Process(*arguments, **keywords)
        return self.process


class _Life:
    """One process, from its start to its end."""

    def __init__(self, backend: str, threads: int) -> None:
        context = _Context()
        self.connection, theirs = context.Pipe()
        self._log, self._log_path = tempfile.mkstemp(prefix="specrun-")
        weakref.finalize(self, os.close, self._log)
        with _SPAWNING, theirs:
            # Pebble's type hints call this argument mp_context, which its code ignores.
            options: Any = {"name": "specrun worker", "daemon": True, "context": context}
            spawn: Any = concurrent.process(**options)(serve)
            self._future = spawn(theirs, backend, threads, self._log_path)
        self._process, self._poll = context.process, select.poll()
        self._poll.register(self.connection, select.POLLIN)

    def receive(self, seconds: float) -> Any:
        """Raises `TimeoutError`, or `EOFError` if the process has died."""
        deadline = time.monotonic() + seconds
        while not self._poll.poll(100):
            # A child of the worker can keep the pipe open after its death.
            if self._process.exitcode is not None and not self._poll.poll(0):
                raise EOFError
            if time.monotonic() > deadline:
                raise TimeoutError
        return self.connection.recv()

    def send_signal(self, number: int, *, group: bool = False) -> None:
        with suppress(ProcessLookupError, PermissionError):
            (os.killpg if group else os.kill)(self._process.pid or 0, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL, group=True)
        if self._process.exitcode is None:
            self.send_signal(signal.SIGKILL)
        with suppress(OSError):
            os.unlink(self._log_path)

    def last_words(self, *, hung: bool) -> str:
        """End the process, and tell how it ended and what it printed."""
        if hung:
            self.send_signal(signal.SIGUSR1)
        self._process.join(0.1 if hung else 2)
        self.kill()
        error, code = self._future.exception(), self._process.exitcode or 0
        how = (
            f"was killed by {signal.Signals(-code).name}"
            if -code in set(signal.Signals)
            else f"exited with status {code}"
        )
        if code == -signal.SIGKILL:
            how += ", perhaps for lack of memory"
        if error is not None and not hasattr(error, "exitcode"):
            how = f"ended with {type(error).__name__}: {error}"
        printed = tail_of(self._log).partition("\n\nExtension modules")[0]
        self.connection.close()
        return ("" if hung else f"the worker {how}") + (f"\nprinted:\n{printed}" if printed else "")


class Worker:
    """It starts at once, and again after each death."""

    def __init__(self, backend: str, threads: int, timeout: float) -> None:
        self._backend, self._threads, self._timeout = backend, threads, timeout
        self._life: _Life | None = _Life(backend, threads)
        self._info: BackendInfo | None = None
        self._closed, self._lock = False, threading.Lock()

    def _ready(self) -> tuple[_Life, "BackendInfo"]:
        with self._lock:
            if self._closed:
                raise BackendUnavailableError("the worker has been closed")
            life = self._life = self._life or _Life(self._backend, self._threads)
        if self._info is None:
            try:
                answer = life.receive(_START_SECONDS)
            except (EOFError, OSError) as error:
                hung = isinstance(error, TimeoutError)
                cause = ("it took too long" if hung else "") + self._bury(life, hung=hung)
                raise BackendUnavailableError(f"the backend {self._backend} failed to load: {cause}") from None
            if isinstance(answer, UsageError):
                self._bury(life, hung=False)
                raise answer
            self._info = answer
        assert self._info is not None
        return life, self._info

    def _bury(self, life: _Life, *, hung: bool) -> str:
        self._life = self._info = None
        return life.last_words(hung=hung)

    def info(self) -> "BackendInfo":
        return self._ready()[1]

    def run(self, batch: Sequence["Case"]) -> Iterator[Result]:
        life, done, start = self._ready()[0], 0, time.monotonic()
        try:
            life.connection.send(batch)
            while (answer := life.receive(self._timeout)) not in (BATCH_ENDED, POISONED):
                done, start = done + 1, time.monotonic()
                yield answer
            if answer == POISONED:
                life.kill()
                self._bury(life, hung=False)
        except (EOFError, OSError) as error:
            hung = isinstance(error, TimeoutError)
            message = (f"no result after {self._timeout:g} s" if hung else "") + self._bury(life, hung=hung)
            if done < len(batch) and not self._closed:
                yield Result(batch[done].id, self._backend, "crashed", message, duration=time.monotonic() - start)

    def close(self) -> None:
        with self._lock:
            self._closed, life = True, self._life
        if life is not None:
            life.kill()


class InProcess:
    """For debuggers: nothing is isolated, and nothing times out."""

    def __init__(self, backend: str) -> None:
        from specrun.backends.registry import load_backend

        self._backend = load_backend(backend)

    def info(self) -> "BackendInfo":
        return self._backend.info

    def run(self, batch: Sequence["Case"]) -> Iterator[Result]:
        from specrun.engine.judge import run_case

        return (run_case(case, self._backend) for case in batch)

    def close(self) -> None:
        pass
