"""Telling whether a failure is one more sight of a fault that is already on record."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from specrun.backends.base import BackendInfo
from specrun.engine.known import KnownFailures
from specrun.engine.known_file import Entry
from specrun.errors import RejectedError, UsageError
from specrun.hunt.variations import general_checks
from specrun.judging.memory import elements
from specrun.judging.result import Result
from specrun.judging.signature import signature_of
from specrun.judging.symptom import failed_check, symptom_of
from specrun.numerics.convert import narrow, widen
from specrun.numerics.formats import DType
from specrun.program.graph import VJP
from specrun.shrink.editing import holding, values_of, with_inputs
from specrun.spec.bundled import bundled
from specrun.spec.case import Case
from specrun.spec.loader import load_file
from specrun.sweep.plan import is_streamed

_MUCH_WORSE = 1e4
"""A known error of a few ULPs does not excuse a result that is simply wrong."""
_EXAMPLES = 4
"""How many of an entry's cases are run, for each op and dtype, to see how it fails."""


class Sighting(NamedTuple):
    """A case, and how it failed."""

    case: Case
    result: Result

    @property
    def ops(self) -> frozenset[str]:
        return _families(self.case)

    def fails_like(self, other: Sighting) -> bool:
        """An exception's text tells its cause, whatever the ops. Wrong values must come from this one's ops too."""
        if not failed_check(self.result) and self.result.outcome != "crashed":
            return symptom_of(self.result) == symptom_of(other.result)
        return self.ops <= other.ops and not signature_of(self.result).kinds.isdisjoint(
            signature_of(other.result).kinds
        )


def _families(case: Case) -> frozenset[str]:
    """Its ops, by the code that they share: `conv1d` and `conv3d` are one, and so are all forms of their gradients."""
    names = (re.sub(r"[123]d", "", op) for op in case.program.op_names)
    return frozenset(part for name in names for part in re.sub(r"_backprop_\w+", f" {VJP}", name).split())


def dtypes_of(case: Case) -> set[DType]:
    """Those in which it computes: of the first operand of each step that is no mask."""
    firsts = (
        [x.dtype for x in step.operand_types if x and x.dtype.kind != "bool"][:1] for step in case.program.all_steps()
    )
    return {dtype for first in firsts for dtype in first} or {x.dtype for x in case.inputs}


class KnownFaults:
    """Known failures list cases by id, which drawn cases lack. So the listed cases are run, and serve as examples."""

    def __init__(self, known: KnownFailures, info: BackendInfo, run: Callable[[Case], Result]) -> None:
        self._index, self._run = known.index_for(info), run
        self._failures: dict[tuple[int, frozenset[str], DType], list[Sighting]] = {}

    def reason_for(self, new: Sighting) -> str | None:
        """That of an entry with a case of the same ops, which fails in this dtype too, alike and about as badly."""
        size = signature_of(new.result).ulp or 0.0
        for number, (entry, cases) in enumerate(self._listed):
            for ops in (ops for ops in cases if ops <= new.ops):
                for example in (x for dtype in dtypes_of(new.case) for x in self._examples(number, ops, dtype)):
                    known_size = signature_of(example.result).ulp
                    if example.fails_like(new) and (known_size is None or size <= _MUCH_WORSE * max(known_size, 1)):
                        return entry.account
        return None

    def _examples(self, number: int, ops: frozenset[str], dtype: DType) -> list[Sighting]:
        """A few of an entry's failures in a dtype. If it lists none in that, its other cases are tried in it."""
        if (key := (number, ops, dtype)) not in self._failures:
            listed = self._listed[number][1][ops]
            own = [case for case in listed if dtype in dtypes_of(case)]
            cases = _spread(own) if own else filter(None, (_in_dtype(case, dtype) for case in _spread(listed)))
            self._failures[key] = [Sighting(case, result) for case in cases if (result := self._run(case)).is_wrong]
        return self._failures[key]

    @cached_property
    def _listed(self) -> list[tuple[Entry, dict[frozenset[str], list[Case]]]]:
        """Each entry with its cases, by their ops."""
        listed: dict[int, tuple[Entry, dict[frozenset[str], list[Case]]]] = {}
        for file, shown in dict(pair for entry in self._index.entries for pair in _files_of(entry)).items():
            try:
                cases = load_file(file, shown)
            except UsageError:  # A pattern may match files that are no specs.
                continue
            for case in cases:
                for entry in () if is_streamed(case) or not case.expectations else self._index.listing(case):
                    by_ops = listed.setdefault(id(entry), (entry, {}))[1]
                    by_ops.setdefault(_families(case), []).append(case)
        return list(listed.values())


def _spread(cases: list[Case]) -> list[Case]:
    """A few, from the smallest on."""
    return sorted(cases, key=elements)[:: len(cases) // _EXAMPLES + 1]


def _in_dtype(case: Case, dtype: DType) -> Case | None:
    """With its float inputs rounded to another float dtype, if the program takes that."""
    if dtype.kind != "float":
        return None
    inputs = [
        holding(x, narrow(widen(values_of(x, case)), dtype)) if x.dtype.kind == "float" else x for x in case.inputs
    ]
    try:
        return with_inputs(case, inputs)._replace(expectations=general_checks(case))
    except RejectedError:
        return None


def _files_of(entry: Entry) -> Iterator[tuple[Path, str]]:
    """The specs that its ids may name, each with its path as the ids have it."""
    roots = [bundled("specs").parent] if entry.folder is None else [entry.folder, Path.cwd()]
    for pattern in {Path(id_.partition("::")[0]) for id_ in entry.ids}:
        for root in [Path(pattern.anchor)] if pattern.is_absolute() else roots:
            for file in root.glob(str(pattern.relative_to(pattern.anchor))):
                if file.is_file():
                    yield file.absolute(), (file if pattern.is_absolute() else file.relative_to(root)).as_posix()
