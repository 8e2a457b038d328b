"""What runs inside a worker process."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specrun.backends.process import dedicate
from specrun.engine.output import END_OF_CASE
from specrun.errors import UsageError

if TYPE_CHECKING:
    from specrun.backends.base import Backend

_BATCH_SECONDS = 0.25
"""After this long the rest of a batch is handed back, so that other workers can share slow cases."""


class Next(IntEnum):
    """Sent with each result: what the worker does after it."""

    CASE = 0
    """It goes on with the batch, if any of that is left."""
    BATCH = 1
    REPLACEMENT = 2
    """The device is broken, and only a new process can use it."""


def main() -> None:
    """Send the backend's info or why it is unavailable; then, for each batch that arrives, its results."""
    connection, backend_name = Connection(int(sys.argv[1])), sys.argv[2]
    del sys.argv[1:]
    os.set_inheritable(connection.fileno(), False)
    _end_with_parent()
    faulthandler.enable(2)
    faulthandler.register(signal.SIGUSR1, 2, all_threads=False, chain=True)
    # When memory runs out, Linux should kill this process rather than the one that holds the results.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A framework's import makes a million objects that never die; collecting among them is wasted time.
    gc.disable()
    dedicate()
    from specrun.numerics.environment import own_arithmetic

    output = os.dup(2)  # A kernel may redirect its own.

    def answer(message: Any) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os.write(output, END_OF_CASE)
        connection.send(message)

    try:
        with own_arithmetic():
            from specrun.judging.isolation import load_isolated

            _serve(load_isolated(backend_name), connection.recv, answer)
    except UsageError as error:
        answer(error)


def _serve(backend: Backend, receive: Callable[[], Any], answer: Callable[[Any], None]) -> None:
    from specrun.engine.judge import run_case

    gc.freeze()
    gc.enable()
    threads = os.environ["OMP_NUM_THREADS"]
    answer(replace(backend.info, threads=int(threads) if threads.isdigit() else 1))
    with suppress(EOFError):
        while True:
            batch = receive()
            deadline = time.monotonic() + _BATCH_SECONDS
            for case in batch:
                result = run_case(case, backend)
                next_step = Next.BATCH if time.monotonic() > deadline else Next.CASE
                # A case that expects an error may have provoked one that broke the device.
                raised = result.outcome != "passed" or any(check["check"] == "raises" for check in result.checks)
                if raised and not backend.is_healthy():
                    next_step = Next.REPLACEMENT
                answer((result, next_step.value))
                if next_step != Next.CASE:
                    break


def _end_with_parent() -> None:
    """The parent holds the other end of the standard input, and writes nothing to it."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "linux":
        import fcntl

        # Linux then ends the group with SIGIO when the pipe closes, even if a hung kernel holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()
