"""Programs of one step or several, from the ops' samplers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from specrun.errors import InvalidValueError, RejectedError, Unsupported
from specrun.hunt.chance import Chance
from specrun.hunt.data import Theme, lies_in
from specrun.hunt.sizes import Profile, lengths
from specrun.numerics.formats import Array, DType
from specrun.numerics.modes import Rules
from specrun.ops.base import Op
from specrun.ops.sampling import ANY, Arguments, Domain, Drawn, Sampler, sample
from specrun.ops.symbol import Symbol
from specrun.program import oracle
from specrun.program.builder import Builder
from specrun.program.graph import Program
from specrun.program.source import has_operator
from specrun.tensors.tensor import TensorSpec, build

MOST_ELEMENTS = 1 << 21
"""In any one value of a single op. Beyond that, a case takes seconds and shows nothing new."""
_MOST_CHAINED_ELEMENTS = 1 << 15
_TRIES_FOR_A_STEP = 12
_LARGEST_CHAINED = 1e4
"""Larger intermediates soon overflow, and then the rest of a program checks nothing."""
_NUMBERS = {"float": (2, 0.5, -1, 3, 0.1, 1, 0, 1e-3, -2.5), "int": (1, 2, 3, 7), "complex": (2, 0.5, -1)}
_QUICK = Rules(precise=False)
UNFIT = (RejectedError, InvalidValueError, Unsupported)
"""What a draw that has come to nothing raises."""


class Draft(NamedTuple):
    """A program with the data for it."""

    program: Program
    inputs: tuple[TensorSpec, ...]
    conditions: tuple[tuple[Program, Domain], ...] = ()
    """Intermediates, as programs on the same inputs, that must lie in a domain for the result to be defined."""

    def is_defined_on(self, inputs: Sequence[TensorSpec]) -> bool:
        """Whether other data meets the conditions too."""
        values = [build(spec, 0).wide for spec in inputs] if self.conditions else []
        return all(lies_in(oracle.reference(part, values, _QUICK)[0], domain) for part, domain in self.conditions)


class Drafter:
    """Writes one program. It computes the intermediates as it goes, to keep each step defined and worth checking."""

    def __init__(self, chance: Chance, dtypes: Sequence[DType], theme: Theme) -> None:
        self._chance, self._dtypes, self._theme = chance, dtypes, theme
        self._builder = Builder([], [])
        self._inputs: dict[Symbol, TensorSpec] = {}
        self._values: dict[Symbol, Array] = {}
        self._conditions: list[tuple[Symbol, Domain]] = []
        self.results: list[Symbol] = []
        """Of the last step."""

    def begin(self, op: Op, profile: Profile, *, is_alone: bool) -> None:
        """The first step. Raises one of `UNFIT`."""
        # The first draw only counts the free axes, so that any of them can be the long one.
        seed, asked = self._chance.new_seed(), list[int]()

        def counting() -> int:
            asked.append(4)
            return 4

        sample(op, Sampler(np.random.default_rng(seed), self._dtypes, counting), attempts=1)
        sizes = iter(lengths(self._chance, profile, len(asked)))
        arguments = _arguments(op, Sampler(np.random.default_rng(seed), self._dtypes, lambda: next(sizes, 2)))
        self.results = self._call(op, arguments, None, MOST_ELEMENTS if is_alone else _MOST_CHAINED_ELEMENTS)

    def begin_with(self, program: Program) -> None:
        """Take a whole program as the first steps."""
        inputs = [self._new_input(Drawn(type_)) for type_ in program.input_types]
        self.results = program.walk(inputs, self._builder.replay)

    def extend(self, choose_op: Callable[[], Op]) -> bool:
        """Add a step on a result of the last. The answer is whether one was found."""
        last = self._chance.choice(self.results)
        for _ in range(_TRIES_FOR_A_STEP):
            with suppress(*UNFIT):
                op, random = choose_op(), self._chance.generator()
                results = self._call(op, _arguments(op, Sampler(random, self._dtypes, first=last.type)), last)
                if self._is_worth_checking(self._value(results[0]), self._value(last)):
                    self.results = results
                    return True
        return False

    def differentiate(self) -> None:
        """Make gradients the outputs. Raises one of `UNFIT`."""
        output = self._chance.choice(self.results)
        floats = [x for x in self._used([output]).values() if x.dtype.inexact]
        wrt = [x for x in floats if self._chance.happens(0.7)] or floats[:1]
        if not wrt:
            raise Unsupported("there is nothing to differentiate by")
        self.results = self._builder.vjp(output, wrt, self._new_input(Drawn(output.type)))

    def finish(self) -> Draft:
        names = ["y"] if len(self.results) == 1 else [f"y{number}" for number in range(len(self.results))]
        inputs, builder = self._used(self.results), self._builder
        program = builder.finish(dict(zip(names, self.results, strict=True)), inputs)
        conditions = tuple(
            (builder.finish({"y": x}, inputs), domain)
            for x, domain in self._conditions
            if self._used([x]).keys() <= inputs.keys()
        )
        return Draft(program, tuple(self._inputs[x] for x in inputs.values()), conditions)

    def _used(self, outputs: Sequence[Symbol]) -> dict[str, Symbol]:
        """The inputs from which these are computed."""
        every = {spec.name: symbol for symbol, spec in self._inputs.items()}
        program = self._builder.finish({str(i): x for i, x in enumerate(outputs)}, every)
        slots = {*program.outputs, *(slot for step in program.steps for slot in step.operands)}
        return {name: symbol for slot, (name, symbol) in enumerate(every.items()) if slot in slots}

    def _call(
        self, op: Op, arguments: Arguments, last: Symbol | None, most: int = _MOST_CHAINED_ELEMENTS
    ) -> list[Symbol]:
        waiting, taken = [last] if last else [], list[Symbol]()

        def operand(drawn: Any) -> Any:
            if not isinstance(drawn, Drawn):
                return tuple(map(operand, drawn)) if isinstance(drawn, tuple) else drawn
            if drawn.type.size > most:
                raise Unsupported("the operand is too large")
            if waiting and waiting[0].type == drawn.type:
                taken.append(self._constrained(waiting.pop(), drawn.domain))
            elif (number := self._number(op, drawn, taken)) is not None:
                return number
            else:
                taken.append(self._earlier(drawn, last) or self._new_input(drawn))
            return taken[-1]

        given = {name: operand(value) if name in op.operand_names else value for name, value in arguments.items()}
        if waiting:
            raise Unsupported("the op does not take the last result")
        defaults = {parameter.name: parameter.default for parameter in op.parameters}
        is_plain = all(name in op.operand_names[:2] or value == defaults[name] for name, value in given.items())
        infix = op.name == "slice" or (has_operator(op.name) and is_plain and self._chance.happens(0.5))
        results = self._builder.call(op, [], given, infix)
        if any(x.type.size > most for x in results):
            raise Unsupported("the result is too large")
        return results

    def _number(self, op: Op, drawn: Drawn, taken: Sequence[Symbol]) -> complex | None:
        """A plain number, which compilers fold and frameworks pass in another way than a tensor."""
        is_second = len(op.operand_names) == 2 and len(taken) == 1 and taken[0].dtype is drawn.dtype
        if not (op.elementwise and is_second and drawn.dtype.kind in _NUMBERS and self._chance.happens(0.2)):
            return None
        number = self._chance.choice(_NUMBERS[drawn.dtype.kind])
        return number if lies_in(np.array(number), drawn.domain) else None

    def _earlier(self, drawn: Drawn, last: Symbol | None) -> Symbol | None:
        """A value that is used a second time, as a residual is."""
        alike = [x for x in self._values if x.type == drawn.type]
        if last and alike and self._chance.happens(0.4):
            return self._constrained(self._chance.choice(alike), drawn.domain)
        return None

    def _constrained(self, symbol: Symbol, domain: Domain) -> Symbol:
        if domain != ANY:
            if not lies_in(self._value(symbol), domain):
                raise Unsupported("the op is not defined on these values")
            self._conditions.append((symbol, domain))
        return symbol

    def _new_input(self, drawn: Drawn) -> Symbol:
        builder = self._builder
        builder.symbols.append(symbol := Symbol(len(builder.symbols), drawn.type, builder.emit))
        self._inputs[symbol] = TensorSpec(f"x{len(self._inputs)}", *drawn.type, self._theme.data(drawn.domain))
        return symbol

    def _value(self, symbol: Symbol) -> Array:
        """Wide and not rounded."""
        if symbol not in self._values:
            if symbol in self._inputs:
                self._values[symbol] = build(self._inputs[symbol], 0).wide
            else:
                symbols = self._builder.symbols
                step, slots = next(entry for entry in reversed(self._builder.steps) if symbol.slot in entry[1])
                operands = [None if slot is None else self._value(symbols[slot]) for slot in step.operands]
                try:
                    results = oracle.step_values(step, operands, _QUICK)
                except Exception as error:
                    # The program ends here. If it keeps this step, the error shows when the case is judged.
                    raise Unsupported(f"the oracle cannot compute {step.op} here") from error
                self._values.update(zip((symbols[slot] for slot in slots), map(np.asarray, results), strict=True))
        return self._values[symbol]

    @staticmethod
    def _is_worth_checking(result: Array, operand: Array) -> bool:
        """It has not lost what the earlier steps did, by turning to NaN, overflowing or becoming one constant."""

        def tame(values: Array) -> float:
            return float(np.mean(np.abs(values * 1.0) < _LARGEST_CHAINED)) if values.size else 1.0

        is_constant = result.size > 1 and bool((result == result.flat[0]).all())
        return tame(result) >= 0.9 * tame(operand) and not is_constant


def _arguments(op: Op, sampler: Sampler) -> Arguments:
    if (found := sample(op, sampler, attempts=1)) is None:
        raise Unsupported(f"{op.name} does not take what was drawn")
    return found.arguments
