"""Learning which cases are worth running: those that can be judged, and those that show something new.

A case has features, such as an op's dtype or one of its attributes, or the structure of the data. For each feature the
guide counts how often cases with it were of use. It goes by results alone, never by time, so a seed repeats a hunt.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from specrun.judging.result import Result
from specrun.judging.symptom import symptom_of
from specrun.ops import OPS
from specrun.program.graph import VJP, Step
from specrun.spec.case import Case

type Feature = tuple[Hashable, ...]
_ANY: Feature = ()
"""Every case has it."""
_BENEFIT_OF_THE_DOUBT = 2
"""A feature starts as if so many cases had been of use."""
_STRICTNESS, _MOST_STRICTNESS = 4, 12
"""A case is kept with this power of its relative chance to be of use:
 nine in ten become two in three, and half one in 16."""
_TOLERATED = 0.02
"""Where a larger share of the cases has been inconclusive, the power grows with that share."""
_LEAST_INTEREST = 0.5
"""The share that is kept of cases in which nothing new is to be expected."""


class Features(NamedTuple):
    """What a case is made of."""

    of_ops: frozenset[Feature]
    """They are learnt from cases of one op only, since a longer program cannot tell which op was the trouble."""
    of_case: frozenset[Feature]
    is_one_op: bool


def features_of(case: Case, labels: tuple[str, ...]) -> Features:
    program = case.program
    steps = [step for step in program.all_steps() if step.body is None and step.op != "constant"]
    is_backward, is_one_op = any(step.op == VJP for step in program.steps), len(steps) == 1
    dtype = next((x.dtype.name for x in case.inputs if x.dtype.inexact), "")
    storage = [x.layout if isinstance(x.layout, str) else "permuted" for x in case.inputs]
    storage += ["dynamic" for x in case.inputs if x.dynamic]
    subject = steps[0].op if is_one_op else "program"
    of_case: set[Feature] = {(subject, "with", label) for label in (*labels, *storage)}
    of_case |= {("all", dtype, label, is_one_op) for label in labels}
    of_case |= {_ANY, (subject, "data", *labels[1:3])}
    of_case.add((subject, "steps", len(steps).bit_length(), dtype, is_backward))
    if not is_one_op:
        of_case |= {(step.op, "in a program", is_backward) for step in steps}
    of_ops = {(step.op, *feature) for step in steps for feature in _of_step(step, is_backward=is_backward)}
    return Features(frozenset(of_ops), frozenset(of_case), is_one_op)


def _of_step(step: Step, *, is_backward: bool) -> Iterator[Feature]:
    yield "backward", is_backward
    yield "result", step.result_types[0].dtype.name
    for position, operand in enumerate(step.operand_types[:4]):
        yield "dtype", position, operand and operand.dtype.name
        yield "rank", position, operand and operand.rank
    # Statistics over one or two elements are all rounding error.
    yield "last axis", is_backward, *(min(x.shape[-1], 4) for x in step.operand_types[:1] if x and x.rank)
    defaults = {parameter.name: parameter.default for parameter in OPS[step.op].parameters}
    for name, value in step.attributes:
        # A number or a list has too many values to learn about each.
        is_many = isinstance(value, tuple | int | float) and not isinstance(value, bool)
        yield "attribute", name, value == defaults[name] if is_many else str(value)


class Guide:
    """What has been learnt of one backend."""

    def __init__(self) -> None:
        self._tried, self._useful, self._novel = Counter[Feature](), Counter[Feature](), Counter[Feature]()
        self._behaviours: set[Hashable] = set()
        self._inconclusive = 0

    def worth(self, features: Features) -> float:
        """The probability with which to run such a case."""
        tried, useful, novel, usefulness, novelty = self._tried, self._useful, self._novel, 1.0, 0.0
        for feature in features.of_ops | features.of_case:
            count = tried[feature]
            usefulness = min(usefulness, (useful[feature] + _BENEFIT_OF_THE_DOUBT) / (count + _BENEFIT_OF_THE_DOUBT))
            if feature in features.of_ops:
                novelty = max(novelty, (novel[feature] + 1) / (count + 1))
        # A feature that all cases share tells nothing, however few of them are of use.
        usual = (useful[_ANY] + _BENEFIT_OF_THE_DOUBT) / (tried[_ANY] + _BENEFIT_OF_THE_DOUBT)
        excess = max(self._inconclusive / (tried[_ANY] + 1) / _TOLERATED, 1)
        strictness = min(_STRICTNESS * excess, _MOST_STRICTNESS)
        return math.pow(min(usefulness / usual, 1), strictness) * (_LEAST_INTEREST + (1 - _LEAST_INTEREST) * novelty)

    def learn(self, features: Features, result: Result) -> None:
        """A pass is of use, and so is a failure of a kind that has not been seen. Nothing else is."""
        behaviour = _behaviour(result)
        is_novel = behaviour not in self._behaviours and result.outcome not in ("skipped", "inconclusive")
        self._behaviours.add(behaviour)
        learnt = features.of_case | features.of_ops if features.is_one_op else features.of_case
        self._tried.update(learnt)
        self._inconclusive += result.outcome == "inconclusive"
        if is_novel:
            self._novel.update(learnt)
        if is_novel or result.outcome == "passed":
            self._useful.update(learnt)


def _behaviour(result: Result) -> Hashable:
    """Another size of error suggests another code path."""
    if result.is_wrong:
        return result.ops, result.dtype, symptom_of(result)
    size = math.frexp(min(max(result.max_ulp or 0.0, 0.25), 2.0**12))[1]
    return result.ops, result.dtype, result.outcome, size
