"""Single elements that the screen did not settle, gathered and held to their own intervals.

They were picked for their errors, so statistics over them would be biased, and only the intervals apply.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from specrun.checks.measurement import measure
from specrun.checks.trial import Trial
from specrun.numerics.blocks import BLOCK, spans
from specrun.numerics.formats import Array
from specrun.numerics.modes import Rules
from specrun.program.builder import rewritten
from specrun.program.cutting import all_of, block_of
from specrun.program.graph import Program
from specrun.program.panels import panels_for
from specrun.program.parts import Part, Tiling, part_of, tile_shape, witness_cost
from specrun.program.witnessing import needs_witnesses
from specrun.tensors.tensor import Tensor

_SMALLEST = Tiling(witness_cost, 0, least_gain=0.1)
_MOST_CROSSED = 64
"""Gathering n rows and n columns computes n² elements."""
_MOST_COST = 1 << 17


class Strays:
    def __init__(self, trial: Trial, output: str, rules: Rules) -> None:
        self._trial, self._output, self._rules = trial, output, rules
        self._program, self._got = trial.call.program, trial.outputs[output]
        self._is_elementwise = self._program.elementwise and len(self._program.outputs) == 1

    @property
    def most_share(self) -> float:
        """Of a block's elements, how many are cheaper to gather than the block is to judge."""
        if self._is_elementwise:
            return 1.0
        crossed = _MOST_CROSSED if len(self._followers) > 1 else 1
        return 0.5 / crossed / self._unit.program.output_types[0].size if self._followers else 0.0

    def outside(self, indices: Sequence[Array]) -> Array:
        """Which of these elements are not clearly inside their intervals. Each axis has an array of indices."""
        if self._is_elementwise:
            check, count = self._flat, BLOCK
        else:
            check, count = self._crossed, min(max(_MOST_COST // witness_cost(self._unit.program), 1), _MOST_CROSSED)
        return np.concatenate([check([x[span] for x in indices]) for span in spans(0, len(indices[0]), count)])

    def _flat(self, indices: Sequence[Array]) -> Array:
        def picked(whole: Array) -> Array:
            return np.broadcast_to(whole, self._got.shape)[*indices] if whole.size > 1 else whole.reshape(())

        inputs = [x.holding(picked(x.values)) for x in self._trial.call.inputs]
        return self._outside(rewritten(self._program, types=[x.type for x in inputs]), inputs, picked(self._got))

    def _crossed(self, indices: Sequence[Array]) -> Array:
        """The part that has each chosen row, column and so on."""
        chosen = {axis: np.unique(indices[axis], return_inverse=True) for axis in self._followers}
        shape = tuple(len(chosen[axis][0]) if axis in chosen else n for axis, n in enumerate(self._got.shape))
        program, sources = part_of(self._program, self._output, all_of(shape), self._rules)
        if len(sources) != len(self._unit.sources):
            return np.ones(len(indices[0]), bool)
        inputs = []
        for number, (position, place) in enumerate(sources):
            picks = {own[number]: chosen[axis][0] for axis, own in self._followers.items() if number in own}
            whole = self._trial.call.inputs[position]
            block = block_of(whole.values, tuple(slice(None) if axis in picks else x for axis, x in enumerate(place)))
            inputs.append(whole.holding(_taken(block, picks)))
        outside = self._outside(program, inputs, _taken(self._got, {axis: x[0] for axis, x in chosen.items()}))
        return np.asarray(outside[*(chosen[axis][1] if axis in chosen else x for axis, x in enumerate(indices))])

    def _outside(self, program: Program, inputs: Sequence[Tensor], got: Array) -> Array:
        trial = Trial(self._trial.call._replace(program=program, inputs=tuple(inputs)), {}, self._trial.traits)
        if needs_witnesses(program):
            panel = replace(panels_for(program)[0], among=max(self._got.size // got.size, 1))
            estimate = trial.witnessed(self._output, self._rules, panel).estimate
        else:
            estimate = trial.estimate(self._output, self._rules)
        outside = measure(got, estimate).outside
        return np.zeros(got.shape, bool) if outside is None else outside

    @cached_property
    def _unit(self) -> Part:
        shape = tile_shape(self._program, self._output, self._rules, _SMALLEST)
        return part_of(self._program, self._output, all_of(shape), self._rules)

    @cached_property
    def _followers(self) -> dict[int, dict[int, int]]:
        """For each axis whose single positions can be gathered: the inputs that follow it, with their own axes."""
        shape, found = self._unit.program.output_types[0].shape, {}
        for axis, (length, whole) in enumerate(zip(shape, self._got.shape, strict=True)):
            if length == whole:
                continue
            place = tuple(slice(1, 2) if own == axis else span for own, span in enumerate(all_of(shape)))
            following = part_of(self._program, self._output, place, self._rules)
            if length > 1 or following.program != self._unit.program:
                return {}
            pairs = enumerate(zip(self._unit.sources, following.sources, strict=True))
            moved = [(n, own, b) for n, ((_, x), (_, y)) in pairs for own, (a, b) in enumerate(zip(x, y)) if a != b]
            if any(span != slice(1, 2) for _, _, span in moved):
                return {}
            found[axis] = {number: own for number, own, _ in moved}
        return found


def _taken(x: Array, picks: dict[int, Array]) -> Array:
    for axis, positions in picks.items():
        x = np.moveaxis(np.moveaxis(x, axis, 0)[positions], 0, axis)
    return x
