"""How far a run has come: a bar on a terminal, and a plain line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PLAIN_LINE_SECONDS = 15.0
Advance = Callable[[float, int], None]
"""Is told how many cases are done, which may be a fraction in a sweep, and how many have failed."""


@contextmanager
def progress(total: int) -> Iterator[Advance]:
    if not sys.stdout.isatty():
        yield _plain_lines(total)
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
    with Progress(*columns, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, failed: bar.update(
            task, completed=done, description=f"[red]{failed:,} failed" * bool(failed)
        )


def _plain_lines(total: int) -> Advance:
    last = time.monotonic()

    def advance(done: float, failed: int) -> None:
        nonlocal last
        if time.monotonic() - last > _PLAIN_LINE_SECONDS:
            last = time.monotonic()
            print(f"{int(done):,} of {total:,} cases, {failed:,} failed", flush=True)

    return advance
