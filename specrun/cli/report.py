"""`specrun report`."""

from pathlib import Path
from typing import Any

import click

from specrun.cli import BAD_USAGE, NOTHING_CHECKED
from specrun.cli.execution import report_paths, write_reports
from specrun.cli.options import FILE, HELP, reporting
from specrun.errors import UsageError
from specrun.report.comparison import compare
from specrun.report.files import check_outputs
from specrun.report.merging import read_merged
from specrun.report.run import Run
from specrun.report.terminal import say, say_comparison, say_report, say_table
from specrun.report.text import counted


@click.command(context_settings=HELP)
@click.argument("paths", nargs=-1, required=True, type=FILE, metavar="FILE.jsonl...")
@click.option("--against", multiple=True, type=FILE, help="The results to compare with. Repeat it for shards.")
@reporting
def command(paths: tuple[Path, ...], against: tuple[Path, ...], **outputs: Any) -> int:
    """Merge results files and probes, compare them with earlier results, and write reports.

    The exit status is that of the merged run; with --against, it is 1 only if a failure is new or much worse, or a case
    has vanished. A missing or unfinished shard turns 0 into 2.
    """
    check_outputs(report_paths(outputs), (*paths, *against))
    run = read_merged(paths)
    if against:
        run.baseline = read_merged(against)
        if not (run.backends and run.baseline.backends):
            raise UsageError("--against compares the results of cases, and one side has none")
        run.gaps += (f"in the baseline, {gap}" for gap in run.baseline.gaps)
    status = _say(run)
    write_reports(run, outputs)
    return BAD_USAGE if run.gaps and status != 1 else status


def _say(run: Run) -> int:
    for probe in run.probes:
        say(f"probe of {probe['title']}", bold=True)
        say_table(
            [["topic", "subject", "finding"], *([x["topic"], x["subject"], x["text"]] for x in probe["findings"])]
        )
    for name in run.backends:
        say(f"{counted(sum(result.backend == name for result in run.results), 'case')} on {run.title(name)}")
    if run.baseline:
        say_comparison(run, comparison := compare(run, run.baseline))
        # Failures that the baseline had too are forgiven; a run that checked nothing is not.
        return 1 if comparison.regressed else NOTHING_CHECKED if run.falls_short else 0
    if run.header:
        say_report(run)
    return run.exit_status if run.header else 0
