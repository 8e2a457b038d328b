"""`--shrink`: reduce one case of each group of failures, and write what is left."""

import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from specrun.engine.session import Session
from specrun.engine.settings import as_argument
from specrun.judging.result import Result
from specrun.report.files import replacing, writing_to
from specrun.report.grouping import grouped
from specrun.report.run import Run
from specrun.report.terminal import say
from specrun.report.text import counted, printable, shortened
from specrun.shrink.deliverables import checked_script, checked_spec
from specrun.shrink.programs import case_of
from specrun.shrink.reduction import shrink
from specrun.shrink.search import NotShrunkError
from specrun.spec.case import Case
from specrun.spec.printing import Printed
from specrun.steps.task import can_be_located, has_several_steps

_SECONDS_EACH, _SECONDS_IN_ALL, _LEAST_SECONDS = 60.0, 600.0, 5.0
_PATIENCE = 5.0
"""How long to wait for a smaller case of a hang. A backend that compiles gets six times that."""


def shrink_failures(session: Session, plan: dict[str, list[Case]], run: Run, folder: Path) -> None:
    """Shrink the simplest case of each group, and print the command for each file that is written."""
    groups = grouped((result for result in run.results if result.is_wrong), run.results)
    if not groups and any(result.outcome == "xfailed" for result in run.results):
        say("nothing to shrink; to shrink known failures, add --no-known-failures")
    cases = {(backend, case.id): case for backend, planned in plan.items() for case in planned}
    deadline = time.monotonic() + _SECONDS_IN_ALL
    for number, group in enumerate(groups):
        if (left := deadline - time.monotonic()) <= 0:
            say(f"no time is left for {counted(len(groups) - number, 'more failure')}", "yellow")
            return
        result, seconds = group.results[0], min(max(left / (len(groups) - number), _LEAST_SECONDS), _SECONDS_EACH)
        say(f"\nshrinking {result.id} on {run.label(result.backend)}", bold=True)
        try:
            with _session_for(result, session) as own:
                _shrink_one(own, cases[result.backend, result.id], result, run, folder, seconds)
        except NotShrunkError as reason:
            say(f"  not shrunk: {reason}", "yellow")


@contextmanager
def _session_for(result: Result, session: Session) -> Iterator[Session]:
    """A hang costs its whole timeout at every step, so it gets workers that give up sooner."""
    settings = session.settings
    patience = _PATIENCE * (6 if "compiler" in session.infos[result.backend].features else 1)
    if result.timed_out and settings.timeout > patience:
        with Session(replace(settings, backends=[result.backend], timeout=patience)) as own:
            yield own
    else:
        yield session


def _shrink_one(session: Session, case: Case, result: Result, run: Run, folder: Path, seconds: float) -> None:
    backend = result.backend

    def run_one(candidate: Case) -> Result:
        if not session.infos[backend].selects(candidate.program):
            return Result(candidate.id, backend, "skipped")
        ((_, found),) = session.run({backend: [candidate]})
        return found

    start, origin = (case, result), printable(f"{result.id} on {run.title(backend)}")
    if has_several_steps(case) and can_be_located(result):
        isolated = session.isolate(case, result)
        if (alone := case_of(isolated, case)) and (found := run_one(alone)).is_wrong:
            start, origin = (
                (alone, found),
                f"{origin}, whose first wrong step is {printable(isolated.first_wrong_step or '')}",
            )
    search = shrink(*start, session.infos[backend], run_one, seconds)
    words = [case.test.name, *(label for label in case.labels if label in case.program.op_names)]
    name = free_name(folder, words, backend)
    spec = write_printed(checked_spec(search, name, f"Shrunk from {origin}."), folder / f"{name}.yaml")
    say(f"  from  {size_of(case)}\n  to    {size_of(search.case)}, in {counted(search.attempts, 'run')}")
    say(f"  {replace(session.settings, seed=None, each_step=False).rerun([str(spec)], backend)}")
    try:
        comment = printable(f"Seen on {run.title(backend)}.")
        if script := checked_script(search, session.infos[backend], name, comment, session.settings.timeout):
            say(f"  {shlex.join(['python', as_argument(str(write_printed(script, folder / f'{name}.py')))])}")
    except NotShrunkError as reason:
        say(f"  no script: {reason}", "yellow")


def size_of(case: Case) -> str:
    """Its steps and inputs, in words."""
    steps = sum(step.op != "constant" for step in case.program.all_steps())
    return shortened(f"{counted(steps, 'op')} on {', '.join(f'{x.name}: {x.type}' for x in case.inputs)}", 200)


def free_name(folder: Path, words: Sequence[str], backend: str) -> str:
    """Nothing in the folder is written over. The hyphen keeps a script from hiding a module of its name."""
    parts = *words, backend.rpartition(".py:")[2].rpartition("/")[2]
    stem = "-".join(re.sub(r"[^A-Za-z0-9]+", "_", part).strip("_")[:60] or "case" for part in parts)
    name, number = stem, 1
    while any(folder.glob(f"{name}.*")):
        name = f"{stem}-{(number := number + 1)}"
    return name


def write_printed(deliverable: Printed, path: Path) -> Path:
    """The text comes last, so that it never stands without its tensors."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    for name, values in deliverable.files.items():
        with writing_to(path.with_name(name)):
            np.save(path.with_name(name), values)
    if deliverable.model:
        name, write = deliverable.model
        with writing_to(path.with_name(name)):
            write(path.with_name(name))
    with replacing(path) as stream:
        stream.write(deliverable.text)
    return path
