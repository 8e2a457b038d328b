"""The one function that turns a case and a backend into a result."""

import time
import traceback
from collections.abc import Sequence

import numpy as np

from specrun.backends.base import Backend, Call
from specrun.backends.requirements import gate
from specrun.checks.base import Verdict
from specrun.checks.raises import Raises
from specrun.checks.trial import Trial, checked_outputs
from specrun.engine.memory import too_large
from specrun.engine.result import Result
from specrun.errors import SpecrunError, Unsupported
from specrun.spec.case import Case, Expectation
from specrun.tensors.tensor import Tensor, build

Judged = list[tuple[Expectation, Verdict]]


def run_case(case: Case, backend: Backend) -> Result:
    """It raises nothing but `KeyboardInterrupt`."""
    start = time.perf_counter()
    result = Result(case.id, backend.info.name, "skipped")
    try:
        with np.errstate(all="ignore"):
            _conclude(result, _judge_case(case, backend))
    except Unsupported as reason:
        result.message = str(reason) or "the backend does not support the case"
    except (Exception, SystemExit) as error:
        result.outcome, result.message = "failed", explain(error)
    result.duration = time.perf_counter() - start
    return result


def _judge_case(case: Case, backend: Backend) -> Judged:
    if reason := gate(case.requires, case.unless, backend.info):
        raise Unsupported(reason)
    gated = [(x, gate(x.when, x.unless, backend.info)) for x in case.expectations]
    left_out = [(x, Verdict("not applied", reason)) for x, reason in gated if reason]
    applied = [x for x, reason in gated if not reason]
    if not applied:
        return left_out
    if reason := too_large(case, backend.info):
        raise Unsupported(reason)
    return judge(case, backend, applied, tuple(build(spec, case.seed) for spec in case.inputs)) + left_out


def judge(case: Case, backend: Backend, expectations: Sequence[Expectation], inputs: tuple[Tensor, ...]) -> Judged:
    """Run the case's program on these inputs, and ask each check."""
    call = Call(case.program, inputs, case.mode)
    if lack := backend.lacks(call):
        raise Unsupported(f"{backend.info.base or backend.info.name} lacks {lack}")
    trial = Trial(call, {}, backend.info.traits, backend, seed=case.seed, rows=case.rows)
    with backend.configured(case.mode):
        try:
            trial.outputs = checked_outputs(backend, call)
        except Exception as error:
            if isinstance(error, Unsupported) or not any(isinstance(x.check, Raises) for x in expectations):
                raise
            trial.error = error
        return [(x, _ask(x, trial)) for x in expectations]


def _ask(expectation: Expectation, trial: Trial) -> Verdict:
    if trial.error is not None and not isinstance(expectation.check, Raises):
        return Verdict("not applied", "the backend rejected the call")
    try:
        return expectation.check.judge(trial, expectation.output)
    except Unsupported as reason:
        return Verdict("not applied", str(reason))


def _conclude(result: Result, judged: Judged) -> None:
    """A case passes only if some check passed, and none failed or was inconclusive."""
    by_status: dict[str, list[str]] = {}
    for expectation, verdict in judged:
        check = expectation.check
        entry = {"check": check.key, "output": expectation.output, "status": verdict.status, **(verdict.details or {})}
        if verdict.elements is not None:
            entry["elements"], entry["wrong"] = verdict.elements, verdict.wrong
            result.elements = (result.elements or 0) + verdict.elements
        if verdict.max_ulp is not None:
            result.max_ulp = max(result.max_ulp or 0.0, verdict.max_ulp)
        result.checks.append(entry)
        what = f"of {expectation.output}" if verdict.status == "failed" else f"is {verdict.status}"
        label = f"{check.key} {what}" if check.per_output or verdict.status != "failed" else check.key
        by_status.setdefault(verdict.status, []).append(verdict.message and f"{label}: {verdict.message}")
        if verdict.status != "failed" and verdict.message:
            entry["reason"] = verdict.message
    if "failed" in by_status:
        result.outcome, result.message = "failed", "\n".join(by_status["failed"])
        return
    result.outcome = "passed" if "passed" in by_status and "inconclusive" not in by_status else "skipped"
    result.message = "; ".join(dict.fromkeys(by_status.get("inconclusive") or by_status.get("not applied", [])))


def explain(error: BaseException) -> str:
    """specrun's own errors say all there is; for others, the last frames show where they came from."""
    if isinstance(error, SpecrunError):
        return str(error)
    frames = traceback.format_list(traceback.extract_tb(error.__traceback__)[-3:])
    return f"{type(error).__name__}: {str(error).strip()[:4000]}\n{''.join(frames)}".rstrip()
