"""From one test to its cases. Each part is read once for each combination of the axes that it uses."""

import itertools
import keyword
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from specrun.errors import InvalidValueError, RejectedError
from specrun.program.compute import Computation, Definition, read_compute
from specrun.program.graph import Program
from specrun.program.insertion import Insertion, inserted
from specrun.spec.case import Case, Expectation, Test
from specrun.spec.cursor import Cursor
from specrun.spec.expectations import read_expectations
from specrun.spec.matrix import Combination, Matrix
from specrun.spec.nodes import Fields, Items, LocatedError, Mark, Node, Text
from specrun.spec.settings import read_mode, read_requirement
from specrun.spec.tensors import TensorReader, check_size, crossed
from specrun.tensors.each import Each
from specrun.tensors.tensor import TensorSpec

Part = TypeVar("Part")
_MERGED = ("inputs", "mode", "requires")
_FAILED: Any = object()


class _AlreadyReportedError(Exception):
    """A part that this one needs is faulty."""


@dataclass
class Document:
    """What the tests of one YAML document share."""

    path: str
    file: Path
    defaults: Fields
    definitions: Mapping[str, Definition]
    define: Node | None
    faults: list[LocatedError]
    faulty: set[int]
    """The ids of nodes that hold a fault against the schema."""


class Expansion:
    def __init__(self, document: Document, own: Fields) -> None:
        self.document, self.own = document, own
        self.nodes: dict[str, Node] = {**document.defaults, **own}
        for key in _MERGED:
            self.nodes[key] = _group(own.mark, document.defaults.get(key), own.get(key))
        self.matrix = Matrix(_group(own.mark, document.defaults.get("matrix"), own.get("matrix")))
        self.scope = Combination(self.matrix)
        self._parts: dict[Hashable, Any] = {}
        self._computed_from = _group(own.mark, self.nodes.get("compute"), document.define)
        self._tabled = {
            key: _group(own.mark, self.nodes.get(key), self.nodes.get("table")) for key in ("inputs", "expect")
        }

    def cases(self) -> Iterator[Case]:
        for key in ("inputs", "compute"):
            if key not in self.own and key not in self.document.defaults:
                if id(self.own) in self.document.faulty or id(self.document.defaults) in self.document.faulty:
                    return
                raise LocatedError(self.own.mark, f"the key {key!r} is missing")
        excluded = 0
        for picks in itertools.product(*(range(len(choices)) for choices in self.matrix.choices)):
            self.scope = Combination(self.matrix, picks)
            try:
                if self._read("exclude", _is_excluded, False):
                    excluded += 1
                else:
                    yield self._case()
            except _AlreadyReportedError:
                continue
        if excluded == self.matrix.size:
            raise LocatedError(self.nodes["exclude"].mark, "every case of the test is excluded")

    def _case(self) -> Case:
        # All independent parts are tried before any fault stops the case, so that all faults are reported.
        settings: list[Any] = []
        failed = False
        for read in (self._test, self._mode, self._requires, self._others, self._inputs):
            try:
                settings.append(read())
            except _AlreadyReportedError:
                failed = True
        if failed:
            raise _AlreadyReportedError
        test, (mode, insertion), requires, others, (specs, types) = settings
        computation, outline = self._part("compute", self._computed_from, lambda: self._compute(specs), types)
        expectations, outputs = self._part(
            "expect", self._tabled["expect"], lambda: self._expect(computation, specs), outline
        )
        program = self._part(
            "program", None, lambda: self._program(computation, outputs, insertion), id(computation), outputs, insertion
        )
        labels = tuple(choices[pick].label for choices, pick in zip(self.matrix.choices, self.scope.picks))
        return Case(
            test,
            labels,
            tuple(map(specs.__getitem__, program.input_names)),
            program,
            expectations,
            mode,
            requires,
            *others,
        )

    def _part(self, name: Hashable, node: Node | None, read: Callable[[], Part], *more: Hashable) -> Part:
        picks = self.scope.picks
        key = (name, *more) if node is None else (name, *more, *[picks[axis] for axis in self.matrix.used_by(node)])
        if (part := self._parts.get(key, self)) is self:
            part = _FAILED
            try:
                part = read()
            except LocatedError as fault:
                self.document.faults.append(fault)
            except _AlreadyReportedError:
                pass
            self._parts[key] = part
        if part is _FAILED:
            raise _AlreadyReportedError
        return part  # type: ignore[no-any-return]

    def _cursor(self, node: Node) -> Cursor:
        if id(node) in self.document.faulty:
            raise _AlreadyReportedError
        return Cursor(node, self.scope)

    def _read(self, key: str, read: Callable[[Cursor], Part], default: Part) -> Part:
        node = self.nodes.get(key)
        return default if node is None else self._part(key, node, lambda: read(self._cursor(node)))

    def _entries(self, key: str, definition: str) -> dict[str, Cursor]:
        parts: Any = self.nodes[key]
        return {name: cursor for part in parts for name, cursor in self._cursor(part).checked(definition).entries()}

    def _test(self) -> Test:
        def read() -> Test:
            name = self._cursor(self.nodes["name"])
            if not name.text().strip() or "::" in name.text():
                name.fail("a test needs a name, without ::")
            texts = (str(self.nodes.get(key, "")).strip() for key in ("description", "link"))
            place = self.document.path, str(self.document.file), self.own.mark.line, self.own.end_line
            return Test(*place, name.text().strip(), next(texts), next(texts), self.matrix.names)

        if "name" not in self.nodes:
            raise _AlreadyReportedError
        return self._part("name", self.nodes["name"], read)

    def _mode(self) -> Any:
        return self._part("mode", self.nodes["mode"], lambda: read_mode(self._entries("mode", "mode")))

    def _requires(self) -> Any:
        node = self.nodes["requires"]
        return self._part("requires", node, lambda: read_requirement(self._entries("requires", "requirement")))

    def _others(self) -> Any:
        none: tuple[str, ...] = ()
        return (
            self._read("unless", lambda x: read_requirement(dict(x.checked("requirement").entries())), None),
            self._read("tags", lambda x: tuple(tag.text() for tag in x.one_or_many()), none),
            self._read("seed", lambda x: x.integer(0), 0),
            self._read("table", lambda x: tuple(map(str, x.checked("table").fields())), none),
        )

    def _tensors(self) -> TensorReader:
        table = self.nodes.get("table")
        return TensorReader(self.document.file.parent, None if table is None else self._cursor(table))

    def _inputs(self) -> Any:
        def read_one(name: Text, node: Node) -> TensorSpec:
            if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("__"):
                raise LocatedError(name.mark, f"{str(name)!r} cannot be a name in compute; choose another")
            return self._tensors().read(str(name), self._cursor(node))

        def read() -> Any:
            parts: Any = self.nodes["inputs"]
            nodes = {name: node for part in parts for name, node in Cursor(part, self.scope).fields().items()}
            table = [
                self.scope.picks[axis] for axis in self.matrix.used_by(self.nodes.get("table", self.nodes["name"]))
            ]
            specs = []
            for name, node in nodes.items():
                try:
                    specs.append(self._part((name, id(node)), node, lambda: read_one(name, node), *table))  # type: ignore[arg-type]  # noqa: B023
                except _AlreadyReportedError:
                    specs.append(_FAILED)
            if any(spec is _FAILED for spec in specs):
                raise _AlreadyReportedError
            specs = Cursor(parts, self.scope).attempt(crossed, specs)
            return {spec.name: spec for spec in specs}, tuple((spec.name, spec.type) for spec in specs)

        if "name" not in self.nodes or any(
            id(x) in self.document.faulty and not isinstance(x, Fields) for x in self.nodes["inputs"]
        ):
            raise _AlreadyReportedError
        return self._part("inputs", self._tabled["inputs"], read)

    def _compute(self, specs: Mapping[str, TensorSpec]) -> tuple[Computation, Hashable]:
        """The computation, and all of it that its checks can depend on."""
        node = self._cursor(self.nodes["compute"]).node
        if not isinstance(node, Text):
            raise LocatedError(node.mark, "compute is text; put quotes around it, or start a block with |")
        types = {name: spec.type for name, spec in specs.items()}
        try:
            computation = read_compute(node, types, self.scope, self.document.definitions)
            streamed = any(isinstance(spec.source, Each) for spec in specs.values())
            for symbol in computation.builder.symbols[len(types) :]:
                check_size(symbol.type, streamed)
        except InvalidValueError as error:
            hint = "; to write several lines, start them with |" if "\n" not in node and node.count(" = ") > 1 else ""
            raise LocatedError(_line_of(node, error.line), f"{error}{hint}") from None
        values = tuple((name, symbol.type) for name, symbol in computation.values.items())
        return computation, (values, computation.defaults, computation.rejection and str(computation.rejection))

    def _expect(
        self, computation: Computation, specs: Mapping[str, TensorSpec]
    ) -> tuple[tuple[Expectation, ...], tuple[str, ...]]:
        node, rejection = self.nodes.get("expect"), computation.rejection
        expectations = read_expectations(
            None if node is None else self._cursor(node),
            computation.defaults,
            {name: symbol.type for name, symbol in computation.values.items()},
            {name: spec.type for name, spec in specs.items()},
            self._tensors(),
            rejected=rejection is not None,
        )
        if rejection is not None and not expectations:
            raise LocatedError(_line_of(Cursor(self.nodes["compute"], self.scope).node, rejection.line), str(rejection))
        named = [name for x in expectations for name in (x.output, *x.check.other_values)]
        whole = computation.defaults if not all(x.check.per_output for x in expectations) else ()
        return expectations, tuple(dict.fromkeys((*whole, *named)))

    def _program(self, computation: Computation, outputs: tuple[str, ...], insertion: Insertion | None) -> Program:
        program = computation.program(outputs)
        try:
            return program if insertion is None or program.rejection else inserted(program, insertion)
        except RejectedError as error:
            raise LocatedError(self.nodes["compute"].mark, str(error)) from None


def _group(mark: Mark, *nodes: Node | None) -> Items:
    group = Items(node for node in nodes if node is not None and node != "")
    group.mark = group[-1].mark if group else mark
    return group


def _is_excluded(cursor: Cursor) -> bool:
    return any(condition.boolean() for condition in cursor.one_or_many())


def _line_of(node: Node, line: int) -> Mark:
    return Mark(node.mark.line + 1 + line, 1) if isinstance(node, Text) and node.block else node.mark
