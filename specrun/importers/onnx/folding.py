"""A program in the making whose values can be asked for, where they follow from constants alone.

Nothing is folded before a rule needs it as a shape, an axis or a count. Arithmetic on constants that is used as data
stays in the program, since a runtime that folds it rounds too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from specrun.errors import InvalidValueError
from specrun.numerics.convert import representable, widen
from specrun.numerics.formats import Array, type_of
from specrun.numerics.modes import Rules
from specrun.ops.symbol import Symbol
from specrun.program.builder import Builder
from specrun.program.oracle import step_values
from specrun.program.source import unused_name
from specrun.tensors.each import Each
from specrun.tensors.sources import Literal
from specrun.tensors.tensor import TensorSpec, build


class NotConstantError(InvalidValueError):
    """Inputs decide a shape, and are not `constant`."""

    def __init__(self, names: Sequence[str], message: str = "") -> None:
        advice = "give it constant: true" if len(names) == 1 else "give each constant: true"
        super().__init__(message or f"a shape or a setting depends on the input {' and '.join(names)}; {advice}")
        self.names = tuple(names)


class Folder:
    def __init__(self, seed: int) -> None:
        self.builder, self._seed = Builder([], []), seed
        self.inputs: dict[Symbol, TensorSpec] = {}
        self.decisive: set[str] = set()
        """The inputs whose values the steps were written for."""
        self._names: set[str] = set()
        self._values: dict[Symbol, Array] = {}
        self._makers: dict[int, int] = {}
        self._indexed = 0

    def input(self, spec: TensorSpec) -> Symbol:
        self._names.add(spec.name)
        self.inputs[symbol := self.builder.new_input(spec.type)] = spec
        return symbol

    def literal(self, values: Array, stem: str) -> Symbol:
        """A scalar is a step, and a tensor is a constant input."""
        type_ = type_of(values)
        if not type_.rank:
            return self.builder.add("constant", [], (("data", widen(values).tobytes()), ("dtype", type_.dtype)))[0]
        return self.input(TensorSpec(unused_name(stem, self._names), *type_, Literal(values.tobytes()), constant=True))

    def is_known(self, symbol: Symbol) -> bool:
        return not self._way_to(symbol)[1]

    def value(self, symbol: Symbol) -> Array:
        """As a wide array, with each step rounded to its dtype. Raises `NotConstantError` if it is not known."""
        positions, variables = self._way_to(symbol)
        if variables:
            raise NotConstantError(variables)
        for position in positions:
            step, slots = self.builder.steps[position]
            operands = [None if slot is None else self._read(self.builder.symbols[slot]) for slot in step.operands]
            for slot, result, (dtype, _) in zip(slots, step_values(step, operands, Rules()), step.result_types):
                self._values[self.builder.symbols[slot]] = representable(np.asarray(result), dtype)
        return np.asarray(self._read(symbol))

    def _read(self, symbol: Symbol) -> Any:
        if symbol not in self._values:
            self.decisive.add(self.inputs[symbol].name)
            self._values[symbol] = build(self.inputs[symbol], self._seed).wide
        return self._values[symbol]

    def _way_to(self, symbol: Symbol) -> tuple[list[int], list[str]]:
        """The positions of the steps that are still to be evaluated, and the inputs in the way that are variable."""
        steps, symbols = self.builder.steps, self.builder.symbols
        self._makers.update((slot, i) for i in range(self._indexed, len(steps)) for slot in steps[i][1])
        self._indexed = len(steps)
        positions, variables, pending = set[int](), set[str](), [symbol]
        while pending:
            if (x := pending.pop()) in self.inputs:
                spec = self.inputs[x]
                if not spec.constant or isinstance(spec.source, Each):
                    variables.add(spec.name)
            elif x not in self._values and (position := self._makers[x.slot]) not in positions:
                positions.add(position)
                pending += [symbols[slot] for slot in steps[position][0].operands if slot is not None]
        return sorted(positions), sorted(variables)
