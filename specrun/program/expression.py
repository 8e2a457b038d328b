"""The expression language: Python's syntax, parsed and never executed.

Values are booleans, None, exact numbers, text, tuples for lists, and mappings from the matrix.
"""

import ast
import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from specrun.errors import InvalidValueError, did_you_mean
from specrun.numerics.exact import Complex, Number, Real, show_exact, to_integer
from specrun.numerics.formats import DTYPES, FloatFormat, find_dtype
from specrun.ops import OPS
from specrun.ops import parameters as read
from specrun.program.arithmetic import NUMBER, calculate, literal, negate

MOST_CHARACTERS = 100_000
MOST_ITEMS = 1_000_000
"""The limit on the list elements that one expression may make."""
MOST_NESTING = 200

AXIS = re.compile(r"\$([^\W\d]\w*)((?:\.\w+)*)")
_TOKEN = re.compile(rf"""\#.*|"[^"\n]*"|'[^'\n]*'|[^\W\d]\w*|{AXIS.pattern}|(?ax:{NUMBER.pattern})""", re.IGNORECASE)
CONSTANTS: dict[str, Any] = {
    **{"true": True, "false": False, "none": None, "null": None},
    **{"nan": math.nan, "inf": math.inf, "infinity": math.inf},
}
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow},
}
_ORDER: dict[type, Any] = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}


class Word(str):
    """Text that was written without quotes, and so may be a misspelt name."""


class Axis(NamedTuple):
    name: str
    keys: tuple[str, ...]


class Scope(Protocol):
    """The matrix, as one case sees it."""

    def value(self, axis: Axis) -> Any: ...

    def label(self, axis: Axis) -> str | None: ...

    def words(self) -> Collection[str]:
        """The words that occur in matrices, and `$axis` for each axis."""


class Parsed(NamedTuple):
    statements: list[ast.stmt]
    tokens: dict[str, Any]
    """The numbers and axes that stand behind placeholder names, since Python would misread or refuse them."""


def axis_of(match: re.Match[str]) -> Axis:
    return Axis(match[1], tuple(match[2].split(".")[1:]))


@lru_cache(maxsize=4096)
def parse(text: str) -> Parsed:
    if len(text) > MOST_CHARACTERS:
        raise InvalidValueError(f"an expression has more than {MOST_CHARACTERS:,} characters")
    tokens: dict[str, Any] = {}

    def placeholder(match: re.Match[str]) -> str:
        if match[1] is None and match[0][0] not in "0123456789.":
            return match[0]
        name = f"__{len(tokens)}__"
        tokens[name] = axis_of(match) if match[1] else literal(match)
        return f"({name})" if match[1] else f"{name} "

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_TOKEN.sub(placeholder, text.strip()))
    except SyntaxError as fault:
        line = max((fault.lineno or 1) - 1, 0)
        shown = text.strip().split("\n")[line:][:1] or [text]
        error = InvalidValueError(f"cannot read {shown[0][:80]!r} as an expression: {fault.msg.partition('. ')[0]}")
        error.line = line
        raise error from None
    except RecursionError, MemoryError, ValueError:
        raise InvalidValueError("an expression is nested too deeply, or holds a null character") from None
    if not text.isascii():
        _restore_spellings(tree, text)
    return Parsed(tree.body, tokens)


def _restore_spellings(tree: ast.AST, text: str) -> None:
    """Python normalises names, so that the micro sign would no longer name the input that has it."""
    written = {unicodedata.normalize("NFKC", word): word for word in re.findall(r"\w+", text)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = written.get(node.id, node.id)


def plain_number(text: str) -> Number | None:
    """The value of text that is one number and its sign. Long lists of these need no parser."""
    if match := NUMBER.fullmatch(text, text.startswith(("-", "+"))):
        return negate(literal(match)) if text[0] == "-" else literal(match)
    return None


def evaluate(text: str, scope: Scope) -> Any:
    if (number := plain_number(text)) is not None:
        return number
    statements, tokens = parse(text)
    if len(statements) != 1 or not isinstance(statements[0], ast.Expr):
        raise InvalidValueError(f"expected one expression, not {text[:80]!r}" if statements else "a value is missing")
    try:
        return Evaluator(tokens, scope).value(statements[0].value)
    except RecursionError:
        raise InvalidValueError("an expression is nested too deeply") from None


def same(a: Any, b: Any) -> bool:
    if isinstance(a, str) and isinstance(b, str):
        return (find_dtype(a) or a) == (find_dtype(b) or b)
    return bool(a == b)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


class Evaluator:
    """There is one method for each kind of node that the language has."""

    def __init__(self, tokens: dict[str, Any], scope: Scope) -> None:
        self.tokens, self.scope = tokens, scope
        self._depth = self._items = 0

    def value(self, node: ast.expr) -> Any:
        method = getattr(self, f"on_{type(node).__name__}", None)
        if method is None:
            raise InvalidValueError(f"expressions have no {type(node).__name__} syntax")
        self._depth += 1
        if self._depth > MOST_NESTING:
            raise InvalidValueError(f"an expression is nested more than {MOST_NESTING} deep")
        try:
            return method(node)
        finally:
            self._depth -= 1

    def known_names(self) -> list[str]:
        return [*CONSTANTS, *DTYPES, *sorted(self.scope.words())]

    def unknown(self, word: str) -> InvalidValueError:
        is_axis = f"${word}" in self.scope.words()
        hint = f"; did you mean '${word}'?" if is_axis else did_you_mean(word, self.known_names())
        return InvalidValueError(f"unknown name {str(word)!r}{hint}")

    def number(self, value: Any) -> Any:
        if isinstance(value, Number):
            return value
        raise self.unknown(value) if isinstance(value, Word) else InvalidValueError(f"{show_exact(value)} is no number")

    def holds(self, node: ast.expr) -> bool:
        return bool(self.number(self.value(node)))

    def count_items(self, count: int) -> None:
        self._items += max(count, 0)
        if self._items > MOST_ITEMS:
            raise InvalidValueError(f"an expression makes more than {MOST_ITEMS:,} list elements")

    def on_Constant(self, node: ast.Constant) -> Any:
        if not isinstance(node.value, str | bool | None):
            raise InvalidValueError(f"cannot use {node.value!r} here")
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        if node.id in self.tokens:
            token = self.tokens[node.id]
            return self.scope.value(token) if isinstance(token, Axis) else token
        return CONSTANTS.get(node.id.lower(), Word(node.id))

    def on_Attribute(self, node: ast.Attribute) -> Any:
        if find_dtype(spelling := ast.unparse(node)) is None:
            raise InvalidValueError(f"values have no attributes such as .{node.attr}")
        return spelling

    def on_List(self, node: ast.List | ast.Tuple) -> Any:
        items = tuple(map(self.value, node.elts))
        self.count_items(sum(_leaves(item) for item, part in zip(items, node.elts) if isinstance(part, ast.Name)))
        return items

    on_Tuple = on_List

    def on_IfExp(self, node: ast.IfExp) -> Any:
        return self.value(node.body if self.holds(node.test) else node.orelse)

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        return (all if isinstance(node.op, ast.And) else any)(map(self.holds, node.values))

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return not self.holds(node.operand)
        if isinstance(node.op, ast.Invert):
            if isinstance(operand := self.number(self.value(node.operand)), bool):
                raise InvalidValueError("~ inverts the bits of an integer or a tensor; for a condition write not")
            return ~to_integer(operand)
        return self.signed(self.value(node.operand), negative=isinstance(node.op, ast.USub))

    def signed(self, value: Any, *, negative: bool) -> Any:
        return negate(self.number(value)) if negative else self.number(value)

    def on_BinOp(self, node: ast.BinOp) -> Any:
        return self.combine(type(node.op), self.value(node.left), self.value(node.right))

    def combine(self, sign: type, left: Any, right: Any) -> Any:
        if sign in (ast.LShift, ast.RShift):
            power = calculate(operator.pow, 2, to_integer(self.number(right)))
            return to_integer(
                calculate(operator.mul if sign is ast.LShift else operator.floordiv, self.number(left), power)
            )
        if sign not in ARITHMETIC:
            raise InvalidValueError("the operators on numbers are + - * / // % << >> and **, which is the power")
        if sign is ast.Add and isinstance(left, tuple) and isinstance(right, tuple):
            self.count_items(len(left) + len(right))
            return left + right
        if sign is ast.Mult and isinstance(left, tuple) != isinstance(right, tuple):
            items, times = (left, to_integer(right)) if isinstance(left, tuple) else (right, to_integer(left))
            self.count_items(max(_leaves(items), 1) * times)
            return items * max(times, 0)
        return calculate(ARITHMETIC[sign], self.number(left), self.number(right))

    def on_Compare(self, node: ast.Compare) -> Any:
        nodes = [node.left, *node.comparators]
        values = list(map(self.value, nodes))
        axes = [self._axis(side) for side in nodes]
        return all(self.compare(type(sign), values[i : i + 2], axes[i : i + 2]) for i, sign in enumerate(node.ops))

    def _axis(self, node: ast.expr) -> Axis | None:
        token = self.tokens.get(node.id) if isinstance(node, ast.Name) else None
        return token if isinstance(token, Axis) else None

    def compare(self, sign: type, sides: list[Any], axes: list[Axis | None]) -> Any:
        left, right = sides
        if sign in _ORDER:
            if any(isinstance(self.number(side), Complex) for side in sides):
                raise InvalidValueError("complex numbers have no order")
            return _ORDER[sign](left, right)
        is_membership = sign in (ast.In, ast.NotIn)
        if is_membership and not isinstance(right, tuple):
            raise InvalidValueError("in needs a list, such as [float16, bfloat16]")
        candidates = right if is_membership else (right,)
        self._check_spelling(left, candidates)
        labels = [axis and self.scope.label(axis) for axis in axes]
        found = (
            any(same(left, x) or (x is not None and labels[0] == x) for x in candidates)
            or (left is not None and labels[1] == left)
            # `$x == nan` can only be asking whether it is NaN, as `$x != $x` is.
            or (_is_nan(left) and any(map(_is_nan, candidates)) and axes.count(None) == 1)
        )
        return found == (sign in (ast.Eq, ast.Is, ast.In))

    def _check_spelling(self, left: Any, candidates: tuple[Any, ...]) -> None:
        """A misspelt word would silently compare as unequal. One that is like nothing in any matrix is just absent."""
        sides = left, *candidates
        words = [side for side in sides if isinstance(side, Word) and not find_dtype(side)]
        if words and all(isinstance(side, Word) for side in sides):
            raise self.unknown(words[0])
        for word in words:
            is_other_op = word in OPS and any(side in OPS for side in sides if type(side) is str)
            if word not in self.scope.words() and not is_other_op and str(error := self.unknown(word)).endswith("?"):
                raise error

    def on_Subscript(self, node: ast.Subscript) -> Any:
        return self.subscript(self.value(node.value), node.slice)

    def index(self, node: ast.expr) -> Any:
        """An integer, or a slice as a tuple."""
        if not isinstance(node, ast.Slice):
            return to_integer(self.value(node))
        parts = (part and self.value(part) for part in (node.lower, node.upper, node.step))
        return tuple(map(read.optional(to_integer), parts))

    def subscript(self, items: Any, node: ast.expr) -> Any:
        index = self.index(node)
        if not isinstance(items, tuple):
            raise InvalidValueError(f"only a list has elements, not {show_exact(items)}")
        try:
            return items[slice(*index) if isinstance(index, tuple) else index]
        except (IndexError, ValueError) as error:
            raise InvalidValueError(f"cannot index {show_exact(items)}: {error}".replace("tuple", "list")) from None

    def on_Call(self, node: ast.Call) -> Any:
        name = node.func.id if isinstance(node.func, ast.Name) else ast.unparse(node.func)
        if name not in FUNCTIONS or node.keywords:
            raise InvalidValueError(f"unknown function {name!r}{did_you_mean(name, FUNCTIONS)}")
        return self.apply(name, list(map(self.value, node.args)))

    def apply(self, name: str, arguments: list[Any]) -> Any:
        try:
            result = FUNCTIONS[name](*arguments)
            if isinstance(result, range):
                self.count_items(len(result))
                return tuple(result)
        except TypeError, ValueError, OverflowError:
            raise InvalidValueError(f"{name} cannot take the arguments {show_exact(tuple(arguments))}") from None
        return result


def _leaves(value: Any) -> int:
    return sum(max(_leaves(item), 1) for item in value) if isinstance(value, tuple) else 1


def _reals(*values: Any) -> list[Real]:
    values = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
    if not all(isinstance(value, Real) for value in values):
        raise TypeError
    return list(values)


def _of_format(quantity: Callable[[FloatFormat], float]) -> Callable[[Any], Real]:
    def function(name: Any) -> Real:
        if not (dtype := read.dtype(name)).inexact:
            raise TypeError
        return Fraction(quantity(dtype.format))

    return function


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "range": lambda *limits: range(*map(to_integer, limits)),
    "min": lambda *values: min(_reals(*values)),
    "max": lambda *values: max(_reals(*values)),
    "abs": lambda value: abs(_reals(value, 0)[0]),
    "len": len,
    "complex": lambda real, imag: Complex(*_reals(real, imag)),
    "eps": _of_format(lambda form: 2 * form.unit_roundoff),
    "largest": _of_format(lambda form: form.largest),
    "smallest": _of_format(lambda form: form.smallest),
    "smallest_normal": _of_format(lambda form: form.smallest_normal),
}
