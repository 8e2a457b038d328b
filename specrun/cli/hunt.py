"""`specrun hunt`."""

import fnmatch
import math
import random
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from specrun.cli import INTERRUPTED, NOTHING_CHECKED
from specrun.cli.execution import report_paths, write_reports
from specrun.cli.options import HELP, declared, reporting
from specrun.engine.session import Session, own_arithmetic
from specrun.engine.settings import Settings
from specrun.errors import NothingSelectedError, UsageError, did_you_mean
from specrun.options import RUNNING
from specrun.report.files import check_outputs, check_writable
from specrun.report.jsonl import ResultsWriter
from specrun.report.run import Run
from specrun.report.terminal import say

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo
    from specrun.hunt.cases import Scope
    from specrun.spec.case import Case

_SECONDS = 60.0
_TIMEOUT = 120.0
"""Drawn cases are small, so a hang can be called sooner than in other runs. It leaves time to compile."""


def _running(command: Any) -> Any:
    for name in reversed(RUNNING):
        is_timeout = name == "timeout"
        overrides = (
            {"help": f"The limit for one case. [default: {_TIMEOUT:g}]", "default": _TIMEOUT} if is_timeout else {}
        )
        command = declared(name, None, **overrides)(command)
    return command


@click.command(context_settings=HELP)
@click.argument("targets", nargs=-1, metavar="[PATH or ID]...")
@click.option("--op", "ops", multiple=True, metavar="PATTERN", help='Only cases with such an op: "*_norm". Repeatable.')
@click.option(
    "--time",
    "seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help=f"How long to hunt on each backend. [default: {_SECONDS:g}, or no limit with --cases]",
)
@click.option("--cases", type=click.IntRange(1), metavar="N", help="Stop after so many cases on each backend.")
@declared("seed", help="The same seed gives the same cases. [default: a new one]")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each finding there, as a spec and a script.",
)
@click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first finding.")
@_running
@declared("results")
@reporting
def command(targets: tuple[str, ...], **options: Any) -> int:
    """Draw cases at random, and report each distinct wrong result with the smallest case that shows it.

    Without a PATH the cases come from the ops' samplers. With specs, they are those tests with other sizes, layouts and
    data. The exit status is 1 with findings, 0 without, 5 if nothing could be judged, and 130 after an interruption.
    """
    if math.isnan(options["seconds"] or 0):
        raise UsageError("--time must be a number of seconds")
    settings = Settings.from_options(options)
    check_outputs(report_paths(options), [*(x.partition("::")[0] for x in targets), *options["known_failures"]])
    if options["out"]:
        check_writable(options["out"], is_folder=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Known failures go by id, so the hunt applies them in a way of its own. No case is rerun by its id either.
    plain = replace(settings, known_failures=(), bundled_known_failures=False, seed=None, naming=lambda case: [case.id])
    with ExitStack() as stack:
        names = dict.fromkeys(settings.backends)
        sessions = {name: stack.enter_context(Session(replace(plain, backends=[name]))) for name in names}
        stack.enter_context(own_arithmetic())
        return _hunt(sessions, settings, targets, options)


def _hunt(sessions: dict[str, Session], settings: Settings, targets: Sequence[str], options: Mapping[str, Any]) -> int:
    from specrun.cli.hunt_report import HuntReport
    from specrun.engine.known import KnownFailures
    from specrun.hunt.hunting import Hunt
    from specrun.spec.selection import Selection

    start, seed = time.monotonic(), random.randrange(10**6) if settings.seed is None else settings.seed
    known = KnownFailures.load(settings.known_failures, bundled_too=settings.bundled_known_failures)
    ops, cases = _ops_matching(options["ops"]), Selection(targets).cases() if targets else None
    infos = {name: session.infos[name] for name, session in sessions.items()}
    scopes = {name: _scope(info, ops, cases) for name, info in infos.items()}
    seconds = options["seconds"] or (math.inf if options["cases"] else _SECONDS)
    run = Run.starting(infos, seed=seed, shard=settings.shard)
    # Shards belong together if they were asked for the same cases, whatever their seeds.
    run.header["selection"] = " ".join(["hunt", *targets, *options["ops"]])
    writer = ResultsWriter(options["results"], run) if options["results"] else None
    # A long hunt has more results than fit in memory, and only these reports need them all at once.
    keeps_results = any(options[name] for name in ("junit_xml", "html", "markdown"))
    reports: list[HuntReport] = []
    try:
        for name, session in sessions.items():
            say(f"hunting on {run.title(name)} with --seed {seed}")
            reports.append(report := HuntReport(session, run, options["out"], seed))
            hunt = report.hunt = Hunt(session, scopes[name], seed, known, report.record)
            with report.progress(seconds) as advance:
                for result in hunt.run(seconds, options["cases"]):
                    if writer:
                        writer.add(result)
                    if keeps_results:
                        run.results.append(result)
                    advance(result)
                    if result.failed and options["exitfirst"]:
                        break
        run.complete = True
    except KeyboardInterrupt:
        say("\ninterrupted", "yellow")
    run.seconds = time.monotonic() - start
    for report in reports:
        report.say_summary()
        run.hunts.append(report.summary())
    if writer:
        writer.finish(run)
    write_reports(run, options)
    if not run.complete:
        return INTERRUPTED
    if any(report.hunt.triage.findings for report in reports):
        return 1
    return 0 if all(report.hunt.coverage.count for report in reports) else NOTHING_CHECKED


def _ops_matching(patterns: Sequence[str]) -> list[str]:
    from specrun.ops import PUBLIC_OPS

    found = {pattern: fnmatch.filter(PUBLIC_OPS.complete(), pattern) for pattern in patterns}
    for pattern, names in found.items():
        if not names:
            raise UsageError(f"no op matches {pattern!r}{did_you_mean(pattern, PUBLIC_OPS)}")
    return list(dict.fromkeys(name for names in found.values() for name in names))


def _scope(info: BackendInfo, ops: Sequence[str], cases: Sequence[Case] | None) -> Scope:
    from specrun.backends.requirements import gate
    from specrun.hunt.cases import Scope
    from specrun.hunt.variations import can_vary

    if cases is not None:
        usable = [x for x in cases if can_vary(x) and info.selects(x.program) and not gate(x.requires, x.unless, info)]
        if originals := [x for x in usable if not ops or not set(ops).isdisjoint(x.program.op_names)]:
            return Scope(originals=originals)
        raise NothingSelectedError(f"none of the {len(cases):,} cases that were given can be varied on {info.name}")
    own = [op for op in ops if info.kernels is None or op in info.kernels]
    if ops and not own:
        raise NothingSelectedError(
            f"{info.name} has kernels for {', '.join(info.kernels or ())}, and --op matches none"
        )
    return Scope(own)
