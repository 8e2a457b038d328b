"""Cutting one step along axes whose positions are computed independently."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from specrun.numerics.blocks import BLOCK, spans
from specrun.numerics.formats import Array, Shape, TensorType
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.ops.base import Site
from specrun.program.footprint import step_elements
from specrun.program.graph import Step

type Place = tuple[slice, ...]
"""A block of a tensor: a start and a stop for each axis."""

_ANY_RULES = Rules()


def all_of(shape: Shape) -> Place:
    return tuple(slice(0, length) for length in shape)


def shape_of(place: Place) -> Shape:
    return tuple(span.stop - span.start for span in place)


def block_of(x: Array, place: Place) -> Array:
    """A view, which is an array even at rank 0."""
    index: Any = (*place, ...)
    block: Array = x[index]
    return block


class Slab(NamedTuple):
    """A step that computes one block of another's result."""

    step: Step
    result: Place
    operands: Sequence[Place]
    """The block of each operand that it takes."""

    @classmethod
    def whole(cls, step: Step) -> Slab:
        places = [all_of(type_.shape) if type_ else () for type_ in step.operand_types]
        return cls(step, all_of(step.result_types[0].shape), places)

    def cut(self, axis: int, span: slice, rules: Rules = _ANY_RULES) -> Slab | None:
        """Narrowed to a span of an axis that is still whole. None if the op does not allow it."""
        step, (result, *others) = self.step, self.step.result_types
        site, length = Site(dict(step.attributes), step.operand_types, step.result_types, rules), result.shape[axis]
        if others or step.body is not None or (axes := OPS[step.op].operand_axes(site, axis)) is None:
            return None
        places = list(self.operands)
        for position, own in enumerate(axes):
            if own is not None:
                # Several positions of the result may share one of an operand, as query heads do a key head.
                whole = places[position][own]
                (start, early), (stop, late) = (
                    divmod(end * (whole.stop - whole.start), length) for end in (span.start, span.stop)
                )
                if early or late:
                    return None
                places[position] = _with(places[position], own, slice(whole.start + start, whole.start + stop))
        place = _with(self.result, axis, span)
        narrowed = step._replace(
            attributes=tuple(OPS[step.op].cut_attributes(site, axis, span).items()),
            operand_types=tuple(x and TensorType(x.dtype, shape_of(at)) for x, at in zip(step.operand_types, places)),
            result_types=(TensorType(result.dtype, shape_of(place)),),
        )
        return Slab(narrowed, place, places)


def _with(place: Place, axis: int, span: slice) -> Place:
    return (*place[:axis], span, *place[axis + 1 :])


def slabs(step: Step, rules: Rules, most_elements: int) -> list[Slab] | None:
    """Slabs of about so many elements, or at least as many as the operands that all share. None to leave it whole."""
    result, *others = step.result_types
    is_small = result.size + sum(type_.size for type_ in step.operand_types if type_) < most_elements
    if is_small or others or step.body is not None or OPS[step.op].only_moves:
        return None
    size = max(step_elements(step), *(type_.size for type_ in step.operand_types if type_), 1)
    if size <= 2 * most_elements:
        return None
    site, whole = Site(dict(step.attributes), step.operand_types, step.result_types, rules), Slab.whole(step)
    for axis, length in enumerate(result.shape):
        if length <= 1 or (axes := OPS[step.op].operand_axes(site, axis)) is None:
            continue
        pairs = list(zip(step.operand_types, axes, strict=True))
        shared = sum(type_.size for type_, own in pairs if type_ is not None and own is None)
        group = max((length // type_.shape[own] for type_, own in pairs if own is not None), default=1)
        stretch = max(length * max(most_elements, shared) // size // group, 1) * group
        if stretch < length:
            # An even number of equal slabs keeps two threads busy.
            stretch = math.ceil(length / (2 * math.ceil(length / stretch / 2)) / group) * group
            found = [whole.cut(axis, span, rules) for span in spans(0, length, stretch)]
            if None not in found:
                return [slab for slab in found if slab is not None]
    return None


def values_in_slabs(
    step: Step,
    operands: list[Any],
    rules: Rules,
    apply: Callable[[Step, list[Any]], Sequence[Array]],
    most_elements: int = BLOCK,
) -> Sequence[Array]:
    """What `apply` gives for the whole step, without temporaries of its size."""
    # A sweep evaluates an elementwise step on arrays of other shapes than its own.
    is_reshaped = any(x is not None and x.shape != own.shape for x, own in zip(operands, step.operand_types))
    if is_reshaped or (parts := slabs(step, rules, most_elements)) is None:
        return apply(step, operands)
    whole = None
    for slab in parts:
        given = [x if x is None else block_of(x, at) for x, at in zip(operands, slab.operands)]
        (part,) = values_in_slabs(slab.step, given, rules, apply, most_elements)
        whole = np.empty(step.result_types[0].shape, part.dtype) if whole is None else whole
        whole[slab.result] = part
    return [np.asarray(whole)]
