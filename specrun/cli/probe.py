"""`specrun probe`."""

import json
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from specrun.cli.options import FILE, HELP, backend_option
from specrun.engine.pool import core_count
from specrun.engine.probe import Finding, probe
from specrun.engine.session import DEFAULT_TIMEOUT
from specrun.engine.worker import InProcess, Runner, Worker
from specrun.report.files import replacing
from specrun.report.jsonl import FORMAT_VERSION
from specrun.report.run import Run
from specrun.report.terminal import say, say_table

_NOTHING_MEASURED = 5


@click.command(context_settings=HELP)
@backend_option
@click.option("--json", "path", type=FILE, help="Write the findings as JSON, one line to a backend.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"The limit for one call. [default: {DEFAULT_TIMEOUT:g}]",
)
@click.option("--in-process", is_flag=True, help="No worker, for a debugger. A crash ends the probe.")
def command(backends: tuple[str, ...], path: Path | None, timeout: float, in_process: bool) -> int:
    """Measure what a backend's arithmetic really does, from its outputs alone."""
    records = []
    for name in dict.fromkeys(backends):
        with closing(InProcess(name) if in_process else Worker(name, core_count(), timeout)) as runner:
            records.append(_measure(name, runner))
    if path is not None:
        with replacing(path) as stream:
            stream.writelines(json.dumps(record) + "\n" for record in records)
    determined = (any(finding["value"] is not None for finding in record["findings"]) for record in records)
    return 0 if all(determined) else _NOTHING_MEASURED


def _measure(name: str, runner: Runner) -> dict[str, Any]:
    title = Run.starting({name: runner.info()}).title(name)
    say(title, bold=True)
    findings = list(probe(runner))
    if findings:
        say_table([("topic", "subject", "finding"), *_rows(findings)])
    else:
        say("nothing was measured: the probe has no experiment for the ops and dtypes of these kernels", "yellow")
    say()
    listed = [finding._asdict() for finding in findings]
    return {"type": "probe", "format": FORMAT_VERSION, "backend": name, "title": title, "findings": listed}


def _rows(findings: list[Finding]) -> Iterator[tuple[str, str, str]]:
    for topic, group in groupby(findings, lambda finding: finding.topic):
        for number, finding in enumerate(group):
            yield "" if number else topic, finding.subject, finding.text
