"""Fewer and freer checks: one that states no values of its own lets the inputs change."""

from specrun.backends.base import BackendInfo
from specrun.backends.requirements import gate
from specrun.checks.accurate import Accurate
from specrun.judging.result import Result
from specrun.judging.symptom import failed_check
from specrun.shrink.editing import builder_for, targets_of, with_outputs, with_targets
from specrun.shrink.search import Search
from specrun.spec.case import Case, Expectation
from specrun.tensors.tensor import TensorSpec


def suspects(case: Case, result: Result, info: BackendInfo) -> tuple[Expectation, ...]:
    """The checks that may be the one that failed, without their gates."""
    applied = [Expectation(x.check, x.output) for x in case.expectations if not gate(x.when, x.unless, info)]
    failed = failed_check(result)
    return tuple(x for x in applied if not failed or (x.check.key, x.output) == (failed["check"], failed["output"]))


def keep_one_check(search: Search) -> bool:
    """The answer is whether the case fails again at all."""
    case = search.case
    # A crash or an exception needs no particular check, unless it is the check that provokes it.
    plain = () if failed_check(search.result) or case.program.rejection else case.program.output_names
    choices = *(Expectation(Accurate(), output) for output in plain), *case.expectations
    parts = (x._replace(check=part) for x in choices for part in (*x.check.parts(case.inputs), x.check))
    if not any(search.restate(case._replace(expectations=(part,))) for part in parts):
        return False
    if search.case.expectations[0].check.per_output:
        search.restate(_without_other_outputs(search.case))
    return True


def _without_other_outputs(case: Case) -> Case:
    builder, (expectation,) = builder_for(case.inputs), case.expectations
    values = dict(zip(case.program.output_names, case.program.walk(builder.inputs, builder.replay)))
    wanted = {name: values[name] for name in (expectation.output, *expectation.check.other_values)}
    return with_outputs(case, case.inputs, builder, wanted)


def free_the_check(search: Search) -> None:
    """For a case that the reference backend passes, so that its stated values and the oracle agree."""
    if any(isinstance(target, TensorSpec) for target in targets_of(search.case)):
        search.restate(with_targets(search.case, [None]))
    # A stated tolerance may be too tight for other inputs. If no correct kernel gives the result, keep it that way.
    if search.result.checks and targets_of(case := search.case) == (None,):
        first = case.expectations[0]
        search.restate(case._replace(expectations=(first, Expectation(Accurate(), first.output))))
