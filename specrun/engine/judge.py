"""The one function that turns a case and a backend into a result."""

import time
from collections.abc import Sequence

from specrun.backends.base import Backend, Call
from specrun.errors import Unsupported
from specrun.judging.calls import judge_calls
from specrun.judging.isolation import isolated
from specrun.judging.memory import too_large
from specrun.judging.result import Result
from specrun.judging.verdicts import Judged, conclude, explain, gated, stop, tried
from specrun.numerics.environment import own_arithmetic
from specrun.spec.case import Case, Expectation
from specrun.steps.task import StepSearch, search_steps, unfinished
from specrun.sweep.plan import Part, is_streamed, swept_input
from specrun.sweep.running import run_part
from specrun.sweep.sweeping import Sweep
from specrun.tensors.tensor import Tensor, build

type Task = Case | Part | StepSearch


def run_case(task: Task, backend: Backend) -> Result:
    """A whole case, one part of a sweep, or the search of a case's steps. It raises nothing but `KeyboardInterrupt`."""
    start = time.perf_counter()
    result = Result(task.id, backend.info.name, "skipped")
    try:
        with own_arithmetic():
            backend = isolated(backend)
            if isinstance(task, Part):
                return run_part(task, backend)
            if isinstance(task, StepSearch):
                return search_steps(task, backend)
            if is_streamed(task):
                return _run_sweep(task, backend)
            result.composed = backend.composed_in(task.program)
            conclude(result, [(x.check.key, x.output, verdict) for x, verdict in _judge_case(task, backend)])
    except (Exception, SystemExit) as error:
        if isinstance(task, StepSearch):
            return unfinished(task, explain(error))
        stop(result, error)
    result.duration = time.perf_counter() - start
    return result


def _run_sweep(case: Case, backend: Backend) -> Result:
    sweep = Sweep(case, [backend.info.name])
    for part in sweep.parts:
        sweep.add(part, run_part(part, backend))
    return sweep.results()[0]


def _judge_case(case: Case, backend: Backend) -> Judged:
    if case.later_calls:
        return judge_calls(case, backend)
    applied, left_out = gated(case, backend.info)
    if not applied:
        return left_out
    if reason := too_large(case, backend.info):
        raise Unsupported(reason)
    call = Call(case.program, tuple(build(spec, case.seed) for spec in case.inputs), case.mode)
    swept = swept_input(case)
    return tried(case, backend, call, applied, swept.name if swept else None)[1] + left_out


@own_arithmetic()
def judge(case: Case, backend: Backend, expectations: Sequence[Expectation], inputs: tuple[Tensor, ...]) -> Judged:
    """Run the case's program on these inputs, and ask each check."""
    return tried(case, isolated(backend), Call(case.program, inputs, case.mode), expectations)[1]
