"""The tables of ops and of checks, and the extensions that add to them.

An extension is a module with a list named `OPS`, or `CHECKS`, or both. Every process finds the same ones, by entry
point or by environment variable. Looking for them takes time, so it waits until a name is missing from a table.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from specrun.errors import UsageError

ENTRY_POINT_GROUP = "specrun.extensions"
VARIABLE = "SPECRUN_EXTENSIONS"


@cache
def _module_names() -> tuple[str, ...]:
    from importlib.metadata import entry_points

    installed = sorted(point.module for point in entry_points(group=ENTRY_POINT_GROUP))
    return tuple(dict.fromkeys([*installed, *os.environ.get(VARIABLE, "").replace(",", " ").split()]))


def _extensions() -> Iterator[ModuleType]:
    for name in _module_names():
        try:
            module = import_module(name)
        except Exception as error:
            hint = f"; {VARIABLE} takes the names of importable modules, not paths" if name.endswith(".py") else ""
            raise UsageError(f"the extension {name} failed to load: {type(error).__name__}: {error}{hint}") from error
        # A module that is being imported, and asked for a table on the way, may not have come to its lists yet.
        if getattr(module.__spec__, "_initializing", False):
            raise _NotReadyError
        if not (hasattr(module, "OPS") or hasattr(module, "CHECKS")):
            raise UsageError(f"the extension {name} has no list named OPS or CHECKS")
        yield module


class _NotReadyError(Exception):
    """An extension is still being imported."""


class Registry[Entry](dict[str, Entry]):
    """Entries by name. Looking up a name that is missing adds those of the extensions; listing does not."""

    def __init__(self, built_in: Iterable[tuple[str, Entry]], find: Callable[[ModuleType], dict[str, Entry]]) -> None:
        """`find` gives the entries of one extension."""
        super().__init__(built_in)
        self._find, self._is_complete = find, False

    def complete(self) -> Registry[Entry]:
        """Add the entries of all extensions, for a listing. Raises `UsageError` if one is broken."""
        if not self._is_complete:
            added: dict[str, Entry] = {}
            try:
                modules = list(_extensions())
            except _NotReadyError:
                return self
            for module in modules:
                for name, entry in self._find(module).items():
                    if super().__contains__(name) or name in added:
                        raise UsageError(f"the extension {module.__name__} defines {name}, and that name is taken")
                    added[name] = entry
            self.update(added)
            self._is_complete = True
        return self

    def __contains__(self, name: object) -> bool:
        if not super().__contains__(name):
            self.complete()
        return super().__contains__(name)

    def __missing__(self, name: str) -> Entry:
        if name in self:
            return self[name]
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name) if name in self else default
