"""How long a case takes to judge, and how a hunt's time is shared between cheap cases and costly ones.

Both go by the program alone and never by the clock, so that a seed gives the same cases anywhere.
"""

import math
from collections import Counter

from specrun.numerics.formats import FLOAT64
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.ops.properties import Arithmetic
from specrun.program.derivation import decomposition, meaning
from specrun.program.graph import Program, Step
from specrun.program.oracle import site_of
from specrun.program.witnessing import needs_witnesses

CHEAP = 1 << 16
"""Up to this work, the time that a case takes hardly depends on its size."""
_PRODUCTS_PER_ELEMENT = 24
"""So many multiplications of a matrix product take about as long as one element of another op."""
_FLOAT64_FACTOR = 8
"""The oracle needs MPFR, or several products, to go beyond float64."""
_WITNESS_FACTOR = 6
_CLASS_RATIO = 4
_PATIENCE = 50
_RULES = Rules()


def work_of(program: Program) -> float:
    """In elements: of the inputs, and of every value that the oracle and its witnesses compute."""
    work = sum(x.size for x in program.input_types) + sum(map(_of_step, program.steps))
    return work * _WITNESS_FACTOR if needs_witnesses(program) else work


def _of_step(step: Step) -> float:
    if (inner := meaning(step)) is not None:
        return sum(map(_of_step, inner.steps))
    op = OPS[step.op]
    if op.decomposes and (op.product or op.arithmetic is Arithmetic.COMPOSITE):
        return sum(map(_of_step, decomposition(step).steps))
    work = sum(x.size for x in step.result_types) + op.products(site_of(step, _RULES)) / _PRODUCTS_PER_ELEMENT
    return work * _FLOAT64_FACTOR if step.result_types[0].dtype.real is FLOAT64 else work


class Allowance:
    """Cases fall into classes by their work, each class four times as costly as the last.

    Every costly class may take `share` times what the cheap cases have taken so far. So a hunt begins with small
    cases, comes to larger ones the longer it runs, and never spends most of its time on one.
    """

    def __init__(self, share: float) -> None:
        self._share, self._cheap, self._refusals = share, float(CHEAP), 0
        self._spent = Counter[int]()

    def allows(self, work: float) -> bool:
        rank = self._class_of(work)
        is_allowed = rank == 0 or self._spent[rank] + work <= self._share * self._spent[0]
        self._refusals = 0 if is_allowed else self._refusals + 1
        if self._refusals >= _PATIENCE:
            # A user's test may have no small variation at all.
            self._cheap, self._refusals = self._cheap * _CLASS_RATIO, 0
        return is_allowed

    def spend(self, work: float) -> None:
        self._spent[self._class_of(work)] += int(max(work, self._cheap))

    def _class_of(self, work: float) -> int:
        return math.ceil(math.log(max(work / self._cheap, 1), _CLASS_RATIO))
