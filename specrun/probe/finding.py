"""What the probe asks, and what it finds."""

from collections.abc import Callable
from typing import NamedTuple

from specrun.errors import SpecrunError

Value = bool | int | str
Answer = tuple[Value, str]
"""For programs, and in words."""


class Experiment(NamedTuple):
    topic: str
    subject: str
    measure: Callable[[], Answer]


class Finding(NamedTuple):
    topic: str
    subject: str
    value: Value | None
    """None where the probe cannot tell."""
    text: str


class UndeterminedError(SpecrunError):
    """The outputs settle nothing, or there are none. The message says why."""


class UnavailableError(UndeterminedError):
    """The backend declines the call."""


class NotTheirsError(SpecrunError):
    """The call would use none of the user's kernels, so it would measure their base."""
