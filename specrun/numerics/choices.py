"""An estimate for results among which an implementation is free to choose, such as the order of ties."""

from collections.abc import Callable
from dataclasses import dataclass, field

from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array


@dataclass(slots=True)
class Choices(Estimate):
    """The interval encloses the right results, but holds wrong ones too. The next op sees only the interval."""

    admits: Callable[[Array], Array] = field(kw_only=True)
    """Where a whole wide result is right."""

    @classmethod
    def within_interval(cls, hull: Estimate, admits: Callable[[Array], Array]) -> Choices:
        return cls(hull.dtype, hull.value, hull.low, hull.high, hull.may_be_nan, test="any choice", admits=admits)
