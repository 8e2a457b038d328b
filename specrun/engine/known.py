"""Known failures: which entries list a case, and what they make of its result."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Self

from specrun.backends.base import BackendInfo
from specrun.engine.known_file import Entry, read_entries
from specrun.judging.result import Result
from specrun.judging.signature import signature_of
from specrun.spec.bundled import bundled
from specrun.spec.case import Case


class Index:
    """Finds the entries that list a case without trying each of them."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._origins: dict[Path | None, _Ids] = defaultdict(_Ids)
        """By the folder from which their paths count. The bundled entries have none."""
        for position, entry in enumerate(entries):
            for id_ in entry.ids:
                self._origins[entry.folder].add(id_, position)

    def listing(self, case: Case) -> list[Entry]:
        """In their order. A file may be named as the run names it, or from the entry's folder."""
        test, positions = case.test, set[int]()
        for folder, ids in self._origins.items():
            paths = _in_catalogue(test.file) if folder is None else {test.path, _relative(test.file, folder)}
            for path in paths:
                positions.update(ids.of_test(f"{path}::{test.name}"), ids.of_case(f"{path}::{case.name}"))
        return [self.entries[position] for position in sorted(positions)]


class _Ids:
    """Full ids and patterns, each with the positions of its entries."""

    def __init__(self) -> None:
        self._full: dict[str, list[int]] = defaultdict(list)
        self._patterns: dict[str, list[tuple[str, int]]] = defaultdict(list)
        """By the longest piece of plain text in them, which is quick to look for."""
        self.of_test = cache(self.of_case)

    def add(self, id_: str, position: int) -> None:
        if len(pieces := re.split(r"[*?]", id_)) == 1:
            self._full[id_].append(position)
        else:
            self._patterns[max(pieces, key=len)].append((id_, position))

    def of_case(self, id_: str) -> list[int]:
        candidates = [x for piece in self._patterns if piece in id_ for x in self._patterns[piece]]
        return self._full.get(id_, []) + [position for x, position in candidates if _compiled(x).fullmatch(id_)]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Each inner * stops at its first match, so that matching stays linear."""
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in pattern.split("*"))
    inner = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(f"{first}{inner}{f'.*{rest[-1]}' if rest else ''}")


@cache
def _relative(file: str, folder: Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()


@cache
def _in_catalogue(file: str) -> tuple[str, ...]:
    """The path from specs/ on, for a file of the catalogue or a copy of one. A user's own spec is never excused."""
    relative = Path(file).as_posix().rpartition("/specs/")[2]
    try:
        is_ours = "/specs/" in Path(file).as_posix() and _text(Path(file)) == _text(bundled("specs") / relative)
    except OSError:
        return ()
    return (f"specs/{relative}",) if is_ours else ()


def _text(file: Path) -> list[bytes]:
    return file.read_bytes().splitlines()


class KnownFailures:
    """The user's entries, and with `bundled_too` those that come with specrun."""

    def __init__(self, entries: Iterable[Entry], *, bundled_too: bool = False) -> None:
        self._entries, self._bundled_too = list(entries), bundled_too
        self._own = Index(self._entries)
        self._by_backend: dict[str, Index] = {}

    @classmethod
    def load(cls, files: Sequence[Path], *, bundled_too: bool) -> Self:
        """Raises `SpecError` for a bad file."""
        return cls((entry for file in files for entry in read_entries(file)), bundled_too=bundled_too)

    def index_for(self, info: BackendInfo) -> Index:
        """Of the entries that speak of this backend."""
        if info.name not in self._by_backend:
            file = bundled("specs") / "known_failures" / f"{info.name.partition(':')[0]}.yaml"
            ours = self._bundled_too and info.kernels is None and file.is_file()
            entries = [*self._entries, *(read_entries(file, is_bundled=True) if ours else ())]
            self._by_backend[info.name] = Index([entry for entry in entries if entry.is_for(info)])
        return self._by_backend[info.name]

    def excuses(self, case: Case, result: Result, info: BackendInfo) -> bool:
        """Whether `apply` would make this failure `xfailed`."""
        return any(entry.excuses(result) for entry in self.index_for(info).listing(case))

    def apply(self, case: Case, result: Result, info: BackendInfo) -> None:
        """A listed pass becomes `xpassed`, and a listed failure `xfailed` if it has the symptom that is listed."""
        if result.outcome == "skipped":
            return
        entries = self.index_for(info).listing(case)
        if not result.failed:
            if entry := next((entry for entry in entries if not entry.intermittent), None):
                result.outcome, result.known_failure = "xpassed", entry.account
        elif entry := next((entry for entry in entries if entry.excuses(result)), None):
            result.excused, result.outcome, result.known_failure = result.outcome, "xfailed", entry.account
        elif entries:
            listed, found = entries[0].symptom or "a failed check", signature_of(result)
            result.message += f"\nnot the known failure ({entries[0].reason}): {listed} is listed, and this is {found}"
        elif others := self._own.listing(case):
            scope = f"{' and '.join(others[0].backends) or 'versions'} {others[0].versions}".strip()
            result.message += f"\na known failure lists this case, but only for {scope}"
