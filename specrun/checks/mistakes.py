"""Usual mistakes, and the error that each would cause in a case.

An error that is smaller than the rounding noise in every element still shows along its own direction.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from specrun.checks.trial import Trial
from specrun.numerics.blocks import in_threads
from specrun.numerics.formats import FLOAT32, Array
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.ops.elementwise import Elementwise
from specrun.ops.properties import Arithmetic
from specrun.program import oracle
from specrun.program.cutting import values_in_slabs
from specrun.program.derivation import decomposition, meaning
from specrun.program.graph import Program, Step
from specrun.program.quick import QuickValues, widened

type _Evaluate = Callable[[Step, list[Any]], Sequence[Array]]
_SLAB = 1 << 20
_SKEW = 2.0**-12
"""A relative change that is small enough to act linearly, and far above the oracle's own error."""
_ROUNDED_CONSTANTS = 2
"""So many constants of one argument may have been rounded to the dtype, as the root of a scale is for both q and k."""


class Mistake(NamedTuple):
    headline: str
    """Completes "N of M elements ..."."""
    result: Array
    """The wide output with the mistake made."""
    least: float = 0.5
    """The share of that error below which a result never fails. At a half, it is nearer to the mistake than not."""
    is_own_function: bool = False
    """No correct roundings add up to it, so a result with its very bits is wrong, however small the error."""


def mistakes(trial: Trial, output: str, rules: Rules, *, in_float32: bool = False) -> list[Mistake]:
    """Those that this program leaves room for."""
    program, rules = trial.call.program, rules.imprecise
    type_, position = program.type_of(output), program.output_names.index(output)
    found = [
        Mistake(f"lie nearer to the input {x.name} than to the exact value", x.wide)
        for x in trial.call.inputs
        if x.type == type_
    ]
    if type_.dtype.kind != "float":
        return found
    inputs = [x.values if in_float32 else x.wide for x in trial.call.inputs]
    evaluate: _Evaluate = partial(oracle.step_values, rules=rules)
    if in_float32:
        evaluate = QuickValues(rules, 0, in_float32=True).of_step
    roundoffs = _ops_with_functions(program)

    def made(name: str, skews: bool) -> Mistake:
        result = np.asarray(_Mistaken(name, rules, evaluate, skews).run(program, inputs)[position], type_.dtype.wide)
        if skews:
            headline = f"are off as if an argument within {name} had a wrong constant factor"
            return Mistake(headline, result, _ROUNDED_CONSTANTS * roundoffs[name] / _SKEW)
        headline = f"follow the other form of {name}: `{OPS[name].other_form}` is the wrong way round"
        return Mistake(headline, result, is_own_function=True)

    forms = dict.fromkeys(step.op for step in program.all_steps() if step.body is None and OPS[step.op].other_form)
    wanted = [*((name, True) for name in roundoffs), *((name, False) for name in forms)]
    return found + (in_threads(lambda x: made(*x), wanted) if in_float32 else list(starmap(made, wanted)))


def _is_function(step: Step) -> bool:
    """An elementary function of one float. A kernel folds constants into its argument: log₂e, 1/√d, 1/n."""
    op = OPS[step.op]
    is_unary = len(step.operands) == 1 and step.result_types[0].dtype.kind == "float"
    return is_unary and isinstance(op, Elementwise) and op.formula is not None and op.error is None


def _inner(step: Step) -> Program | None:
    is_composite = step.body is None and OPS[step.op].arithmetic is Arithmetic.COMPOSITE and OPS[step.op].decomposes
    return decomposition(step) if is_composite else meaning(step)


def _ops_with_functions(program: Program) -> dict[str, float]:
    """The ops that are or hold an elementary function, each with the largest unit roundoff of its arguments."""
    found: dict[str, float] = {}
    for step in program.steps:
        if (inner := _inner(step)) is None:
            own = {step.op: step.operand_types[0].dtype.format.unit_roundoff} if _is_function(step) else {}
        else:
            own = _ops_with_functions(inner)
            own = {step.op: max(own.values())} if own and step.body is None else own
        found |= {name: max(roundoff, found.get(name, 0.0)) for name, roundoff in own.items()}
    return found


class _Mistaken(NamedTuple):
    """The exact run of a program in which every step of one op has its functions skewed, or takes its other form."""

    op: str
    rules: Rules
    evaluate: _Evaluate
    skews: bool
    is_inside: bool = False

    def run(self, program: Program, inputs: Sequence[Array]) -> list[Array]:
        return program.walk(
            inputs, lambda step, operands: values_in_slabs(step, operands, self.rules, self._apply, _SLAB)
        )

    def _apply(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        is_chosen = self.is_inside or step.op == self.op
        if is_chosen and not self.skews:
            flag = OPS[step.op].other_form
            step = step._replace(attributes=tuple((key, not x if key == flag else x) for key, x in step.attributes))
        elif (inner := _inner(step) if is_chosen or step.body is not None else None) is not None:
            return self._replace(is_inside=is_chosen).run(inner, operands)
        elif is_chosen and _is_function(step):
            operands = [widened(operands[0], FLOAT32.numpy) * (1 + _SKEW)]
        return self.evaluate(step, operands)
