"""The report at the end of a run."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import click

from specrun.judging.result import Result
from specrun.report.comparison import NEW_FAILURES, REGRESSIONS, UNLISTED, Comparison
from specrun.report.grouping import Group, grouped, id_of_test
from specrun.report.run import Run
from specrun.report.text import account, counted, printable, sharpness, tally

_SHOWN_GROUPS, _FEW_FAILURES, _SHOWN_REASONS = 20, 10, 20
_MEANT_FOR_OTHERS = re.compile(r"^needs (.*\$|the backend )|^not for ")
"""A check that the spec itself keeps to other cases or backends is no news."""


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
    """What matters most comes last, where the eye is."""
    if len(run.backends) > 1:
        _say_files_by_backend(run)
    by_outcome = defaultdict(list)
    for result in run.results:
        by_outcome[result.outcome].append(result)
    _say_reasons("skipped", (result.message for result in by_outcome["skipped"]))
    _say_reasons("checks not applied in passed cases", (x for r in by_outcome["passed"] for x in _unapplied(r)))
    _say_reasons("passes that show little", (note for result in by_outcome["passed"] for note in result.notes))
    _say_reasons("known failures", (result.known_failure or "" for result in by_outcome["xfailed"]))
    _say_reasons("listed as known failures, but passed", (r.known_failure or "" for r in by_outcome["xpassed"]))
    _say_remarks(run)
    groups = grouped((result for result in run.results if result.failed), run.results)
    _say_failures(run, groups)
    notes = []
    if any(len(group.results) > 1 for group in groups):
        notes.append(counted(len(groups), "distinct failure"))
    if known := {(result.backend, result.known_failure) for result in by_outcome["xfailed"]}:
        notes.append(f"{counted(len(known), 'known fault')} met")
    notes += [f"{name} is simulated" for name, info in run.backends.items() if info["simulated"]]
    say()
    colour = "red" if groups else "yellow" if run.caveats else "green"
    say("; ".join([f"{tally(run.results)} in {run.seconds:.1f} s", *notes, *run.caveats]), colour, bold=True)


def say_comparison(run: Run, comparison: Comparison) -> None:
    """The changes against a baseline, with the new failures last."""
    for line in comparison.circumstances:
        say(f"baseline → now: {line}")
    _say_remarks(run)
    for kind, changes in comparison.changes.items():
        if kind not in (NEW_FAILURES, *UNLISTED):
            say(f"\n{kind}:", "red" if kind in REGRESSIONS else "yellow")
            shown = changes if kind in REGRESSIONS else changes[:_SHOWN_REASONS]
            lines = [f"  {_one_line(result.id)} on {run.label(result.backend)}: {what}" for result, what, _ in shown]
            if len(changes) > len(shown):
                lines.append(f"  and {len(changes) - len(shown):,} more")
            say("\n".join(lines))
    if new := comparison.changes.get(NEW_FAILURES):
        say(f"\n{NEW_FAILURES}:", "red")
        for result, what, _ in (change for change in new if change.was_failing):
            say(f"  {_one_line(result.id)} on {run.label(result.backend)} fails in another way: {what}")
        _say_failures(run, grouped((change.result for change in new), run.results))
    say()
    summary = "; ".join([f"against the baseline: {comparison.summary}", tally(run.results), *run.caveats])
    say(summary, "red" if comparison.regressed else "yellow" if run.caveats or comparison.warns else "green", bold=True)


def _say_remarks(run: Run) -> None:
    remarks = run.remarks
    if sharp := sharpness(run.results):
        remarks.append(f"{sharp[0]}: {sharp[1].id} on {run.label(sharp[1].backend)}")
    if remarks:
        say("\n" + "\n".join(map(_one_line, remarks)))


def _unapplied(result: Result) -> set[str]:
    left_out = (check for check in result.checks if check["status"] == "not applied") if result.message else ()
    return {f"{x['check']}: {reason}" for x in left_out if not _MEANT_FOR_OTHERS.search(reason := x.get("reason", ""))}


def _one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def _line(run: Run, result: Result) -> str:
    return f"{result.outcome.upper()} {_one_line(result.id)} on {run.label(result.backend)}"


def _examples(group: Group, most: int) -> list[Result]:
    """The simplest case of each test."""
    tests: dict[str, Result] = {}
    for result in group.results:
        if len(tests) < most:
            tests.setdefault(id_of_test(result), result)
    return list(tests.values())


def _say_failures(run: Run, groups: list[Group]) -> None:
    """Every failing id is printed; long lists of them go first, so that they push nothing off the screen."""
    few = sum(len(group.results) for group in groups) <= _FEW_FAILURES
    shown = []
    for number, group in enumerate(groups):
        examples = _examples(group, _FEW_FAILURES if few else 1) if number < _SHOWN_GROUPS else []
        others = [_line(run, result) for result in group.results if not any(result is x for x in examples)]
        heading = group.heading(run.label(group.backend))
        if len(others) > _FEW_FAILURES or not examples:
            say(f"\n{heading}", "red")
            say("\n".join(others))
            others = [f"and {len(others):,} more like it, listed above"]
        if examples:
            shown.append((heading if len(group.results) > 1 else "", examples, others))
    for heading, examples, others in shown:
        say()
        if heading:
            say(heading, bold=True)
        for result in examples:
            say(_line(run, result), "red", bold=True)
            say(textwrap.indent(account(result), "  "))
        if others:
            say("\n".join(others), "red")


def _say_reasons(heading: str, reasons: Iterable[str]) -> None:
    counts = Counter(reasons)
    if not counts:
        return
    say(f"\n{heading}:", "yellow")
    for reason, count in counts.most_common(_SHOWN_REASONS):
        say(f"{count:>8,}  {_one_line(reason)}")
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
    say_table([["file", *map(run.label, run.backends)], *rows])
