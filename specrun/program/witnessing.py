"""Running a program for a panel of witnesses, beside its intervals.

After each step that rounds, the interval is cut down to where the witnesses say that a correct result lies. So it does
not grow with depth as a worst case would, and it still says where infinity, NaN or either side of a step may appear.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from specrun.numerics.blocks import in_threads
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array, DType
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import spacing
from specrun.numerics.scatter import Scatter
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import OPS
from specrun.ops.base import with_dtype
from specrun.ops.properties import Arithmetic, Continuity, Role
from specrun.program.cutting import Slab, block_of, slabs
from specrun.program.derivation import meaning
from specrun.program.graph import Program, Step
from specrun.program.oracle import bounding_site, step_estimates
from specrun.program.stacks import rough_stacks, rounded, unrounded

_LEAST_SIGMAS = 6.0
"""Even a small panel's intervals reach this far, so that it meets the poles and edges that a thorough one would."""
_EXACT_INTEGERS = 2.0**53


class Witnessed(NamedTuple):
    """One value of a program."""

    estimate: Estimate
    stack: Stack
    """NaN where the witnesses say nothing, since anything, infinity or NaN is admitted."""

    def part(self, place: tuple[slice, ...]) -> Witnessed:
        return Witnessed(self.estimate.moved(lambda x: block_of(x, place)), self.stack[:, *place])


type Observer = Callable[[Step, Sequence[Witnessed | None], Sequence[Witnessed]], None]
"""Is shown each of the program's own steps in turn, with its operands and its results."""


def needs_witnesses(program: Program) -> bool:
    """Not where intervals are as tight as the rules: for one elementwise op, amid any that round nothing."""
    inexact = 0
    for step in program.steps:
        if not any(x is not None and x.dtype.inexact for x in (*step.operand_types, *step.result_types)):
            continue
        if (inner := meaning(step)) is not None:
            inexact += 2 if needs_witnesses(inner) else 1
        elif (op := OPS[step.op]).arithmetic is not Arithmetic.EXACT:
            is_narrow_composite = op.arithmetic is Arithmetic.COMPOSITE and step.result_types[0].dtype.bits < 32
            is_local = op.elementwise or op.continuity is Continuity.JUMPS
            inexact += 1 if is_local and not is_narrow_composite else 2
    return inexact > 1


def witnessed(
    program: Program, inputs: Sequence[Estimate], rules: Rules, panel: Panel, observe: Observer | None = None
) -> list[Witnessed]:
    """The program's outputs."""
    numbers = itertools.count()

    def apply(step: Step, operands: list[Any]) -> list[Witnessed]:
        own = panel.substream(next(numbers))
        if (inner := meaning(step)) is None:
            return _in_slabs(step, operands, rules, own, sum(type_.size for type_ in step.result_types))
        pairs = zip(inner.walk(operands, apply), step.result_types, strict=True)
        return [_in_dtype(x, dtype, rules, own) for x, (dtype, _) in pairs]

    def observed(step: Step, operands: list[Any]) -> list[Witnessed]:
        results = apply(step, operands)
        if observe is not None:
            observe(step, operands, results)
        return results

    return program.walk([Witnessed(x, x.value[None]) for x in inputs], observed)


def roughly_witnessed(program: Program, stored: Sequence[Array], rules: Rules, panel: Panel) -> list[Witnessed]:
    """The outputs by a rough panel alone. Where one of its witnesses is not finite, nothing is admitted."""
    outputs = []
    for values, (dtype, shape) in zip(rough_stacks(program, stored, rules, panel), program.output_types, strict=True):
        stack = np.array(np.broadcast_to(values, (panel.size, *shape)), dtype.wide)
        estimate = Estimate.exactly(dtype, stack[0, ...])
        if dtype.kind == "float":
            near = _tightened(estimate.unbounded(np.ones(shape, bool)), stack, rules, panel, estimate.value.size)
            is_open = near.open_ended()
            ends = np.where(is_open, np.inf, near.low), np.where(is_open, -np.inf, near.high)
            estimate = Estimate(dtype, near.value, *ends, test="statistical")
        outputs.append(Witnessed(estimate, stack))
    return outputs


def _in_dtype(x: Witnessed, dtype: DType, rules: Rules, panel: Panel) -> Witnessed:
    """A result that `intermediates: float32` kept wide is rounded on its way out."""
    if x.estimate.dtype is dtype:
        return x
    return Witnessed(with_dtype(x.estimate, dtype).rounded(rules), rounded(x.stack, dtype, rules, panel))


def _in_slabs(step: Step, operands: list[Any], rules: Rules, panel: Panel, count: int) -> list[Witnessed]:
    """`count` is the number of elements in the whole step's results."""
    if (parts := slabs(step, rules, panel.slab)) is None:
        return _step(step, operands, rules, panel.substream(0), count)
    dtype, shape = step.result_types[0]
    value, low, high = (np.empty(shape, dtype.wide) for _ in range(3))
    stack, may_be_nan = np.empty((panel.size, *shape), dtype.wide), np.zeros(shape, bool)

    def fill(slab: Slab) -> tuple[DType, bool, str]:
        given = [x and x.part(place) for x, place in zip(operands, slab.operands, strict=True)]
        ((part, stack[:, *slab.result]),) = _in_slabs(slab.step, given, rules, panel, count)
        value[slab.result], low[slab.result], high[slab.result] = part.value, part.low, part.high
        may_be_nan[slab.result] = False if part.may_be_nan is None else part.may_be_nan
        return part.dtype, part.certain, part.test

    dtypes, are_certain, tests = zip(*in_threads(fill, parts), strict=True)
    test = next((test for test in tests if test != "exact"), "exact")
    if all(are_certain):
        return [Witnessed(Estimate(dtypes[0], value, low, low, test=test), value[None])]
    return [Witnessed(Estimate(dtypes[0], value, low, high, test=test).or_nan(may_be_nan), stack)]


def _step(step: Step, operands: list[Any], rules: Rules, panel: Panel, count: int) -> list[Witnessed]:
    op, site, given = OPS[step.op], bounding_site(step, rules), [x and x.estimate for x in operands]
    estimates = step_estimates(step, given, rules)
    is_doubtful = [x is not None and not x.certain for x in given]
    if not any(is_doubtful) and all(map(_is_a_point, estimates)):
        return [Witnessed(replace(x, high=x.low), x.value[None]) for x in estimates]
    stacks: Sequence[Stack]
    if not any(is_doubtful) and op.arithmetic is Arithmetic.SUM and estimates[0].test == "exact":
        stacks, rounds = [x.value[None] for x in estimates], True
    else:
        stacks, rounds = unrounded(step, [x and x.stack for x in operands], rules, panel)
    continuity = op.continuity_at(site)
    doubtful_index = any(doubt and op.role(position) is Role.INDEX for position, doubt in enumerate(is_doubtful))
    # The interval of one elementwise op on certain operands is as tight as the rules are.
    tightens = continuity is not Continuity.JUMPS and (
        doubtful_index or (op.arithmetic is not Arithmetic.EXACT and (any(is_doubtful) or not op.elementwise))
    )
    found: list[Sequence[Estimate]] = [] if any(is_doubtful) else [estimates]

    def local(index: int) -> Estimate:
        """What the op admits by its own rules, had its operands no error."""
        if not found:
            found.append(step_estimates(step, [x and x.without_error() for x in given], rules))
        return found[0][index]

    results = []
    for index, (estimate, stack) in enumerate(zip(estimates, stacks, strict=True)):
        shape = (panel.size, *estimate.value.shape)
        if (
            stack.shape != shape
            or not stack.flags.writeable
            or any(x and np.may_share_memory(x.stack, stack) for x in operands)
        ):
            stack = np.array(np.broadcast_to(stack, shape))
        stack = stack.astype(estimate.value.dtype, copy=False)
        stack[0] = estimate.value
        # An integer or a sort does not hand on the NaN by which witnesses say nothing, so they fill its interval.
        may_drop_nan = not estimate.dtype.inexact or (op.arithmetic is Arithmetic.EXACT and not op.only_moves)
        is_lost = may_drop_nan and any(map(_is_open, given))
        if not rounds and (is_lost or op.has_choices(site)) and (own := local(index)).low is not own.high:
            stack = panel.at_either_end(stack, own.low, own.high)
            if is_lost and own.dtype.kind == "int":
                least, most = own.dtype.limits
                stack = panel.anywhere(stack, np.asarray((own.low == least) & (own.high == most)), (least, most))
        if continuity is Continuity.KINKED and estimate.dtype.inexact and any(is_doubtful):
            stack = _past_the_kink(estimate, stack, panel, count)
        if estimate.dtype.inexact and (free := estimate.open_ended()).any():
            # Where the operands' worst case alone has opened the interval, the witnesses close it again.
            stack[1:, free & local(index).open_ended() if tightens and not op.elementwise else free] = np.nan
        if tightens and estimate.dtype.kind != "bool":
            estimate = _tightened(estimate, stack, site.rules, panel, count)
        if rounds:
            stack = rounded(stack, estimate.dtype, site.rules, panel)
        if rounds and not any(is_doubtful) and (pinned := estimate.low == estimate.high).any():
            np.copyto(stack[1:], estimate.low, where=pinned)
        results.append(Witnessed(estimate, stack))
    return results


def _is_open(x: Estimate | None) -> bool:
    return x is not None and x.dtype.inexact and not x.certain and bool(x.open_ended().any())


def _is_a_point(x: Estimate) -> bool:
    """Whether the exact value is the only result, so that no witness need run."""
    if x.certain:
        return True
    ends_meet = x.may_be_nan is None and (not x.value.size or x.low.flat[0] == x.high.flat[0])
    return ends_meet and np.array_equal(x.low, x.high) and np.array_equal(x.low, x.value)


def _past_the_kink(estimate: Estimate, stack: Stack, panel: Panel, count: int) -> Stack:
    """All witnesses may lie on the flat side of a kink, where the interval says that a correct result need not."""
    wanted = estimate.radius() / (2 * element_sigmas(panel, count))
    missing = np.sqrt(np.maximum(wanted**2 - Scatter.around(stack, panel).sigma ** 2, 0.0))
    return panel.perturbed(stack, np.where(np.isfinite(missing), missing, 0.0))


def element_sigmas(panel: Panel, count: int) -> float:
    """How many deviations one of so many elements may be off."""
    return max(panel.sigmas(max(count, 1)), _LEAST_SIGMAS)


def _tightened(estimate: Estimate, stack: Stack, rules: Rules, panel: Panel, count: int) -> Estimate:
    dtype, value = estimate.dtype, estimate.value
    numbers = stack if dtype.inexact else stack.astype(np.float64)
    reach = Scatter.around(numbers, panel).reach(element_sigmas(panel, count))
    if dtype.inexact:
        known = np.isfinite(reach)
        if dtype.real.bits >= 32:
            # A rearranged formula may round once more at the result's size, and a float64 value has been rounded too.
            reach = reach + spacing(np.abs(value), dtype.format)
        near = Estimate.within(dtype, value, np.where(known, reach, 0.0), estimate.test).rounded(rules)
    else:
        known = np.abs(numbers[0]) + reach < min(dtype.limits[1], _EXACT_INTEGERS)
        steps = np.where(known, np.ceil(reach), 0).astype(value.dtype)
        near = Estimate(dtype, value, value - steps, value + steps)
        known &= near.low <= value
    return replace(estimate.cut_to(near, known), test=estimate.test if estimate.test == "exact" else "statistical")
