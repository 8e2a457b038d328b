"""What runs inside a worker process."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from specrun.errors import UsageError

if TYPE_CHECKING:
    from specrun.backends.base import Backend

_BATCH_SECONDS = 0.25
"""After this long the rest of a batch is handed back, so that other workers can share slow cases."""
_SHOWN_OUTPUT_BYTES = 4000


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
    from specrun.backends.registry import load_backend

    try:
        backend = load_backend(backend_name)
    except UsageError as error:
        return connection.send(error)
    return _serve(connection, backend)


def _serve(connection: Connection, backend: Backend) -> None:
    from specrun.engine.judge import run_case

    gc.freeze()
    gc.enable()
    threads = os.environ["OMP_NUM_THREADS"]
    connection.send(replace(backend.info, threads=int(threads) if threads.isdigit() else 1))
    _take_output()
    with suppress(EOFError):
        while True:
            batch = connection.recv()
            deadline = time.monotonic() + _BATCH_SECONDS
            for case in batch:
                result, printed = run_case(case, backend), _take_output()
                if result.failed and printed:
                    result.message += f"\nprinted:\n{printed}"
                next_step = Next.BATCH if time.monotonic() > deadline else Next.CASE
                # A case that expects an error may have provoked one that broke the device.
                raised = result.outcome != "passed" or any(check["check"] == "raises" for check in result.checks)
                if raised and not backend.is_healthy():
                    next_step = Next.REPLACEMENT
                connection.send((result, next_step.value))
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


def _take_output() -> str:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    with suppress(OSError):
        if printed := tail_of(2):
            os.ftruncate(2, 0)
            return printed
    return ""


def tail_of(descriptor: int) -> str:
    if not (size := os.fstat(descriptor).st_size):
        return ""
    tail = os.pread(descriptor, _SHOWN_OUTPUT_BYTES, max(size - _SHOWN_OUTPUT_BYTES, 0))
    return tail.decode(errors="replace").strip()
