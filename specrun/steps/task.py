"""What a worker is asked after a case has run: to search its steps, and to add what it finds to the result."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from specrun.backends.base import Backend, Call
from specrun.backends.requirements import gate
from specrun.checks import CHECKS
from specrun.checks.accurate import Accurate
from specrun.checks.base import Check
from specrun.errors import SpecrunError
from specrun.judging.result import Result
from specrun.judging.signature import VALUE_CHECKS
from specrun.judging.symptom import failed_check, worst_mismatch
from specrun.judging.verdicts import conclude, explain
from specrun.spec.case import Case
from specrun.steps import account
from specrun.steps.bench import Bench, Fault, is_about_a_zero
from specrun.steps.opening import by_the_chain_rule, with_names, without_definitions
from specrun.steps.search import Search
from specrun.sweep.block import Block
from specrun.sweep.plan import is_streamed, size_of
from specrun.tensors.tensor import build

_OF_A_SWEEP = 4096


class StepSearch(NamedTuple):
    """It is a task of its own, so that a crash or a hang in it cannot cost the case its result."""

    case: Case
    result: Result
    seconds: float
    every_step: bool = False
    returns_call: bool = False
    """The answer is to be an `Isolated`, if anything is found."""

    @property
    def id(self) -> str:
        return self.case.id


@dataclass(slots=True)
class Isolated(Result):
    """The result of the first wrong step alone, with all that it takes to run it again."""

    call: Call | None = None
    check: Check | None = None


def has_several_steps(case: Case) -> bool:
    """Whether there may be anything to choose from, in a program that is meant to run."""
    if case.later_calls:
        # The search makes single calls, which would hide a fault that needs an earlier one.
        return False
    count = sum(bool(step.operands) and step.body is None for step in case.program.all_steps())
    return count > 1 and not any(x.check.expects_rejection for x in case.expectations)


def can_be_located(result: Result) -> bool:
    """Wrong values and exceptions have a place in the program. A failed `ir` or `flops` has none."""
    failed = [check["check"] for check in result.checks if check["status"] == "failed"]
    has_wrong_values = any(key in VALUE_CHECKS or CHECKS[key].uses_oracle for key in failed)
    return result.outcome == "failed" and (has_wrong_values or bool(result.error))


def search_steps(task: StepSearch, backend: Backend) -> Result:
    """The case's result, with what was found or why nothing was."""
    case, result = task.case, replace(task.result, checks=list(task.result.checks))
    if is_streamed(case) and result.outcome != "failed":
        return unfinished(task, "a sweep this large is judged by its end results only; sweep each op by itself")
    call = _call(case, result)
    program = without_definitions(with_names(call.program, case.value_names), backend.info.has_kernel_for)
    call = call._replace(program=program)
    deadline, pins_zeros = time.monotonic() + task.seconds, is_about_a_zero(failed_check(result))
    bench = Bench(call, backend, _standard(task, backend), deadline, pins_zeros=pins_zeros)
    if len(bench.graph.units) < 2 and by_the_chain_rule(program, backend.info.has_kernel_for) is None:
        return result
    search, trouble = _searched(bench, task)
    search = _within_gradient(search, task)
    if not search.faults:
        return unfinished(task, trouble) if trouble else _without_finding(result, search)
    first, graph = search.faults[0], search.graph
    if task.returns_call:
        return _isolated(task, first, search.bench)
    text = account.message(graph, search.faults, is_narrowest=not trouble)
    if result.outcome == "failed":
        result.message += f"\n{text}"
    else:
        conclude(result, [(first.check.key, graph.names[first.slot], first.verdict)])
        result.message = text
    if trouble:
        result.message += f"\nthe search stopped early: {trouble}"
    result.first_wrong_step, result.steps = account.name_of_fault(graph, first), account.details(graph, search.faults)
    return result


def _call(case: Case, result: Result) -> Call:
    """Of a sweep, only the inputs around the worst."""
    if not is_streamed(case):
        return Call(case.program, tuple(build(spec, case.seed) for spec in case.inputs), case.mode)
    (worst,) = worst_mismatch(result).get("index", [0])
    start = worst - worst % _OF_A_SWEEP
    return Block(case, start, min(start + _OF_A_SWEEP, size_of(case))).call


def _standard(task: StepSearch, backend: Backend) -> Accurate:
    """Steps are held to the case's own `accurate`, with its options, and to the one that failed if it has several."""
    failed = {x["output"] for x in task.result.checks if (x["check"], x["status"]) == (Accurate.key, "failed")}
    applied = (x for x in task.case.expectations if not gate(x.when, x.unless, backend.info))
    checks = (x.check for x in sorted(applied, key=lambda x: x.output not in failed))
    return next((check for check in checks if isinstance(check, Accurate)), Accurate())


def _searched(bench: Bench, task: StepSearch) -> tuple[Search, str]:
    """The search as it ended, and why it ended early if it did."""
    search, result = Search(bench), task.result
    verdicts = {x["status"] for x in result.checks if x["check"] == Accurate.key}
    passes_whole = "failed" not in verdicts and not verdicts.isdisjoint(("passed", "inconclusive"))
    try:
        if result.error:
            search.for_exception()
        else:
            search.for_wrong_values(every_step=task.every_step, passes_whole=passes_whole)
    except SpecrunError as error:
        return search, str(error)
    except Exception as error:
        return search, explain(error).partition("\n")[0]
    return search, ""


def _within_gradient(search: Search, task: StepSearch) -> Search:
    """A wrong `vjp` of several steps is searched again, for the step whose own gradient is wrong."""
    if len(search.faults) != 1 or len((fault := search.faults[0]).region.units) != 1:
        return search
    outer = search.bench
    if (chained := by_the_chain_rule(fault.call.program, outer.backend.info.has_kernel_for)) is None:
        return search
    call = fault.call._replace(program=chained)
    inner, _ = _searched(Bench(call, outer.backend, outer.check, outer.deadline, pins_zeros=outer.pins_zeros), task)
    return inner if inner.faults else search


def _isolated(task: StepSearch, fault: Fault, bench: Bench) -> Isolated:
    alone = Isolated(task.id, task.result.backend, "failed", call=fault.call, check=fault.check)
    alone.first_wrong_step = account.name_of_fault(bench.graph, fault)
    return alone


def _without_finding(result: Result, search: Search) -> Result:
    bench = search.bench
    count, undecided = len(bench.graph.units), sum(len(region.units) == 1 for region in bench.undecided)
    result.steps = {"count": count, "undecided": undecided}
    unsettled = {check["check"] for check in result.checks if check["status"] == "inconclusive"}
    but = f", but {undecided:,} cannot be judged" if undecided else ""
    if result.error:
        result.message += "\nno first wrong step: the exception did not come again"
    elif unsettled == {Accurate.key} and result.outcome == "inconclusive" and search.vouches_for_the_end():
        settled = {"status": "passed", "note": "the end result is too uncertain to judge, but each step to it is right"}
        result.checks = [x | settled if x["status"] == "inconclusive" else x for x in result.checks]
        result.outcome, result.message = "passed", settled["note"]
    elif result.outcome != "passed":
        cleared = f"none of its {count:,} steps fails `accurate` on the backend's own values"
        result.message += f"\nno first wrong step: {cleared}{but}"
    elif undecided:
        note = "--each-step: some steps could not be judged"
        result.checks.append({"check": "each_step", "output": "", "status": "passed", "note": note})
    return result


def unfinished(task: StepSearch, reason: str) -> Result:
    """The case's result after a search that came to no end. A pass was asked to cover each step, and does not."""
    result = task.result
    if result.outcome != "passed":
        return replace(result, message=f"{result.message}\nthe first wrong step was not found: {reason}")
    message = f"the end result passes, but not each step could be judged: {reason}"
    entry = {"check": "each_step", "output": "", "status": "inconclusive", "reason": message}
    return replace(result, outcome="inconclusive", message=message, checks=[*result.checks, entry])
