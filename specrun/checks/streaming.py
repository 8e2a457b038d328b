"""What a check sees of a sweep that is too large to hold, and so is streamed in blocks."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, Protocol

from specrun.checks.trial import Trial
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array
from specrun.numerics.modes import Rules
from specrun.tensors.tensor import TensorSpec

type Picks = slice | Array
"""Some elements of a block, by their positions in it."""
type Scale = Callable[[], float]
"""Gives the size of a typical value of the whole output. It is called only if an element is in doubt."""


class Streaming(Enum):
    """How a check takes part in a streamed sweep."""

    NEVER = auto()
    """It needs the whole output, so a case that has it is judged at once."""
    BY_VERDICT = auto()
    """`judge` is asked about each block, and may call the backend. The sweep passes if every block does."""
    BY_MEASURE = auto()
    """`measure` is given each block with the results of all backends, so that the oracle works once for all."""


class Screened(NamedTuple):
    """What the fast path has made of one backend's results. Elements that it settles are surely admitted."""

    left: Array
    """The positions of the elements that it has not settled, in order."""
    correctly_rounded: int
    undecided: int
    """Like `correctly_rounded`, a count of settled elements."""


class Stretch(Protocol):
    """One block of a sweep, on which one backend or several have run."""

    @property
    def size(self) -> int: ...

    @property
    def total(self) -> int:
        """The number of inputs of the whole sweep."""

    @property
    def swept(self) -> str:
        """The name of the first `each` input."""

    def trials(self, picks: Picks) -> list[Trial]:
        """Each backend's trial of these elements. They share the oracle's work."""

    def places(self, picks: Picks) -> Array:
        """Where the elements stand in the whole sweep."""

    def values_of(self, tensor: TensorSpec, picks: slice) -> Array:
        """The stored elements of a tensor that is as long as the sweep."""

    def sample(self, output: str, rules: Rules) -> Estimate:
        """Of a few thousand elements from all over the sweep. It is the same for every block."""

    def screen(self, output: str, rules: Rules) -> list[Screened] | None:
        """For each backend; or None if the program has no fast path."""
