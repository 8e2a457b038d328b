"""A program as it reads under the conventions that a backend declares: dropping NaN, and saturating integers."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from specrun.numerics.formats import FLOAT64
from specrun.numerics.traits import Traits
from specrun.ops.symbol import Symbol, ops
from specrun.program.builder import Builder, rewritten
from specrun.program.derivation import meaning
from specrun.program.graph import Program, Step

type _Convention = Callable[[Step, list[Any]], Symbol | None]
"""Writes one step as it reads under the convention. None if the step is not affected."""

_LOSERS = {"max": -math.inf, "argmax": -math.inf, "min": math.inf, "argmin": math.inf}
"""The value that never wins a search."""
_WRAPPING = frozenset({"add", "subtract", "multiply", "negative", "abs", "square", "sum", "prod", "cumsum", "matmul"})


def readings(program: Program, traits: Traits) -> Sequence[Program]:
    """The other programs that a backend with these traits may compute in place of this one."""
    if not (traits.drops_nan or traits.saturates_integers) or program.rejection:
        return ()
    return _readings(program, traits.drops_nan, traits.saturates_integers)


@lru_cache(maxsize=64)
def _readings(program: Program, drops_nan: bool, saturates_integers: bool) -> Sequence[Program]:
    found = [program]
    if drops_nan:
        # A search among nothing but NaNs gives NaN, or the infinity from which it started.
        found += [_under(program, partial(_dropping_nan, from_infinity=start)) for start in (False, True)]
    if saturates_integers:
        found += [_under(other, _saturating) for other in found]
    return tuple(dict.fromkeys(found))[1:]


def _under(program: Program, convention: _Convention) -> Program:
    """The same object if the convention affects no step."""
    changed = False

    def apply(builder: Builder, step: Step, operands: list[Any]) -> Sequence[Symbol]:
        nonlocal changed
        inner = step.body or meaning(step)
        if inner is None:
            if (result := convention(step, operands)) is not None:
                changed = True
                return [result]
        elif (other := _under(inner, convention)) is not inner:
            changed = True
            if step.body is None:
                return other.walk(operands, builder.replay)
            step = step._replace(body=other)
        return builder.replay(step, operands)

    other = rewritten(program, apply)
    return other if changed else program


def _dropping_nan(step: Step, operands: list[Any], *, from_infinity: bool) -> Symbol | None:
    if not operands or step.operand_types[0].dtype.kind != "float":
        return None
    x, attributes = operands[0], dict(step.attributes)
    match step.op:
        case "maximum" | "minimum":
            return _extreme_number(step.op, *operands)
        case "relu":
            return ops.relu(ops.where(ops.isnan(x), 0, x))
        case "clip":
            x = x if operands[1] is None else _extreme_number("maximum", x, operands[1])
            return x if operands[2] is None else _extreme_number("minimum", x, operands[2])
        case "max" | "min" | "argmax" | "argmin":
            found: Symbol = x.emit(step.op, ops.where(ops.isnan(x), _LOSERS[step.op], x), **attributes)
            if from_infinity or step.op.startswith("arg"):
                return found
            return ops.where(ops.all(ops.isnan(x), **attributes), math.nan, found)
    return None


def _extreme_number(op: str, x: Symbol, y: Symbol) -> Symbol:
    result: Symbol = x.emit(op, ops.where(ops.isnan(x), y, x), ops.where(ops.isnan(y), x, y))
    return result


def _saturating(step: Step, operands: list[Any]) -> Symbol | None:
    dtype, attributes = step.result_types[0].dtype, dict(step.attributes)
    if dtype.kind != "int" or not operands or step.operand_types[0].dtype.kind != "int":
        return None
    x = operands[0]
    if step.op == "cast":
        return ops.cast(x, dtype, "saturate")
    if step.op not in _WRAPPING:
        return None
    wrapped: Symbol = x.emit(step.op, *operands, **attributes)
    attributes.pop("out_dtype", None)
    real: Symbol = x.emit(step.op, *(y and ops.cast(y, FLOAT64) for y in operands), **attributes)
    # Wrapping moves a result by a multiple of 2^bits, which is far more than float64 rounds one that is in range.
    has_wrapped = ops.abs(real - ops.cast(wrapped, FLOAT64)) > 2.0 ** (dtype.bits - 1)
    least, most = dtype.limits
    return ops.where(has_wrapped, ops.where(real > 0, most, ops.minimum(wrapped, least)), wrapped)
