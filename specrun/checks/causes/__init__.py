"""Naming the likely cause of a failed `accurate` check.

Each cause is a mistake from which a result can be predicted. It is named only if that prediction reproduces what the
backend gave (`Evidence.is_reproduced_by`). To add one, write a function that yields its predictions and list it below.
"""

import numpy as np

from specrun.checks.causes import arithmetic, logic, sums
from specrun.checks.causes.evidence import Evidence
from specrun.checks.trial import Trial
from specrun.numerics.formats import Array
from specrun.numerics.modes import Rules

_MISTAKES = (
    arithmetic.lost_nan,
    arithmetic.flushed_subnormals,
    logic.input_returned,
    logic.one_value,
    arithmetic.wrong_rounding,
    arithmetic.overflow,
    logic.unwritten,
    logic.repeated,
    sums.dropped_terms,
    logic.constant_factor,
    arithmetic.narrowed_operands,
    logic.dropped_operand,
    sums.narrow_partial_sums,
)
"""Where two reproduce a result, the earlier says more about it."""


def likely_cause(trial: Trial, output: str, wrong: Array, rules: Rules) -> str | None:
    """The first mistake that reproduces the result, if any does. It never raises: a verdict does not depend on it."""
    try:
        return find_cause(trial, output, wrong, rules)
    except Exception:
        return None


def find_cause(trial: Trial, output: str, wrong: Array, rules: Rules) -> str | None:
    """As `likely_cause`, but for errors, such as an op that cannot take the operands which a mistake gives it."""
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        evidence = Evidence(trial, output, wrong, rules)
        predictions = (prediction for mistake in _MISTAKES for prediction in mistake(evidence))
        return next((x.cause for x in predictions if evidence.is_reproduced_by(x)), None)
