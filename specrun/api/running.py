"""`specrun.run`."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from specrun.engine.session import Session
from specrun.engine.settings import Settings
from specrun.errors import UsageError, did_you_mean
from specrun.judging.result import Result
from specrun.numerics.environment import own_arithmetic
from specrun.options import JUDGING, RUNNING, SELECTING, Name, RunOptions
from specrun.report.run import Run
from specrun.spec.selection import Selection


def run(*paths: Name | Sequence[Name], **options: Unpack[RunOptions]) -> list[Result]:
    """Run files, folders or ids as the command line does, and return the results in the order of the cases.

    The keywords are the command line's options: `backend`, `keyword`, `tags`, `slow`, `sample`, `seed`, `sizes`,
    `inputs`, `jobs`, `timeout`, `in_process`, `each_step`, `shard`, `scheduler` and `known_failures`. The last names
    files to use besides the bundled ones; False uses none.

    Raises `UsageError` for a bad spec, for a backend that is not available, and where the results would look like a
    pass and be none: if no case is selected, or if the whole catalogue leaves one of a user's kernels untested.
    """
    checked = _checked(dict(options))
    selection = Selection.from_options([target for path in paths for target in _texts(path)], checked)
    with Session(Settings.from_options(checked)) as session, own_arithmetic():
        plan = session.plan(selection.cases())
        if not any(plan.values()):
            raise UsageError("no case is selected")
        results = {(result.backend, case.id): result for case, result in session.run(plan, locates=True)}
    whole = Run.starting(session.infos, shard=session.settings.shard, uncalled=session.uncalled)
    whole.results, whole.complete = [results[name, case.id] for name, cases in plan.items() for case in cases], True
    if selection.is_whole_catalogue and whole.exit_status != 1 and whole.unreached_kernels:
        raise UsageError("\n".join(whole.unreached_kernels))
    return whole.results


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """The options as the command line would give them."""
    if isinstance(known := options.get("known_failures"), bool):
        options |= {"known_failures": (), "no_known_failures": not known or options.get("no_known_failures")}
    declared = SELECTING | RUNNING | JUDGING
    for name, value in options.items():
        if name not in declared:
            raise TypeError(f"run() got an unexpected keyword argument {name!r}{did_you_mean(name, declared)}")
        try:
            options[name] = _texts(value) if declared[name].repeatable else declared[name].checked(value)
        except ValueError as error:
            raise UsageError(f"{name} {error}") from None
    if options.get("backend") == []:
        raise UsageError("name at least one backend")
    return options


def _texts(given: Name | Sequence[Name]) -> list[str]:
    items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise UsageError('expected a name or a path; workers load kernels from their file, so give backend="FILE.py"')
    return [os.fspath(item) for item in items]
