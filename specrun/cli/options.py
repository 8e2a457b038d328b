"""The options that several commands share, as click's decorators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from specrun.options import JUDGING, OPTIONS, RUNNING, SELECTING

type Decorator = Callable[[Any], Any]
HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
FILE = click.Path(dir_okay=False, path_type=Path)


def _all(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def declared(name: str, parameter: str | None = None, **overrides: Any) -> Decorator:
    """One option of `specrun.options`. The command's parameter has its name, unless another is given."""
    option = OPTIONS[name]
    kind = {"type": option.read, "metavar": option.metavar} if option.metavar else {"is_flag": True}
    settings = {"help": option.help, "multiple": option.repeatable, **kind, **overrides}
    return click.option(*option.flags.split(), parameter or name, **settings)


selecting = _all(click.argument("targets", nargs=-1, metavar="[PATH or ID]..."), *map(declared, SELECTING))
backend_option = declared("backend", "backends", default=["numpy"])
running = _all(
    *map(declared, RUNNING | JUDGING),
    click.option("--update-known-failures", is_flag=True, help="Rewrite the --known-failures file from this run."),
    click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first failure."),
    click.option(
        "--shrink",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Reduce each distinct failure, and write it there.",
    ),
    declared("results"),
)
reporting = _all(*map(declared, ("junit_xml", "html", "markdown")))
