"""Naming the likely cause of a failed `accurate` check, by finding the mistake that explains the result."""

from dataclasses import replace

import numpy as np

from specrun.checks.fingerprint import narrowings
from specrun.checks.measurement import admitted, measure
from specrun.checks.trial import Trial
from specrun.numerics.convert import representable, widen
from specrun.numerics.formats import FLOAT32, Array, DType, dtype_of
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import round_away_to, spacing, truncate_to


def likely_cause(trial: Trial, output: str, wrong: Array, rules: Rules) -> str | None:
    got, dtype = widen(trial.outputs[output]), dtype_of(trial.outputs[output])
    if dtype.kind != "float":
        return _tail(wrong)
    exact = trial.reference(output, replace(rules, smooth=True))
    if admitted(got, trial.estimate(output, replace(rules, subnormals="either")))[wrong].all() and not (
        admitted(got, trial.estimate(output, rules))[wrong].any()
    ):
        return "subnormals flushed to zero"
    return (
        _special_values(got[wrong], exact[wrong])
        or _rounding(got, exact, wrong, dtype)
        or _narrowed_operands(trial, output, got, exact, rules)
        or _tail(wrong)
        or _narrow_accumulator(trial, output, dtype, rules)
    )


def _special_values(got: Array, exact: Array) -> str | None:
    if np.isnan(exact).all():
        return "a NaN was lost"
    return "an intermediate overflowed" if np.isfinite(exact).all() and not np.isfinite(got).any() else None


def _rounding(got: Array, exact: Array, wrong: Array, dtype: DType) -> str | None:
    form = dtype.format
    if dtype.bits < 32 and (got == representable(representable(exact, FLOAT32), dtype))[wrong].all():
        return "double rounding, through float32"
    toward_zero = truncate_to(exact, form)
    is_tie = np.abs(exact - toward_zero) == spacing(exact, form) / 2
    if is_tie[wrong].all() and (got == round_away_to(exact, form))[wrong].all():
        return "ties rounded away from zero, not to even"
    finite = np.isfinite(got) & np.isfinite(exact)
    if np.mean((got == toward_zero)[wrong]) > 0.9 and np.mean((got == toward_zero)[finite]) > 0.9:
        return "a truncated result: it is rounded toward zero, not to nearest"
    return None


def _narrowed_operands(trial: Trial, output: str, got: Array, exact: Array, rules: Rules) -> str | None:
    def gap(value: Array) -> float:
        return float(np.linalg.norm(np.nan_to_num(got - value, posinf=0.0, neginf=0.0)))

    gaps = {cause: gap(value) for cause, value in narrowings(trial, output, rules, every=True)}
    best = min(gaps, key=gaps.__getitem__, default=None)
    return best if best is not None and gaps[best] < gap(exact) / 4 else None


def _tail(wrong: Array) -> str | None:
    views = [
        *((f"of axis {axis}", np.moveaxis(wrong, axis, 0)) for axis in range(wrong.ndim)),
        ("in all", wrong.ravel()),
    ]
    for name, view in views:
        first = int(np.argmax(view.reshape(len(view), -1).any(1)))
        if len(view) - first <= len(view) // 4 and view[first:].mean() > 0.5:
            return f"only the tail is wrong: the last {len(view) - first} of the {len(view)} positions {name}"
    return None


def _narrow_accumulator(trial: Trial, output: str, dtype: DType, rules: Rules) -> str | None:
    if dtype.bits >= 32 or rules.accumulator is not None:
        return None
    found = measure(trial.outputs[output], trial.estimate(output, replace(rules, accumulator=dtype.format)))
    sums = trial.estimate(output, rules).test in ("exact", "worst case")
    return f"partial sums kept in {dtype}" if sums and found.outside is None and found.most_sigmas <= 1 else None
