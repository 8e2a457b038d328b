"""`specrun`: run specs."""

from functools import cache
from typing import TYPE_CHECKING, Any

import click

from specrun.cli import COMMANDS
from specrun.cli.execution import execute
from specrun.cli.options import HELP, reporting, running, selecting
from specrun.report.run import Run
from specrun.version import __version__

if TYPE_CHECKING:
    from specrun.spec.selection import Selection

_EPILOG = "\b\nOther commands:\n" + "\n".join(f"  specrun {name:<9} {summary}" for name, summary in COMMANDS.items())


@click.command(context_settings=HELP, epilog=_EPILOG)
@selecting
@running
@reporting
@click.version_option(__version__, message="specrun %(version)s")
def command(targets: tuple[str, ...], **options: Any) -> int:
    """Run specs: the files, folders and ids given; else ./specs; else the bundled catalogue.

    The exit status is 0 if nothing failed; 1 if something failed, crashed or was inconclusive; 2 for a bad spec, bad
    usage or a backend that is not available; 5 if no case ran, all were skipped, or the whole catalogue did not reach
    a kernel; and 130 after an interruption.
    """

    @cache
    def selection() -> Selection:
        from specrun.spec.selection import Selection  # It imports NumPy, which waits until the workers are starting.

        return Selection.from_options(targets, options)

    def describe(run: Run) -> None:
        run.unreached = selection().unreached
        if selection().is_whole_catalogue:
            run.header["whole_catalogue"] = True

    return execute(lambda: selection().cases(), {**options, "targets": targets}, describe=describe)
