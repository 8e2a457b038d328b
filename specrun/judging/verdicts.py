"""The steps on the way to a result that ordinary cases and sweeps share."""

import traceback
from collections.abc import Iterable, Sequence
from typing import Any

from specrun.backends.base import Backend, BackendInfo, Call
from specrun.backends.requirements import gate
from specrun.checks import CHECKS
from specrun.checks.declarations import judged
from specrun.checks.trial import Trial, checked_outputs
from specrun.checks.verdict import Verdict
from specrun.errors import SpecrunError, Unsupported
from specrun.judging.result import Result
from specrun.spec.case import Case, Expectation

Judged = list[tuple[Expectation, Verdict]]
_MOST_EXPLAINED_STEPS = 32
"""Each declaration that is tried has the whole program judged again. A longer one gets the hint at its wrong step."""


def gated(case: Case, info: BackendInfo) -> tuple[list[Expectation], Judged]:
    """The expectations that apply to the backend, and the verdicts of the others."""
    if reason := gate(case.requires, case.unless, info):
        raise Unsupported(reason)
    reasons = [(x, gate(x.when, x.unless, info)) for x in case.expectations]
    return [x for x, why in reasons if not why], [(x, Verdict("not applied", why)) for x, why in reasons if why]


def require_support(backend: Backend, call: Call) -> None:
    """Raises `Unsupported` if the backend lacks something that the call needs."""
    if lack := backend.lacks(call):
        raise Unsupported(f"{backend.info.base or backend.info.name} lacks {lack}")


def tried(
    case: Case, backend: Backend, call: Call, expectations: Sequence[Expectation], swept: str | None = None
) -> tuple[Trial, Judged]:
    """Make the call, and ask each check. `swept` names the first `each` input of a sweep that is judged at once."""
    require_support(backend, call)
    trial = Trial(call, {}, backend.info.traits, backend, seed=case.seed, rows=case.rows, swept=swept)
    with backend.configured(case.mode):
        try:
            trial.outputs = checked_outputs(backend, call)
        except Exception as error:
            if isinstance(error, Unsupported) or not any(x.check.expects_rejection for x in expectations):
                raise
            trial.error = error
        if trial.error is None and (reason := backend.ran_elsewhere(call)):
            # Only a check of how the program was compiled can say something then.
            if all(x.check.per_output for x in expectations):
                raise Unsupported(reason)
            unapplied = Verdict("not applied", reason)
            return trial, [(x, unapplied if x.check.per_output else ask(x, trial)) for x in expectations]
        return trial, [(x, ask(x, trial)) for x in expectations]


def ask(expectation: Expectation, trial: Trial) -> Verdict:
    if trial.error is not None and not expectation.check.expects_rejection:
        return Verdict("not applied", "the backend rejected the call")
    try:
        can_declare = trial.backend is not None and not trial.backend.info.is_built_in
        can_declare = can_declare and len(trial.call.program.steps) <= _MOST_EXPLAINED_STEPS
        return judged(expectation.check, trial, expectation.output, can_declare=can_declare)
    except Unsupported as reason:
        return Verdict("not applied", str(reason))


def conclude(result: Result, verdicts: Iterable[tuple[str, str, Verdict]]) -> None:
    """From each check's key, output and verdict. A pass needs a passed check, and none failed or inconclusive."""
    messages: dict[str, list[str]] = {}
    detects: dict[str, float] = {}
    for key, output, verdict in verdicts:
        result.checks.append(_entry(key, output, verdict))
        messages.setdefault(verdict.status, []).append(_labelled(key, output, verdict))
        if verdict.elements is not None:
            result.elements = (result.elements or 0) + verdict.elements
        if verdict.max_ulp is not None:
            result.max_ulp = max(result.max_ulp or 0.0, verdict.max_ulp)
        if verdict.detects is not None:
            # An output is as sharply checked as its sharpest check, and a case as its bluntest output.
            detects[output] = min(detects.get(output, verdict.detects), verdict.detects)
    result.detects = max(detects.values(), default=None)
    if "failed" in messages:
        result.outcome, result.message = "failed", "\n".join(messages["failed"])
    elif "inconclusive" in messages:
        result.outcome, result.message = "inconclusive", "\n".join(dict.fromkeys(messages["inconclusive"]))
    else:
        remarks = filter(None, [*messages.get("passed", ()), *messages.get("not applied", ())])
        result.outcome = "passed" if "passed" in messages else "skipped"
        result.message = "; ".join(dict.fromkeys(remarks))


def _entry(key: str, output: str, verdict: Verdict) -> dict[str, Any]:
    entry = {"check": key, "output": output, "status": verdict.status, **(verdict.details or {})}
    if verdict.elements is not None:
        entry["elements"], entry["wrong"] = verdict.elements, verdict.wrong
    if verdict.detects is not None:
        entry["detects"] = verdict.detects
    if verdict.message and verdict.status != "failed":
        entry["note" if verdict.status == "passed" else "reason"] = verdict.message
    return entry


def _labelled(key: str, output: str, verdict: Verdict) -> str:
    if not verdict.message:
        return ""
    subject = f"{key} of {output}" if key not in CHECKS or CHECKS[key].per_output else key
    match verdict.status:
        case "not applied":
            return f"{key} is not applied: {verdict.message}"
        case "inconclusive":
            return f"{subject} is inconclusive: {verdict.message}"
        case _:
            return f"{subject}: {verdict.message}"


def stop(result: Result, error: BaseException) -> None:
    """End a result with what was raised on the way to it."""
    if isinstance(error, Unsupported):
        result.outcome, result.message = "skipped", str(error) or "the backend does not support the case"
    else:
        result.outcome, result.message, result.error = "failed", explain(error), type(error).__name__


def explain(error: BaseException) -> str:
    """specrun's own errors say all there is; for others, the last frames show where they came from."""
    if isinstance(error, SpecrunError):
        return str(error)
    frames = traceback.format_list(traceback.extract_tb(error.__traceback__)[-3:])
    return f"{type(error).__name__}: {str(error).strip()[:4000]}\n{''.join(frames)}".rstrip()
