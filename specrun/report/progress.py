"""How far a run has come: a bar on a terminal, and a plain line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_PLAIN_LINE_SECONDS, _BAR_SECONDS = 15.0, 0.1


class Progress:
    """Counts what is done, and has it shown at most once in each interval."""

    def __init__(self, total: int, show: Callable[[Progress], None], interval: float) -> None:
        self.total, self.done, self.inputs, self.failed = total, 0.0, 0, 0
        self._show, self._interval = show, interval
        self._start = self._shown = time.monotonic()

    def advance(self, cases: float, inputs: int = 0, *, failed: bool = False) -> None:
        """A part of a sweep is a fraction of a case, and some of its inputs."""
        self.done, self.inputs, self.failed = self.done + cases, self.inputs + inputs, self.failed + failed
        if cases > 0 and (now := time.monotonic()) - self._shown > self._interval:
            self._shown = now
            self._show(self)

    def __str__(self) -> str:
        seconds = max(self._shown - self._start, 1e-9)
        rate = (
            f"{self.inputs / seconds / 1e6:,.1f} M inputs/s" if self.inputs else f"{self.done / seconds:,.1f} cases/s"
        )
        left = timedelta(seconds=round(seconds * (self.total - self.done) / max(self.done, 1e-9)))
        count = f"{self.done:,.2f}" if self.inputs else f"{self.done:,.0f}"
        return f"{count} of {self.total:,} cases, {self.failed:,} failed, {rate}, {left} left"


@contextmanager
def progress(total: int) -> Iterator[Progress]:
    """For a run of this many cases."""
    if not sys.stdout.isatty():
        yield Progress(total, lambda state: print(state, flush=True), _PLAIN_LINE_SECONDS)
        return
    import rich.progress

    columns = rich.progress.BarColumn(24), rich.progress.TextColumn("{task.description}")
    with rich.progress.Progress(*columns, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=total)

        def show(state: Progress) -> None:
            bar.update(task, completed=state.done, description=f"[red]{state}" if state.failed else str(state))

        yield Progress(total, show, _BAR_SECONDS)


@contextmanager
def status_line() -> Iterator[Callable[[Callable[[], str]], None]]:
    """For work of unknown length. Call what it gives as often as you like; it asks for the text when it is due."""
    is_terminal, shown = sys.stdout.isatty(), time.monotonic()

    def show(text: Callable[[], str]) -> None:
        nonlocal shown
        if time.monotonic() - shown > (_BAR_SECONDS if is_terminal else _PLAIN_LINE_SECONDS):
            shown = time.monotonic()
            # On a terminal the line is erased first, and the cursor goes back to its start.
            print(f"\x1b[K{text()}\r" if is_terminal else f"{text()}\n", end="", flush=True)

    try:
        yield show
    finally:
        if is_terminal:
            print("\x1b[K", end="", flush=True)
