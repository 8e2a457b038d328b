"""What a check is, and what it reads from a spec."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol, Self

from specrun.checks.findings import Findings
from specrun.checks.scripting import Failure
from specrun.checks.streaming import Streaming, Stretch
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.formats import DType, TensorType
from specrun.tensors.tensor import TensorSpec

type Target = str | TensorSpec | None
"""What an output is compared with: another value that the backend computed, a tensor, or None for the oracle's."""
type TensorWriter = Callable[[TensorSpec], Any]
"""Gives a tensor as the plain data of a spec."""


class Arguments(Protocol):
    """One value of a spec. A reader that finds something else reports it with the file, line and column."""

    @property
    def is_mapping(self) -> bool: ...

    @property
    def is_empty(self) -> bool: ...

    def get(self, key: str) -> Arguments | None: ...
    def __getitem__(self, key: str) -> Arguments: ...
    def items(self) -> Sequence[Arguments]: ...
    def one_or_many(self) -> Sequence[Arguments]: ...
    def integer(self, least: int | None = None) -> int: ...
    def tolerance(self) -> float: ...
    def text(self) -> str: ...
    def choice(self, choices: Collection[str], what: str) -> str: ...
    def dtype(self) -> DType: ...
    def fail(self, cause: str) -> NoReturn: ...


class TensorReader(Protocol):
    def __call__(self, arguments: Any, like: TensorType, /) -> TensorSpec: ...


class Subject(NamedTuple):
    """What a check is being read for."""

    output: str
    values: Mapping[str, TensorType]
    """Every input and assigned value."""
    inputs: Mapping[str, TensorType]
    tensor: TensorReader
    """Reads a tensor whose dtype and shape default to those given."""

    @property
    def type(self) -> TensorType:
        return self.values[self.output]


class Concern(Enum):
    """What a check is about, and so what the shrinker may change in a case that fails it."""

    VALUES = auto()
    """It would hold for a correct backend on other inputs and shapes too."""
    SHAPES = auto()
    """Its arguments fit these shapes only."""
    PROGRAM = auto()
    """Its arguments fit this very program only."""


class Check(ABC):
    """One key of `expect`. A subclass is a frozen dataclass with a `key`, `read` and `judge`.

    Everything else has a default, with which the check can be run, swept, shrunk and written to a spec.
    """

    key: ClassVar[str]
    runs_witnesses: ClassVar[bool] = False
    """It holds each value of the program many times over."""
    per_output: ClassVar[bool] = True
    """It is read and judged once for each output that it covers, not once for the case."""
    expects_rejection: ClassVar[bool] = False
    """It is asked about an exception of the backend's, which would otherwise fail the case."""
    uses_oracle: ClassVar[bool] = False
    """It holds the outputs in hand to the oracle's, so a backend's declarations bear on it."""
    needs_determinism: ClassVar[bool] = False
    """It compares the bits of several runs, so its case is `deterministic` unless the spec says otherwise."""
    spans_calls: ClassVar[bool] = False
    """In a case of several calls it is asked once, about all of them, and not about each."""
    concern: ClassVar[Concern] = Concern.VALUES
    streaming: ClassVar[Streaming] = Streaming.NEVER
    findings: ClassVar[type[Findings]] = Findings
    """What it keeps of a streamed sweep."""
    splits: ClassVar[bool] = True
    """A failure in part of a sweep is a failure of the whole, so shards may divide a sweep among them."""

    @classmethod
    @abstractmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        """The check that a spec's arguments describe."""

    @classmethod
    def argument_names(cls) -> list[str]:
        """The keys that a spec may give an extension's check: by default, the names of its fields."""
        return [field.name for field in fields(cls)]  # type: ignore[arg-type]

    @abstractmethod
    def judge(self, trial: Trial, output: str) -> Verdict:
        """The verdict on one output. It may raise `Unsupported`, and the check then counts as not applied."""

    def measure(self, stretch: Stretch, output: str) -> Sequence[Findings]:
        """Each backend's findings on one block of a sweep, for a check that streams `BY_MEASURE`."""
        raise NotImplementedError(f"{self.key} streams by measure, and has no measure method")

    def to_spec(self, write_tensor: TensorWriter) -> Any:
        """The arguments from which `read` gives this check, as plain data in which None means left out.

        By default they are the dataclass's fields, by name.
        """
        return {name: None if value == () else value for name, value in vars(self).items()}

    def to_assertion(self, failure: Failure) -> list[str] | None:
        """Python lines that raise `AssertionError` on the failed result and not on a right one, if there are any."""
        return None

    def parts(self, inputs: Sequence[TensorSpec]) -> Iterator[Self]:
        """Checks that each ask one of the several things that this one does."""
        return iter(())

    def without_choice_of_flushing(self) -> Iterator[Self]:
        """Stricter checks, each of which holds a backend that may flush subnormals to doing so always, or never."""
        return iter(())

    def differentiated(self, inputs: Sequence[TensorSpec]) -> list[str]:
        """The inputs by which it has the backend differentiate the output."""
        return []

    @property
    def compared_with(self) -> tuple[Target, ...]:
        """What it compares the output with, in a check whose spec can say so."""
        return ()

    def comparing_with(self, targets: Sequence[Target]) -> Self:
        """The same check with other targets."""
        return self

    @property
    def other_values(self) -> tuple[str, ...]:
        """The values besides its output that the backend must return."""
        return ()
