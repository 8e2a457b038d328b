"""One worker process, from its start to its end."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any

from specrun.engine.output import Output
from specrun.errors import UsageError

_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from specrun.engine.serve import main; main()"
_IS_POSIX = os.name == "posix"
_POLL_MILLISECONDS = 100
_QUICK_MILLISECONDS = 2
"""Reading the output of a case that answers within this time would double what the case costs the parent."""
_KILL_SECONDS = 5.0
"""A process that is stuck in a driver outlasts even SIGKILL."""


class WorkerProcess:
    """A plain subprocess.

    One from `multiprocessing` would run the user's main script again, and could not be started from a daemon, which
    a Dask worker is.
    """

    def __init__(self, backend: str, environment: Mapping[str, str]) -> None:
        if not _IS_POSIX:
            raise UsageError("workers need Linux or macOS; use WSL, or run without them by --in-process")
        try:
            self.connection, theirs = Pipe()
            with theirs:
                # In a session of its own it gets no Ctrl-C, and whatever it starts can be killed along with it.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), backend, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise UsageError(f"cannot start a worker: {error}") from None
        assert self._process.stdout is not None
        self._output_descriptor = self._process.stdout.fileno()
        self._output = Output(self._output_descriptor)
        self._poll, self._poll_for_answer = select.poll(), select.poll()
        self._poll_for_answer.register(self.connection, select.POLLIN)
        for descriptor in (self.connection.fileno(), self._output_descriptor):
            self._poll.register(descriptor, select.POLLIN)
        self._ending = threading.Lock()
        self._killed = False

    def receive(self, seconds: float) -> Any:
        """Its next answer, with what it printed added to a failure. Raises `TimeoutError`, or `EOFError` if it died."""
        if not self._poll_for_answer.poll(_QUICK_MILLISECONDS):
            self._wait(seconds)
        answer = self.connection.recv()
        if isinstance(answer, tuple) and answer[0].is_wrong:
            answer[0].message = with_output(answer[0].message, self._output.take())
        else:
            self._output.drop()
        return answer

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._has_answer(_POLL_MILLISECONDS):
            # A child of the worker can keep the pipe open after its death.
            if self._process.poll() is not None and not self._has_answer(0):
                raise EOFError
            if time.monotonic() > deadline:
                raise TimeoutError

    def _has_answer(self, milliseconds: int) -> bool:
        """It reads the output meanwhile, or the worker would wait for room to print."""
        ready = dict(self._poll.poll(milliseconds))
        if self._output_descriptor in ready and not self._output.read():
            self._poll.unregister(self._output_descriptor)
        return self.connection.fileno() in ready

    def kill(self) -> None:
        """Any thread may call this, at any time."""
        with self._ending, suppress(ProcessLookupError, PermissionError):
            if not self._killed:
                self._killed = True
                os.killpg(self._process.pid, signal.SIGKILL)

    def end(self, *, hung: bool = False, patience: float = 2.0) -> tuple[str, str]:
        """Kill the process and release what it held. The answer is how it ended, and what it printed last."""
        if hung:
            self._process.send_signal(signal.SIGUSR1)  # It prints where it is, and ends.
        deadline = time.monotonic() + patience
        while self._process.poll() is None and time.monotonic() < deadline:
            self._output.read()
            time.sleep(0.001)
        self.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_SECONDS)
        printed = self._output.rest().partition("\n\nExtension modules")[0]
        for resource in (self.connection, self._process.stdout, self._process.stdin):
            if resource is not None:
                resource.close()
        return f"the worker {_ending(self._process.returncode or 0)}", printed


def with_output(message: str, printed: str) -> str:
    """A failure's message, with what the worker printed."""
    return f"{message}\nprinted:\n{printed}" if printed else message


def _ending(status: int) -> str:
    if -status not in set(signal.Signals):
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed by SIGKILL, perhaps for lack of memory"
    return f"was killed by {signal.Signals(-status).name}"
