"""Reading one node of a spec, for one combination of the matrix, as the kind of value that its place calls for."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from specrun.errors import InvalidValueError, did_you_mean
from specrun.numerics.exact import Number, Real, show_exact, to_float, to_integer
from specrun.numerics.formats import DType, dtype_named
from specrun.ops import parameters as read
from specrun.program.expression import AXIS, Word, evaluate
from specrun.spec.matrix import Combination, node_for
from specrun.spec.nodes import Fields, Items, LocatedError, Node, Text
from specrun.spec.schema import schema_faults

Result = TypeVar("Result")


class Cursor:
    """A whole `$axis` has been replaced by the matrix's own node, so a fault in it is reported there."""

    __slots__ = ("from_matrix", "node", "scope")

    def __init__(self, node: Node, scope: Combination, from_matrix: bool = False) -> None:
        self.node, self.scope = node, scope
        if isinstance(node, Text) and node.startswith("$"):
            self.node = self.attempt(scope.resolved, node)
        self.from_matrix: bool = from_matrix or self.node is not node

    def fail(self, cause: str) -> NoReturn:
        if isinstance(self.node, Text) and f"${self.node}" in self.scope.words():
            cause = f"{cause.partition(';')[0]}; did you mean '${self.node}'?"
        raise LocatedError(self.node.mark, cause)

    def attempt(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call the function, and report a fault in it at this node."""
        try:
            return function(*arguments)
        except InvalidValueError as error:
            self.fail(str(error))

    def at(self, node: Node) -> Cursor:
        return Cursor(node, self.scope, self.from_matrix)

    def checked(self, definition: str) -> Cursor:
        """The schema has not seen what comes from the matrix in this place, so it is shown it now."""
        cursor = self._structure()
        if cursor.from_matrix:
            for fault, _ in schema_faults(cursor.node, definition):
                raise fault
        return Cursor(cursor.node, self.scope)

    def _structure(self) -> Cursor:
        """An expression such as `$a if $c else $b` may give a list or a mapping."""
        node = self.node
        if isinstance(node, Text) and not node.is_computed and "$" in node:
            try:
                value = self.scope.evaluate(node)
            except InvalidValueError:
                return self
            return Cursor(node_for(value, node), self.scope, True)
        return self

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._structure().node, Fields)

    @property
    def is_list(self) -> bool:
        """Written as one, or an expression that gives one."""
        node = self._structure().node
        if isinstance(node, Text) and not node.is_computed and "[" in node:
            with suppress(InvalidValueError):
                return isinstance(evaluate(node, self.scope), tuple)
        return isinstance(node, Items)

    @property
    def is_empty(self) -> bool:
        return isinstance(self.node, Text) and self.node.lower() in ("", "~", "null", "none")

    def fields(self) -> Fields:
        node = self._structure().node
        if self.is_empty:
            return Fields()
        if not isinstance(node, Fields) and isinstance(self.node, Text) and "$" in self.node:
            self.value()
        return node if isinstance(node, Fields) else self.fail("expected a mapping, such as {key: value}")

    def get(self, key: str) -> Cursor | None:
        node = self.fields().get(key)
        return None if node is None else self.at(node)

    def __getitem__(self, key: str) -> Cursor:
        return self.get(key) or self.fail(f"the key {key!r} is missing")

    def entries(self) -> Iterator[tuple[Text, Cursor]]:
        return ((key, self.at(node)) for key, node in self.fields().items())  # type: ignore[misc]

    def value(self) -> Any:
        node = self.node
        if isinstance(node, Items):
            return tuple(self.at(item).value() for item in node)
        if isinstance(node, Fields):
            self.fail("expected a value, not a mapping")
        if node.is_computed:
            return node.value
        return self.attempt(self.scope.evaluate, node) if "$" in node else self.attempt(evaluate, node, self.scope)

    def items(self) -> list[Cursor]:
        node = node_for(self.value(), self.node) if isinstance(self.node, Text) else self.node
        if not isinstance(node, Items):
            self.fail(f"expected a list, such as [{node}]" if isinstance(node, Text) else "expected a list")
        return [Cursor(item, self.scope, self.from_matrix or node is not self.node) for item in node]

    def one_or_many(self) -> list[Cursor]:
        """Text such as "[3,5]" stays one text, since a compiler's output may hold it."""
        is_many = isinstance(self._structure().node, Items) or (
            self.is_list and all(isinstance(item, str) for item in self.value())
        )
        return self.items() if is_many else [self]

    def number(self) -> Number:
        return self.attempt(as_number, self.value())

    def real(self) -> Real:
        number = self.number()
        return number if isinstance(number, Real) else self.fail("expected a real number")

    def finite(self) -> Real:
        return number if math.isfinite(to_float(number := self.real())) else self.fail("expected a finite number")

    def tolerance(self) -> float:
        return to_float(number) if (number := self.finite()) >= 0 else self.fail("a tolerance cannot be negative")

    def integer(self, least: int | None = None) -> int:
        number = self.attempt(to_integer, self.number())
        return number if least is None or number >= least else self.fail(f"expected at least {least}, not {number}")

    def boolean(self) -> bool:
        return self.attempt(read.boolean, self.value())

    def text(self) -> str:
        node = self.node
        if not isinstance(node, Text):
            self.fail("expected a single value here, not a list or mapping")
        if node.is_computed or not AXIS.search(node):
            return str(node)
        value = self.value()
        return str(value) if isinstance(value, str) else show_exact(value)

    def word(self) -> str:
        """Text that has no spaces of its own, so that any with spaces is an expression."""
        text = self.text().strip()
        return str(self.attempt(read.text, self.value())) if " if " in text else text

    def choice(self, choices: Collection[str], what: str) -> str:
        word = self.word()
        return word if word in choices else self.fail(f"unknown {what} {word!r}{did_you_mean(word, choices)}")

    def dtype(self) -> DType:
        return self.attempt(dtype_named, self.word())


def as_number(value: Any) -> Number:
    if isinstance(value, Number):
        return value
    if isinstance(value, Word):
        raise InvalidValueError(f"unknown name {str(value)!r}{did_you_mean(value, ['nan', 'inf', 'true', 'false'])}")
    raise InvalidValueError(f"expected a number, not {show_exact(value)}")
