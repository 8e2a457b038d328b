"""How long a case takes to judge, estimated from its program alone so that a seed gives the same cases anywhere."""

from specrun.numerics.formats import FLOAT64
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.program.derivation import decomposition, meaning
from specrun.program.graph import Program, Step
from specrun.program.oracle import site_of

_PRODUCTS_PER_ELEMENT = 24
"""So many multiplications of a matrix product take about as long as one element of another op."""
_FLOAT64_FACTOR = 8
"""The oracle needs MPFR, or several products, to go beyond float64."""


def work_of(program: Program) -> float:
    """In elements: of the inputs, and of every value that the oracle computes."""
    return sum(x.size for x in program.input_types) + sum(map(_of_step, program.steps))


def _of_step(step: Step) -> float:
    inner = meaning(step)
    if inner is None and OPS[step.op].product and OPS[step.op].decomposes:
        inner = decomposition(step)
    if inner is not None:
        return sum(map(_of_step, inner.steps))
    work = (
        sum(x.size for x in step.result_types) + OPS[step.op].products(site_of(step, Rules())) / _PRODUCTS_PER_ELEMENT
    )
    return work * _FLOAT64_FACTOR if step.result_types[0].dtype.real is FLOAT64 else work
