"""Judging a large output a part at a time, in bounded memory.

A few small parts get the full method. What their witnesses show sets the limits of a screen, which compares every
element. Each block that the screen does not settle gets the full method too, which alone can fail a result.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from specrun.checks.noise import Noise
from specrun.checks.screening import Doubt, Screen, Screened
from specrun.checks.sharpness import MISJUDGED
from specrun.checks.statistics import Statistics, gain_detected
from specrun.checks.strays import Strays
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.blocks import in_threads, thread_count
from specrun.numerics.environment import blas_shared_among
from specrun.numerics.formats import Array, Shape
from specrun.numerics.modes import Rules
from specrun.program.cutting import Place, all_of, block_of, shape_of
from specrun.program.graph import Program
from specrun.program.parts import Tiling, elements_touched, part_of, tile_shape, tiles, witness_cost
from specrun.program.quick import Quick, quick_values
from specrun.program.witnessing import needs_witnesses

_LARGE = 1 << 17
"""The cost from which an output is judged by parts."""
_SAMPLE = Tiling(witness_cost, 1 << 14, least_elements=1 << 12, least_rows=8, limit=1 << 17)
_DOUBTFUL = Tiling(witness_cost, 1 << 18, limit=1 << 21)
_WIDE = Tiling(witness_cost, 1 << 19, limit=1 << 21)
"""The most that the full method takes at once: for a slice that runs through many blocks, or to account for a fault."""
_EVALUATED = Tiling(elements_touched, 1 << 19, least_gain=0.4, limit=1 << 24)
_COMPARED = 1 << 17
"""The elements of a block."""
_LEAST_BLOCKS, _MOST_GROWTH = 32, {4: 4, 8: 2}
"""Threads wait less for each other on larger blocks, as long as values of that width stay in the cache."""
_SAMPLED_SHARE, _MOST_SAMPLES = 1 / 256, 6
_TILES_AT_ONCE = 16
_GOLDEN = (math.sqrt(5) - 1) / 2


class Judged(NamedTuple):
    """What the full method says of one trial."""

    verdict: Verdict
    statistics: Statistics | None


def is_large(program: Program, output: str, rules: Rules) -> bool:
    """Whether the output is worth judging by parts, and can be."""
    sizes = [type_.size for step in program.steps for type_ in (*step.operand_types, *step.result_types) if type_]
    if sum(sizes) < _LARGE // 16 or not program.type_of(output).size or (cost := witness_cost(program)) < _LARGE:
        return False
    sample = all_of(tile_shape(program, output, rules, _SAMPLE))
    return witness_cost(part_of(program, output, sample, rules).program) <= cost / 4


def largest_part(program: Program, output: str, rules: Rules) -> Program:
    """The most of a large output's program that is judged at once, when the result is right."""
    return part_of(program, output, all_of(tile_shape(program, output, rules, _SAMPLE)), rules).program


class _Settled(Exception):
    """A verdict that no other part can improve."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class ByParts:
    def __init__(self, trial: Trial, output: str, rules: Rules, judge: Callable[[Trial], Judged]) -> None:
        self._trial, self._output, self._rules, self._judge = trial, output, rules, judge
        self._program, self._got = trial.call.program, trial.outputs[output]
        self._type, self._cost = self._program.type_of(output), witness_cost(self._program)
        self._sample_shape = self._tile_shape(_SAMPLE)
        self._samples: dict[Place, Judged] = {}
        self._misjudged: Verdict | None = None
        """Of a part that may be wrong. The others cannot make up for it, as they do for a blunt one."""
        self._is_exact = not needs_witnesses(self._program)
        self._values = quick_values(self._program, output, rules, must_be_exact=self._is_exact)
        growth = max(self._got.size // (_COMPARED * _LEAST_BLOCKS), 1)
        growth = min(growth, _MOST_GROWTH[self._values.precision.itemsize])
        self._tile = self._tile_shape(_EVALUATED._replace(goal=growth * _EVALUATED.goal))
        self._block = _block_shape(self._tile, growth * _COMPARED)
        self._strays = Strays(trial, output, rules)

    def verdict(self) -> Verdict:
        try:
            return self._passed()
        except _Settled as settled:
            return settled.verdict

    def _passed(self) -> Verdict:
        self._take_samples()
        noise = self._noise()
        screen, found = self._screen(noise)
        levels = sorted(found.levels, key=lambda level: level[0])
        if noise is not None and levels and levels[-1][0] > 2 * levels[0][0]:
            # The samples may all have come from noisier blocks, and would then excuse a fault among the calm ones.
            self._samples |= self._judged([self._around(levels[0][1], self._sample_shape)])
            if (lower := self._noise()) is None or lower.ulps < noise.ulps * 0.7 or lower.share < noise.share * 0.7:
                screen, found = self._screen(lower)
        for batch in batched(self._doubtful_parts(found.doubts), thread_count(), strict=False):
            self._judged(batch, is_chosen=True)
        for axis, position in screen.doubts_across(found):
            self._judged([self._wide_part(axis, position)], is_chosen=True)
        if self._misjudged is not None:
            return self._misjudged
        verdicts = [sample.verdict for sample in self._samples.values()]
        details = max((x.details or {} for x in verdicts if x.status == "passed"), key=lambda x: x["margin"])
        note = verdicts[0].message if len({x.message for x in verdicts}) == 1 else ""
        return Verdict("passed", note, self._got.size, 0, found.max_ulp, details, self._detects(screen))

    def _detects(self, screen: Screen) -> float | None:
        """An error that puts the blocks in doubt, and that the samples would fail. Doubtful parts are larger."""
        alone = max((x.detects for x, _ in self._samples.values() if x.detects is not None), default=None)
        if alone is None or not self._statistics():
            return alone
        doubted = screen.surely_doubted(math.prod(self._block))
        # BLAS's threads would spin for long after these small products, on the cores of whatever comes next.
        with blas_shared_among(thread_count()):
            return min(alone, max(gain_detected(list(self._statistics().values())), doubted))

    def _statistics(self) -> dict[Place, Statistics]:
        return {place: x.statistics for place, x in self._samples.items() if x.statistics is not None}

    def _take_samples(self) -> None:
        """The first part, the last, and some between."""
        counts = [length // side for length, side in zip(self._type.shape, self._sample_shape)]
        cost = witness_cost(self._part(all_of(self._sample_shape)).call.program)
        shares = [0.0, 1.0, *(number * _GOLDEN % 1 for number in range(1, _MOST_SAMPLES - 1))]
        places = []
        for share in shares[: max(int(self._cost * _SAMPLED_SHARE / cost), 2)]:
            starts = (round(share * (count - 1)) * side for count, side in zip(counts, self._sample_shape))
            places.append(tuple(slice(start, start + side) for start, side in zip(starts, self._sample_shape)))
        self._samples = self._judged(list(dict.fromkeys(places)))
        if 2 * sum(x.verdict.status == "inconclusive" for x in self._samples.values()) >= len(self._samples):
            # More elements make a sharper test.
            self._samples |= self._judged([wide := self._wide_part(0, self._type.shape[0] // 2)])
            if self._samples[wide].verdict.status == "inconclusive":
                raise _Settled(self._samples[wide].verdict)

    def _noise(self) -> Noise | None:
        if self._type.dtype.kind != "float":
            return None
        parts = [(statistics, self._size(place, statistics)) for place, statistics in self._statistics().items()]
        return Noise.learn(parts, self._type.dtype.format)

    def _size(self, place: Place, statistics: Statistics) -> Array:
        program = part_of(self._program, self._output, place, self._rules).program
        return statistics.value if self._values.size_is_value(program) else self._quick(place).size

    def _quick(self, place: Place) -> Quick:
        inputs, (program, sources) = self._trial.call.inputs, part_of(self._program, self._output, place, self._rules)
        return self._values.of(program, [block_of(inputs[position].values, at) for position, at in sources])

    def _judged(self, places: Sequence[Place], *, is_chosen: bool = False) -> dict[Place, Judged]:
        """The full method. A part chosen for its errors is the worst of many, and its limits allow for that."""

        def judge(place: Place) -> Judged:
            among = max(self._got.size // math.prod(shape_of(place)), 1) if is_chosen else 1
            return self._judge(replace(self._part(place), among=among))

        judged = in_threads(judge, places)
        for verdict, _ in judged:
            if verdict.status == "failed":
                whole = self._judge(self._trial).verdict if self._cost <= _WIDE.goal else verdict
                raise _Settled(whole if whole.status == "failed" else verdict)
            if verdict.message == MISJUDGED:
                self._misjudged = verdict
        return dict(zip(places, judged, strict=True))

    def _screen(self, noise: Noise | None) -> tuple[Screen, Screened]:
        screen = Screen(self._type, noise, self._strays.most_share, is_exact=self._is_exact)
        places, total = list(tiles(all_of(self._type.shape), self._tile)), Screened()
        if self._rules.subnormals == "flush" or self._type.dtype.kind == "complex":
            # A correctly rounded subnormal is wrong then, and a complex number has no one ULP.
            total.doubts = [Doubt(1.0, place) for place in places]
            return screen, total

        def compare(work: Iterable[tuple[Place, Quick]]) -> Screened:
            found = Screened()
            for place, quick in work:
                screen.compare(self._got[place], quick, place, found)
            self._check_strays(found)
            return found

        def blocks(place: Place) -> list[tuple[Place, Quick]]:
            quick = self._quick(place)
            return [(at, quick.part(_within(at, place))) for at in tiles(place, self._block)]

        if len(places) < thread_count():
            # BLAS has all threads for so large a part, and its blocks share them afterwards.
            found = [x for place in places for x in in_threads(compare, _shared_out(blocks(place)))]
        else:
            found = in_threads(lambda some: compare(x for place in some for x in blocks(place)), _shared_out(places))
        for some in found:
            total.add(some)
        return screen, total

    def _check_strays(self, found: Screened) -> None:
        strays, found.strays = found.strays, []
        if not strays:
            return
        indices = [
            [own + span.start for own, span in zip(np.unravel_index(positions, shape_of(place)), place)]
            for place, positions in strays
        ]
        outside = self._strays.outside(list(map(np.concatenate, zip(*indices))))
        by_block = np.split(outside, np.cumsum([positions.size for _, positions in strays[:-1]]))
        found.doubts += [Doubt(float(x.sum()), place) for (place, _), x in zip(strays, by_block) if x.any()]

    def _doubtful_parts(self, doubts: Sequence[Doubt]) -> list[Place]:
        """The worst first. They lie on a grid that the program can be cut along."""
        shape = self._tile_shape(_DOUBTFUL)
        parts: dict[Place, None] = {}
        for _, place in sorted(doubts, key=lambda doubt: -doubt.margin):
            on_grid = tuple(slice(span.start - span.start % side, span.stop) for span, side in zip(place, shape))
            parts |= dict.fromkeys(self._around(corner, shape) for corner in tiles(on_grid, shape))
        return list(parts)

    def _wide_part(self, axis: int, position: int) -> Place:
        """As much as can be judged at once of the slice at this position."""
        corner = tuple(slice(position, None) if own == axis else slice(0, None) for own in range(self._type.rank))
        return self._around(corner, self._tile_shape(_WIDE._replace(first_axis=axis)))

    def _around(self, place: Place, shape: Shape) -> Place:
        """The tile of this shape in which the place begins."""
        starts = (span.start - span.start % side for span, side in zip(place, shape))
        return tuple(slice(start, min(start + side, end)) for start, side, end in zip(starts, shape, self._type.shape))

    def _tile_shape(self, tiling: Tiling) -> Shape:
        return tile_shape(self._program, self._output, self._rules, tiling)

    def _part(self, place: Place) -> Trial:
        call, (program, sources) = self._trial.call, part_of(self._program, self._output, place, self._rules)
        inputs = tuple(
            call.inputs[position].holding(block_of(call.inputs[position].values, at)) for position, at in sources
        )
        outputs = {self._output: np.ascontiguousarray(self._got[place])}
        call = call._replace(program=program, inputs=inputs)
        return Trial(call, outputs, self._trial.traits, place=place, is_tentative=self._trial.is_tentative)


def _block_shape(tile: Shape, room: int) -> Shape:
    """Whole rows where they fit."""
    sides = []
    for length in reversed(tile):
        sides.append(length if length <= 2 * room else max(room, 1))
        room //= sides[-1]
    return tuple(reversed(sides))


def _within(block: Place, place: Place) -> Place:
    return tuple(slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in zip(block, place))


def _shared_out[Item](items: Sequence[Item]) -> list[tuple[Item, ...]]:
    """In batches, of which each thread gets some."""
    return list(batched(items, min(-(-len(items) // thread_count()), _TILES_AT_ONCE), strict=False))
