"""A program's values at the least cost, to hold large results against. They can settle a result, and never fail one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from specrun.numerics.convert import bits_of, from_bits
from specrun.numerics.formats import BFLOAT16, FLOAT32, FLOAT64, Array, DType, dtype_of
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.ops.base import Op, Site
from specrun.ops.properties import Arithmetic, Continuity
from specrun.program.cutting import Place, values_in_slabs
from specrun.program.derivation import meaning
from specrun.program.graph import Program, Step, as_results
from specrun.program.oracle import bounding_site, site_of

_SLAB = 1 << 19
_WORTH_A_TABLE = 1 << 20
"""The number of elements in all blocks together."""


class _Lookup(NamedTuple):
    """A function of one input of at most 16 bits, as the table of all its values."""

    stored: Array
    table: Array
    """In float64."""
    steps: tuple[Any, ...] = ()
    """What was applied to the input. It names the table."""


class Quick(NamedTuple):
    value: Array
    size: Array
    """At whose ULP each element may be rounded: its own value, or the largest of the terms that cancel to it."""

    def part(self, place: Place) -> Quick:
        return Quick(value := self.value[place], value if self.size is self.value else self.size[place])


class QuickValues:
    """Evaluates the parts of one program. In float32, it is a correct implementation that rounds nothing to 16 bits."""

    def __init__(self, rules: Rules, elements: int, *, in_float32: bool) -> None:
        self._rules, self._uses_tables = rules, elements >= _WORTH_A_TABLE
        self.precision = np.dtype(np.float32 if in_float32 else np.float64)
        self._tables: dict[tuple[Any, ...], Array] = {}
        self._narrow_tables: dict[tuple[Any, ...], Array] = {}

    def of(self, program: Program, stored: Sequence[Array]) -> Quick:
        """The first output, for stored inputs."""
        wanted = program._replace(outputs=(program.outputs[0], *_rounded_terms(program, self._rules)))
        value, *terms = (np.asarray(self._array(x)) for x in wanted.walk(list(map(self._read, stored)), self._apply))
        return Quick(value, reduce(np.maximum, map(np.abs, terms), np.abs(value)) if terms else value)

    def of_step(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        """For operands that are stored or wide."""
        return self._apply(step, [x if x is None else widened(x, self.precision) for x in operands])

    def size_is_value(self, program: Program) -> bool:
        return not _rounded_terms(program, self._rules)

    def _read(self, stored: Array) -> Array | _Lookup:
        dtype = dtype_of(stored)
        if self._uses_tables and dtype.kind == "float" and dtype.bits <= 16 and stored.size > 1:
            return _Lookup(stored, _all_values(dtype), (dtype,))
        return widened(stored, self.precision)

    def _array(self, x: Any) -> Any:
        if not isinstance(x, _Lookup):
            return x
        if len(x.steps) == 1:
            return widened(x.stored, self.precision)
        if x.steps not in self._narrow_tables:
            self._narrow_tables[x.steps] = x.table.astype(self.precision)
        return _looked_up(self._narrow_tables[x.steps], x.stored)

    def _apply(self, step: Step, operands: list[Any]) -> Sequence[Any]:
        if (inner := meaning(step)) is not None:
            return inner.walk(operands, self._apply)
        return self._by_table(step, operands) or values_in_slabs(
            step, list(map(self._array, operands)), self._rules, self._compute, _SLAB
        )

    def _by_table(self, step: Step, operands: list[Any]) -> list[_Lookup] | None:
        lookups = [x for x in operands if isinstance(x, _Lookup)]
        if not lookups or not OPS[step.op].elementwise or [x.dtype.kind for x in step.result_types] != ["float"]:
            return None
        stored = lookups[0].stored
        are_scalars = all(x is None or isinstance(x, _Lookup) or x.ndim == 0 for x in operands)
        if not are_scalars or any(x.stored is not stored for x in lookups):
            return None
        names = (x.steps if isinstance(x, _Lookup) else x if x is None else x.tobytes() for x in operands)
        key = (step.op, step.attributes, step.derived, step.result_types[0].dtype, *names)
        if key not in self._tables:
            given = [x.table if isinstance(x, _Lookup) else in_precision(x, np.float64) for x in operands]
            self._tables[key] = as_results(OPS[step.op].value(site_of(step, self._rules), *given))[0]
        return [_Lookup(stored, self._tables[key], key)]

    def _compute(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        op, site = OPS[step.op], site_of(step, self._rules)
        precision = self.precision if takes_float32(op, site) else np.float64
        return as_results(op.value(site, *(in_precision(x, precision) for x in operands)))


def takes_float32(op: Op, site: Site) -> bool:
    return op.computes_in_float32 and op.continuity_at(site) is not Continuity.JUMPS


def _rounded_terms(program: Program, rules: Rules) -> list[int]:
    """The terms of the additions that end the program, where they may be rounded to the result's dtype."""
    makers: list[Step | None] = [None] * len(program.input_types)
    makers += [step if step.body is None else None for step in program.steps for _ in step.result_types]
    dtype = program.output_types[0].dtype
    sums = [program.outputs[0]] if dtype.kind == "float" else []
    for slot in sums:
        if (step := makers[slot]) is not None and OPS[step.op].adds and OPS[step.op].elementwise:
            fresh = {term for term in step.operands if term is not None and term not in sums}
            sums += [term for term in fresh if (maker := makers[term]) and _rounds_to(maker, dtype, rules)]
    return sums[1:]


def _rounds_to(step: Step, dtype: DType, rules: Rules) -> bool:
    results = bounding_site(step, rules).results
    return OPS[step.op].arithmetic is not Arithmetic.EXACT and all(x.dtype is dtype for x in results)


def float32_will_do(program: Program, output: str, rules: Rules) -> bool:
    """It does for a result in 16 bits, unless the check asks for more than a float32 kernel gives."""
    type_ = program.type_of(output)
    dtypes = {dtype for step in program.all_steps() for dtype, _ in step.result_types}
    is_narrow = type_.dtype.kind == "float" and type_.dtype.bits <= 16
    is_ordinary = FLOAT64 not in dtypes and all(dtype.kind != "complex" for dtype in dtypes)
    has_options = rules.ulp is not None or rules.accumulator is not None or rules.pairwise
    return is_narrow and is_ordinary and not has_options


def quick_values(program: Program, output: str, rules: Rules, *, must_be_exact: bool) -> QuickValues:
    in_float32, size = not must_be_exact and float32_will_do(program, output, rules), program.type_of(output).size
    return QuickValues(replace(rules, precise=rules.precise and not in_float32), size, in_float32=in_float32)


def widened(stored: Array, precision: np.dtype[Any]) -> Array:
    """Floats in this precision, or wider if they are; all else in the oracle's dtype. NaN payloads are not kept."""
    dtype = dtype_of(stored)
    if dtype.kind != "float" or dtype is FLOAT64:
        return stored.astype(dtype.wide, copy=False)
    if dtype.bits > 16 or stored.size < 1 << 12:
        return stored.astype(precision, copy=False)
    if dtype is BFLOAT16:
        return from_bits(np.left_shift(bits_of(stored), 16, dtype=np.uint32), FLOAT32).astype(precision, copy=False)
    # These conversions branch on every element.
    return _looked_up(_all_values(dtype, precision), stored)


@cache
def _all_values(dtype: DType, precision: np.dtype[Any] = FLOAT64.numpy) -> Array:
    return from_bits(np.arange(1 << 8 * dtype.itemsize), dtype).astype(precision)


def _looked_up(table: Array, stored: Array) -> Array:
    return table.take(bits_of(stored), mode="wrap")


def in_precision(x: Array | None, precision: Any) -> Array | None:
    return x if x is None or x.dtype.kind != "f" else x.astype(precision, copy=False)
