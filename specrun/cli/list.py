"""`specrun list`."""

from typing import Any

import click

from specrun.cli.options import HELP, selecting
from specrun.report.terminal import say


@click.command(context_settings=HELP)
@selecting
def command(**selection: Any) -> int:
    """Print the id of each selected case. No tensor is built."""
    from specrun.spec.selection import Selection

    if not (cases := Selection(**selection).cases()):
        say("no case is selected", "yellow", error=True)
        return 5
    say("\n".join(case.id for case in cases))
    return 0
