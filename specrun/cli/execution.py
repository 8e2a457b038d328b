"""Carrying out a run for the command line: from the options to the reports and the exit status."""

import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specrun.cli import INTERRUPTED
from specrun.engine.session import Session, own_arithmetic
from specrun.engine.settings import Settings
from specrun.errors import UsageError
from specrun.options import REPORTING
from specrun.report.files import check_outputs, check_writable, locked, replacing
from specrun.report.jsonl import ResultsWriter
from specrun.report.progress import progress
from specrun.report.run import Run
from specrun.report.terminal import say, say_report
from specrun.report.text import counted

if TYPE_CHECKING:
    from specrun.spec.case import Case


def execute(
    load: Callable[[], list[Case]],
    options: Mapping[str, Any],
    say_more: Callable[[Run], None] | None = None,
    describe: Callable[[Run], None] | None = None,
) -> int:
    """Run the cases that `load` gives, and report on them. The answer is the exit status.

    `options` holds those of `running` and `reporting`. It may also hold the `targets` that are read, and the `naming`
    of `Settings`. `describe` adds to the run before it begins, and `say_more` comes before the usual report.
    """
    start, settings = time.monotonic(), _settings(options)
    _check_paths(options)
    # CI systems cancel a job with SIGTERM; finished results are kept as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Session(settings) as session, own_arithmetic():
        plan = session.plan(load())
        total = sum(map(len, plan.values()))
        run = Run.starting(session.infos, planned=total, seed=settings.seed, shard=settings.shard)
        if describe:
            describe(run)
        if session.selection:
            run.header |= {"selection": session.selection, "uncalled": session.uncalled}
        for name, cases in plan.items():
            say(f"{counted(len(cases), 'case')} on {run.title(name)}")
        interrupted = _collect(session, plan, run, options, start)
        if say_more:
            say_more(run)
        say_report(run)
        write_reports(run, options)
        if interrupted:
            return INTERRUPTED
        if options["shrink"]:
            from specrun.cli.shrink import shrink_failures

            shrink_failures(session, plan, run, options["shrink"])
        if options["update_known_failures"]:
            _update_known_failures(options["known_failures"][0], plan, run, session)
    return run.exit_status


def _settings(options: Mapping[str, Any]) -> Settings:
    settings = Settings.from_options(options)
    if not options["update_known_failures"]:
        return settings
    if len(settings.known_failures) != 1:
        raise UsageError("--update-known-failures needs one --known-failures FILE to write to")
    return replace(settings, known_failures=[file for file in settings.known_failures if file.exists()])


def _check_paths(options: Mapping[str, Any]) -> None:
    """Before the run, so that an hour's results are not lost to a slip."""
    specs = [target.partition("::")[0] for target in options.get("targets", ())]
    check_outputs(report_paths(options), [*specs, *options["known_failures"]])
    if options["update_known_failures"]:
        check_writable(options["known_failures"][0])
    if folder := options["shrink"]:
        check_writable(folder, is_folder=True)
        for flag, path in report_paths(options).items():
            if path is not None and folder.resolve().is_relative_to(path.resolve()):
                raise UsageError(f"{flag} and --shrink both name {path}; give each its own")


def report_paths(options: Mapping[str, Any]) -> dict[str, Path | None]:
    """By their flags."""
    return {option.flags: options.get(name) for name, option in REPORTING.items()}


def _collect(session: Session, plan: dict[str, list[Case]], run: Run, options: Mapping[str, Any], start: float) -> bool:
    """Fill the run with results, in the order of the cases. The answer is whether it was interrupted."""
    writer = ResultsWriter(options["results"], run) if options["results"] else None
    order = {id(case): position for cases in plan.values() for position, case in enumerate(cases)}
    finished, interrupted = [], False
    try:
        with progress(run.header["planned"]) as bar:
            for case, result in session.run(plan, bar.advance, locates=True):
                finished.append((order[id(case)], result))
                if writer:
                    writer.add(result)
                bar.advance(1, failed=result.failed)
                if result.failed and options["exitfirst"]:
                    break
    except KeyboardInterrupt:
        interrupted = True
    run.results = [result for _, result in sorted(finished, key=lambda pair: pair[0])]
    run.seconds, run.complete = time.monotonic() - start, len(finished) == run.header["planned"]
    if not run.complete:
        session.close()
    if writer:
        writer.finish(run)
    return interrupted


def write_reports(run: Run, options: Mapping[str, Any]) -> None:
    """Those that the options ask for, but for the results file."""
    if options["junit_xml"]:
        from specrun.report.junit import write_junit

        write_junit(options["junit_xml"], run)
    if options["html"]:
        from specrun.report.html import write_html

        write_html(options["html"], run)
    if options["markdown"]:
        from specrun.report.markdown import write_markdown

        write_markdown(options["markdown"], run)


def _update_known_failures(file: Path, plan: dict[str, list[Case]], run: Run, session: Session) -> None:
    from specrun.engine.known_update import updated

    cases = {case.id: case for planned in plan.values() for case in planned}
    with locked(file):
        update = updated(file, [(cases[result.id], result) for result in run.results], session.infos)
        if update.added or update.removed or not file.exists():
            with replacing(file) as stream:
                stream.write(update.text)
    say(f"{file}: {update.added:,} added, {update.removed:,} removed")
