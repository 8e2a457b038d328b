"""A block on which the backends have run, as the checks see it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from specrun.checks.measurement import SAMPLE, typical_size
from specrun.checks.streaming import Picks, Screened
from specrun.checks.trial import Trial
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array
from specrun.numerics.modes import Rules
from specrun.spec.case import Case
from specrun.sweep.block import Block, sample_of, values_between
from specrun.sweep.curves import ROW
from specrun.sweep.plan import size_of, swept_input
from specrun.sweep.screen import Screen, is_screened
from specrun.tensors.tensor import TensorSpec


class BlockResults:
    """The `Stretch` that `Check.measure` is given, from each backend's trial of the whole block."""

    def __init__(self, block: Block, trials: Sequence[Trial]) -> None:
        swept = swept_input(block.case)
        assert swept is not None
        self._block, self._trials = block, trials
        self.size, self.total, self.swept = block.size, size_of(block.case), swept.name

    def trials(self, picks: Picks) -> list[Trial]:
        oracle = self._block.oracle(picks)
        return [
            replace(oracle, outputs={name: x[picks] for name, x in whole.outputs.items()}, traits=whole.traits)
            for whole in self._trials
        ]

    def places(self, picks: Picks) -> Array:
        return self._block.places(picks)

    def values_of(self, tensor: TensorSpec, picks: slice) -> Array:
        block = self._block
        return values_between(tensor, block.case.seed, block.start + picks.start, block.start + picks.stop)

    def sample(self, output: str, rules: Rules) -> Estimate:
        return _sample(self._block.case, output, rules)

    def screen(self, output: str, rules: Rules) -> list[Screened] | None:
        if self.size < ROW or not is_screened(self._block.call.program, rules):
            return None
        scale = partial(typical_size, self.sample(output, rules))
        return Screen(self._block, rules, scale).apply([x.outputs[output] for x in self._trials])


@lru_cache(maxsize=8)
def _sample(case: Case, output: str, rules: Rules) -> Estimate:
    return sample_of(case, SAMPLE).estimate(output, rules)
