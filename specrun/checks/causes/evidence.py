"""A sample of a wrong result, and the test of whether a mistake reproduces it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from specrun.checks.trial import Trial
from specrun.numerics.convert import representable, widen
from specrun.numerics.formats import FLOAT64, Array, dtype_of
from specrun.numerics.modes import NARROWED_FORMATS, Rules
from specrun.numerics.rounding import spacing
from specrun.program import oracle
from specrun.program.derivation import meaning
from specrun.program.graph import Step

_SAMPLE = 1024
"""This many wrong elements are looked at, and as many again from all over the result."""
_GAIN = 4
"""How many times nearer to the result than the exact value is a prediction must be."""
_GAIN_OF_A_SEARCH, _FEW = 64, 8
"""One of many predictions can come near a few elements by chance, so it must come much nearer."""
_SHARE_IMPROVED, _SHARE_CLOSE = 0.8, 0.95
"""Not all, since a kernel's own rounding errors hide a mistake where its effect is small."""
_SUMMING_ERROR, _FLOAT64_SUMMING_ERROR = 2.0**-14, 2.0**-43
"""The relative error of about a million terms that are added one by one: their root, times the unit roundoff."""
_WORK = 1 << 24
"""The elements that the oracle may compute for each kind of mistake: about a tenth of a second."""
_MOST_RUNS = 24

type Change = Callable[[Step, list[Any]], Sequence[Array] | None]
"""Gives a step's results from its operands as a mistake would, or None for the exact ones."""


class Prediction(NamedTuple):
    """What a mistake would give."""

    cause: str
    values: Array
    """Wide, at the first so many of `Evidence.places`. If they are fewer than all, the mistake may be a local one."""
    is_searched: bool = False
    """It is one of many that are tried, or has a parameter that was fitted to the result."""
    is_bitwise: bool = False
    """It must give the very bits of the result."""


class Evidence:
    """`got`, `exact` and `radius` hold the elements at the flat `places`, of which the first `count` are wrong."""

    def __init__(self, trial: Trial, output: str, wrong: Array, rules: Rules) -> None:
        self.trial, self.output, self.rules = trial, output, rules
        self.program, self.stored, self.wrong = trial.call.program, trial.outputs[output], wrong
        self.dtype, self.shape = dtype_of(self.stored), self.stored.shape
        self.found: dict[str, Any] = {}
        """What one mistake has worked out, for the others."""
        chosen = np.flatnonzero(wrong)
        # In no order, so that the first few are a fair sample too.
        chosen = np.random.default_rng(0).permutation(chosen[_spread(chosen.size)])
        self.count, self.places = chosen.size, np.concatenate([chosen, np.setdiff1d(_spread(wrong.size), chosen)])
        estimate = trial.estimate(output, rules)
        self.whole_exact = np.broadcast_to(estimate.value, self.shape)
        sampled = estimate.moved(self.sample)
        self.got, self.exact, self.radius = widen(self.sample(self.stored)), sampled.value, sampled.radius()

    def sample(self, whole: Array) -> Array:
        return np.asarray(np.broadcast_to(whole, self.shape).flat[self.places])

    def is_reproduced_by(self, prediction: Prediction) -> bool:
        """Most wrong elements are far nearer to the prediction than to the exact value, and nearly all are close."""
        size = prediction.values.size
        got, predicted = self.got[:size], self._rounded(prediction.values)
        miss, error = _distance(got, predicted), _distance(got, self._rounded(self.exact[:size]))
        differs = np.flatnonzero(error[: self.count] > 0)
        improved = np.isfinite(miss) & (miss * _GAIN <= error)
        if prediction.is_searched and np.unique(got[differs]).size < _FEW:
            # Even the same bits prove little where the error is only a few steps of the dtype.
            blur = spacing(np.abs(got), self.dtype.format) / 4 if self.dtype.inexact else 0.0
            improved &= np.fmax(miss, blur) * _GAIN_OF_A_SEARCH <= error
        close = miss == 0 if prediction.is_bitwise else (miss == 0) | (miss <= self.tolerance(predicted))
        return bool(
            differs.size
            and improved[differs].mean() >= _SHARE_IMPROVED
            and min(close[: self.count].mean(), close.mean()) >= _SHARE_CLOSE
        )

    def _rounded(self, values: Array) -> Array:
        return representable(values.astype(self.dtype.wide, copy=False), self.dtype)

    def tolerance(self, predicted: Array) -> Array:
        """How far a kernel that is right in all else may be from a prediction, at the first so many places."""
        if not self.dtype.inexact:
            return np.zeros(predicted.size)
        size = np.where(np.isfinite(predicted), np.abs(predicted), 0.0)
        exact_size = np.where(np.isfinite(self.exact), np.abs(self.exact), 0.0)[: size.size]
        # The interval is too wide to tell much in a long program, and is the exact value's, not the prediction's.
        usual = self._relative_noise * (size + size.mean())
        admitted = self.radius[: size.size] * max(1.0, size.mean() / (exact_size.mean() or math.inf))
        return np.asarray(np.fmin(usual, admitted) + spacing(size, self.dtype.format))

    @cached_property
    def _relative_noise(self) -> float:
        """Each step adds an independent rounding error of the coarsest format."""
        formats = [x.dtype.format for step in self.steps for x in step.result_types if x.dtype.inexact]
        formats += filter(None, [self.dtype.format, NARROWED_FORMATS.get(self.rules.precision)])
        summing = _FLOAT64_SUMMING_ERROR if self.dtype.real is FLOAT64 else _SUMMING_ERROR
        return max(2 * math.sqrt(len(self.steps)) * max(form.unit_roundoff for form in formats), summing)

    @cached_property
    def relative_error(self) -> float:
        """Of the result as a whole; NaN or infinite if that is not finite."""
        return float(np.linalg.norm(_distance(self.got, self.exact)) / np.linalg.norm(self.exact))

    @cached_property
    def steps(self) -> list[Step]:
        """In the order in which the oracle takes them, with definitions and gradients spelt out."""

        def spelt_out(steps: Sequence[Step]) -> Iterator[Step]:
            for step in steps:
                yield from (step,) if (inner := meaning(step)) is None else spelt_out(inner.steps)

        return list(spelt_out(self.program.steps))

    @cached_property
    def affordable_runs(self) -> int:
        """How often each kind of mistake may run the whole program. A large one runs just once."""
        work = sum(x.size for step in self.steps for x in (*step.operand_types, *step.result_types) if x)
        return min(max(_WORK // max(8 * work, 1), 1), _MOST_RUNS)

    def run(self, change: Change) -> Array:
        """The sampled output of the program with some steps changed. `change` sees `steps` in their order."""
        rules = replace(self.rules, precise=False)

        def apply(step: Step, operands: list[Any]) -> Sequence[Array]:
            if (inner := meaning(step)) is not None:
                return inner.walk(operands, apply)
            return change(step, operands) or oracle.step_values(step, operands, rules)

        outputs = self.program.walk([x.wide for x in self.trial.call.inputs], apply)
        return self.sample(outputs[self.program.output_names.index(self.output)])

    def values_of(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        return oracle.step_values(step, operands, replace(self.rules, precise=False))


def _spread(size: int) -> Array:
    """Positions from all over a range, in no rhythm that rows or tiles could share."""
    if size <= _SAMPLE:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, _SAMPLE, replace=False))


def _distance(a: Array, b: Array) -> Array:
    """0 between equal infinities, and between NaNs; infinite between anything else that is not finite."""
    gap = np.abs(a * 1.0 - b * 1.0)
    is_same = (a == b) | np.isnan(a) & np.isnan(b)
    return np.asarray(np.where(is_same, 0.0, np.where(np.isnan(gap), np.inf, gap)))
