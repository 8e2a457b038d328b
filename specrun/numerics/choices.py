"""An estimate for results among which an implementation is free to choose, such as the order of ties."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array
from specrun.numerics.witnesses import Panel


@dataclass(slots=True)
class Choices(Estimate):
    """The interval encloses the right results, but holds wrong ones too. The next op sees only the interval."""

    admits: Callable[[Array], Array] = field(kw_only=True)
    """Where a whole wide result is right."""

    @classmethod
    def within_interval(cls, hull: Estimate, admits: Callable[[Array], Array]) -> Choices:
        return cls(hull.dtype, hull.value, hull.low, hull.high, hull.may_be_nan, test="any choice", admits=admits)


def tie_orders(panel: Panel, count: int) -> list[Array]:
    """For each member of the panel, the order in which it meets so many items: as they stand, reversed, or shuffled."""
    forward = np.arange(count)
    return [forward, forward, forward[::-1], *(panel.rng.permutation(count) for _ in range(panel.size - 3))]
