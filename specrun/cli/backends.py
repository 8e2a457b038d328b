"""`specrun backends`."""

import os
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import click

from specrun.backends.base import BackendInfo
from specrun.backends.descriptors import descriptor_of, listed_names
from specrun.cli.options import HELP
from specrun.engine.worker import Worker
from specrun.errors import UsageError
from specrun.options import DEFAULT_TIMEOUT
from specrun.report.run import Run
from specrun.report.terminal import say


@click.command(context_settings=HELP)
@click.argument("names", nargs=-1, metavar="[NAME]...")
def command(names: tuple[str, ...]) -> None:
    """List the backends: whether each can run here, its features and traits, and what it lacks."""
    names = names or tuple(listed_names())
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        for name, found in zip(names, threads.map(_ask, names)):
            if isinstance(found, str):
                say(f"{name}: not available", "yellow", bold=True)
                say(textwrap.indent(found, "  "))
                continue
            say(Run.starting({name: found}).title(name), "green", bold=True)
            for label, text in _facts(found):
                if text:
                    say(textwrap.fill(text, 110, initial_indent=f"  {label:<10}", subsequent_indent=" " * 12))


def _ask(name: str) -> BackendInfo | str:
    with closing(Worker(name, 1, DEFAULT_TIMEOUT)) as worker:
        try:
            return worker.info()
        except UsageError as error:
            return str(error)


def _facts(info: BackendInfo) -> Iterator[tuple[str, str]]:
    descriptor = descriptor_of(info.name)
    yield "what", descriptor.summary if descriptor else ""
    yield "device", f"{info.device}, {info.arch}"
    yield "features", ", ".join(sorted(info.features)) or "none"
    yield "traits", ", ".join(info.traits.as_keywords())
    yield "options", ", ".join(descriptor.options) if descriptor else ""
    yield "kernels", ", ".join(info.kernels or ())
    yield "composed", ", ".join(sorted(info.composed))
    yield "lacks", "; ".join(info.lacks)
