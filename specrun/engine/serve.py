"""What runs inside a worker process. Nothing numerical is imported until the thread counts are set."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from specrun.errors import UsageError

BATCH_ENDED, POISONED = "batch ended", "poisoned"
_BATCH_SECONDS = 0.25
"""After this long the rest of a batch is handed back, so that other workers can share slow cases."""
_SHOWN_OUTPUT_BYTES = 4000


def serve(connection: Connection, backend_name: str, threads: int, log_path: str) -> None:
    """Send the backend's info or why it is unavailable; then, for each batch, a result per case and an end mark."""
    _detach(log_path)
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, str(threads))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A framework's import makes a million objects that never die; collecting among them is wasted time.
    gc.disable()
    from specrun.backends.registry import load_backend
    from specrun.engine.judge import run_case

    try:
        backend = load_backend(backend_name)
    except UsageError as error:
        return connection.send(error)
    gc.freeze()
    gc.enable()
    count = os.environ["OMP_NUM_THREADS"]
    connection.send(replace(backend.info, threads=int(count) if count.isdigit() else threads))
    _take_output()
    with suppress(EOFError):
        while True:
            batch, deadline, mark = connection.recv(), None, BATCH_ENDED
            for case in batch:
                deadline = deadline or time.monotonic() + _BATCH_SECONDS
                result, printed = run_case(case, backend), _take_output()
                if result.failed and printed:
                    result.message += f"\nprinted:\n{printed}"
                # A case that expects an error may have provoked one that broke the device.
                raised = result.outcome != "passed" or any(check["check"] == "raises" for check in result.checks)
                mark = POISONED if raised and not backend.is_healthy() else BATCH_ENDED
                connection.send(result)
                if mark == POISONED or time.monotonic() > deadline:
                    break
            connection.send(mark)
    return None


def _detach(log_path: str) -> None:
    """Lead a process group that ends with the parent, leave Ctrl-C to the parent, and print to the log."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    log = os.open(log_path, os.O_RDWR | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.unlink(log_path)
    os.setsid()
    # The parent must not wait for a worker as it exits, but a compiler in here may start processes of its own.
    multiprocessing.current_process().daemon = False
    faulthandler.enable(2)
    faulthandler.register(signal.SIGUSR1, 2, all_threads=False)
    parent: Any = multiprocessing.parent_process()
    if sys.platform == "linux":
        import fcntl

        # The kernel then ends the group with SIGIO when the parent's pipe closes, even if a hung kernel holds the GIL.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def follow_parent() -> None:
        parent.join()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()


def _take_output() -> str:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        if printed := tail_of(2):
            os.ftruncate(2, 0)
            return printed
    return ""


def tail_of(descriptor: int) -> str:
    size = os.fstat(descriptor).st_size
    if not size:
        return ""
    return (
        os.pread(descriptor, _SHOWN_OUTPUT_BYTES, max(size - _SHOWN_OUTPUT_BYTES, 0)).decode(errors="replace").strip()
    )
