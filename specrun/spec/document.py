"""The top level of one YAML document: what its tests share."""

import keyword
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from specrun.errors import InvalidValueError
from specrun.program.compute import OPERATORS, Definition, check_calls
from specrun.program.expression import FUNCTIONS
from specrun.program.graph import VJP
from specrun.spec.nodes import Fields, Items, LocatedError, Node, Text, texts_in
from specrun.spec.schema import schema_faults

FORMAT_VERSION = "1"
_STRUCTURAL_OPS = (*OPERATORS.values(), "negative", "bitwise_not", "constant", "slice", "iota")
"""Those that syntax stands for. A definition hides any other op, so that a new op breaks no spec."""
_TOP_KEYS = {"specrun", "description", "defaults", "define", "tests"}


class Document:
    def __init__(self, root: Node, file: Path, shown: str) -> None:
        """`shown` is the path as it stands in ids and messages."""
        if isinstance(root, Fields) and root.get("specrun", FORMAT_VERSION) not in (FORMAT_VERSION, "1.0"):
            cause = f"this release reads spec format {FORMAT_VERSION}, not {str(root['specrun'])[:20]!r}"
            raise LocatedError(root["specrun"].mark, cause)
        self.file, self.shown = file, shown
        self.faults: list[LocatedError] = []
        self._faulty: set[int] = set()
        for fault, way in schema_faults(root):
            self.faults.append(fault)
            self._faulty.update(map(id, way))
        self._root = root if isinstance(root, Fields) else Fields()
        self.define = self._root.get("define")
        self.definitions: dict[str, Definition] = {}
        self._read_definitions()

    def is_faulty(self, node: Node | None) -> bool:
        """Whether the schema found a fault in it."""
        return id(node) in self._faulty

    @cached_property
    def defaults(self) -> Fields:
        return defaults if isinstance(defaults := self._root.get("defaults"), Fields) else Fields()

    def tests(self) -> Iterator[Fields]:
        """Those that can be read. Where what all of them share is broken, each would only repeat that fault."""
        tests = self._root.get("tests")
        shared_is_sound = (
            self._root.keys() <= _TOP_KEYS
            and isinstance(self._root.get("defaults", self.defaults), Fields)
            and not any(map(self.is_faulty, (self.define, self.defaults.get("matrix"))))
        )
        for test in tests if shared_is_sound and isinstance(tests, Items) else ():
            if isinstance(test, Fields) and not self.is_faulty(test.get("matrix")):
                yield test

    @cached_property
    def words(self) -> frozenset[str]:
        """The text in all its matrices. An expression in the defaults may name a value that only one test has."""
        matrices = (part.get("matrix") for part in (self.defaults, *self.tests()))
        axes = (axis for matrix in matrices if isinstance(matrix, Fields) for axis in matrix.values())
        return frozenset(word for axis in axes for text in texts_in(axis) for word in re.findall(r"\w+", text))

    def _read_definitions(self) -> None:
        bodies: list[Text] = []
        for head, body in self.define.items() if isinstance(self.define, Fields) else ():
            assert isinstance(head, Text)
            try:
                name, parameters = self._signature(head)
            except InvalidValueError as error:
                self.faults.append(LocatedError(head.mark, str(error)))
            else:
                self.definitions[name] = Definition(parameters, str(body))
                bodies += [body] if isinstance(body, Text) else []
        for body in bodies:
            try:
                check_calls(body, self.definitions)
            except InvalidValueError as error:
                self.faults.append(LocatedError(body.mark_of_line(error.line), str(error)))

    def _signature(self, head: str) -> tuple[str, tuple[str, ...]]:
        match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", head)
        parameters = tuple(name.strip() for name in match[2].split(",")) if match else ()
        if not match or not all(map(is_name, (match[1], *parameters))):
            raise InvalidValueError("a definition is headed by its name and parameters, such as fused(x, y)")
        if match[1] in (*_STRUCTURAL_OPS, *FUNCTIONS, VJP, *self.definitions):
            raise InvalidValueError(f"the name {match[1]} is taken; choose another, such as my_{match[1]}")
        if len(set(parameters)) < len(parameters):
            raise InvalidValueError(f"a parameter of {match[1]} is repeated")
        return match[1], parameters


def is_name(text: str) -> bool:
    """Whether it can name a value in `compute`."""
    return text.isidentifier() and not keyword.iskeyword(text) and not text.startswith("__")
