"""Judging a case that calls one compiled program several times."""

from dataclasses import replace

from specrun.backends.base import Backend, Call
from specrun.checks.trial import Trial, named_outputs
from specrun.checks.verdict import Verdict
from specrun.errors import ContractError, Unsupported
from specrun.judging.memory import too_large
from specrun.judging.verdicts import Judged, ask, gated, require_support
from specrun.spec.calls import each_call, inputs_of
from specrun.spec.case import Case


def judge_calls(case: Case, backend: Backend) -> Judged:
    """Make all the calls in order, and then ask each call's checks. One that spans the calls is asked once."""
    cases = each_call(case)
    gates = [gated(x, backend.info) for x in cases]
    if not any(applied for applied, _ in gates):
        return gates[0][1]
    if reason := next(filter(None, (too_large(x, backend.info) for x in cases)), None):
        raise Unsupported(reason)
    calls = tuple(Call(x.program, inputs_of(x, position), x.mode) for position, x in enumerate(cases))
    for call in calls:
        require_support(backend, call)
    judged: Judged = []
    with backend.configured(case.mode):
        results = backend.run_calls(calls)
        if len(results) != len(calls):
            raise ContractError(f"the backend answered {len(results)} calls, not {len(calls)}")
        for number, (own, call, outputs, (applied, left_out)) in enumerate(zip(cases, calls, results, gates), 1):
            try:
                named = named_outputs(call.program, outputs)
            except ContractError as error:
                raise ContractError(f"in call {number} of {len(calls)}: {error}") from None
            trial = Trial(call, named, backend.info.traits, backend, seed=case.seed, rows=own.rows, series=calls)
            elsewhere = backend.ran_elsewhere(call)
            for expectation in applied:
                if expectation.check.spans_calls:
                    judged += [(expectation, ask(expectation, trial))] if number == len(calls) else []
                elif elsewhere and expectation.check.per_output:
                    judged.append((expectation, Verdict("not applied", elsewhere)))
                else:
                    judged.append((expectation, _in_call(ask(expectation, trial), number, len(calls))))
            judged += left_out
    return judged


def _in_call(verdict: Verdict, number: int, count: int) -> Verdict:
    is_fault = verdict.status in ("failed", "inconclusive")
    message = f"in call {number} of {count}: {verdict.message}" if is_fault else verdict.message
    return replace(verdict, message=message, details={**(verdict.details or {}), "call": number})
