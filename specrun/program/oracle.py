"""The exact value of a program, and the bounds on a correct implementation's results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from specrun.numerics.convert import representable
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT64, Array
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import spacing
from specrun.numerics.traits import Traits
from specrun.ops import OPS
from specrun.ops.base import Site, at_least_float32, with_dtype
from specrun.program.cutting import values_in_slabs
from specrun.program.derivation import meaning
from specrun.program.graph import VJP, Program, Step, as_results


def site_of(step: Step, rules: Rules) -> Site:
    rules = rules.in_derived_step if step.derived else rules
    if rules.traits.flushes_in_products and OPS[step.op].product is not None:
        rules = replace(rules, traits=rules.traits | Traits(flushes=rules.traits.flushes_in_products))
    return Site(dict(step.attributes), step.operand_types, step.result_types, rules)


def step_values(step: Step, operands: list[Any], rules: Rules) -> Sequence[Array]:
    """One step's wide results, not yet rounded."""
    if (inner := meaning(step)) is not None:
        return reference(inner, operands, rules)
    return values_in_slabs(
        step, operands, rules, lambda part, x: as_results(OPS[part.op].value(site_of(part, rules), *x))
    )


def reference(program: Program, inputs: Sequence[Array], rules: Rules) -> list[Array]:
    """The outputs for wide inputs. Only conversions round on the way."""
    return program.walk(inputs, lambda step, operands: step_values(step, operands, rules))


def plain_run(program: Program, inputs: Sequence[Array], rules: Rules) -> list[Array]:
    """What the plainest correct implementation gives: each step's exact value, stored in its dtype."""

    def apply(step: Step, operands: list[Any]) -> Sequence[Array]:
        if step.body is not None and step.op != VJP:
            return step.body.walk(operands, apply)
        return [representable(x, dtype) for x, (dtype, _) in zip(step_values(step, operands, rules), step.result_types)]

    return program.walk(inputs, apply)


def estimates(program: Program, inputs: Sequence[Estimate], rules: Rules) -> list[Estimate]:
    """The worst-case intervals of the outputs."""

    def apply(step: Step, operands: list[Any]) -> Sequence[Estimate]:
        if (inner := meaning(step)) is None:
            return step_estimates(step, operands, rules)
        results = zip(inner.walk(operands, apply), step.result_types)
        return [x if x.dtype is dtype else with_dtype(x, dtype).rounded(rules) for x, (dtype, _) in results]

    return program.walk(inputs, apply)


def bounding_site(step: Step, rules: Rules) -> Site:
    """Its results have the dtypes to which they may be rounded."""
    site = site_of(step, rules)
    if step.derived and rules.wide_intermediates:
        site.results = list(map(at_least_float32, step.result_types))
    return site


def step_estimates(step: Step, operands: list[Any], rules: Rules) -> Sequence[Estimate]:
    """The intervals of a step that has a value of its own."""
    op = OPS[step.op]
    if op.adds:
        operands = [x and _contractible(x) for x in operands]
    return as_results(op.bound(bounding_site(step, rules), *operands))


def _contractible(x: Estimate) -> Estimate:
    """An FMA adds a float64 product unrounded, which no float64 interval of the product itself can show."""
    if x.dtype is not FLOAT64 or x.test == "exact":
        return x
    return x.widened(spacing(x.value, FLOAT64.format), x.test)
