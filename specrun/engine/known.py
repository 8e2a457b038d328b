"""Known failures: the file format, and what an entry makes of a result."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from specrun.backends.base import BackendInfo
from specrun.errors import Problem, SpecError, did_you_mean
from specrun.judging.result import Result
from specrun.spec.bundled import bundled
from specrun.spec.case import Case
from specrun.spec.nodes import Fields, Items, LocatedError, Mark, Node, Text, read_bytes, read_documents

VERSION_KEY, FORMAT_VERSION = "specrun_known_failures", "1"
_ENTRY_KEYS = ("ids", "backend", "versions", "reason", "link", "intermittent")


@dataclass(frozen=True)
class Entry:
    ids: tuple[str, ...]
    """Patterns in which * stands for any text and ? for one character. Brackets stand for themselves.
    A test's id covers all its cases."""
    reason: str
    backends: tuple[str, ...] = ()
    versions: str = ""
    """A range of the framework's version."""
    link: str = ""
    intermittent: bool = False
    """Whether it fails depends on the seed or the processor, so a pass is no news."""
    bundled: bool = False
    folder: Path = Path()
    """Of its file."""

    @cached_property
    def _plain_ids(self) -> frozenset[str]:
        return frozenset(self.ids)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(_as_regex(id_) for id_ in self.ids if "*" in id_ or "?" in id_))

    def lists(self, case: Case) -> bool:
        """A file may be named as the run names it, or from the entry's folder, which holds in any directory."""
        test = case.test
        paths = _in_catalogue(test.file) if self.bundled else (test.path, _relative(test.file, self.folder))
        ids = [f"{path}::{name}" for path in paths for name in (case.name, test.name)]
        return not self._plain_ids.isdisjoint(ids) or any(map(self._pattern.fullmatch, ids))

    def is_for(self, info: BackendInfo) -> bool:
        if self.backends and not any(self._names(name, info.name) for name in self.backends):
            return False
        if not self.versions:
            return True
        from packaging.specifiers import SpecifierSet

        return SpecifierSet(self.versions).contains(framework_version(info), prereleases=True)

    def _names(self, name: str, backend: str) -> bool:
        """A bundled entry describes one backend on one kind of device, so its `jax` does not cover `jax:cuda`."""
        variant = r"\d+" if self.bundled else ".+"
        return re.fullmatch(f"{re.escape(name)}(:{variant})?", backend) is not None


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


def _as_regex(pattern: str) -> str:
    """Each inner * stops at its first match, so that matching stays linear."""
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in pattern.split("*"))
    inner = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return f"(?:{first}{inner}{f'.*{rest[-1]}' if rest else ''})"


def framework_version(info: BackendInfo) -> str:
    """Its release number, without marks such as +cpu."""
    match = re.match(r"\d+(\.\d+)*", next(iter(info.versions.values()), "0"))
    return match[0] if match else "0"


class KnownFailures:
    def __init__(self, entries: Iterable[Entry], *, bundled_too: bool = False) -> None:
        self._entries, self._bundled_too = list(entries), bundled_too
        self._by_backend: dict[str, list[Entry]] = {}

    @classmethod
    def load(cls, files: Sequence[Path], *, bundled_too: bool) -> Self:
        return cls((entry for file in files for entry in read_entries(file)), bundled_too=bundled_too)

    def _for(self, info: BackendInfo) -> list[Entry]:
        if info.name not in self._by_backend:
            file = bundled("specs") / "known_failures" / f"{info.name.partition(':')[0]}.yaml"
            ours = self._bundled_too and info.kernels is None and file.is_file()
            entries = [*self._entries, *(read_entries(file, is_bundled=True) if ours else ())]
            self._by_backend[info.name] = [entry for entry in entries if entry.is_for(info)]
        return self._by_backend[info.name]

    def apply(self, case: Case, result: Result, info: BackendInfo) -> None:
        """A listed failure becomes `xfailed`, and a listed pass `xpassed`."""
        if result.outcome == "skipped":
            return
        for entry in self._for(info):
            if (result.failed or not entry.intermittent) and entry.lists(case):
                result.outcome = "xfailed" if result.failed else "xpassed"
                result.known_failure = f"{entry.reason} {entry.link}".strip()
                return


def read_entries(file: Path, *, is_bundled: bool = False) -> list[Entry]:
    faults: list[LocatedError] = []
    entries = []
    try:
        for node in _entry_nodes(read_documents(read_bytes(file, str(file)), faults)):
            try:
                entries.append(replace(_entry(node), bundled=is_bundled, folder=file.absolute().parent))
            except LocatedError as fault:
                faults.append(fault)
    except LocatedError as fault:
        faults.append(fault)
    if faults:
        raise SpecError(Problem(str(file), *fault.mark, fault.cause) for fault in faults)
    return entries


def _entry_nodes(documents: list[Node]) -> Sequence[Node]:
    if not documents:
        return []
    root = documents[0]
    if len(documents) > 1 or not isinstance(root, Fields) or VERSION_KEY not in root:
        raise LocatedError(Mark(1, 1), f"known failures are one document, which starts {VERSION_KEY}: {FORMAT_VERSION}")
    if root[VERSION_KEY] not in (FORMAT_VERSION, "1.0"):
        raise LocatedError(root[VERSION_KEY].mark, f"this release reads known failures of format {FORMAT_VERSION}")
    _check_keys(root, (VERSION_KEY, "failures"))
    failures = root.get("failures", Items())
    if failures in ("", "~", "null"):
        return []
    if not isinstance(failures, Items):
        raise LocatedError(failures.mark, "failures is a list of entries")
    return failures


def _check_keys(node: Fields, keys: Sequence[str]) -> None:
    for key in node:
        if key not in keys:
            assert isinstance(key, Text)
            raise LocatedError(key.mark, f"unknown key {str(key)!r}{did_you_mean(key, keys)}")


def _entry(node: Node) -> Entry:
    if not isinstance(node, Fields):
        raise LocatedError(node.mark, "an entry is a mapping with ids and a reason")
    _check_keys(node, _ENTRY_KEYS)

    def texts(key: str) -> tuple[str, ...]:
        given = node.get(key) or Items()
        items = given if isinstance(given, Items) else [given]
        if not all(isinstance(item, Text) for item in items):
            raise LocatedError(given.mark, f"{key} is text, or a list of texts; put quotes around an id")
        if not any(str(item).strip() for item in items) and key in ("ids", "reason"):
            raise LocatedError(node.mark, f"the key {key!r} is missing or empty")
        return tuple(str(item).strip() for item in items)

    versions = ",".join(texts("versions"))
    if versions:
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            SpecifierSet(versions)
        except InvalidSpecifier:
            raise LocatedError(node["versions"].mark, 'versions is a range, such as ">=2.9,<2.14"') from None
    intermittent = " ".join(texts("intermittent")).lower() or "false"
    if intermittent not in ("true", "false"):
        raise LocatedError(node["intermittent"].mark, "intermittent is true or false")
    reason, link = " ".join(texts("reason")), " ".join(texts("link"))
    return Entry(texts("ids"), reason, texts("backend"), versions, link, intermittent == "true")
