"""The witnesses' own values of a step, with no interval beside them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from specrun.numerics.blocks import BLOCK, in_threads
from specrun.numerics.formats import FLOAT32, Array, DType, Shape
from specrun.numerics.modes import Rules
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import OPS
from specrun.ops.properties import Arithmetic, Continuity
from specrun.program.cutting import Slab, slabs
from specrun.program.derivation import decomposition, meaning
from specrun.program.footprint import step_elements
from specrun.program.graph import Program, Step, as_results
from specrun.program.oracle import bounding_site
from specrun.program.quick import in_precision, takes_float32, widened

_AMPLIFICATION = 4.0
"""Before a jump, dithered errors are made this much larger. A flip 5σ away is then seen by one witness in ten."""
_LEAST_SLABS = 4


def rough_stacks(program: Program, stored: Sequence[Array], rules: Rules, panel: Panel) -> list[Stack]:
    """The outputs. An input is widened at each use, so that a model's weights are never all held wide."""
    numbers = itertools.count()

    def apply(step: Step, operands: list[Any]) -> Sequence[Stack]:
        if (inner := meaning(step)) is not None:
            return inner.walk(operands, apply)
        wide = [x if x is None else widened(x, FLOAT32.numpy) for x in operands]
        # Even a step that fits the cache is shared among the threads.
        most = min(panel.slab, max(step_elements(step) // _LEAST_SLABS, BLOCK))
        return _rough_step(step, wide, rules, panel.substream(next(numbers)), most)

    return [widened(x, FLOAT32.numpy) for x in program.walk([x[None] for x in stored], apply)]


def _rough_step(step: Step, stacks: list[Any], rules: Rules, panel: Panel, most: int) -> Sequence[Stack]:
    if (parts := slabs(step, rules, most)) is None:
        results, rounds = unrounded(step, stacks, rules, own := panel.substream(0))
        return [rounded(x, dtype, rules, own) if rounds else x for x, (dtype, _) in zip(results, step.result_types)]
    whole = _empty_stack(*step.result_types[0], panel)

    def fill(slab: Slab) -> None:
        (whole[:, *slab.result],) = _rough_step(slab.step, _blocks(stacks, slab), rules, panel, panel.slab)

    in_threads(fill, parts)
    return [whole]


def _empty_stack(dtype: DType, shape: Shape, panel: Panel) -> Stack:
    return np.empty((panel.size, *shape), np.float32 if panel.is_rough and dtype.kind == "float" else dtype.wide)


def _blocks(stacks: list[Any], slab: Slab) -> list[Any]:
    return [x if x is None else x[:, *place] for x, place in zip(stacks, slab.operands, strict=True)]


def unrounded(step: Step, stacks: list[Any], rules: Rules, panel: Panel) -> tuple[Sequence[Stack], bool]:
    """The witnesses' results of one step, and whether they are still to be rounded."""
    op, site = OPS[step.op], bounding_site(step, rules.imprecise)
    if panel.is_rough:
        stacks = [in_precision(x, np.float32 if takes_float32(op, site) else np.float64) for x in stacks]
    stacks = [
        x if x is None else _flushed(x, type_.dtype, site.rules, panel) for x, type_ in zip(stacks, site.operands)
    ]
    if op.arithmetic is Arithmetic.COMPOSITE and op.decomposes:
        return _composite(step, stacks, rules, panel)
    if op.continuity_at(site) is Continuity.JUMPS and any(x is not None and x.dtype.kind == "f" for x in stacks):
        jumps = [op.jump(site, stacks), *[None] * len(stacks)]
        stacks = [x if x is None else _amplified(x, jump, panel) for x, jump in zip(stacks, jumps)]
    return as_results(op.witness(site, panel, *stacks)), op.rounds(site, stacks) and site.dtype.inexact


def _composite(step: Step, stacks: list[Any], rules: Rules, panel: Panel) -> tuple[Sequence[Stack], bool]:
    """A composite within another is cut as well."""
    if (parts := slabs(step, rules, panel.slab)) is None:
        return _through(decomposition(step), stacks, rules, panel)
    dtype, shape = step.result_types[0]
    whole, rounds = _empty_stack(dtype, shape, panel), False
    for slab in parts:
        (whole[:, *slab.result],), slab_rounds = _composite(slab.step, _blocks(stacks, slab), rules, panel)
        rounds |= slab_rounds
    return [whole], rounds


def _through(program: Program, inputs: list[Any], rules: Rules, panel: Panel) -> tuple[Sequence[Stack], bool]:
    """A composite's decomposition. The rounding of its last step is left to the caller."""
    numbers, rounds = itertools.count(), False

    def apply(step: Step, operands: list[Any]) -> Sequence[Stack]:
        nonlocal rounds
        own = panel.substream(next(numbers))
        stacks, rounds = unrounded(step, operands, rules, own)
        if not rounds or step is program.steps[-1]:
            return stacks
        dtypes = (dtype for dtype, _ in bounding_site(step, rules).results)
        return [rounded(x, dtype, rules, own) for x, dtype in zip(stacks, dtypes, strict=True)]

    return program.walk(inputs, apply), rounds or rules.wide_intermediates


def rounded(stack: Stack, dtype: DType, rules: Rules, panel: Panel) -> Stack:
    if not dtype.inexact:
        return stack
    stack = panel.rounded(stack, dtype.format)
    if not dtype.format.has_nan:
        # Such a format saturates, or the value is kept wider. No scatter spans that gap, so the interval decides.
        stack[1:, np.abs(stack[0]) > dtype.format.largest] = np.nan
    return _flushed(stack, dtype, rules, panel)


def _flushed(stack: Stack, dtype: DType, rules: Rules, panel: Panel) -> Stack:
    if not rules.may_flush(dtype):
        return stack
    return panel.flushed(stack, dtype.format, surely=rules.subnormals == "flush")


def _amplified(stack: Stack, jump: Array | None, panel: Panel) -> Stack:
    """Flips are rare, and one that no witness shows would look like a fault. Half a jump more is enough to flip."""
    if len(stack) == 1 or stack.dtype.kind != "f":
        return stack
    more = (stack[1 + panel.plain :] - stack[0]) * (_AMPLIFICATION - 1)
    more = np.nan_to_num(more if jump is None else more.clip(-jump / 2, jump / 2), nan=0.0, posinf=0.0, neginf=0.0)
    return np.concatenate([stack[: 1 + panel.plain], stack[1 + panel.plain :] + more])
