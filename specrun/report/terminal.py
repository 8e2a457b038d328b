"""The report at the end of a run."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import click

from specrun.engine.result import Result
from specrun.report.run import Run
from specrun.report.text import account, printable, tally

_SHOWN_FAILURES, _SHOWN_REASONS = 20, 20


def say(text: str = "", colour: str | None = None, *, bold: bool = False, error: bool = False) -> None:
    """All terminal output goes through here. Colour is dropped where the output is no terminal."""
    text = printable(text)
    click.echo(click.style(text, fg=colour, bold=bold) if colour or bold else text, err=error)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the heading."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for number, row in enumerate(rows):
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip(), bold=number == 0)


def say_report(run: Run) -> None:
    _say_failures([result for result in run.results if result.failed])
    by_outcome = defaultdict(list)
    for result in run.results:
        by_outcome[result.outcome].append(result)
    _say_reasons("skipped", (result.message for result in by_outcome["skipped"]))
    _say_reasons(
        "passed without some of their checks", (result.message for result in by_outcome["passed"] if result.message)
    )
    _say_reasons("known failures", (result.known_failure or "" for result in by_outcome["xfailed"]))
    _say_reasons(
        "listed as known failures, but passed", (result.known_failure or "" for result in by_outcome["xpassed"])
    )
    if len(run.backends) > 1:
        _say_files_by_backend(run)
    faults = len({(result.backend, result.known_failure) for result in by_outcome["xfailed"]})
    notes = [f"{faults} known fault{'s' * (faults > 1)} met"] * bool(faults) + ["the run is incomplete"] * (
        not run.complete
    )
    if run.exit_status == 5 and run.results:
        notes.append("nothing was checked" + " on some backend" * (len(run.backends) > 1))
    say()
    colour = {0: "green" if run.complete else "yellow", 1: "red"}.get(run.exit_status, "yellow")
    say("; ".join([f"{tally(run.results)} in {run.seconds:.1f} s", *notes]), colour, bold=True)


def _say_failures(failures: list[Result]) -> None:
    for result in failures[:_SHOWN_FAILURES]:
        say()
        say(f"{result.outcome.upper()} {result.id} on {result.backend}", "red", bold=True)
        say(textwrap.indent(account(result), "  "))
    if rest := failures[_SHOWN_FAILURES:]:
        say(f"\nand {len(rest):,} more:", "red")
        for result in rest:
            say(f"{result.outcome.upper()} {result.id} on {result.backend}")


def _say_reasons(heading: str, reasons: Iterable[str]) -> None:
    counts = Counter(reasons)
    if not counts:
        return
    say(f"\n{heading}:", "yellow")
    for reason, count in counts.most_common(_SHOWN_REASONS):
        say(f"{count:>8,}  {reason}")
    if len(counts) > _SHOWN_REASONS:
        say(f"{'':8}  and {len(counts) - _SHOWN_REASONS:,} more reasons")


def _say_files_by_backend(run: Run) -> None:
    cells = defaultdict(list)
    for result in run.results:
        cells[result.id.partition("::")[0], result.backend].append(result)
    files = sorted({file for file, _ in cells})
    rows = [
        [file, *(tally(cells[file, name]) if cells[file, name] else "-" for name in run.backends)] for file in files
    ]
    say()
    say_table([["file", *run.backends], *rows])
