"""Judging under what a backend declares, and finding the declaration that would explain a failure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from specrun.backends.declaring import takes_a_budget
from specrun.checks.base import Check
from specrun.checks.equal import differing
from specrun.checks.trial import PRECISE, Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.convert import narrow
from specrun.numerics.formats import FLOAT32
from specrun.numerics.traits import Traits
from specrun.program.conventions import readings
from specrun.program.graph import Program

_BUDGETS = (1, 2, 4, 8, 16, 32, 64, 128)
"""In ULPs of float32. The last covers the worst of the usual fast instructions, CUDA's __expf with 106."""
_NEVER_APPROXIMATED = frozenset({"add", "subtract", "multiply", "square", "fma"})


def judged(check: Check, trial: Trial, output: str, *, can_declare: bool) -> Verdict:
    """The check's verdict. For code whose author `can_declare` traits, a failure names any that would admit it."""
    verdict = _under_conventions(check, trial, output)
    may_be_by_design = verdict.status == "failed" and can_declare and check.uses_oracle
    if may_be_by_design and (needed := _explanation(check, trial, output)):
        declaration = f"specrun.Traits({', '.join(needed.as_keywords())})"
        verdict.message += f"\nif this is by design, declare it: traits={declaration}"
        verdict.details = (verdict.details or {}) | {"declaration": declaration}
    return verdict


def _under_conventions(check: Check, trial: Trial, output: str) -> Verdict:
    verdict = check.judge(trial, output)
    if verdict.status == "failed" and check.uses_oracle:
        for program in readings(trial.call.program, trial.traits):
            if (other := check.judge(_retried(trial, program, trial.traits), output)).status == "passed":
                return replace(other, message="it is right only by a declared convention")
    if verdict.status == "inconclusive" and trial.traits.flushes:
        # Freedom to flush admits much: ⌊−2⁻¹⁴⁰⌋ is −1 or −0. A result that keeps to one way can still be judged.
        for narrower in check.without_choice_of_flushing():
            if (other := narrower.judge(trial, output)).status == "passed":
                return other
    return verdict


def _retried(trial: Trial, program: Program, traits: Traits) -> Trial:
    """The same outputs, with nothing kept of the oracle's work."""
    call = trial.call._replace(program=program)
    return Trial(call, trial.outputs, traits, seed=trial.seed, rows=trial.rows, is_tentative=trial.is_tentative)


def _explanation(check: Check, trial: Trial, output: str) -> Traits | None:
    """A declaration with which the check would not fail, and of which no part can be left out."""

    def admits(parts: Sequence[Traits]) -> bool:
        traits = reduce(or_, parts, trial.traits)
        retried = replace(_retried(trial, trial.call.program, traits), is_tentative=True)
        return _under_conventions(check, retried, output).status != "failed"

    parts = [part for part in _candidates(trial) if trial.traits | part != trial.traits]
    if not parts or not admits(parts):
        return None
    for part in list(parts):
        rest = [other for other in parts if other is not part]
        if rest and admits(rest):
            parts = rest
    return reduce(or_, _with_least_budgets(parts, admits))


def _candidates(trial: Trial) -> Iterator[Traits]:
    """Budgets come first, so that they are dropped in favour of an exact explanation."""
    program = trial.call.program
    steps = [step for step in program.all_steps() if step.body is None]
    for name in dict.fromkeys(step.op for step in steps if step.result_types[0].dtype is FLOAT32):
        if takes_a_budget(name) and name not in _NEVER_APPROXIMATED:
            yield Traits(ulps={name: _BUDGETS[-1]})
    types = [*program.input_types, *(x for step in steps for x in step.result_types)]
    for dtype in dict.fromkeys(x.dtype.real for x in types if x.dtype.inexact):
        yield Traits(flushes=[dtype.name])
    conventions = Traits(drops_nan=True), Traits(saturates_integers=True)
    yield from (convention for convention in conventions if readings(program, convention))


def _with_least_budgets(parts: list[Traits], admits: Callable[[Sequence[Traits]], bool]) -> list[Traits]:
    for position, part in enumerate(list(parts)):
        for op in part.ulps:
            for budget in _BUDGETS:
                parts[position] = Traits(ulps={op: budget})
                if admits(parts):
                    break
    return parts


def undo_conventions(trial: Trial) -> None:
    """For a block of a sweep, which is measured against the plain program.

    An element that is exactly what a declared convention gives is replaced by what the plain program gives.
    """
    program = trial.call.program
    for other in readings(program, trial.traits):
        by_convention = _retried(trial, other, trial.traits)
        for name, got in trial.outputs.items():
            dtype = program.type_of(name).dtype
            plain, declared = (narrow(x.reference(name, PRECISE), dtype) for x in (trial, by_convention))
            trial.outputs[name] = np.where(differing(got, declared), got, plain)
