"""From the text of `compute` and `define` to a program."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from specrun.errors import InvalidValueError, RejectedError
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import TensorType
from specrun.ops import OPS, PUBLIC_OPS
from specrun.ops.symbol import Symbol
from specrun.program.builder import Builder
from specrun.program.expression import FUNCTIONS, Evaluator, Scope, Word, parse
from specrun.program.graph import VJP, Program
from specrun.program.hints import op_hint

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "pow"},
    **{ast.MatMult: "matmul", ast.Mod: "remainder", ast.Eq: "equal", ast.NotEq: "not_equal"},
    **{ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"},
    **{ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor", ast.FloorDiv: "floor_divide"},
    **{ast.LShift: "bitwise_left_shift", ast.RShift: "bitwise_right_shift"},
}
MOST_STEPS = 10_000


class Definition(NamedTuple):
    parameters: tuple[str, ...]
    body: str


@dataclass(eq=False)
class Computation:
    """Everything that `compute` assigned. A case's program is cut from it, with the outputs that its checks name."""

    builder: Builder
    values: dict[str, Symbol]
    defaults: tuple[str, ...]
    rejection: RejectedError | None = None

    def program(self, outputs: Sequence[str] = ()) -> Program:
        chosen = self._chosen(outputs)
        program = self.builder.finish(chosen, self.builder.used_inputs(chosen))
        return program._replace(rejection=(self.rejection.kind, str(self.rejection))) if self.rejection else program

    def names(self, outputs: Sequence[str] = ()) -> tuple[str, ...]:
        """For each result of each step of `program`, the name that was assigned to it, or ""."""
        assigned = {symbol.slot: name for name, symbol in self.values.items()}
        steps = self.builder.needed([symbol.slot for symbol in self._chosen(outputs).values()], ())
        return tuple(assigned.get(slot, "") for _, results in steps for slot in results)

    def _chosen(self, outputs: Sequence[str]) -> dict[str, Symbol]:
        return {name: self.values[name] for name in (self.defaults if self.rejection else outputs or self.defaults)}


def read_compute(
    text: str, inputs: Mapping[str, TensorType], scope: Scope, definitions: Mapping[str, Definition]
) -> Computation:
    """An op that rejects its operands ends the program there; whether that is an error depends on the checks."""
    writer = _Writer(text, inputs, scope, definitions, [MOST_STEPS])
    try:
        outputs = writer.write()
    except RecursionError:
        raise InvalidValueError("the program is nested too deeply") from None
    except RejectedError as rejection:
        builder = writer.builder
        return Computation(builder, {"result": builder.symbols[-1]}, ("result",), rejection)
    tensors = {name: value for name, value in writer.values.items() if isinstance(value, Symbol)}
    return Computation(writer.builder, tensors | outputs, tuple(outputs))


def check_calls(text: str, definitions: Mapping[str, Definition]) -> None:
    """As much as can be checked without operands: the syntax, and that each op which is called by name exists."""
    statements, tokens = parse(text)
    for statement in statements:
        for node in ast.walk(statement):
            name = node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else VJP
            if not any(name in names for names in ((VJP,), definitions, FUNCTIONS, tokens, PUBLIC_OPS)):
                error = _unknown_op(name, definitions)
                error.line = statement.lineno - 1
                raise error


def _unknown_op(name: str, definitions: Mapping[str, Definition]) -> InvalidValueError:
    return InvalidValueError(f"unknown op {str(name)!r}{op_hint(name, [*PUBLIC_OPS, *definitions, VJP])}")


class _Writer(Evaluator):
    def __init__(
        self,
        text: str,
        inputs: Mapping[str, TensorType],
        scope: Scope,
        definitions: Mapping[str, Definition],
        budget: list[int],
    ) -> None:
        self.statements, tokens = parse(text)
        super().__init__(tokens, scope)
        self.builder = Builder(list(inputs), list(inputs.values()))
        self.values: dict[str, Any] = dict(zip(inputs, self.builder.inputs))
        self.definitions, self.budget = definitions, budget

    def write(self) -> dict[str, Symbol]:
        """The values of the last line, by name."""
        outputs: dict[str, Any] = {}
        for statement in self.statements:
            try:
                outputs = self._statement(statement, is_last=statement is self.statements[-1])
            except (InvalidValueError, RejectedError) as error:
                error.line = statement.lineno - 1
                raise
        if not outputs:
            raise InvalidValueError("there is nothing to compute")
        return {name: self.tensor(value) for name, value in outputs.items()}

    def _statement(self, statement: ast.stmt, *, is_last: bool) -> dict[str, Any]:
        if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
            return self._assign(statement.targets[0], self.value(statement.value))
        if isinstance(statement, ast.AugAssign):
            left, right = self.value(statement.target), self.value(statement.value)
            return self._assign(statement.target, self.combine(type(statement.op), left, right))
        if not isinstance(statement, ast.Expr | ast.Return) or statement.value is None or not is_last:
            raise InvalidValueError("write assignments, one to a line; only the last line may be an expression")
        node, value = statement.value, self.value(statement.value)
        values = value if isinstance(value, tuple) else (value,)
        names = [part.id for part in getattr(node, "elts", [node]) if isinstance(part, ast.Name)]
        if len(set(names)) != len(values) or not all(name in self.values for name in names):
            last_op = OPS.get(self.builder.steps[-1][0].op) if self.builder.steps else None
            names = list(last_op.result_names if last_op else ("result",))
        if len(names) != len(values):
            names = [f"result{i}" for i in range(len(values))]
        return dict(zip(names, values))

    def _assign(self, target: ast.expr, value: Any) -> dict[str, Any]:
        several = isinstance(target, ast.Tuple | ast.List)
        names = [part.id if isinstance(part, ast.Name) else "" for part in getattr(target, "elts", [target])]
        if not all(names) or not self.tokens.keys().isdisjoint(names):
            raise InvalidValueError("only a name can be assigned")
        holds_tensors = isinstance(value, tuple) and any(isinstance(item, Symbol) for item in value)
        values = value if isinstance(value, tuple) and (several or holds_tensors) else (value,)
        if len(values) != len(names):
            raise InvalidValueError(f"{len(values)} value(s) cannot be assigned to {len(names)} name(s)")
        assigned = {name: item for name, item in zip(names, values) if name != "_"}
        self.values.update(assigned)
        return assigned

    def known_names(self) -> list[str]:
        return list(self.values)

    def named(self, value: Any) -> Any:
        """Text in the place of an operand names a tensor."""
        if isinstance(value, tuple):
            return tuple(map(self.named, value))
        if isinstance(value, str) and value not in self.values:
            raise self.unknown(value)
        return self.values[value] if isinstance(value, str) else value

    def tensor(self, value: Any) -> Symbol:
        if not isinstance(value := self.named(value), Symbol):
            raise InvalidValueError("expected a tensor here, not a plain value")
        return value

    def number(self, value: Any) -> Any:
        if isinstance(value, Symbol):
            raise InvalidValueError("a tensor cannot stand here; to choose by a tensor, use where(c, x, y)")
        return super().number(value)

    def _op(self, name: str, arguments: Sequence[Any], keywords: dict[str, Any], *, infix: bool = False) -> Any:
        op = OPS[name]
        self._spend()
        is_operand = [parameter.read is None for parameter in op.parameters] + [False] * len(arguments)
        arguments = [self.named(x) if operand else x for x, operand in zip(arguments, is_operand)]
        keywords = {key: self.named(x) if key in op.operand_names else x for key, x in keywords.items()}
        results = self.builder.call(op, arguments, keywords, infix)
        return results[0] if len(results) == 1 else tuple(results)

    def _spend(self) -> None:
        self.budget[0] -= 1
        if self.budget[0] < 0:
            raise InvalidValueError(f"the program has more than {MOST_STEPS:,} steps")

    def _is_tensor(self, value: Any) -> bool:
        return isinstance(self.values.get(value) if isinstance(value, str) else value, Symbol)

    def on_Name(self, node: ast.Name) -> Any:
        return self.values[node.id] if node.id in self.values else super().on_Name(node)

    def on_Attribute(self, node: ast.Attribute) -> Any:
        if node.attr not in ("shape", "dtype"):
            return super().on_Attribute(node)
        x = self.tensor(self.value(node.value))
        return x.shape if node.attr == "shape" else x.dtype.name

    def signed(self, value: Any, *, negative: bool) -> Any:
        if not self._is_tensor(value):
            return super().signed(value, negative=negative)
        return self._op("negative", [value], {}, infix=True) if negative else value

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Invert) and self._is_tensor(operand := self.value(node.operand)):
            return self._op("bitwise_not", [operand], {}, infix=True)
        return super().on_UnaryOp(node)

    def combine(self, sign: type, left: Any, right: Any) -> Any:
        if not (self._is_tensor(left) or self._is_tensor(right) or sign is ast.MatMult):
            return super().combine(sign, left, right)
        if sign not in OPERATORS:
            raise InvalidValueError("the operators on tensors are + - * / // % ** @ & | ^ ~ << >> and the comparisons")
        return self._op(OPERATORS[sign], [left, right], {}, infix=True)

    def on_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            left, right = self.value(node.left), self.value(node.comparators[0])
            if isinstance(left, Symbol) or isinstance(right, Symbol):
                return self.combine(type(node.ops[0]), left, right)
        return super().on_Compare(node)

    def subscript(self, items: Any, node: ast.expr) -> Any:
        if not (self._is_tensor(items) or isinstance(items, Word)):
            return super().subscript(items, node)
        index = tuple(map(self._index_entry, node.elts if isinstance(node, ast.Tuple) else [node]))
        if any(isinstance(entry, Symbol) for entry in index):
            return self._taken(self.tensor(items), index)
        return self._op("slice", [items, index], {}, infix=True)

    def _taken(self, x: Symbol, index: tuple[Any, ...]) -> Any:
        """x[..., ids, a:b]: a tensor of indices among slices."""
        whole = (None, None, None)
        place, *others = (i for i, entry in enumerate(index) if entry is not ... and not isinstance(entry, tuple))
        if others:
            raise InvalidValueError("a tensor of indices can stand only among slices; see take, gather and index_put")
        slices = (*index[:place], whole, *index[place + 1 :])
        if len(slices) > len(x.shape) or not set(slices) <= {whole, ...}:
            x = self._op("slice", [x, slices], {}, infix=True)
        return self._op("take", [x, index[place], place - len(index) if ... in index[:place] else place], {})

    def _index_entry(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant) and node.value in (None, ...):
            return node.value
        if isinstance(node, ast.Slice):
            return self.index(node)
        value = self.value(node)
        return value if value is None or isinstance(value, Symbol) else to_integer(value)

    def on_Call(self, node: ast.Call) -> Any:
        written = node.func.id if isinstance(node.func, ast.Name) and node.func.id not in self.tokens else None
        if isinstance(node.func, ast.Attribute):
            raise InvalidValueError(f"an op is called by its bare name, such as {node.func.attr}(x)")
        name = written or self.value(node.func)
        arguments = list(map(self.value, node.args))
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg is None and not isinstance(value, Mapping):
                raise InvalidValueError("** takes a mapping from the matrix")
            more = value if keyword.arg is None else {keyword.arg: value}
            if repeated := sorted(keywords.keys() & more.keys()):
                raise InvalidValueError(f"{repeated[0]} is given twice")
            keywords.update(more)
        if not isinstance(name, str):
            raise InvalidValueError("only an op can be called")
        if name in FUNCTIONS and not keywords and not any(self._is_tensor(x) or isinstance(x, Word) for x in arguments):
            return self.apply(name, arguments)
        if name in self.definitions:
            return self._defined(name, arguments, keywords)
        if name == VJP:
            return self._vjp(arguments, keywords)
        if name in PUBLIC_OPS:
            return self._op(name, arguments, keywords)
        if name in FUNCTIONS:
            return self.apply(name, arguments)
        raise _unknown_op(name, self.definitions)

    def _vjp(self, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if len(arguments) != 3 or keywords or arguments[1] == ():
            raise InvalidValueError("vjp takes three arguments: vjp(y, [a, b], dy)")
        output, wrt, cotangent = arguments
        wrt = [self.tensor(x) for x in (wrt if isinstance(wrt, tuple) else (wrt,))]
        try:
            results = self.builder.vjp(self.tensor(output), wrt, self.tensor(cotangent))
        except RejectedError as error:
            raise InvalidValueError(str(error)) from None
        return results[0] if len(results) == 1 else tuple(results)

    def _defined(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        parameters, text = self.definitions[name]
        given = dict(zip(parameters, arguments)) | keywords
        if len(arguments) + len(keywords) != len(parameters) or given.keys() != set(parameters):
            raise InvalidValueError(f"the arguments do not fit {name}({', '.join(parameters)})")
        given = {key: given[key] if not self._is_tensor(given[key]) else self.tensor(given[key]) for key in parameters}
        tensors = {key: value for key, value in given.items() if isinstance(value, Symbol)}
        plain = {key: value for key, value in given.items() if key not in tensors}
        others = {key: definition for key, definition in self.definitions.items() if key != name}
        self._spend()
        try:
            writer = _Writer(text, {key: x.type for key, x in tensors.items()}, self.scope, others, self.budget)
            writer.values.update(plain)
            writer._depth = self._depth + 1
            body = writer.builder.finish(writer.write())
        except (InvalidValueError, RejectedError) as error:
            raise InvalidValueError(f"in line {error.line + 1} of {name}: {error}") from None
        operands, attributes = list(tensors.values()), tuple(plain.items())
        results = self.builder.add(name, operands, attributes, body=body, results=body.output_types)
        return results[0] if len(results) == 1 else tuple(results)
