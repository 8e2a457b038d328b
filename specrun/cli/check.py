"""`specrun check`."""

import click

from specrun.cli import NOTHING_CHECKED
from specrun.cli.options import HELP
from specrun.report.terminal import say


@click.command(context_settings=HELP)
@click.argument("paths", nargs=-1, metavar="PATH...")
def command(paths: tuple[str, ...]) -> int:
    """Validate specs without running them, and report all their errors together."""
    from specrun.spec.selection import Selection

    cases = Selection(paths, slow=True).cases()
    if not cases:
        say("no spec was found", "yellow")
        return NOTHING_CHECKED
    say(f"{len(cases):,} case(s) in {len({case.test.path for case in cases}):,} file(s), no errors", "green")
    return 0
