"""From a spec file to its cases, or to all that is wrong with it."""

import re
from pathlib import Path

from specrun.errors import Problem, SpecError
from specrun.numerics.environment import own_arithmetic
from specrun.spec.case import Case
from specrun.spec.collector import collector_paused
from specrun.spec.document import FORMAT_VERSION, Document
from specrun.spec.expansion import Expansion
from specrun.spec.matrix import MOST_CASES, TooManyCasesError
from specrun.spec.nodes import LocatedError, Mark, read_bytes, read_documents


def load_file(file: Path, shown: str | None = None) -> list[Case]:
    """`shown` is the path as it stands in ids and messages."""
    shown = shown or file.as_posix()
    return load_bytes(read_bytes(file, shown), file.absolute(), shown)


@own_arithmetic()
def load_bytes(data: bytes, file: Path, shown: str) -> list[Case]:
    """Raises `SpecError` with all that is wrong with the spec."""
    faults: list[LocatedError] = []
    cases: dict[str, Case] = {}
    try:
        with collector_paused():
            for expansion in _expansions(data, file, shown, faults):
                for case in expansion.cases(faults):
                    if (first := cases.setdefault(case.name, case)) is not case:
                        cause = f"{case.name} is also a case of the test in line {first.test.line}"
                        faults.append(LocatedError(expansion.mark, cause))
                        break
    except LocatedError as fault:
        faults.append(fault)
    if faults:
        # One mistake shows in many cases of a matrix; its first wording stands for all.
        causes = {(fault.mark, re.sub(r"\d+", "", fault.cause)[:24]): fault for fault in reversed(faults)}
        raise SpecError(Problem(shown, *fault.mark, fault.cause) for fault in causes.values())
    return list(cases.values())


def _expansions(data: bytes, file: Path, shown: str, faults: list[LocatedError]) -> list[Expansion]:
    """All tests are counted before the first is expanded."""
    roots = read_documents(data, faults)
    if not roots:
        raise LocatedError(Mark(1, 1), f"the file is empty; a spec starts with specrun: {FORMAT_VERSION}")
    expansions, room = [], MOST_CASES
    for root in roots:
        document = Document(root, file, shown)
        faults += document.faults
        for test in document.tests():
            try:
                expansions.append(Expansion(document, test, room))
                room -= expansions[-1].matrix.size
            except TooManyCasesError:
                raise LocatedError(test.mark, f"the file has more than {MOST_CASES:,} cases") from None
            except LocatedError as fault:
                faults.append(fault)
    return expansions
