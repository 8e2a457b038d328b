"""The fingerprint test: does a result's error follow the error that operands narrowed to 10 bits would give?

Such errors average out over a long sum, and can hide below those that an accumulator may make. Their pattern cannot.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from specrun.checks.statistics import Objection, Statistics
from specrun.checks.trial import Trial
from specrun.numerics.formats import FLOAT32, TF32, Array
from specrun.numerics.modes import Rules
from specrun.ops import OPS
from specrun.program.derivation import meaning
from specrun.program.graph import Program, Step
from specrun.program.oracle import plain_run

_LEAST_SLOPE = 0.5
"""The result is then nearer to the mistake than to the exact value."""
_LEAST_T = 8.0
_LEAST_ELEMENTS = 32


def narrowing_found(trial: Trial, output: str, rules: Rules, got: Array, statistics: Statistics) -> Objection | None:
    """For a wide result."""
    program = trial.call.program
    if got.size < _LEAST_ELEMENTS or program.type_of(output).dtype is not FLOAT32:
        return None
    steps = _float32_products(program)
    if not steps or any((kind := OPS[step.op].product) and rules.operand_format(kind) for step in steps):
        return None
    z, signal = statistics.z_of(got).reshape(1, -1), statistics.signal.reshape(-1)
    terms = max(
        math.sqrt(s.operand_types[0].size * s.operand_types[1].size / max(s.result_types[0].size, 1)) for s in steps
    )
    # Narrowing to 10 bits leaves at least 2⁻¹²·|S|/√K; a far smaller error is not worth more products.
    if np.linalg.norm(z) < 2.0**-15 * np.linalg.norm(signal) / math.sqrt(terms + 1):
        return None
    witnesses = statistics.witnesses[statistics.panel.plain :].reshape(statistics.panel.dithered, -1)
    for change in _changes_by_narrowing(trial, output, rules):
        narrowed = statistics.value + change.reshape(-1)
        # What underflows is lost with or without narrowing.
        mistake = statistics.z_of(narrowed).reshape(-1) * (np.abs(statistics.value) >= FLOAT32.format.smallest_normal)
        (slope,), (t,) = _regress(z, mistake, signal)
        if not (slope > _LEAST_SLOPE and t > _LEAST_T):
            continue
        # Outputs that repeat each other are not independent samples, and make t as much larger for the witnesses.
        spread = math.sqrt(np.mean(_regress(witnesses, mistake, signal)[1] ** 2))
        if t > statistics.panel.sigmas(1) * spread:
            words = f"follow the error that operands narrowed to 10 bits give (slope {slope:.2f}, t = {t:.3g})"
            return Objection(float(slope) / _LEAST_SLOPE, "fingerprint", words, (z[0] * mistake > 0).reshape(got.shape))
    return None


def _changes_by_narrowing(trial: Trial, output: str, rules: Rules) -> Iterator[Array]:
    """By rounding, and by truncating. They are taken between plain runs, since a correct one may lose the same bits:
    an operand may have been computed in 16 bits, or have underflowed."""
    program, inputs = trial.call.program, [x.wide for x in trial.call.inputs]
    position = program.output_names.index(output)
    plain = plain_run(program, inputs, rules.imprecise)[position]
    for truncates in (False, True):
        narrowing = replace(rules, precise=False, narrowing=TF32, narrowing_truncates=truncates)
        yield plain_run(program, inputs, narrowing)[position] - plain


def _float32_products(program: Program) -> list[Step]:
    found = []
    for step in program.steps:
        if (inner := meaning(step)) is not None:
            found += _float32_products(inner)
        elif OPS[step.op].product and step.operand_types[0].dtype is FLOAT32:
            found.append(step)
    return found


def _regress(errors: Array, predicted: Array, value: Array) -> tuple[Array, Array]:
    """Each row's slope and its t. A truncating accumulator errs in step with the value, so that part is taken out."""
    direction = value / np.linalg.norm(value)
    errors, predicted = (
        errors - np.outer(errors @ direction, direction),
        predicted - direction * (predicted @ direction),
    )
    power = predicted @ predicted
    slopes = errors @ predicted / power
    residuals = np.square(errors - np.outer(slopes, predicted)).sum(1)
    return slopes, slopes * np.sqrt(power * (predicted.size - 2) / residuals)
