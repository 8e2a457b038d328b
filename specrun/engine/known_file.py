"""The format of a known-failures file, and its entries."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from specrun.backends.base import BackendInfo
from specrun.checks import CHECKS
from specrun.errors import Problem, SpecError, did_you_mean
from specrun.judging.result import Result
from specrun.judging.signature import Kind, Signature, signature_of
from specrun.spec.nodes import Fields, Items, LocatedError, Mark, Node, Text, read_bytes, read_documents

VERSION_KEY, FORMAT_VERSION = "specrun_known_failures", 2
"""Format 2 adds the key `symptom` to format 1."""
_READ_VERSIONS = ("1", "1.0", "2", "2.0")
_ENTRY_KEYS = ("ids", "backend", "versions", "reason", "link", "intermittent", "symptom")
_SYMPTOM_KEYS = ("kind", "ulp", "elements", "exception", "seed")


@dataclass(frozen=True)
class Entry:
    """Some cases that are expected to fail, and why."""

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
    symptom: Signature | None = None
    folder: Path | None = Path()
    """Of its file; None for an entry that is bundled with specrun."""

    @property
    def account(self) -> str:
        """What reports say of it."""
        return f"{self.reason} {self.link}".strip()

    def excuses(self, result: Result) -> bool:
        """For a listed case that did not pass. Without a symptom, anything but a crash or a hang is excused."""
        return not signature_of(result).is_fatal if self.symptom is None else self.symptom.covers(result)

    def is_for(self, info: BackendInfo) -> bool:
        """Whether it speaks of this backend, in this version."""
        if self.backends and not any(self._names(name, info.name) for name in self.backends):
            return False
        return not self.versions or _is_within(framework_version(info), self.versions)

    def _names(self, name: str, backend: str) -> bool:
        """A bundled entry describes one backend on one kind of device, so its `jax` does not cover `jax:cuda`."""
        variant = r"\d+" if self.folder is None else ".+"
        return re.fullmatch(f"{re.escape(name)}(:{variant})?", backend) is not None


@cache
def _is_within(version: str, versions: str) -> bool:
    """Raises `ValueError` if `versions` is no range."""
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(versions).contains(version, prereleases=True)


def framework_version(info: BackendInfo) -> str:
    """Its release number, without marks such as +cpu."""
    match = re.match(r"\d+(\.\d+)*", next(iter(info.versions.values()), "0"))
    return match[0] if match else "0"


def read_entries(file: Path, *, is_bundled: bool = False) -> list[Entry]:
    """Raises `SpecError` with all that is wrong with the file."""
    faults: list[LocatedError] = []
    entries, folder = [], None if is_bundled else file.absolute().parent
    try:
        for node in _entry_nodes(read_documents(read_bytes(file, str(file)), faults)):
            try:
                entries.append(_entry(node, folder))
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
    if root[VERSION_KEY] not in _READ_VERSIONS:
        cause = f"this release reads known failures of format 1 to {FORMAT_VERSION}"
        raise LocatedError(root[VERSION_KEY].mark, cause)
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


def _texts(node: Fields, key: str, *, required: bool = False) -> tuple[str, ...]:
    given = node.get(key) or Items()
    items = given if isinstance(given, Items) else [given]
    if not all(isinstance(item, Text) for item in items):
        raise LocatedError(given.mark, f"{key} is text, or a list of texts; put quotes around an id")
    if required and not any(str(item).strip() for item in items):
        raise LocatedError(node.mark, f"the key {key!r} is missing or empty")
    return tuple(str(item).strip() for item in items)


def _entry(node: Node, folder: Path | None) -> Entry:
    if not isinstance(node, Fields):
        raise LocatedError(node.mark, "an entry is a mapping with ids and a reason")
    _check_keys(node, _ENTRY_KEYS)
    if versions := ",".join(_texts(node, "versions")):
        try:
            _is_within("0", versions)
        except ValueError:
            raise LocatedError(node["versions"].mark, 'versions is a range, such as ">=2.9,<2.14"') from None
    intermittent = " ".join(_texts(node, "intermittent")).lower() or "false"
    if intermittent not in ("true", "false"):
        raise LocatedError(node["intermittent"].mark, "intermittent is true or false")
    return Entry(
        reason=" ".join(_texts(node, "reason", required=True)),
        ids=_texts(node, "ids", required=True),
        backends=_texts(node, "backend"),
        versions=versions,
        link=" ".join(_texts(node, "link")),
        intermittent=intermittent == "true",
        symptom=_symptom(node["symptom"]) if "symptom" in node else None,
        folder=folder,
    )


def _symptom(node: Node) -> Signature:
    """A kind, a list of kinds, or a mapping that adds sizes to them."""
    fields = node if isinstance(node, Fields) else Fields(kind=node)
    fields.mark = node.mark
    _check_keys(fields, _SYMPTOM_KEYS)
    known = {kind.lower(): kind for kind in (*map(str, Kind), *CHECKS)}
    kinds = _texts(fields, "kind", required=True)
    if unknown := [kind for kind in kinds if kind.lower() not in known]:
        hint = did_you_mean(unknown[0], known.values()) or did_you_mean(unknown[0], map(str, Kind))
        raise LocatedError(fields["kind"].mark, f"unknown kind of symptom {unknown[0]!r}{hint}")
    ulp, elements, seed = (_number(fields, key) for key in ("ulp", "elements", "seed"))
    return Signature(
        frozenset(known[kind.lower()] for kind in kinds),
        ulp,
        None if elements is None else int(elements),
        " ".join(_texts(fields, "exception")) or None,
        int(seed or 0),
    )


def _number(fields: Fields, key: str) -> float | None:
    if key not in fields:
        return None
    text = str(fields[key])
    try:
        number = int(text) if text.isdigit() else float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise LocatedError(fields[key].mark, f"{key} is a number that is not negative, not {text[:40]!r}")
    return number
