"""`specrun list`."""

from typing import Any

import click

from specrun.cli import NOTHING_CHECKED
from specrun.cli.options import HELP, selecting
from specrun.report.terminal import say


@click.command(context_settings=HELP)
@selecting
def command(targets: tuple[str, ...], **options: Any) -> int:
    """Print the id of each selected case. No tensor is built."""
    from specrun.spec.selection import Selection

    selection = Selection.from_options(targets, options)
    if not (cases := selection.cases()):
        say("no case is selected", "yellow", error=True)
        return NOTHING_CHECKED
    say("\n".join(case.id for case in cases))
    for sentence in selection.unreached:
        say(sentence, "yellow", error=True)
    return 0
