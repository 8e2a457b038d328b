"""What a hunt shows and writes: its progress, each finding as it comes, and what it has covered."""

import shlex
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from specrun.cli.shrink import free_name, size_of, write_printed
from specrun.engine.session import Session
from specrun.engine.settings import as_argument
from specrun.hunt.hunting import Hunt
from specrun.hunt.triage import SET_ASIDE, Finding
from specrun.judging.result import Result
from specrun.report.grouping import cause_of
from specrun.report.progress import status_line
from specrun.report.run import Run
from specrun.report.terminal import say
from specrun.report.text import counted, printable, shortened
from specrun.shrink.deliverables import checked_script, checked_spec
from specrun.shrink.search import NotShrunkError
from specrun.spec.printing import Printed, print_spec

_SHOWN_LINES, _WIDTH = 8, 116
_MOST_SHOWN_SPEC = 2000


class HuntReport:
    """Of one backend."""

    hunt: Hunt

    def __init__(self, session: Session, run: Run, folder: Path | None, seed: int) -> None:
        self._session, self._run, self._folder, self._seed = session, run, folder, seed
        (self._backend,) = session.backends
        self._start = self._end = time.monotonic()
        self._known, self._set_aside = Counter[str](), Counter[str]()

    @contextmanager
    def progress(self, seconds: float) -> Iterator[Callable[[Result], None]]:
        """Gives the function to call with each result."""

        def advance(result: Result) -> None:
            if result.outcome == "xfailed":
                self._known[result.known_failure or ""] += 1
            elif result.outcome == "skipped" and result.message in SET_ASIDE:
                self._set_aside[result.message] += 1
            show(self._status)

        with status_line() as show:
            self._limit = seconds
            try:
                yield advance
            finally:
                self._end = time.monotonic()

    def _status(self) -> str:
        coverage, seconds = self.hunt.coverage, time.monotonic() - self._start
        limit = f" of {self._limit:g}" if self._limit < float("inf") else ""
        counts = f"{counted(coverage.count, 'case')} judged, {counted(len(coverage.ops), 'op')}"
        return f"{seconds:.0f}{limit} s: {counts}, {counted(len(self.hunt.triage.findings), 'finding')}"

    def record(self, finding: Finding, *, may_run: bool) -> None:
        """Write a new finding's files at once, and show it."""
        search, title = finding.search, self._run.title(self._backend)
        subject = "_".join(search.case.program.op_names[:3]) or "identity"
        name = free_name(self._folder, [subject], self._backend) if self._folder else subject
        description = printable(f"Found by specrun hunt --seed {self._seed} on {title}.")
        spec = None
        try:
            with suppress(NotShrunkError):
                spec = checked_spec(search, name, description) if may_run else None
        finally:
            # A finding is kept even if it does not show each time, or the hunt is interrupted just now.
            case = search.case._replace(expectations=search.history[-1].expectations)
            self._keep(finding, spec or print_spec(case, name, description), name)
        if self._folder and may_run:
            try:
                comment, patience = printable(f"Seen on {title}."), self._session.settings.timeout
                if script := checked_script(search, self._session.infos[self._backend], name, comment, patience):
                    path = write_printed(script, self._folder / f"{name}.py")
                    say(f"  {shlex.join(['python', as_argument(str(path))])}")
            except NotShrunkError as reason:
                say(f"  no script: {reason}", "yellow")

    def _keep(self, finding: Finding, spec: Printed, name: str) -> None:
        finding.source = spec.text if len(spec.text) <= _MOST_SHOWN_SPEC else None
        if self._folder:
            path = write_printed(spec, self._folder / f"{name}.yaml")
            settings = replace(self._session.settings, bundled_known_failures=True)
            finding.rerun = settings.rerun([str(path)], self._backend)
        say(f"\nfinding {len(self.hunt.triage.findings)}: {_heading(finding)}", "red", bold=True)
        lines = [size_of(finding.search.case), *finding.search.result.message.splitlines()[:_SHOWN_LINES]]
        say("\n".join(f"  {shortened(line, 200)}" for line in lines))
        if finding.rerun:
            say(f"  {finding.rerun}")
        elif finding.source and not spec.files:
            say(textwrap.indent(finding.source.rstrip(), "  | "))
        else:
            say("  its spec is too long to show; --out DIR writes it")

    def summary(self) -> dict[str, Any]:
        """The findings and the coverage, for results files and reports."""
        coverage = self.hunt.coverage
        findings = [
            {
                "heading": _heading(finding),
                "cases": max(finding.count, 1),
                "dtypes": sorted(finding.dtypes),
                "size": size_of(finding.search.case),
                "message": finding.search.result.message,
                "rerun": finding.rerun,
                "source": finding.source,
            }
            for finding in self.hunt.triage.findings
        ]
        return {
            "backend": self._backend,
            "seed": self._seed,
            "findings": findings,
            "judged": coverage.count,
            "inconclusive": coverage.outcomes["inconclusive"],
            "skipped": coverage.outcomes["skipped"],
            "ops": coverage.ops,
            "dtypes": coverage.dtypes,
            "kinds": dict(coverage.kinds.most_common()),
            "never_judged": self.hunt.ops_never_judged(),
        }

    def say_summary(self) -> None:
        coverage, findings, label = self.hunt.coverage, self.hunt.triage.findings, self._run.label(self._backend)
        outcomes, seconds = coverage.outcomes, max(self._end - self._start, 1e-3)
        say(f"\ncovered on {label}:", bold=True)
        kinds = [f"{count:,} with {kind}" for kind, count in coverage.kinds.most_common()]
        for heading, items in (("op", coverage.ops), ("dtype", coverage.dtypes), ("case", kinds)):
            text = "cases: " if heading == "case" else f"{counted(len(items), heading)}: "
            if items:
                say(textwrap.fill(text + ", ".join(items), _WIDTH, initial_indent="  ", subsequent_indent="    "))
        if missed := self.hunt.ops_never_judged():
            text = f"drawn but never judged: {', '.join(missed)}"
            say(textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    "), "yellow")
        for heading, reasons in (("known failures met", self._known), ("failures set aside", self._set_aside)):
            if reasons:
                say(f"\n{heading}:", "yellow")
                say("\n".join(f"{count:>8,}  {shortened(reason, 200)}" for reason, count in reasons.most_common()))
        if findings:
            say("\nfindings:", "red", bold=True)
        for number, finding in enumerate(findings, 1):
            seen = ", ".join([counted(max(finding.count, 1), "case"), *sorted(finding.dtypes)])
            say(f"{number:>4}  {_heading(finding)} ({seen})")
            if finding.rerun:
                say(f"        {finding.rerun}")
        share = outcomes["inconclusive"] / max(coverage.count + outcomes["inconclusive"], 1)
        rate = f"{coverage.count / seconds:,.1f} a second"
        others = f"{outcomes['inconclusive']:,} inconclusive ({share:.1%}), {outcomes['skipped']:,} skipped"
        verdict = counted(len(findings), "finding") if coverage.count else "nothing could be judged"
        colour = "red" if findings else "green" if coverage.count else "yellow"
        say(
            f"\n{verdict} on {label}; {coverage.count:,} judged in {seconds:.1f} s ({rate}), {others}",
            colour,
            bold=True,
        )


def _heading(finding: Finding) -> str:
    cause = cause_of(finding.search.result)
    return f"{', '.join(finding.search.case.program.op_names) or 'identity'}: {shortened(cause, 160)}"
