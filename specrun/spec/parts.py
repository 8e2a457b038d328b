"""The parts of a test, each read once for each combination of the axes that it uses, and their faults."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from specrun.spec.matrix import Combination
from specrun.spec.nodes import LocatedError

Value = TypeVar("Value")


class FaultyError(Exception):
    """A part cannot be read. It carries no fault if the schema has reported the cause already."""

    def __init__(self, *faults: LocatedError) -> None:
        self.faults = faults


class _Failure(NamedTuple):
    faults: tuple[LocatedError, ...]


class Part[Value]:
    """A memoised reader. It is called with a combination, and with whatever else its value depends on."""

    def __init__(self, read: Callable[..., Value], axes: Sequence[int] = ()) -> None:
        self._read = read
        self._own_picks: Callable[[Sequence[int]], Hashable] = itemgetter(*axes) if axes else len
        self._known: dict[Hashable, Value | _Failure] = {}

    def __call__(self, scope: Combination, *given: Hashable) -> Value:
        key = self._own_picks(scope.picks), given
        try:
            value = self._known[key]
        except KeyError:
            value = self._known[key] = self._attempt(scope, given)
        if type(value) is _Failure:
            raise FaultyError(*value.faults)
        return value  # type: ignore[return-value]

    def _attempt(self, scope: Combination, given: tuple[Hashable, ...]) -> Value | _Failure:
        try:
            return self._read(scope, *given)
        except LocatedError as fault:
            return _Failure((fault,))
        except FaultyError as error:
            return _Failure(error.faults)


def read_all(parts: Iterable[Callable[[Combination], Any]], scope: Combination) -> list[Any]:
    """A faulty part does not hide the faults of those after it."""
    values, errors = [], []
    for part in parts:
        try:
            values.append(part(scope))
        except FaultyError as error:
            errors.append(error.faults)
    if errors:
        raise FaultyError(*(fault for faults in errors for fault in faults))
    return values
