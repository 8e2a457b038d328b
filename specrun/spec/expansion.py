"""From one test to its cases. A large matrix loads quickly because its cases share their parts."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from specrun.backends.requirements import Requirement
from specrun.errors import InvalidValueError, RejectedError
from specrun.numerics.modes import Mode
from specrun.program.compute import Computation
from specrun.program.graph import Program
from specrun.program.insertion import Insertion, inserted
from specrun.spec.calls import joined
from specrun.spec.case import Case, Expectation, Test, needs_determinism
from specrun.spec.computing import NamedTypes, Outline, check_without_inputs, read_computation
from specrun.spec.cursor import Cursor
from specrun.spec.document import Document, is_name
from specrun.spec.expectations import read_expectations
from specrun.spec.matrix import Combination, Matrix
from specrun.spec.models import ModelComputation, read_model
from specrun.spec.nodes import Fields, LocatedError, Node, Text
from specrun.spec.parts import FaultyError, Part, read_all
from specrun.spec.settings import is_ruled_out, read_gate, read_mode, read_requirement, read_tags
from specrun.spec.tensors import TensorReader, crossed
from specrun.tensors.each import Each
from specrun.tensors.tensor import TensorSpec

Value = TypeVar("Value")
_SETTING_KEYS = ("name", "mode", "requires", "unless", "tags", "seed", "table")
_MOST_FAULTY_CASES = 2000
"""After this many, the rest of a matrix is unlikely to show anything new."""
_NO_PROGRAM = Program((), (), (), (), (), ())


class _Settings(NamedTuple):
    test: Test
    mode: Mode
    sets_determinism: bool
    insertion: Insertion | None
    requires: Requirement | None
    unless: Requirement | None
    tags: tuple[str, ...]
    seed: int
    rows: tuple[str, ...]


class _Inputs(NamedTuple):
    specs: dict[str, TensorSpec]
    types: NamedTypes
    streamed: bool


class Expansion:
    def __init__(self, document: Document, own: Fields, most_cases: int) -> None:
        self._document, self._own, self.mark = document, own, own.mark
        self._nodes: dict[str, Node] = {**document.defaults, **own}
        self.matrix = Matrix(self._layers("matrix"), most_cases, lambda: document.words, self._nodes.get("calls"))
        self._excluded = self._optional("exclude", _holds_any, False)
        # A test's own `compute` or `model` stands in place of either in the defaults.
        self._is_model = "model" in (own if "compute" in own or "model" in own else self._nodes)
        self._seed = self._optional("seed", lambda seed: seed.integer(0), 0)
        self._setting_parts = (
            self._part(self._read_test, "name"),
            self._part(lambda scope: read_mode(self._merged("mode", "mode", scope)), "mode"),
            self._part(lambda scope: read_requirement(self._merged("requires", "requirement", scope)), "requires"),
            self._optional("unless", read_gate, None),
            self._optional("tags", read_tags, ()),
            self._seed,
            self._optional("table", lambda table: tuple(map(str, table.checked("table").fields())), ()),
        )
        self._settings = self._part(self._read_settings, *_SETTING_KEYS)
        self._inputs = self._part(self._read_inputs, "inputs", "table")
        self._input_parts: dict[tuple[str, int], Part[TensorSpec]] = {}
        self._computation = Part(self._read_computation, self.matrix.used_by(document.define, *self._layers("compute")))
        self._model = self._part(self._read_model, "model")
        self._bare_compute = self._part(self._check_bare_compute, "compute")
        self._expectations = self._part(self._read_expectations, "expect", "table")
        self._program = Part(self._cut_program)

    def cases(self, faults: list[LocatedError]) -> Iterator[Case]:
        """The sound cases. What is wrong with the others is added to `faults`."""
        try:
            labels = [[choice.label for choice in choices] for choices in self.matrix.choices[: len(self.matrix.names)]]
        except LocatedError as fault:
            faults.append(fault)
            return
        all_picks = itertools.product(*(range(len(axis)) for axis in labels))
        excluded = faulty = 0
        for picks, case_labels in zip(all_picks, itertools.product(*labels)):
            scope = self.matrix.of_call(picks, 0)
            try:
                if self._excluded(scope):
                    excluded += 1
                else:
                    yield (
                        self._case_of_calls(picks, case_labels) if self.matrix.calls else self._case(scope, case_labels)
                    )
            except FaultyError as error:
                faults += error.faults
                if (faulty := faulty + 1) == _MOST_FAULTY_CASES:
                    return
            except RecursionError:
                faults.append(LocatedError(self.mark, "a list or mapping in the matrix holds itself"))
                return
        if excluded == self.matrix.size:
            faults.append(LocatedError(self._nodes["exclude"].mark, "every case of the test is excluded"))

    def _case_of_calls(self, picks: tuple[int, ...], labels: tuple[str, ...]) -> Case:
        scopes = [self.matrix.of_call(picks, call) for call in range(self.matrix.calls)]
        try:
            if any(map(self._excluded, scopes)):
                raise InvalidValueError("exclude drops whole cases, so it cannot depend on what changes between calls")
            return joined([self._case(scope, labels) for scope in scopes])
        except InvalidValueError as error:
            raise FaultyError(LocatedError(self._nodes["calls"].mark, str(error))) from None

    def _case(self, scope: Combination, labels: tuple[str, ...]) -> Case:
        try:
            settings = self._settings(scope)
        except FaultyError:
            read_all((self._settings, partial(self._work, insertion=None)), scope)
            raise
        test, mode, sets_determinism, insertion, requires, unless, tags, seed, rows = settings
        try:
            inputs, program, expectations, names = self._work(scope, insertion)
        except FaultyError:
            # `requires: {if: ...}` may be there to skip just the combinations that make no sense.
            if not is_ruled_out(requires, unless):
                raise
            inputs, program, expectations, names = (), _NO_PROGRAM, (), ()
        if not sets_determinism and needs_determinism(expectations):
            mode = mode._replace(deterministic=True)
        return Case(test, labels, inputs, program, expectations, mode, requires, unless, tags, seed, rows, names)

    def _work(
        self, scope: Combination, insertion: Insertion | None
    ) -> tuple[tuple[TensorSpec, ...], Program, tuple[Expectation, ...], tuple[str, ...]]:
        try:
            specs, types, streamed = self._inputs(scope)
        except FaultyError:
            read_all((self._inputs, self._bare_compute), scope)
            raise
        computation: Computation | ModelComputation
        if self._is_model:
            computation, outline = self._model(scope, tuple(specs.values()), self._seed(scope))
            specs = computation.inputs
        else:
            computation, outline = self._computation(scope, types, streamed)
        expectations, outputs = self._expectations(scope, outline)
        program, names = self._program(scope, computation, outputs, insertion)
        return tuple(map(specs.__getitem__, program.input_names)), program, expectations, names

    # From keys to nodes and parts.

    def _layers(self, key: str) -> list[Node]:
        """What the defaults give for the key, and then what the test gives."""
        return [part[key] for part in (self._document.defaults, self._own) if key in part]

    def _part(self, read: Callable[..., Value], *keys: str) -> Part[Value]:
        return Part(read, self.matrix.used_by(*(node for key in keys for node in self._layers(key))))

    def _optional(self, key: str, read: Callable[[Cursor], Any], default: Any) -> Part[Any]:
        return self._part(lambda scope: read(self._at(key, scope)) if key in self._nodes else default, key)

    def _cursor(self, node: Node, scope: Combination) -> Cursor:
        if self._document.is_faulty(node):
            raise FaultyError
        return Cursor(node, scope)

    def _at(self, key: str, scope: Combination) -> Cursor:
        if key in self._nodes:
            return self._cursor(self._nodes[key], scope)
        if self._document.is_faulty(self._own) or self._document.is_faulty(self._document.defaults):
            raise FaultyError  # The key is likely to be there, misspelt.
        raise LocatedError(self.mark, f"the key {key!r} is missing")

    def _merged(self, key: str, definition: str, scope: Combination) -> dict[str, Cursor]:
        layers = (self._cursor(layer, scope).checked(definition) for layer in self._layers(key))
        return {name: cursor for layer in layers for name, cursor in layer.entries()}

    def _tensors(self, scope: Combination) -> TensorReader:
        return TensorReader(self._document.file.parent, self._at("table", scope) if "table" in self._nodes else None)

    # The readers of the parts.

    def _read_test(self, scope: Combination) -> Test:
        cursor = self._at("name", scope)
        if not (name := cursor.text().strip()) or "::" in name:
            cursor.fail("a test needs a name, without ::")
        description, link = (str(self._nodes.get(key, "")).strip() for key in ("description", "link"))
        place = self._document.shown, str(self._document.file), self.mark.line, self._own.end_line
        return Test(*place, name, description, link, self.matrix.names)

    def _read_settings(self, scope: Combination) -> _Settings:
        test, mode, *others = read_all(self._setting_parts, scope)
        return _Settings(test, *mode, *others)

    def _read_inputs(self, scope: Combination) -> _Inputs:
        nodes: dict[str, Node] = {}
        # A model names the inputs that are missing, if it has any.
        for layer in self._layers("inputs") or ([] if self._is_model else [self._at("inputs", scope).node]):
            nodes |= layer if isinstance(layer, Fields) else self._cursor(layer, scope).checked("test_inputs").fields()
        specs = read_all(itertools.starmap(self._input_part, nodes.items()), scope)
        if streamed := any(isinstance(spec.source, Each) for spec in specs):
            specs = Cursor(self._nodes["inputs"], scope).attempt(crossed, specs)
        return _Inputs({spec.name: spec for spec in specs}, tuple([(x.name, x.type) for x in specs]), streamed)

    def _input_part(self, name: Text, node: Node) -> Part[TensorSpec]:
        """Each input is a part of its own, since it uses fewer axes than all of them do."""
        if (key := (name, id(node))) not in self._input_parts:
            axes = self.matrix.used_by(node, self._nodes.get("table"))
            self._input_parts[key] = Part(partial(self._read_input, name, node), axes)
        return self._input_parts[key]

    def _read_input(self, name: Text, node: Node, scope: Combination) -> TensorSpec:
        if not self._is_model and not is_name(name):
            raise LocatedError(name.mark, f"{str(name)!r} cannot be a name in compute; choose another")
        return self._tensors(scope).read(str(name), self._cursor(node, scope))

    def _read_computation(self, scope: Combination, inputs: NamedTypes, streamed: bool) -> tuple[Computation, Outline]:
        return read_computation(self._at("compute", scope), inputs, self._document.definitions, streamed=streamed)

    def _read_model(
        self, scope: Combination, inputs: tuple[TensorSpec, ...], seed: int
    ) -> tuple[ModelComputation, Outline]:
        cursor = self._at("model", scope)
        if "compute" in self._own or ("model" not in self._own and "compute" in self._nodes):
            cursor.fail("a test has compute or model, not both")
        return read_model(cursor, self._document.file.parent, inputs, seed)

    def _check_bare_compute(self, scope: Combination) -> None:
        if not self._is_model:
            check_without_inputs(self._at("compute", scope), self._document.definitions)

    def _read_expectations(
        self, scope: Combination, outline: Outline
    ) -> tuple[tuple[Expectation, ...], tuple[str, ...]]:
        """The expectations, and the values that the backend must return for them."""
        cursor = self._at("expect", scope) if "expect" in self._nodes else None
        expectations = read_expectations(cursor, outline, self._tensors(scope))
        named = [name for x in expectations for name in (x.output, *x.check.other_values)]
        whole = () if all(x.check.per_output for x in expectations) else outline.defaults
        return expectations, tuple(dict.fromkeys((*whole, *named)))

    def _cut_program(
        self,
        _: Combination,
        computation: Computation | ModelComputation,
        outputs: tuple[str, ...],
        insertion: Insertion | None,
    ) -> tuple[Program, tuple[str, ...]]:
        """With the `value_names` of its cases."""
        program = computation.program(outputs)
        if insertion is None or program.rejection:
            return program, computation.names(outputs) if isinstance(computation, Computation) else ()
        try:
            return inserted(program, insertion), ()
        except RejectedError as error:
            raise LocatedError(self._nodes["model" if self._is_model else "compute"].mark, str(error)) from None


def _holds_any(conditions: Cursor) -> bool:
    return any(condition.boolean() for condition in conditions.one_or_many())
