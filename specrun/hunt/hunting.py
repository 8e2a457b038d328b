"""A hunt on one backend: drawing cases, running them on the ordinary workers, and learning from their results."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from specrun.checks.sharpness import MISJUDGED
from specrun.engine.known import KnownFailures
from specrun.engine.session import Session
from specrun.hunt.cases import Drawn, Generator, Scope
from specrun.hunt.chance import Chance
from specrun.hunt.guide import Features, Guide, features_of
from specrun.hunt.triage import MISFIT, Recorder, Triage
from specrun.judging.result import Result
from specrun.program.graph import VJP
from specrun.spec.case import Case

INCONCLUSIVE = "the drawn case is inconclusive"
_INPUTS_FOR_A_COMPILED_PROGRAM = 24
_RIVALS_ON_A_COMPILER = 4
"""Compiling costs far more than drawing, so of this many programs only the least usual one is run."""
_MOST_CANDIDATES = 40
_BATCH_SECONDS = 1.5
"""How long the workers should take over what they are handed at once, and so how late a hunt may end."""
_SHRINKING_SECONDS = 3.0, 15.0, 60.0
"""For a finding once the time is up; before that; and before that on a compiler."""


class _Candidate(NamedTuple):
    case: Case
    features: Features


@dataclass
class Coverage:
    """What a hunt has done."""

    outcomes: Counter[str] = field(default_factory=Counter)
    """As the workers gave them."""
    judged: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By op and dtype."""
    kinds: Counter[str] = field(default_factory=Counter)
    """How many judged cases were programs, gradients and so on."""

    @property
    def count(self) -> int:
        """How many cases were judged."""
        return self.outcomes.total() - self.outcomes["skipped"] - self.outcomes["inconclusive"]

    @property
    def ops(self) -> list[str]:
        return sorted({op for op, _ in self.judged})

    @property
    def dtypes(self) -> list[str]:
        return sorted({dtype for _, dtype in self.judged})

    def add(self, case: Case, result: Result) -> None:
        self.outcomes[result.outcome] += 1
        if result.outcome in ("skipped", "inconclusive"):
            return
        steps = [step for step in case.program.all_steps() if step.op not in ("constant", VJP)]
        self.judged.update({(step.op, x.dtype.name) for step in steps for x in step.operand_types[:1] if x})
        kinds = {
            "several steps": len(steps) > 1,
            "gradients": VJP in result.ops,
            "other layouts": any(x.layout != "contiguous" for x in case.inputs),
            "constants": any(x.constant for x in case.inputs),
            "dynamic axes": any(x.dynamic for x in case.inputs),
            "an axis over 1,024": any(size > 1024 for x in case.inputs for size in x.type.shape),
        }
        self.kinds.update(kind for kind, applies in kinds.items() if applies)


class Hunt:
    """The session has one backend, and applies no known failures itself."""

    def __init__(self, session: Session, scope: Scope, seed: int, known: KnownFailures, record: Recorder) -> None:
        ((self._backend, info),) = session.infos.items()
        shard = session.settings.shard
        stream = f"{seed} {shard[0] if shard else 1}"
        self._session, self._info, self._prefix = session, info, f"{shard[0]}." if shard else ""
        self._generator, self._chance, self._guide = Generator(stream, info, scope), Chance(f"{stream} kept"), Guide()
        self._compiles = "compiler" in info.features
        self._lessons: deque[list[tuple[Features, Result]]] = deque()
        """For each program that has run, in order, and from which the guide has not yet learnt."""
        self._learnt = 0
        self._drawn_ops: set[str] = set()
        self.triage, self.coverage = Triage(info, self._run_one, known, record), Coverage()

    def run(self, seconds: float = math.inf, most_cases: int | None = None) -> Iterator[Result]:
        """Results until either limit is reached. An inconclusive case is nobody's fault, and comes as skipped."""
        deadline, programs = time.monotonic() + seconds, self._programs()
        left, size = most_cases or math.inf, 1
        ahead = [next(programs)]
        while left > 0 and (start := time.monotonic()) < deadline:
            batch, cases = ahead, [x.case for program in ahead for x in program]
            cases = cases[: int(min(left, len(cases)))]
            left -= len(cases)
            finished = self._session.run({self._backend: cases})
            first = next(finished)
            # The workers go on meanwhile.
            ahead = list(itertools.islice(programs, size if left > 0 else 0))
            results = {id(case): result for case, result in (first, *finished)}
            pace = (time.monotonic() - start) / len(batch)
            wanted = max(int(_BATCH_SECONDS / pace), self._session.workers(self._backend))
            size = min(wanted, 2 * size, _lag(self._learnt + len(self._lessons)) // 2)
            for program in batch:
                self._lessons.append([(x.features, results[id(x.case)]) for x in program if id(x.case) in results])
            for case in cases:
                yield self._reported(case, results[id(case)], deadline)

    def ops_never_judged(self) -> list[str]:
        """Those of which every case was skipped or inconclusive."""
        return sorted(self._drawn_ops.difference(self.coverage.ops, [VJP]))

    def _reported(self, case: Case, result: Result, deadline: float) -> Result:
        self.coverage.add(case, result)
        self._drawn_ops.update(result.ops)
        if result.is_wrong:
            late, usual, compiled = _SHRINKING_SECONDS
            seconds = min(max(deadline - time.monotonic(), late), usual)
            return self.triage.settle(case, result, seconds * (compiled / usual if self._compiles else 1))
        if result.outcome == "inconclusive":
            message = MISFIT if MISJUDGED in result.message else INCONCLUSIVE
            return replace(result, outcome="skipped", message=message, rerun=None)
        return result

    def _run_one(self, case: Case) -> Result:
        if not self._info.selects(case.program):
            return Result(case.id, self._backend, "skipped")
        ((_, result),) = self._session.run({self._backend: [case]})
        return result

    def _programs(self) -> Iterator[list[_Candidate]]:
        """Each with its cases: on a compiler several, since running costs little beside compiling."""
        begun = Counter[Hashable]()
        for number in itertools.count():
            while self._learnt < number - _lag(number):
                self._learnt += 1
                for features, result in self._lessons.popleft():
                    self._guide.learn(features, result)
            rivals = [self._chosen() for _ in range(_RIVALS_ON_A_COMPILER if self._compiles else 1)]
            chosen = min(rivals, key=lambda rival: begun[_beginning(rival[0][0].case)])
            begun[_beginning(chosen[0][0].case)] += 1
            yield [_Candidate(self._generator.take(x, self._prefix), features) for x, features in chosen]

    def _chosen(self) -> list[tuple[Drawn, Features]]:
        worths: list[float] = []

        def is_wanted(case: Case, labels: tuple[str, ...]) -> bool:
            worths.append(self._guide.worth(features_of(case, labels)))
            # Where little is worth running, one of the better cases will have to do.
            is_good_enough = len(worths) > _MOST_CANDIDATES and worths[-1] >= sorted(worths[-_MOST_CANDIDATES:])[-2]
            return is_good_enough or self._chance.happens(worths[-1])

        drawn = self._generator.draw(_INPUTS_FOR_A_COMPILED_PROGRAM if self._compiles else 1, is_wanted)
        first, *others = ((x, features_of(x.case, x.labels)) for x in drawn)
        return [first, *(x for x in others if self._chance.happens(self._guide.worth(x[1]) / worths[-1]))]


def _beginning(case: Case) -> Hashable:
    """The first op and the first dtype of a program."""
    return next((step.op for step in case.program.all_steps() if step.op != VJP), None), case.inputs[0].dtype


def _lag(number: int) -> int:
    """The guide draws a program by all results but those of the last so many, which may still be running.

    That is fixed, and not whatever has finished, so that a seed gives the same cases on any number of workers. One
    batch is drawn while another runs, so each holds at most half of it.
    """
    return min(max(number // 3, 8), 1024)
