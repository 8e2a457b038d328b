"""`specrun`: run specs."""

from typing import TYPE_CHECKING, Any

import click

from specrun.cli import COMMANDS
from specrun.cli.execution import execute
from specrun.cli.options import HELP, reporting, running, selecting
from specrun.version import __version__

if TYPE_CHECKING:
    from specrun.spec.case import Case

_EPILOG = "\b\nOther commands:\n" + "\n".join(f"  specrun {name:<9} {summary}" for name, summary in COMMANDS.items())


@click.command(context_settings=HELP, epilog=_EPILOG)
@selecting
@running
@reporting
@click.version_option(__version__, message="specrun %(version)s")
def command(targets: tuple[str, ...], **options: Any) -> int:
    """Run specs: the files, folders and ids given; else ./specs; else the bundled catalogue.

    The exit status is 0 if nothing failed; 1 if something failed, crashed or was inconclusive; 2 for a bad spec, bad
    usage or a backend that is not available; 5 if no case ran or all were skipped; and 130 after an
    interruption.
    """

    unreached: list[str] = []

    def cases() -> list[Case]:
        from specrun.spec.selection import Selection

        selection = Selection.from_options(targets, options)
        chosen = selection.cases()
        unreached.extend(selection.unreached)
        return chosen

    return execute(cases, {**options, "targets": targets, "unreached": unreached})
