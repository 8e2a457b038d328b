"""A test's matrix: its axes, their labels, and the view that one combination has of it."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from specrun.errors import InvalidValueError, did_you_mean
from specrun.numerics.exact import Number, show_exact
from specrun.program.expression import AXIS, Axis, axis_of, evaluate, plain_number
from specrun.spec.nodes import Fields, Items, LocatedError, Node, Text, text_at, texts_in

_MOST_REFERENCES = 32


class Choice(NamedTuple):
    node: Node
    label: str
    """As it stands in ids."""
    key: str | None = None
    """The label, if a mapping gave one."""


class Matrix:
    def __init__(self, parts: Items) -> None:
        """The matrix of the defaults, if any, and then the test's own."""
        axes = {name: node for part in parts if isinstance(part, Fields) for name, node in part.items()}
        self.names = tuple(map(str, axes))
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.choices = [_choices(name, node) for name, node in axes.items()]
        self.size = math.prod(map(len, self.choices))
        self._nodes, self._parts = axes, parts
        self._uses: dict[int, tuple[Node, tuple[int, ...]]] = {}

    @cached_property
    def words(self) -> frozenset[str]:
        labels = (choice.label for choices in self.choices for choice in choices)
        return frozenset({*map(str, texts_in(self._parts)), *labels})

    def used_by(self, node: Node) -> tuple[int, ...]:
        """The positions of the axes on which a node depends, directly or through their values."""
        if id(node) not in self._uses:
            found: set[str] = set()
            pending = [node]
            while pending:
                names = {match[1] for text in texts_in(pending.pop()) if "$" in text for match in AXIS.finditer(text)}
                pending += (self._nodes[name] for name in names - found if name in self._nodes)
                found |= names
            self._uses[id(node)] = node, tuple(sorted(self.positions[name] for name in found if name in self._nodes))
        return self._uses[id(node)][1]


class Combination:
    """One choice on each axis. This is the `Scope` of expressions."""

    def __init__(self, matrix: Matrix | None = None, picks: Sequence[int] = ()) -> None:
        self.matrix, self.picks, self._depth = matrix, picks, 0

    def _choice(self, name: str) -> Choice:
        if self.matrix is None or name not in self.matrix.positions:
            known = [f"${axis}" for axis in (self.matrix.names if self.matrix else ())]
            raise InvalidValueError(f"${name} is no axis of the matrix{did_you_mean(f'${name}', known)}")
        position = self.matrix.positions[name]
        return self.matrix.choices[position][self.picks[position]]

    def node(self, axis: Axis) -> Node:
        node = self._choice(axis.name).node
        for key in axis.keys:
            node = self.resolved(node)
            if not isinstance(node, Fields) or key not in node:
                hint = did_you_mean(key, map(str, node)) if isinstance(node, Fields) else ""
                raise InvalidValueError(f"${axis.name} has no key {key!r} in {self._choice(axis.name).label}{hint}")
            node = node[key]
        return node

    def resolved(self, node: Node) -> Node:
        """What a node stands for, if it is `$axis` and nothing else."""
        for _ in range(_MOST_REFERENCES):
            if not (isinstance(node, Text) and node.startswith("$") and (match := AXIS.fullmatch(node.rstrip()))):
                return node
            node = self.node(axis_of(match))
        raise InvalidValueError("the matrix refers to itself")

    def value(self, axis: Axis) -> Any:
        self._depth += 1
        try:
            if self._depth > 4:
                raise InvalidValueError("the matrix refers to itself, or through more than four axes")
            return self.loose_value(self.node(axis))
        finally:
            self._depth -= 1

    def loose_value(self, node: Node) -> Any:
        """A value of the matrix, where whatever is no expression is text."""
        if isinstance(node, Items):
            return tuple(map(self.loose_value, node))
        if isinstance(node, Fields):
            return MappingProxyType({str(key): self.loose_value(value) for key, value in node.items()})
        if node.is_computed:
            return node.value
        try:
            value = evaluate(node, self)
        except InvalidValueError:
            if AXIS.search(node):
                raise
            return str(node)
        return str(value) if isinstance(value, str) else value

    def label(self, axis: Axis) -> str | None:
        return None if axis.keys else self._choice(axis.name).key

    def words(self) -> Collection[str]:
        return self.matrix.words if self.matrix else ()


def node_for(value: Any, like: Node) -> Node:
    """A computed value, in the place of the node that it came from."""
    node: Node
    if isinstance(value, tuple):
        node = Items(node_for(item, like) for item in value)
    elif isinstance(value, MappingProxyType):
        node = Fields({text_at(like.mark, key): node_for(item, like) for key, item in value.items()})
    else:
        return text_at(like.mark, value if isinstance(value, str) else show_exact(value), value)
    node.mark = like.mark
    return node


def _choices(name: str, node: Node) -> list[Choice]:
    if not AXIS.fullmatch(f"${name}") or "." in name:
        raise LocatedError(node.mark, f"the axis {str(name)!r} needs a name of letters, digits and underscores")
    if isinstance(node, Text):
        try:
            value = evaluate(node, Combination())
        except InvalidValueError as error:
            raise LocatedError(node.mark, str(error)) from None
        if not isinstance(value, tuple):
            raise LocatedError(node.mark, f"an axis is a list, or a mapping of labels; write [{node}]")
        node = node_for(value, node)
    if not node:
        raise LocatedError(node.mark, f"the axis {name} has no values")
    if isinstance(node, Fields):
        return [Choice(value, str(key), str(key)) for key, value in node.items()]
    choices = [Choice(item, _label(name, item, position)) for position, item in enumerate(node)]  # type: ignore[arg-type]
    seen = set()
    for choice in choices:
        if choice.label in seen:
            raise LocatedError(choice.node.mark, f"two values of the axis {name} would both be called {choice.label!r}")
        seen.add(choice.label)
    return choices


def _label(name: str, node: Node, position: int) -> str:
    if isinstance(node, Fields) or any(AXIS.search(text) for text in texts_in(node)):
        return f"{name}{position}"
    value = Combination().loose_value(node)
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return name if value else f"no_{name}"
    if isinstance(value, Number):
        assert isinstance(node, Text)
        return f"{name}{node if plain_number(node) is not None else show_exact(value).strip('()')}"
    if isinstance(value, tuple) and value and all(isinstance(item, Number | str) for item in value):
        return "x".join(item if isinstance(item, str) else show_exact(item) for item in value)
    return f"{name}{position}"
