"""`specrun probe`."""

import json
import os
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from specrun.cli import NOTHING_CHECKED
from specrun.cli.options import FILE, HELP, backend_option, declared
from specrun.engine.worker import InProcess, Worker
from specrun.numerics.environment import own_arithmetic
from specrun.options import DEFAULT_TIMEOUT
from specrun.probe import probe
from specrun.report.files import check_outputs, replacing
from specrun.report.jsonl import PROBE_FORMAT_VERSION
from specrun.report.run import Run
from specrun.report.terminal import say, say_table


@click.command(context_settings=HELP)
@backend_option
@click.option("--json", "path", type=FILE, help="Write the findings as JSON, one line to a backend.")
@declared("timeout", default=str(DEFAULT_TIMEOUT), help=f"The limit for one call. [default: {DEFAULT_TIMEOUT:g}]")
@declared("in_process", help="No worker, for a debugger. A crash ends the probe.")
def command(backends: tuple[str, ...], path: Path | None, timeout: float, in_process: bool) -> int:
    """Measure what a backend's arithmetic really does, from its outputs alone."""
    check_outputs({"--json": path})
    cores = os.process_cpu_count() or 1
    records: list[dict[str, Any]] = []
    for name in dict.fromkeys(backends):
        with closing(InProcess(name) if in_process else Worker(name, cores, timeout)) as runner, own_arithmetic():
            title = Run.starting({name: runner.info()}).title(name)
            findings = [finding._asdict() for finding in probe(runner)]
        records.append(
            {"type": "probe", "format": PROBE_FORMAT_VERSION, "backend": name, "title": title, "findings": findings}
        )
    if path is not None:
        with replacing(path) as stream:
            stream.writelines(json.dumps(record) + "\n" for record in records)
    for record in records:
        _say_findings(record["title"], record["findings"])
    determined = (any(finding["value"] is not None for finding in record["findings"]) for record in records)
    return 0 if all(determined) else NOTHING_CHECKED


def _say_findings(title: str, findings: list[dict[str, Any]]) -> None:
    say(title, bold=True)
    rows = [
        ("" if number else topic, finding["subject"], finding["text"])
        for topic, group in groupby(findings, itemgetter("topic"))
        for number, finding in enumerate(group)
    ]
    if rows:
        say_table([("topic", "subject", "finding"), *rows])
    else:
        say("nothing was measured: the probe has no experiment for the ops and dtypes of these kernels", "yellow")
    say()
