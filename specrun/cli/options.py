"""The options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from specrun.engine.session import DEFAULT_TIMEOUT

Decorator = Callable[[Any], Any]
HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
FILE = click.Path(dir_okay=False, path_type=Path)


def _all(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _shard(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter("write I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


# fmt: off
selecting = _all(
    click.argument("targets", nargs=-1, metavar="[PATH or ID]..."),
    click.option("-k", "keyword", metavar="EXPR", help="Only cases whose id or tags match, as in pytest."),
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only cases with one of these tags."),
    click.option("--slow", is_flag=True, help="Include cases tagged slow."),
    click.option("--sample", type=click.IntRange(1), metavar="N", help="A repeatable N cases from each test."),
    click.option("--seed", type=click.IntRange(0), metavar="N", help="The seed of all random inputs."),
)
backend_option = click.option(
    "--backend", "backends", multiple=True, default=["numpy"], metavar="NAME",
    help="A backend's name, or FILE.py[:NAME] for your own kernels. Repeatable. [default: numpy]",
)
running = _all(
    backend_option,
    click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Workers. [default: one to a core or GPU]"),
    click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first failure."),
    click.option("--timeout", type=click.FloatRange(0, min_open=True), default=DEFAULT_TIMEOUT, metavar="SECONDS",
                 help=f"The limit for one case, or one part of a sweep. [default: {DEFAULT_TIMEOUT:g}]"),
    click.option("--in-process", is_flag=True, help="No workers, for a debugger. A crash ends the run."),
    click.option("--shard", callback=_shard, metavar="I/N", help="Run the I-th of N equal shares."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster."),
    click.option("--known-failures", type=FILE, multiple=True, help="Failures to expect, besides the bundled ones."),
    click.option("--no-known-failures", is_flag=True, help="Expect no failure, not even the bundled ones."),
    click.option("--update-known-failures", is_flag=True, help="Rewrite the --known-failures file from this run."),
    click.option("--shrink", type=click.Path(file_okay=False, path_type=Path), metavar="DIR",
                 help="Reduce each distinct failure, and write it there."),
    click.option("--results", type=FILE, help="Write the results as JSON lines."),
)
reporting = _all(
    click.option("--junit-xml", type=FILE, help="Write JUnit XML."),
    click.option("--html", type=FILE, help="Write a report as one offline page."),
    click.option("--markdown", type=FILE, help="Write a summary for a pull request."),
)
# fmt: on
