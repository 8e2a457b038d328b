"""Writing a program step by step, with every step's types checked."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from specrun.errors import InvalidValueError, RejectedError, did_you_mean
from specrun.numerics.convert import widen
from specrun.numerics.exact import Number, Real, encode, show_exact, to_odd_float
from specrun.numerics.formats import BOOL, DType, TensorType
from specrun.ops import OPS
from specrun.ops.base import Op, require
from specrun.ops.parameters import REQUIRED
from specrun.ops.symbol import Symbol
from specrun.program.graph import VJP, Node, Program, Step, as_results


class Builder:
    def __init__(self, names: Sequence[str], types: Sequence[TensorType]) -> None:
        self.names = tuple(names)
        self.inputs = [Symbol(slot, type_, self.emit) for slot, type_ in enumerate(types)]
        self.symbols = list(self.inputs)
        self.steps: list[tuple[Step, range]] = []
        """Each step, with the slots of its results."""
        self.derived = False
        """Set while a gradient rule or an expansion is writing."""
        self.node: Node | None = None
        """The node of a model that the next steps belong to."""

    def new_input(self, type_: TensorType) -> Symbol:
        """An input that is found on the way. `finish` must be given it among the inputs, with a name."""
        self.symbols.append(symbol := Symbol(len(self.symbols), type_, self.emit))
        return symbol

    def emit(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Add an op, called as in a spec. The result is a symbol, or a tuple of them."""
        results = self.call(OPS[name], arguments, keywords, infix=name == "slice")
        return results[0] if len(results) == 1 else tuple(results)

    def call(self, op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any], infix: bool = False) -> list[Symbol]:
        given = _bind(op, arguments, keywords)
        attributes = {}
        for parameter in op.parameters:
            if parameter.read is not None:
                try:
                    value = given[parameter.name]
                    attributes[parameter.name] = value if value is parameter.default else parameter.read(value)
                except InvalidValueError as error:
                    raise InvalidValueError(f"{parameter.name} of {op.name}: {error}") from None
        operands = [given[name] for name in op.operand_names]
        if op.variadic:
            if not isinstance(operands[0], tuple) or not operands[0] or None in operands[0]:
                raise InvalidValueError(f"{op.name} takes a list of tensors: {op.name}([x, y])")
            operands = list(operands[0])
        for position, operand in enumerate(operands):
            if operand is not None and not isinstance(operand, Symbol):
                types = [x.type if isinstance(x, Symbol) else None for x in operands]
                operands[position] = self.number(operand, op.number_dtype(position, types, **attributes), op.name)
        return self.add(op.name, operands, tuple(attributes.items()), infix=infix)

    def number(self, number: Any, dtype: DType | None, user: str) -> Symbol:
        if not isinstance(number, Number | complex):
            raise InvalidValueError(f"{user} needs a tensor or a number, not {show_exact(number)}")
        if dtype is None:
            raise InvalidValueError(f"{user} needs a tensor among its operands, to give the number a dtype")
        with np.errstate(all="ignore"):
            wide = np.array(number, dtype.wide) if self.derived else widen(encode([number], dtype))  # type: ignore[list-item]
            if dtype.kind == "float" and dtype.bits <= 16 and isinstance(number, Real) and np.isfinite(wide):
                # `accurate` admits the number unrounded too.
                wide = np.array(to_odd_float(number))
        return self.add("constant", [], (("data", wide.tobytes()), ("dtype", dtype)))[0]

    def add(
        self,
        op: str,
        operands: Sequence[Symbol | None],
        attributes: tuple[tuple[str, Any], ...] = (),
        *,
        infix: bool = False,
        body: Program | None = None,
        results: Sequence[TensorType] = (),
        tensors: tuple[str, ...] = (),
    ) -> list[Symbol]:
        """A step with a body states its results. One that its op rejects is still added, before the error is raised."""
        types: tuple[Any, ...] = tuple(operand and operand.type for operand in operands)
        slots = tuple(None if operand is None else operand.slot for operand in operands)
        rejection = None
        if body is None:
            try:
                results = as_results(OPS[op].infer(*types, **dict(attributes)))
            except RejectedError as error:
                results = [next(filter(None, types), TensorType(BOOL, ()))] * len(OPS[op].result_names)
                rejection = RejectedError(error.kind, f"{op}: {error}")
        first = len(self.symbols)
        self.symbols += (Symbol(first + i, type_, self.emit) for i, type_ in enumerate(results))
        step = Step(op, slots, attributes, types, tuple(results), infix, self.derived, body, self.node, tensors)
        self.steps.append((step, range(first, len(self.symbols))))
        if rejection:
            raise rejection
        return self.symbols[first:]

    def replay(self, step: Step, operands: Sequence[Any]) -> list[Symbol]:
        """Add a step of another program, on operands that may have other shapes."""
        body, results = step.body, step.result_types
        if body is not None:
            types = [operand.type for operand in operands[: len(body.input_types)]]
            body = retyped(body, types)
            results = tuple(types[: len(results)]) if step.op == VJP else body.output_types
        before = self.derived, self.node
        self.derived, self.node = self.derived or step.derived, step.node or self.node
        try:
            return self.add(
                step.op, operands, step.attributes, infix=step.infix, body=body, results=results, tensors=step.tensors
            )
        finally:
            self.derived, self.node = before

    def vjp(self, output: Symbol, wrt: Sequence[Symbol], cotangent: Symbol) -> list[Symbol]:
        require(all(x.dtype.inexact for x in (output, *wrt)), "vjp: only floats have gradients", "dtype")
        require(cotangent.type == output.type, f"vjp: the cotangent is {cotangent.type}, not {output.type}")
        chosen = {x.slot for x in wrt}
        varying, captured = set(chosen), {} if output.slot in chosen else {output.slot: None}
        independent = len(chosen) == len(wrt)
        for step, results in self.needed([output.slot], ()):
            if varying.intersection(step.operands):
                independent = independent and chosen.isdisjoint(results)
                varying.update(results)
                captured.update(dict.fromkeys(slot for slot in step.operands if slot is not None))
        require(independent, "vjp: one of the values in its list is computed from another, or repeated", "value")
        inputs = [*wrt, *(self.symbols[slot] for slot in captured if slot not in varying)]
        body = self.finish({"y": output}, {f"x{i}": x for i, x in enumerate(inputs)})
        return self.add(VJP, [*inputs, cotangent], body=body, results=[x.type for x in wrt])

    def needed(self, outputs: Sequence[int], given: Sequence[int]) -> list[tuple[Step, range]]:
        """The steps that lead from the given slots to the outputs, each with the slots of its results."""
        live, needed = set(outputs).difference(given), []
        for step, results in reversed(self.steps):
            if not live.isdisjoint(results):
                needed.append((step, results))
                live.update(slot for slot in step.operands if slot is not None and slot not in given)
        return needed[::-1]

    def finish(self, outputs: Mapping[str, Symbol], inputs: Mapping[str, Symbol] | None = None) -> Program:
        """The steps that lead from the inputs, by default all, to the outputs."""
        inputs = dict(zip(self.names, self.inputs)) if inputs is None else inputs
        given = [x.slot for x in inputs.values()]
        renumbered = {slot: i for i, slot in enumerate(given)}
        steps, count = [], len(given)
        for step, results in self.needed([x.slot for x in outputs.values()], given):
            operands = tuple(None if slot is None else renumbered[slot] for slot in step.operands)
            steps.append(step if operands == step.operands else step._replace(operands=operands))
            for slot in results:
                renumbered.setdefault(slot, count)
                count += 1
        slots = tuple(renumbered[x.slot] for x in outputs.values())
        input_types, output_types = (tuple(x.type for x in side.values()) for side in (inputs, outputs))
        return Program(tuple(inputs), input_types, tuple(steps), tuple(outputs), slots, output_types)

    def used_inputs(self, outputs: Mapping[str, Symbol]) -> dict[str, Symbol]:
        slots = [x.slot for x in outputs.values()]
        used = {*slots, *(slot for step, _ in self.needed(slots, ()) for slot in step.operands)}
        return {name: x for name, x in zip(self.names, self.inputs) if x.slot in used}


type Rule = Callable[[Builder, Step, list[Any]], Sequence[Symbol] | None]
"""Writes what stands for one step, given its operands in the new program. None keeps the step."""


def rewritten(
    program: Program,
    rule: Rule | None = None,
    *,
    types: Sequence[TensorType] | None = None,
    outputs: Callable[[dict[str, Symbol]], Mapping[str, Symbol]] = dict,
) -> Program:
    """The program written again, step by step and with its types checked. Every pass over a program is one of these.

    `types` replaces those of the inputs, and `outputs` chooses the new outputs from the old. Steps that no output
    needs are dropped.
    """
    builder = Builder(program.input_names, program.input_types if types is None else types)

    def apply(step: Step, operands: list[Any]) -> Sequence[Symbol]:
        builder.node = step.node
        return (rule and rule(builder, step, operands)) or builder.replay(step, operands)

    return builder.finish(outputs(dict(zip(program.output_names, program.walk(builder.inputs, apply), strict=True))))


def retyped(program: Program, types: Sequence[TensorType], outputs: Sequence[str] | None = None) -> Program:
    """The same program on inputs of other shapes, or with only some of its outputs."""
    if tuple(types) == program.input_types and (outputs is None or tuple(outputs) == program.output_names):
        return program
    if program.model is not None and tuple(types) != program.input_types:
        program = program.model.retyped(program, types)
    chosen = rewritten(program, types=types, outputs=lambda old: {name: old[name] for name in outputs or old})
    return chosen._replace(model=program.model)


def _relatives(op: Op) -> str:
    """Points to the ops that have more options, as `flash_attention` has beside `attention`."""
    names = [name for name, other in OPS.items() if other.public and name.endswith(f"_{op.name}")]
    return f" (see also {', '.join(names)})" if names else ""


def _bind(op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    if op.variadic and op.parameters[-1].read is None and any(isinstance(x, Symbol) for x in arguments):
        # A list that comes last may be spelled out, as in einsum("ij,jk", a, b).
        count = len(op.parameters) - 1
        arguments = [*arguments[:count], tuple(arguments[count:])]
    if len(arguments) > len(op.parameters):
        raise InvalidValueError(f"too many arguments for {op.signature}")
    given = {parameter.name: value for parameter, value in zip(op.parameters, arguments)}
    names = [parameter.name for parameter in op.parameters]
    for name, value in keywords.items():
        if name in given:
            raise InvalidValueError(f"{name} is given twice in {op.signature}")
        if name not in names:
            raise InvalidValueError(f"{op.name} has no argument {name!r}{did_you_mean(name, names)}{_relatives(op)}")
        given[name] = value
    for parameter in op.parameters:
        if given.get(parameter.name) is None and parameter.default is REQUIRED:
            raise InvalidValueError(f"{parameter.name} is missing from {op.signature}")
        if parameter.name not in given or (parameter.read is None and given[parameter.name] is None):
            given[parameter.name] = parameter.default
    return given
