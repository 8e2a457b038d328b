"""Cutting a large step into slabs that fit the cache, along an axis whose positions are computed independently."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from specrun.numerics.blocks import BLOCK, spans
from specrun.numerics.formats import Array, TensorType
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.ops.base import Site
from specrun.program.footprint import step_elements
from specrun.program.graph import Step


class Slab(NamedTuple):
    """A step on a stretch of one axis."""

    step: Step
    result: tuple[slice, ...]
    """Where its result lies in the whole one."""
    operands: Sequence[tuple[slice, ...]]
    """The part of each operand that it takes."""


def slabs(step: Step, rules: Rules, most_elements: int) -> list[Slab] | None:
    """Slabs of about so many elements, or at least as many as the operands that all share. None to leave it whole."""
    result, *others = step.result_types
    is_small = result.size + sum(type_.size for type_ in step.operand_types if type_) < most_elements
    if is_small or others or step.body is not None:
        return None
    size = max(step_elements(step), *(type_.size for type_ in step.operand_types if type_), 1)
    if size <= 2 * most_elements:
        return None
    site = Site(dict(step.attributes), step.operand_types, step.result_types, rules)
    for axis, length in enumerate(result.shape):
        if length <= 1 or (axes := OPS[step.op].operand_axes(site, axis)) is None:
            continue
        pairs = list(zip(step.operand_types, axes, strict=True))
        shared = sum(type_.size for type_, own in pairs if type_ is not None and own is None)
        # Several positions of the result may share one of an operand, as query heads do a key head.
        group = max((length // type_.shape[own] for type_, own in pairs if own is not None), default=1)
        stretch = max(length * max(most_elements, shared) // size // group, 1) * group
        if stretch < length:
            return list(_cut(step, axis, axes, stretch))
    return None


def _cut(step: Step, axis: int, axes: Sequence[int | None], stretch: int) -> Iterator[Slab]:
    result = step.result_types[0]
    length = result.shape[axis]

    def part(type_: TensorType | None, own: int | None, span: slice) -> tuple[TensorType | None, tuple[slice, ...]]:
        if type_ is None or own is None:
            return type_, ()
        start, stop = (end * type_.shape[own] // length for end in (span.start, span.stop))
        shape = (*type_.shape[:own], stop - start, *type_.shape[own + 1 :])
        return TensorType(type_.dtype, shape), (*[slice(None)] * own, slice(start, stop))

    for span in spans(0, length, stretch):
        types, places = zip(*(part(*pair, span) for pair in zip(step.operand_types, axes, strict=True)), strict=True)
        type_, place = part(result, axis, span)
        yield Slab(step._replace(operand_types=types, result_types=(type_,)), place, places)  # type: ignore[arg-type]


def values_in_slabs(
    step: Step, operands: list[Any], rules: Rules, apply: Callable[[Step, list[Any]], Sequence[Array]]
) -> Sequence[Array]:
    """What `apply` gives for the whole step, without temporaries of its size."""
    if (parts := slabs(step, rules, BLOCK)) is None:
        return apply(step, operands)
    whole = np.empty(step.result_types[0].shape, step.result_types[0].dtype.wide)
    for slab in parts:
        (whole[slab.result],) = apply(
            slab.step, [x if x is None else x[*at, ...] for x, at in zip(operands, slab.operands)]
        )
    return [whole]
