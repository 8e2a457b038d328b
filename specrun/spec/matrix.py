"""A test's matrix: its axes, their labels, and the view that one combination has of it."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from specrun.errors import InvalidValueError, did_you_mean
from specrun.numerics.exact import Number, show_exact
from specrun.program.expression import AXIS, Axis, axis_of, evaluate, plain_number
from specrun.spec.nodes import Fields, Items, LocatedError, Node, Text, text_at, texts_in

MOST_CASES = 1_000_000
_MOST_REFERENCES = 32
_MOST_DEPTH = 4
_MOST_CALLS = 100


class TooManyCasesError(Exception):
    pass


class AxisError(InvalidValueError):
    """A `$axis` leads nowhere."""


class Choice(NamedTuple):
    node: Node
    label: str
    """As it stands in ids."""
    key: str | None = None
    """The label, if a mapping gave one."""


class Matrix:
    def __init__(
        self,
        layers: Sequence[Node],
        most_cases: int,
        other_words: Callable[[], Collection[str]],
        calls: Node | None = None,
    ) -> None:
        """The layers are the matrix of the defaults, if any, and then the test's own.

        The axes of `calls` come after those in `names`. They are not crossed: each call takes the next value of all.
        """
        self._nodes = {name: node for layer in layers if isinstance(layer, Fields) for name, node in layer.items()}
        self.names = tuple(map(str, self._nodes))
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.size = 1
        self._values = []
        for name, node in self._nodes.items():
            self._values.append(_axis_values(name, node))
            self.size *= len(self._values[-1])
            if self.size > most_cases:
                break
        if self.size > most_cases:
            raise TooManyCasesError
        self.calls = self._add_calls(calls) if isinstance(calls, Fields) else 0
        self._other_words = other_words
        self._uses: dict[int, tuple[Node, tuple[int, ...]]] = {}
        self.remembered: dict[Hashable, Any] = {}

    def _add_calls(self, calls: Fields) -> int:
        """Returns how many there are."""
        counts = set()
        for name, node in calls.items():
            if name in self.positions:
                raise LocatedError(node.mark, f"{name} is an axis of the matrix, so it cannot change between calls")
            self.positions[str(name)], self._nodes[name] = len(self._nodes), node
            self._values.append(_axis_values(name, node))
            counts.add(len(self._values[-1]))
        if len(counts) != 1 or not 2 <= (count := min(counts)) <= _MOST_CALLS:
            raise LocatedError(calls.mark, f"calls needs lists of one length, from 2 to {_MOST_CALLS}")
        return count

    def of_call(self, picks: Sequence[int], call: int) -> Combination:
        """One call of the case that these picks make."""
        return Combination(self, (*picks, *[call] * (len(self._nodes) - len(self.names))))

    @cached_property
    def choices(self) -> list[list[Choice]]:
        """For each axis."""
        axes = zip(self._nodes.items(), self._values)
        return [(_choices if name in self.names else _calls)(name, node, values) for (name, node), values in axes]

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset({*self._other_words(), *(f"${name}" for name in self.positions)})

    def used_by(self, *nodes: Node | None) -> list[int]:
        """The positions of the axes on which the nodes depend, directly or through the values of others."""
        return sorted({position for node in nodes if node is not None for position in self.axes_of(node)})

    def axes_of(self, node: Node) -> tuple[int, ...]:
        if id(node) not in self._uses:
            found: set[str] = set()
            pending = [node]
            while pending:
                names = {match[1] for text in texts_in(pending.pop()) if "$" in text for match in AXIS.finditer(text)}
                pending += (self._nodes[name] for name in names - found if name in self._nodes)
                found |= names
            # The node is kept so that its id is not reused.
            self._uses[id(node)] = node, tuple(self.positions[name] for name in found if name in self._nodes)
        return self._uses[id(node)][1]


class Combination:
    """One choice on each axis. This is the `Scope` of expressions."""

    def __init__(self, matrix: Matrix | None = None, picks: Sequence[int] = ()) -> None:
        self.matrix, self.picks, self._depth = matrix, picks, 0

    def _choice(self, name: str) -> Choice:
        if self.matrix is None or name not in self.matrix.positions:
            known = [f"${axis}" for axis in (self.matrix.positions if self.matrix else ())]
            raise AxisError(f"${name} is no axis of the matrix{did_you_mean(f'${name}', known)}")
        position = self.matrix.positions[name]
        return self.matrix.choices[position][self.picks[position]]

    def node(self, axis: Axis) -> Node:
        node = self._choice(axis.name).node
        for key in axis.keys:
            node = self.resolved(node)
            if not isinstance(node, Fields) or key not in node:
                hint = did_you_mean(key, map(str, node)) if isinstance(node, Fields) else ""
                raise AxisError(f"${axis.name} has no key {key!r} in {self._choice(axis.name).label}{hint}")
            node = node[key]
        return node

    def resolved(self, node: Node) -> Node:
        """What a node stands for, if it is `$axis` and nothing else."""
        for _ in range(_MOST_REFERENCES):
            if not (isinstance(node, Text) and node.startswith("$") and (match := AXIS.fullmatch(node.rstrip()))):
                return node
            node = self.node(axis_of(match))
        raise AxisError("the matrix refers to itself")

    def evaluate(self, text: Text) -> Any:
        """Each expression is worked out once for each combination of the axes that it uses."""
        if self.matrix is None:
            return evaluate(text, self)
        key = id(text), *[self.picks[position] for position in self.matrix.axes_of(text)]
        if key not in self.matrix.remembered:
            self.matrix.remembered[key] = evaluate(text, self)
        return self.matrix.remembered[key]

    def value(self, axis: Axis) -> Any:
        self._depth += 1
        try:
            if self._depth > _MOST_DEPTH:
                raise AxisError(f"the matrix refers to itself, or through more than {_MOST_DEPTH} axes")
            return self.loose_value(self.node(axis))
        finally:
            self._depth -= 1

    def loose_value(self, node: Node) -> Any:
        """A value of the matrix, where whatever is no expression is text."""
        if isinstance(node, Items):
            return tuple(map(self.loose_value, node))
        if isinstance(node, Fields):
            return MappingProxyType({str(key): self.loose_value(value) for key, value in node.items()})
        try:
            value = node.value if node.is_computed else self.evaluate(node)
        except InvalidValueError as error:
            if isinstance(error, AxisError):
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


def _axis_values(name: str, node: Node) -> Collection[Any]:
    """Nodes, or what an expression gives. They are counted before any work is spent on each."""
    if not AXIS.fullmatch(f"${name}") or "." in name:
        raise LocatedError(node.mark, f"the axis {str(name)!r} needs a name of letters, digits and underscores")
    values: Any = node
    if isinstance(node, Text):
        if AXIS.search(node):
            raise LocatedError(node.mark, "an axis cannot depend on another; list all its values, and use exclude")
        try:
            values = evaluate(node, Combination())
        except InvalidValueError as error:
            raise LocatedError(node.mark, str(error)) from None
        if not isinstance(values, tuple):
            raise LocatedError(node.mark, f"an axis is a list, or a mapping of labels; write [{node}]")
    if not values:
        raise LocatedError(node.mark, f"the axis {name} has no values")
    return values  # type: ignore[no-any-return]


def _choices(name: str, node: Node, values: Collection[Any]) -> list[Choice]:
    if isinstance(node, Fields):
        return [Choice(value, str(key), str(key)) for key, value in node.items()]
    items = node if isinstance(node, Items) else [node_for(value, node) for value in values]
    labels = [_label(name, item, position) for position, item in enumerate(items)]
    counts, choices = Counter(labels), {}
    for position, (item, label) in enumerate(zip(items, labels)):
        # In `axis: [none, 0]`, the position of one value reads like the number of the other.
        if counts[label] > 1 and label not in (item, f"{name}{item}"):
            label = f"{name}_{position}"
        if label in choices:
            raise LocatedError(item.mark, f"two values of the axis {name} would both be called {label!r}")
        choices[label] = Choice(item, label)
    return list(choices.values())


def _calls(name: str, node: Node, values: Collection[Any]) -> list[Choice]:
    """These stand in no id, so a value may come again."""
    items = node if isinstance(node, Items) else [node_for(value, node) for value in values]
    return [Choice(item, f"call {number}") for number, item in enumerate(items, 1)]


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
