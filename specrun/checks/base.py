"""What a check is, what it reads from a spec, and the verdict that it gives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Protocol, Self

from specrun.checks.trial import Trial
from specrun.numerics.formats import DType, TensorType
from specrun.tensors.tensor import TensorSpec

Status = Literal["passed", "failed", "inconclusive", "not applied"]


@dataclass(slots=True)
class Verdict:
    status: Status
    message: str = ""
    """Why it did not pass; for a pass, a note on how little it shows."""
    elements: int | None = None
    """How many values were compared."""
    wrong: int | None = None
    max_ulp: float | None = None
    details: dict[str, Any] | None = None
    """Plain data for the results file and the reports."""
    detects: float | None = None
    """The smallest uniform relative error that would have failed."""


def verdict(holds: bool, otherwise: str) -> Verdict:
    return Verdict("passed") if holds else Verdict("failed", otherwise)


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


class Check(ABC):
    """Checks are frozen dataclasses. `Unsupported` from `judge` means that the check is not applied."""

    key: ClassVar[str]
    per_output: ClassVar[bool] = True
    """It is read and judged once for each output that it covers, not once for the case."""

    @classmethod
    @abstractmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self: ...

    @abstractmethod
    def judge(self, trial: Trial, output: str) -> Verdict: ...

    @property
    def other_values(self) -> tuple[str, ...]:
        """The values besides its output that the backend must return."""
        return ()
