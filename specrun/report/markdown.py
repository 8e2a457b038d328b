"""A summary for a pull request. A user's text stands only in code spans and fences, where it is never markup."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from specrun.judging.result import OUTCOMES, Result
from specrun.report.comparison import NEW_FAILURES, UNLISTED, Comparison, compare
from specrun.report.files import replacing
from specrun.report.grouping import grouped
from specrun.report.run import Run
from specrun.report.text import account, counted, printable, sharpness, shortened, tally

# Together these keep the file below the 65,536 characters of a comment on GitHub.
_SHOWN_GROUPS, _SHOWN_ROWS, _MOST_INLINE, _MOST_FENCED = 10, 10, 200, 2500


def write_markdown(path: Path, run: Run) -> None:
    """The counts, the changes against the baseline, and the largest groups of failures."""
    with replacing(path) as stream:
        stream.write("\n\n".join(_blocks(run)) + "\n")


def _blocks(run: Run) -> Iterator[str]:
    comparison = compare(run, run.baseline) if run.baseline else None
    failures = [result for result in run.results if result.failed]
    is_red = comparison.regressed if comparison else bool(failures)
    mark = "❌" if is_red else "⚠️" if run.caveats or not run.results or (comparison and comparison.warns) else "✅"
    yield f"## {mark} specrun: {comparison.summary if comparison else tally(run.results)}"
    yield from (f"**Warning:** {_code(caveat)}" for caveat in run.caveats[:_SHOWN_ROWS])
    counts = Counter((result.backend, result.outcome) for result in run.results)
    rows = ([_cell(run.title(name)), *(f"{counts[name, x]:,}" for x in OUTCOMES)] for name in run.backends)
    yield _table(["backend", *OUTCOMES], rows, "--:")
    if remarks := run.remarks:
        yield _list(list(map(_code, remarks)))
    if sharp := sharpness(run.results):
        yield f"{sharp[0].capitalize()}: {_code(sharp[1].id)} on {_code(run.label(sharp[1].backend))}."
    if comparison:
        yield from _changes(run, comparison)
        failures = [change.result for change in comparison.changes.get(NEW_FAILURES, ())]
    for hunt in run.hunts:
        yield f"### {counted(len(hunt['findings']), 'finding')} of the hunt on {_code(run.label(hunt['backend']))}"
        yield f"It judged {counted(hunt['judged'], 'case')} of {counted(len(hunt['ops']), 'op')}."
        if findings := hunt["findings"]:
            yield _list([f"{counted(x['cases'], 'case')}: {_code(x['heading'])}" for x in findings])
    if failures:
        yield "### New failures" if comparison else "### Failures"
        yield from _failures(run, failures)
    for outcome, heading in (("xpassed", "Listed as known failures, but passed"), ("xfailed", "Known failures")):
        if reasons := Counter(x.known_failure or "" for x in run.results if x.outcome == outcome):
            yield f"### {heading}"
            yield _list([f"{counted(count, 'case')}: {_code(reason)}" for reason, count in reasons.most_common()])
    if notes := Counter(note for x in run.results if x.outcome == "passed" for note in x.notes):
        yield "### Passes that show little"
        yield _list([f"{counted(count, 'case')}: {_code(note)}" for note, count in notes.most_common()])
    for probe in run.probes:
        yield f"### Probe of {_code(probe['title'])}"
        cells = ([_cell(finding[key]) for key in ("topic", "subject", "text")] for finding in probe["findings"])
        yield _table(["topic", "subject", "finding"], cells, "---")


def _changes(run: Run, comparison: Comparison) -> Iterator[str]:
    if comparison.circumstances:
        yield "### Against the baseline"
        yield _list(list(map(_code, comparison.circumstances)))
    for kind, changes in comparison.changes.items():
        if kind not in (NEW_FAILURES, *UNLISTED):
            yield f"### {kind.capitalize()}"
            shown = changes[:_SHOWN_ROWS]
            lines = [f"{_code(x.id)} on {_code(run.label(x.backend))}: {_code(what)}" for x, what, _ in shown]
            yield _list(lines, len(changes))


def _failures(run: Run, failures: list[Result]) -> Iterator[str]:
    groups = grouped(failures, run.results)
    for group in groups[:_SHOWN_GROUPS]:
        first, where = group.results[0], f"{_code(group.subject)} on {_code(run.label(group.backend))}"
        shared = f" ({_code(', '.join(group.shared))})" if group.shared else ""
        yield f"**{counted(len(group.results), 'case')}** of {where}: {_code(group.cause)}{shared}"
        if first.first_wrong_step:
            yield f"First wrong step: {_code(first.first_wrong_step)}"
        yield "<details><summary>The simplest case</summary>"
        yield _fenced(f"{printable(first.id)}\n{account(first)}")
        yield "</details>"
    if rest := groups[_SHOWN_GROUPS:]:
        yield f"And {counted(sum(len(group.results) for group in rest), 'case')} in {counted(len(rest), 'more group')}."


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, *(len(run) + 1 for run in re.findall("`*", text)))


def _code(text: str) -> str:
    text = shortened(printable(" ".join(text.split())), _MOST_INLINE) or " "
    ticks, space = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _cell(text: str) -> str:
    return _code(text).replace("|", "\\|")


def _fenced(text: str) -> str:
    """The last line, which tells how to rerun, outlasts a cut."""
    body, _, last = text.rpartition("\n")
    ticks = _ticks(text := f"{shortened(body, _MOST_FENCED)}\n{shortened(last, _MOST_FENCED // 5)}", 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _list(items: list[str], total: int = 0) -> str:
    rest = (total or len(items)) - _SHOWN_ROWS
    return "\n".join(f"- {item}" for item in items[:_SHOWN_ROWS] + ([f"and {rest:,} more"] if rest > 0 else []))


def _table(heading: list[str], rows: Iterable[list[str]], alignment: str) -> str:
    rule = ["---", *[alignment] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))
