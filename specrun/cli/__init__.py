"""The command line. Each command is a module with a `command`, imported only when it is used."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from specrun.errors import NothingSelectedError, SpecError, UsageError

COMMANDS = {
    "check": "validate specs without running them",
    "list": "print the ids of the cases",
    "ops": "list the ops and their error rules",
    "backends": "list the backends, and what each has and lacks",
    "sweep": "run one op on every value of a dtype",
    "hunt": "draw cases at random, and shrink what fails",
    "probe": "measure what a backend's arithmetic really does",
    "report": "merge, compare and convert results files",
}
BAD_USAGE, NOTHING_CHECKED, INTERRUPTED = 2, 5, 130


def main(arguments: list[str] | None = None) -> None:
    """Run the command that the arguments name, and exit with its status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    name = arguments[0] if arguments and arguments[0] in COMMANDS else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if name in ("check", "list"):
        gc.disable()  # Nearly all that they make lives until they end.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves memory, and they need none.
    status: Any
    try:
        command = import_module(f"specrun.cli.{name or 'run'}").command
        status = command.main(arguments[bool(name) :], f"specrun {name or ''}".strip(), standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = BAD_USAGE
    except (UsageError, OSError) as error:
        _complain(error)
        status = NOTHING_CHECKED if isinstance(error, NothingSelectedError) else BAD_USAGE
    except KeyboardInterrupt, click.Abort:
        status = INTERRUPTED
    # Python would search all cases and results for garbage on its way out. Triton reports what is left as leaks.
    if "triton" not in sys.modules:
        atexit.register(gc.freeze)
    sys.exit(status or 0)


def _complain(error: Exception) -> None:
    from specrun.report.terminal import say

    say(str(error) if isinstance(error, SpecError) else f"error: {error}", "red", error=True)
