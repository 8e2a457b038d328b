"""What a search leaves: a spec and a script, each of which has been seen to show the fault."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from specrun.backends.base import BackendInfo
from specrun.errors import SpecError, UsageError
from specrun.judging.result import Result
from specrun.judging.symptom import failed_check
from specrun.shrink.assertions import as_values, ending
from specrun.shrink.script import script_for
from specrun.shrink.search import NotShrunkError, Search
from specrun.spec.loader import load_file
from specrun.spec.printing import Printed, print_spec

_START_SECONDS = 120.0
"""For a script to import its framework and compile."""


def checked_spec(search: Search, name: str, description: str) -> Printed:
    """The smallest case that still fails when it is read back from its text. The search is set to that case."""
    for case in dict.fromkeys((search.case, *search.history[-2:-1], search.history[0])):
        with tempfile.TemporaryDirectory() as folder:
            try:
                deliverable = print_spec(case._replace(expectations=case.expectations[:1]), name, description)
                (loaded,) = load_file(deliverable.save(Path(folder, f"{name}.yaml")))
            except SpecError, UsageError:
                continue
            if search.fails_alike(result := search.run(loaded._replace(test=case.test, labels=case.labels))):
                search.case, search.result = case._replace(expectations=case.expectations[:1]), result
                return deliverable
    raise NotShrunkError("it does not fail in the same way each time")


def checked_script(search: Search, info: BackendInfo, name: str, comment: str, patience: float) -> Printed | None:
    """None for a backend that gets no scripts. `patience` is the time after which a case counts as hung."""
    case, result = search.case, search.result
    if (script := script_for(case, info, name)) is None:
        return None
    if case.later_calls:
        raise NotShrunkError("a script makes one call, and the fault needs several")
    for other in as_values(case):
        if (found := search.run(other)).is_wrong:
            script, result = script_for(other, info, name) or script, found
            break
    with np.errstate(all="ignore"):
        if (last_lines := ending(script, result)) is None:
            raise NotShrunkError(f"a script cannot show a failure of {failed_check(result)['check']}")
    deliverable = Printed(script.text(comment, last_lines), script.files)
    with tempfile.TemporaryDirectory() as folder:
        if not _shows(deliverable.save(Path(folder, f"{name}.py")), result, patience):
            raise NotShrunkError("a plain script does not show it")
    return deliverable


def _shows(script: Path, result: Result, patience: float) -> bool:
    seconds = patience + _START_SECONDS / (4 if result.timed_out else 1)
    try:
        done = subprocess.run(
            [sys.executable, script], capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return result.timed_out
    if result.outcome == "crashed":
        return done.returncode != 0 and "Traceback" not in done.stderr
    error = "AssertionError" if failed_check(result) else result.error
    return done.returncode == 1 and bool(error) and error in done.stderr
