"""From a spec file to its cases, or to all that is wrong with it."""

import keyword
import re
from pathlib import Path

from specrun.errors import InvalidValueError, Problem, SpecError
from specrun.ops import OPS
from specrun.program.compute import Definition
from specrun.program.expression import FUNCTIONS, parse
from specrun.program.graph import VJP
from specrun.spec.case import Case
from specrun.spec.expansion import Document, Expansion
from specrun.spec.nodes import Fields, Items, LocatedError, Mark, Node, Text, read_bytes, read_documents
from specrun.spec.schema import schema_faults

FORMAT_VERSION = "1"
MOST_CASES = 1_000_000


def load_file(file: Path, shown: str | None = None) -> list[Case]:
    """`shown` is the path as it stands in ids and messages."""
    shown = shown or file.as_posix()
    return load_bytes(read_bytes(file, shown), file.absolute(), shown)


def load_bytes(data: bytes, file: Path, shown: str) -> list[Case]:
    faults: list[LocatedError] = []
    expansions: list[Expansion] = []
    cases: dict[str, Case] = {}
    try:
        documents = read_documents(data, faults)
        if not documents:
            raise LocatedError(Mark(1, 1), f"the file is empty; a spec starts with specrun: {FORMAT_VERSION}")
        for root in documents:
            expansions += _expansions(root, file, shown, faults)
        total = 0
        for expansion in expansions:
            if (total := total + expansion.matrix.size) > MOST_CASES:
                raise LocatedError(expansion.own.mark, f"the file has more than {MOST_CASES:,} cases")
    except LocatedError as fault:
        faults.append(fault)
        expansions = []
    for expansion in expansions:
        try:
            for case in expansion.cases():
                if (first := cases.setdefault(case.name, case)) is not case:
                    raise LocatedError(expansion.own.mark, f"{case.name} is also a case of line {first.test.line}")
        except LocatedError as fault:
            faults.append(fault)
    if faults:
        # One mistake shows in many cases of a matrix; its first wording stands for all.
        causes = {(fault.mark, re.sub(r"\d+", "", fault.cause)[:24]): fault for fault in reversed(faults)}
        raise SpecError(Problem(shown, *fault.mark, fault.cause) for fault in causes.values())
    return list(cases.values())


def _expansions(root: Node, file: Path, shown: str, faults: list[LocatedError]) -> list[Expansion]:
    if isinstance(root, Fields) and root.get("specrun", FORMAT_VERSION) not in (FORMAT_VERSION, "1.0"):
        cause = f"this release reads spec format {FORMAT_VERSION}, not {str(root['specrun'])[:20]!r}"
        raise LocatedError(root["specrun"].mark, cause)
    faulty: set[int] = set()
    for fault, way in schema_faults(root):
        faults.append(fault)
        faulty.update(map(id, way))
    if not isinstance(root, Fields) or not isinstance(tests := root.get("tests"), Items):
        return []
    defaults, define = root.get("defaults") or Fields(), root.get("define")
    if not isinstance(defaults, Fields) or id(define) in faulty or (id(root) in faulty and root.keys() - _TOP_KEYS):
        return []
    document = Document(shown, file, defaults, _definitions(define, faults), define, faults, faulty)
    expansions = []
    for test in tests:
        try:
            if isinstance(test, Fields) and not any(id(part.get("matrix")) in faulty for part in (defaults, test)):
                expansions.append(Expansion(document, test))
        except LocatedError as fault:
            faults.append(fault)
    return expansions


_TOP_KEYS = {"specrun", "description", "defaults", "define", "tests"}


def _definitions(node: Node | None, faults: list[LocatedError]) -> dict[str, Definition]:
    definitions: dict[str, Definition] = {}
    for head, body in node.items() if isinstance(node, Fields) else ():
        assert isinstance(head, Text) and isinstance(body, Text)
        match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", head)
        parameters = tuple(name.strip() for name in match[2].split(",")) if match else ()
        try:
            if not match or not all(name.isidentifier() and not keyword.iskeyword(name) for name in parameters):
                raise InvalidValueError("a definition is headed by its name and parameters, such as fused(x, y)")
            if match[1] in (*OPS, *FUNCTIONS, VJP, *definitions) or len(set(parameters)) < len(parameters):
                raise InvalidValueError(f"the name {match[1]} is taken, or a parameter is repeated")
            definitions[match[1]] = Definition(parameters, str(body))
            parse(body)
        except InvalidValueError as error:
            faults.append(LocatedError(head.mark, str(error)))
    return definitions
