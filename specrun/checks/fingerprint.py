"""The fingerprint test: does a result's error follow the error that narrowed operands would give?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from specrun.checks.trial import Trial
from specrun.numerics.convert import widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import BFLOAT16, FLOAT32, TF32, Array
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.program.graph import Program, Step

LEAST_SLOPE, LEAST_T = 0.5, 8.0
_LEAST_ELEMENTS = 32


class Fingerprint(NamedTuple):
    cause: str
    slope: float
    t: float
    closer: Array
    """Where the result is nearer to the narrowed value than to the exact one."""

    @property
    def headline(self) -> str:
        return f"follow the error that narrowed operands give (slope {self.slope:.2f}, t = {self.t:.3g})"


def products_in(program: Program) -> list[Step]:
    return [s for s in program.all_steps() if s.body is None and OPS[s.op].family in ("product", "convolution")]


def narrowings(trial: Trial, output: str, rules: Rules, *, every: bool) -> Iterator[tuple[str, Array]]:
    """The output with operands narrowed in every usual way, or only to 10 bits, which is the hardest to see."""
    dtypes = {step.operand_types[0].dtype.real.name for step in products_in(trial.call.program)}
    wide = tuple(name for name in ("float32", "float64") if name in dtypes)
    formats = [TF32, BFLOAT16.format, *[FLOAT32.format] * ("float64" in wide)] if every else [TF32]
    for form in formats if wide else ():
        for truncates in (False, True):
            changed = replace(rules, precise=False, narrowing=form, narrowed_dtypes=wide, narrowing_truncates=truncates)
            how = "by truncation" if truncates else "as TF32 does" if form is TF32 else "by rounding"
            yield f"operands narrowed to {form.mantissa_bits} bits, {how}", trial.reference(output, changed)


def narrowing_found(trial: Trial, output: str, estimate: Estimate, rules: Rules) -> Fingerprint | None:
    """Rounding errors of narrowed operands average out over a long sum, and can hide below σ. Their pattern cannot."""
    steps = [step for step in products_in(trial.call.program) if step.operand_types[0].dtype is FLOAT32]
    got, value = trial.outputs[output], estimate.value
    if not steps or estimate.origin != "random" or got.size < _LEAST_ELEMENTS or estimate.dtype is not FLOAT32:
        return None
    if any(rules.operand_format(OPS[step.op].family) for step in steps):
        return None
    error = widen(got) - value
    terms = max(
        math.sqrt(s.operand_types[0].size * s.operand_types[1].size / max(s.result_types[0].size, 1)) for s in steps
    )
    # Narrowing to 10 bits leaves at least 2⁻¹²·|S|/√K; a far smaller error is not worth more products.
    if not np.isfinite(error).all() or np.linalg.norm(error) < 2.0**-15 * np.linalg.norm(value) / math.sqrt(terms + 1):
        return None
    for cause, narrowed in narrowings(trial, output, rules, every=False):
        slope, t = _regress(error.ravel(), (narrowed - value).ravel(), value.ravel())
        if slope > LEAST_SLOPE and t > LEAST_T:
            return Fingerprint(cause, slope, t, error * (narrowed - value) > 0)
    return None


def _regress(error: Array, predicted: Array, value: Array) -> tuple[float, float]:
    """The slope and its t. An accumulator that truncates errs in step with the value, so that part is taken out."""
    error, predicted = (x - value * (x @ value / (value @ value)) for x in (error, predicted))
    power = predicted @ predicted
    slope = error @ predicted / power
    residual = error - slope * predicted
    return float(slope), float(slope * np.sqrt(power * (error.size - 2) / (residual @ residual)))
