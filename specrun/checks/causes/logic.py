"""Mistakes of logic: of indices, of what is written, and of what is left out."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from specrun.checks.causes.evidence import Change, Evidence, Prediction
from specrun.numerics.convert import show_value, widen
from specrun.numerics.formats import Array
from specrun.ops import OPS
from specrun.program.graph import Step

_LEAST_ALIKE = 4
"""Fewer elements than this can be alike by chance."""
_LEAST_SCALED = 8
"""A factor can be fitted to a few different values, whatever went wrong with them."""
_MOST_SOURCES, _COMPARED = 4, 16


def input_returned(evidence: Evidence) -> Iterator[Prediction]:
    for tensor in evidence.trial.call.inputs:
        if tensor.values.shape == evidence.shape and tensor.values.dtype == evidence.stored.dtype:
            values = widen(evidence.sample(tensor.values))
            if np.unique(values).size > 1:
                yield Prediction(f"the input {tensor.name} is returned unchanged", values, is_bitwise=True)


def one_value(evidence: Evidence) -> Iterator[Prediction]:
    first = evidence.stored.flat[0]
    if evidence.stored.size > 1 and (evidence.stored == first).all():
        if first == 0:
            yield Prediction("the result is all zeros", evidence.got)
        elif np.isfinite(evidence.got[0]) and np.unique(evidence.exact).size >= _LEAST_ALIKE:
            yield Prediction(f"the result is {show_value(first)} everywhere", evidence.got)


def constant_factor(evidence: Evidence) -> Iterator[Prediction]:
    usable = np.isfinite(evidence.exact) & np.isfinite(evidence.got) & (evidence.exact != 0)
    if evidence.dtype.inexact and np.unique(evidence.exact[usable]).size >= _LEAST_SCALED:
        got, exact = (x[usable] / np.abs(evidence.exact[usable]).max() for x in (evidence.got, evidence.exact))
        factor = float(np.vdot(exact, got).real / np.vdot(exact, exact).real)
        if np.isfinite(factor) and factor not in (0, 1):
            # Three digits of the difference from 1.
            digits = 3 + max(-int(np.floor(np.log10(abs(factor - 1)))), 0)
            yield Prediction(f"the result is {factor:.{digits}g} times the right one", evidence.exact * factor)


def unwritten(evidence: Evidence) -> Iterator[Prediction]:
    """A block, or some whole slices along one axis, hold one value."""
    stored, filler = evidence.stored, evidence.stored.flat[evidence.places[evidence.count // 2]]
    is_blank = np.isnan(stored) if filler != filler else stored == filler
    if not stored.ndim or is_blank.all() or _follows_values(evidence):
        return
    spans = [np.flatnonzero(_along(is_blank & evidence.wrong, axis).any(1)) for axis in range(stored.ndim)]
    block = tuple(slice(span[0], span[-1] + 1) for span in spans)
    regions = [(block, _block_in_words(block, stored.shape))] if is_blank[block].all() else []
    for axis, length in enumerate(stored.shape):
        slices = np.flatnonzero(_along(is_blank, axis).all(1))
        if stored.size >= _LEAST_ALIKE * length and slices.size:
            words = f"{slices.size:,} of the {length:,} positions of axis {axis}"
            regions.append(((*[slice(None)] * axis, slices), words))  # type: ignore[arg-type]
    for region, words in regions:
        covered = np.zeros(stored.shape, bool)
        covered[region] = True
        # Where the right values are alike too, it tells nothing that the wrong ones are, unless they are blank.
        if np.unique(evidence.whole_exact[covered]).size == 1 and filler == filler != 0:
            continue
        is_tail = stored.ndim == 1 and covered[-1] and filler == 0
        if is_tail or (stored.ndim > 1 and np.count_nonzero(covered) >= _LEAST_ALIKE):
            values = np.where(evidence.sample(covered), evidence.got, evidence.exact)
            yield Prediction(f"part of the result seems unwritten: {words} hold {show_value(filler)}", values)


def _follows_values(evidence: Evidence) -> bool:
    """With sorted inputs, a fault that depends on an element's value looks like one that depends on its place."""
    inputs = [x.wide.reshape(-1) for x in evidence.trial.call.inputs if x.values.size > 1 and x.wide.dtype.kind == "f"]
    is_sorted = (x[0] != x[-1] and ((x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all()) for x in inputs)
    size, first = evidence.wrong.size, int(evidence.wrong.argmax())
    starts_after_whole_tiles = any(first == size - size % 2**power for power in range(2, 11))
    is_ordered = evidence.trial.swept is not None or any(is_sorted)
    return evidence.program.elementwise and is_ordered and not starts_after_whole_tiles


def _along(x: Array, axis: int) -> Array:
    return np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)


def _block_in_words(block: Sequence[slice], shape: Sequence[int]) -> str:
    parts = {axis: part for axis, part in enumerate(block) if part.stop - part.start < shape[axis]}
    if len(parts) == 1:
        ((axis, part),) = parts.items()
        if part.stop == shape[axis]:
            return f"the last {part.stop - part.start:,} of the {shape[axis]:,} positions of axis {axis} (its tail)"
    return f"the elements [{', '.join(f'{x.start}:{x.stop}' if i in parts else ':' for i, x in enumerate(block))}]"


def repeated(evidence: Evidence) -> Iterator[Prediction]:
    """The wrong elements hold the right values of other positions along one axis."""
    count, exact = evidence.count, evidence.whole_exact
    if np.unique(evidence.got[:count]).size < _LEAST_ALIKE:
        return
    index = np.unravel_index(evidence.places[:count], evidence.shape)
    tolerance = evidence.tolerance(evidence.got[:count])
    for axis, positions in enumerate(index):
        first, sources = int(positions.min()), np.arange(evidence.shape[axis])
        for at in np.flatnonzero(positions == first)[:_COMPARED]:
            line = exact[tuple(sources if i == axis else part[at] for i, part in enumerate(index))]
            sources = sources[np.abs(line * 1.0 - evidence.got[at]) <= tolerance[at]]
        # Tiles are a power of two long.
        shifts = first - sources[sources != first]
        for shift in shifts[np.lexsort((np.abs(shifts), np.bitwise_count(np.abs(shifts))))][:_MOST_SOURCES].tolist():
            moves = {f"position {first - shift}": np.full(count, first - shift)}
            moves[f"the positions {abs(shift)} {'before' if shift > 0 else 'after'} them"] = positions - shift
            if shift > 1:
                moves[f"the first {shift} positions"] = positions % shift
            for words, moved in moves.items():
                taken = tuple(moved % evidence.shape[axis] if i == axis else part for i, part in enumerate(index))
                yield Prediction(
                    f"along axis {axis}, the wrong elements repeat {words}", exact[taken], is_searched=True
                )


def dropped_operand(evidence: Evidence) -> Iterator[Prediction]:
    """An optional operand is ignored, or one side of an addition is left out. The last steps are tried first."""
    mistakes = (
        (number, position, words)
        for number, step in reversed(list(enumerate(evidence.steps)))
        for position, words in _droppable(step)
    )
    for number, position, words in itertools.islice(mistakes, evidence.affordable_runs):
        yield Prediction(words, evidence.run(_without(evidence, number, position)), is_searched=True)


def _droppable(step: Step) -> Iterator[tuple[int, str]]:
    op = OPS[step.op]
    if op.adds and op.elementwise:
        place = "in the formula of a gradient or a composite" if step.derived else "in the program"
        for position, side in ((1, "second"), (0, "first")):
            yield position, f"a term is dropped: the {side} operand of one {op.name} {place}"
    elif not op.variadic:
        for position, name in enumerate(op.operand_names):
            if name in op.keyword_operands and step.operands[position] is not None:
                yield position, f"the operand {name} of {op.name} is ignored"


def _without(evidence: Evidence, number: int, position: int) -> Change:
    numbers = itertools.count()

    def change(step: Step, operands: list[Any]) -> Sequence[Array] | None:
        if next(numbers) != number:
            return None
        is_optional = OPS[step.op].operand_names[position] in OPS[step.op].keyword_operands
        stand_in = None if is_optional else np.zeros_like(operands[position])
        return evidence.values_of(step, [stand_in if i == position else x for i, x in enumerate(operands)])

    return change
