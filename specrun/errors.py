"""Every error that specrun raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal, NamedTuple

RejectionKind = Literal["shape", "dtype", "value"]
LFS_POINTER = b"version https://git-lfs"
"""How a file begins that Git LFS has not fetched."""
LFS_CAUSE = "this is a Git LFS pointer, not the file itself; fetch it with git lfs pull"


class SpecrunError(Exception):
    """The base of all errors below."""


class UsageError(SpecrunError):
    """The command or call cannot be carried out as given."""


class BackendUnavailableError(UsageError):
    """The chosen backend cannot run here."""


class NothingSelectedError(UsageError):
    """The options select no case at all."""


class Problem(NamedTuple):
    """One fault in a file, and where it stands. Lines and columns count from 1."""

    path: str
    line: int
    column: int
    cause: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}: {self.cause}"


class SpecError(UsageError):
    """All faults found in the files that were read."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class InvalidValueError(SpecrunError):
    """A value or expression is wrong. The loader adds where it stands."""

    line = 0
    """The line within the expression, from 0."""


class RejectedError(SpecrunError):
    """An op's definition does not admit these operands or attributes."""

    line = 0

    def __init__(self, kind: RejectionKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message

    def __str__(self) -> str:
        return self.message


class ContractError(SpecrunError):
    """A backend broke a rule that holds in every case, such as leaving its inputs alone."""


class InconclusiveError(SpecrunError, AssertionError):
    """The result is within its bounds, but a wrong one would be too, so that it is no pass."""


class Unsupported(SpecrunError):
    """Raise this in a kernel or backend to skip the case in hand, with the message as the reason."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown word: the nearest known one, or all of a short list."""
    names = list(known)
    if nearest := get_close_matches(word, names, n=1) or get_close_matches(word.lower(), names, n=1):
        return f"; did you mean {nearest[0]!r}?"
    return f"; expected one of {', '.join(names)}" if 0 < len(names) <= 16 else ""
