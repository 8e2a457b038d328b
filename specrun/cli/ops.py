"""`specrun ops`."""

import click

from specrun.cli.options import HELP
from specrun.report.terminal import say


@click.command(context_settings=HELP)
@click.option("--markdown", is_flag=True, help="As the tables of the manual.")
def command(markdown: bool) -> None:
    """List the ops: each one's signature, meaning and error rule."""
    from specrun.ops import PUBLIC_OPS

    for family in dict.fromkeys(op.family for op in PUBLIC_OPS.complete().values()):
        say(
            f"\n## {family.capitalize()}\n\n| op | meaning | error rule |\n|---|---|---|" if markdown else family,
            bold=True,
        )
        for op in (op for op in PUBLIC_OPS.values() if op.family == family):
            signature = op.signature + (f" → {', '.join(op.result_names)}" if len(op.result_names) > 1 else "")
            summary = op.summary.replace("|", "\\|")
            row = f"| `{signature}` | {summary} | {op.accuracy} |"
            say(row if markdown else f"  {signature}\n      {op.summary}. Error: {op.accuracy}.")
