"""How each narrowing cast rounds, and what it does with a value beyond its target's range."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from specrun.numerics.convert import representable
from specrun.numerics.formats import BFLOAT16, DTYPES, FLOAT16, FLOAT32, Array, DType
from specrun.probe.finding import Answer, Experiment, UndeterminedError
from specrun.probe.instrument import Instrument, Operand
from specrun.probe.roundings import around_ties, rounding_of

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_TARGETS = {
    "float64": ("float32", "bfloat16", "float16", *_FLOAT8),
    "float32": ("bfloat16", "float16", *_FLOAT8, "int32", "int8"),
    "bfloat16": ("float16", *_FLOAT8),
    "float16": ("bfloat16", *_FLOAT8),
    "int32": ("float32", "bfloat16", "float16"),
}
_CASTS = [(DTYPES[source], DTYPES[target]) for source, targets in _TARGETS.items() for target in targets]


def experiments(run: Instrument) -> Iterator[Experiment]:
    for source, target in _CASTS:
        if _precision(source) > _precision(target) or not target.inexact:
            yield Experiment("cast rounding", f"{source} to {target}", partial(_rounding, run, source, target))
    for source, target in _CASTS:
        if _range(source)[1] > 8 * _range(target)[1]:
            yield Experiment("cast overflow", f"{source} to {target}", partial(_overflow, run, source, target))


def _precision(dtype: DType) -> int:
    """The bits after the leading one."""
    return dtype.format.mantissa_bits if dtype.inexact else dtype.limits[1].bit_length() - 1


def _range(dtype: DType) -> tuple[float, float]:
    return (-dtype.format.largest, dtype.format.largest) if dtype.inexact else dtype.limits


def _cast(run: Instrument, x: Array, source: DType, target: DType) -> Array:
    return run(f"cast(x, {target})", x=Operand(x, source))


def _rounding(run: Instrument, source: DType, target: DType) -> Answer:
    # An integer is taken from the highest binade that both dtypes have.
    base = 1.0 if source.inexact else 2.0 ** int(np.log2(min(_range(source)[1], _range(target)[1])))
    if target.inexact:
        step, nudge = base * 2.0 ** -_precision(target), max(base * 2.0 ** -_precision(source), not source.inexact)
        x = base + around_ties(step, nudge)
    else:
        step = 1.0
        x = around_ties(step, 2.0 ** (2 - _precision(source)))
    x = np.concatenate([x, -x])
    got = _cast(run, x, source, target)
    if rounding := rounding_of(x, got, step):
        return rounding, rounding
    for between in (FLOAT32, FLOAT16, BFLOAT16):
        if _precision(between) < _precision(source) and (rounding := rounding_of(representable(x, between), got, step)):
            return f"twice, through {between}", f"twice: to {between} first, then {rounding}"
    raise UndeterminedError("the results fit no known way of rounding")


def _overflow(run: Instrument, source: DType, target: DType) -> Answer:
    """Values just beyond the range, and far beyond it."""
    lowest, highest = _range(target)
    sizes = representable(np.array([1.25, 2.75, 7.0]) * highest, source).astype(np.float64)
    x = np.concatenate([sizes, -sizes])
    outcomes = {"saturates": np.where(x > 0, highest, lowest)}
    if target.inexact:
        outcomes |= {"infinity": x * np.inf, "NaN": x * np.nan}
    else:
        wrapped = (np.trunc(x) - lowest) % 2.0**target.bits + lowest
        outcomes |= {"wraps": wrapped, "the lowest value": np.full_like(x, lowest)}
    got = _cast(run, x, source, target)
    for name, expected in outcomes.items():
        if np.array_equal(got, expected, equal_nan=True):
            return name, name
    raise UndeterminedError(f"{x[0]:g} becomes {got[0]:g}, and {x[-1]:g} becomes {got[-1]:g}")
