"""The part of a program that computes one block of an output, and the blocks in which an output is best cut."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from specrun.numerics.blocks import spans
from specrun.numerics.formats import Shape, TensorType
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.ops.base import Site
from specrun.ops.properties import Arithmetic
from specrun.program.cutting import Place, Slab, all_of, shape_of
from specrun.program.derivation import meaning
from specrun.program.footprint import step_elements
from specrun.program.graph import Program, Step

type Source = tuple[int, Place]
"""A value of the whole program by its number, and a block of it."""


class Part(NamedTuple):
    """A program of its own, with the same values and the same admitted errors as in the whole."""

    program: Program
    sources: tuple[Source, ...]
    """For each of its inputs, the block of the whole program's input."""


def part_of(program: Program, output: str, place: Place, rules: Rules) -> Part:
    """What cannot be cut is computed whole, and what the block does not depend on is left out."""
    wanted = [(program.outputs[program.output_names.index(output)], place)]
    return _Cutter(program, rules).part(wanted, [output])


class _Cut(NamedTuple):
    step: Step
    operands: Sequence[Source | None]
    results: Sequence[Source]


class _Cutter:
    def __init__(self, program: Program, rules: Rules) -> None:
        self._program, self._rules = program, rules
        self._types = [*program.input_types, *(type_ for step in program.steps for type_ in step.result_types)]

    def part(self, outputs: Sequence[Source], names: Sequence[str]) -> Part:
        wanted: dict[int, dict[Place, None]] = {}
        cuts, end = [], len(self._types)
        for slot, place in outputs:
            wanted.setdefault(slot, {})[place] = None
        for step in reversed(self._program.steps):
            slots = range(end - len(step.result_types), end)
            end = slots.start
            if places := {slot: _hull(list(wanted.pop(slot))) for slot in slots if slot in wanted}:
                cuts.append(self._cut(step, slots, places))
                for slot, place in filter(None, cuts[-1].operands):
                    wanted.setdefault(slot, {})[place] = None
        sources = tuple((slot, place) for slot in sorted(wanted) for place in wanted[slot])
        return Part(self._assembled(sources, cuts[::-1], outputs, names), sources)

    def _cut(self, step: Step, slots: range, places: dict[int, Place]) -> _Cut:
        slab, is_cut = Slab.whole(step), len(slots) == 1
        for axis, span in enumerate(places[slots.start] if is_cut else ()):
            if span != slab.result[axis]:
                narrower = slab.cut(axis, span, self._rules)
                slab, is_cut = narrower or slab, is_cut and narrower is not None
        if not is_cut and (inner := meaning(step)) is not None:
            outputs = [(inner.outputs[slot - slots.start], place) for slot, place in places.items()]
            body, sources = _Cutter(inner, self._rules).part(outputs, list(map(str, places)))
            name = f"part of {step.op}"
            cut = Step(name, (), (), body.input_types, body.output_types, derived=step.derived, body=body)
            return _Cut(cut, [(_slot(step, position), place) for position, place in sources], list(places.items()))
        operands = [None if slot is None else (slot, place) for slot, place in zip(step.operands, slab.operands)]
        results = [slab.result, *(all_of(type_.shape) for type_ in step.result_types[1:])]
        return _Cut(slab.step, operands, list(zip(slots, results, strict=True)))

    def _assembled(
        self, sources: Sequence[Source], cuts: Sequence[_Cut], outputs: Sequence[Source], names: Sequence[str]
    ) -> Program:
        numbers = {source: number for number, source in enumerate(sources)}
        computed: dict[int, Place] = {}
        steps: list[Step] = []

        def number_of(source: Source) -> int:
            if source not in numbers:
                slot, place = source
                wider = slot, computed[slot]
                index = tuple((a.start - b.start, a.stop - b.start, None) for a, b in zip(place, computed[slot]))
                types = (self._type(wider),), (self._type(source),)
                steps.append(Step("slice", (numbers[wider],), (("index", index),), *types))
                numbers[source] = len(numbers)
            return numbers[source]

        for cut in cuts:
            operands = tuple(None if source is None else number_of(source) for source in cut.operands)
            steps.append(cut.step._replace(operands=operands))
            for slot, place in cut.results:
                numbers[slot, place], computed[slot] = len(numbers), place
        slots = tuple(map(number_of, outputs))
        inputs = tuple(self._program.input_names[slot] for slot, _ in sources), tuple(map(self._type, sources))
        return Program(*inputs, tuple(steps), tuple(names), slots, tuple(map(self._type, outputs)))

    def _type(self, source: Source) -> TensorType:
        return TensorType(self._types[source[0]].dtype, shape_of(source[1]))


def _slot(step: Step, position: int) -> int:
    slot = step.operands[position]
    assert slot is not None, "an operand that is left out is never used"
    return slot


def _hull(places: Sequence[Place]) -> Place:
    return tuple(slice(min(x.start for x in axis), max(x.stop for x in axis)) for axis in zip(*places))


def elements_touched(program: Program) -> int:
    """What evaluating it passes through memory. The values within a primitive stay in the cache, a slab at a time."""
    steps = (step_elements(x) if meaning(x) or x.result_types[1:] else x.result_types[0].size for x in program.steps)
    return sum(type_.size for type_ in program.input_types) + sum(steps)


def witness_cost(program: Program) -> int:
    """What its witnesses cost, in computed elements. Reading an element takes an eighth as long as computing one."""
    inputs = sum(type_.size for type_ in program.input_types)
    return inputs // 8 + sum(step_elements(step) + _cost_of_sums(step) for step in program.steps)


def _cost_of_sums(step: Step) -> int:
    """BLAS does a thousand products in the time of one element, and witnesses add a plain sum's terms one by one."""
    if step.body is not None or (op := OPS[step.op]).product is None:
        return step.operand_types[0].size // 2 if step.body is None and op.arithmetic is Arithmetic.SUM else 0
    return op.products(Site(dict(step.attributes), step.operand_types, step.result_types, Rules())) // 1024


class Tiling(NamedTuple):
    """How far to cut. An axis is halved as long as that takes enough off the cost of one block."""

    cost: Callable[[Program], int]
    goal: int
    """The cost at which to stop."""
    least_gain: float = 0.2
    """The share of the cost that halving must save. It is a half where blocks have no work in common."""
    least_elements: int = 0
    """A block of no more elements is not halved."""
    least_rows: int = 0
    """Nor is it halved to fewer rows."""
    limit: float = math.inf
    """Above this cost, any axis that saves a tenth is halved."""
    first_axis: int = 0
    """The axis that is preferred. Those after it follow."""


@lru_cache(maxsize=64)
def tile_shape(program: Program, output: str, rules: Rules, tiling: Tiling) -> Shape:
    """The shape of the blocks of the output."""

    def cost_of(shape: Shape) -> int:
        return tiling.cost(part_of(program, output, all_of(shape), rules).program)

    shape = program.type_of(output).shape
    cost = cost_of(shape)
    while cost > tiling.goal and (cost > tiling.limit or math.prod(shape) > tiling.least_elements):
        most, best = cost * (0.9 if cost > tiling.limit else 1 - tiling.least_gain), None
        for axis in sorted(range(len(shape)), key=lambda axis: (axis - tiling.first_axis) % len(shape)):
            for length in _shorter(shape[axis]):
                smaller = (*shape[:axis], length, *shape[axis + 1 :])
                keeps_rows = axis == len(shape) - 1 or math.prod(smaller[:-1]) >= tiling.least_rows
                if (keeps_rows or cost > tiling.limit) and (found := cost_of(smaller)) < most:
                    # A later axis must be clearly better: the earlier ones keep blocks contiguous.
                    best, most = (smaller, found), found * 0.9
                    break
            if best is not None and best[1] < 0.55 * cost:
                break
        if best is None:
            break
        shape, cost = best
    return shape


def _shorter(length: int) -> list[int]:
    """About a half: a power of two, and a divisor for an axis that can only be cut between groups."""
    if length < 2:
        return []
    divisors = (length // factor for factor in (2, 3, 5, 7) if length % factor == 0)
    return list(dict.fromkeys([1 << round(math.log2(length / 2)), *divisors]))


def tiles(place: Place, shape: Shape) -> Iterator[Place]:
    """The blocks of this shape that cover the place, row by row. Those at the far edges may be smaller."""
    return itertools.product(*(spans(span.start, span.stop, length) for span, length in zip(place, shape)))
