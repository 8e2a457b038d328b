"""What one output is held to: an interval for each element and, where witnesses have run, their statistics."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from specrun.checks.fingerprint import narrowing_found
from specrun.checks.measurement import Measurement, is_quantity, measure
from specrun.checks.mistakes import Mistake, mistakes
from specrun.checks.sharpness import TOO_BLUNT, interval_detects
from specrun.checks.statistics import Objection, Statistics, gain_detected
from specrun.checks.trial import Trial
from specrun.numerics.choices import Choices
from specrun.numerics.convert import narrow, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import spacing
from specrun.numerics.witnesses import Panel
from specrun.program.oracle import plain_run
from specrun.program.panels import ROUGH, panels_for
from specrun.program.parts import witness_cost
from specrun.program.quick import float32_will_do
from specrun.program.witnessing import Witnessed, needs_witnesses

_GROSS = 4.0
"""A result so many times over a small panel's limit is first put to a third of the thorough panel. That has wider
limits, for its fewer samples, and fails only a result that is still twice over them."""
_WORTH_A_STAGE = 1 << 15
_WORTH_A_ROUGH_PANEL, _LEAST_POOLED = 1 << 22, 1 << 12
"""The cost of a program, and the elements of an output that make up for having few witnesses."""
_LEAST_STEPS, _LEAST_ROUGH_ULPS = 4, 0.7


class Standard:
    """Without a panel, the worst-case intervals alone."""

    def __init__(
        self, trial: Trial, output: str, rules: Rules, panel: Panel | None = None, made: Sequence[Mistake] = ()
    ) -> None:
        self.mistakes = made
        self._trial, self._output, self._rules, self._panel = trial, output, rules, panel
        self.can_fail = panel is None or panel.thorough
        """Otherwise it is stricter than it may be, and can only pass a result."""
        self.statistics: Statistics | None = None
        if panel is None:
            self.estimate: Estimate = trial.estimate(output, rules)
            return
        self.estimate, stack = trial.witnessed(output, rules, panel)
        is_open = len(stack) > 1 and stack.size > 0 and self.estimate.test != "exact"
        if is_quantity(self.estimate.dtype) and is_open and not isinstance(self.estimate, Choices):
            stored = Witnessed(self.estimate, _as_stored(stack, self.estimate, panel))
            self.statistics = Statistics(stored, panel, trial.place)

    def hold(self, got: Array) -> tuple[Measurement, Objection]:
        """A stored result's measurement, and the test that it comes nearest to failing or fails worst."""
        found, test = measure(got, self.estimate), self.estimate.test
        if found.outside is not None:
            admits = "the witnesses' scatter admits" if test == "statistical" else f"the {test} rule admits"
            margin = max(found.margin, np.nextafter(1, 2))
            return found, Objection(margin, test, f"are outside what {admits}", found.outside)
        objection = Objection(min(found.margin, 1.0), test)
        if self.statistics is None:
            return found, objection
        wide = widen(got)
        objection = self.statistics.objection(wide, self.mistakes)
        if objection.wrong is None:
            objection = narrowing_found(self._trial, self._output, self._rules, wide, self.statistics) or objection
        return found, objection

    def undecided(self, found: Measurement) -> float:
        """The share of elements that are not really judged. Witnesses judge wide ones too, in the mass."""
        return (found.undecided if self.statistics is None else found.unbounded) / max(self.estimate.value.size, 1)

    def is_sharp(self, found: Measurement) -> bool:
        """Whether it is far from passing anything that would make the case inconclusive."""
        return self.detects < TOO_BLUNT / 2 and self.undecided(found) <= 0.5

    def passes(self, wide: Array) -> bool:
        """Whether these values would pass, once they are stored."""
        return self.hold(narrow(wide, self.estimate.dtype))[1].wrong is None

    def fails_the_control(self) -> bool:
        """Whether witnesses would fail a run that is known to be correct. Their failures then prove nothing."""
        if self._panel is None:
            return False
        call = self._trial.call
        outputs = plain_run(call.program, [x.wide for x in call.inputs], self._rules)
        control = outputs[call.program.output_names.index(self._output)]
        # The rules may ask for what the plain run does not do, such as flushing.
        return not self.passes(control) and Standard(self._trial, self._output, self._rules).passes(control)

    @cached_property
    def detects(self) -> float:
        """The smallest uniform relative error that would fail, or infinity."""
        by_intervals = interval_detects(self.estimate, is_rough=not self.can_fail)
        by_gain = math.inf if self.statistics is None else gain_detected([self.statistics])
        return min(by_intervals, by_gain) if by_gain < 1 else by_intervals


def deciding(trial: Trial, output: str, rules: Rules) -> tuple[Standard, Measurement, Objection]:
    """The cheapest standard that settles the trial's output, and what it finds."""
    program, got = trial.call.program, trial.outputs[output]
    if not needs_witnesses(program):
        worst_case = Standard(trial, output, rules)
        return worst_case, *worst_case.hold(got)
    if _is_worth_a_rough_panel(trial, output, rules):
        standard = Standard(trial, output, rules, ROUGH)
        found, objection = standard.hold(got)
        if objection.wrong is None and standard.is_sharp(found) and _is_noisy(standard):
            standard.mistakes = mistakes(trial, output, rules, in_float32=True)
            if (objection := standard.hold(got)[1]).wrong is None:
                return standard, found, objection
    small, thorough = panels_for(program, trial.among)
    made = mistakes(trial, output, rules)
    standard = Standard(trial, output, rules, small, made)
    found, objection = standard.hold(got)
    if standard.is_sharp(found) if objection.wrong is None else trial.is_tentative:
        return standard, found, objection
    is_gross = objection.margin > _GROSS and witness_cost(program) > _WORTH_A_STAGE
    if found.outside is not None:
        standard = Standard(trial, output, rules)
        found, objection = standard.hold(got)
        if objection.wrong is not None:
            return standard, found, objection
    if is_gross:
        standard = Standard(trial, output, rules, replace(thorough, plain=6, dithered=14), made)
        found, objection = standard.hold(got)
        if objection.margin > _GROSS / 2:
            return standard, found, objection
    standard = Standard(trial, output, rules, thorough, made)
    return standard, *standard.hold(got)


def _is_worth_a_rough_panel(trial: Trial, output: str, rules: Rules) -> bool:
    program = trial.call.program
    if program.type_of(output).size < _LEAST_POOLED or len(list(program.all_steps())) < _LEAST_STEPS:
        return False
    return witness_cost(program) >= _WORTH_A_ROUGH_PANEL and float32_will_do(program, output, rules)


def _is_noisy(standard: Standard) -> bool:
    """After only a few roundings, the worst-case interval is far tighter than any number of deviations."""
    if (statistics := standard.statistics) is None:
        return False
    ulps = statistics.sigma / spacing(statistics.value, standard.estimate.dtype.format)
    return bool(np.median(ulps) >= _LEAST_ROUGH_ULPS)


def final_estimate(trial: Trial, output: str, rules: Rules) -> Estimate:
    """The narrowest interval that a result can fail."""
    program = trial.call.program
    if not needs_witnesses(program):
        return trial.estimate(output, rules)
    return trial.witnessed(output, rules, panels_for(program)[1]).estimate


def _as_stored(stack: Array, estimate: Estimate, panel: Panel) -> Array:
    """In place. A plain witness may keep any intermediate wide, but not its output."""
    if estimate.dtype.inexact:
        plain = stack[1 : 1 + panel.plain]
        np.copyto(plain, widen(narrow(plain, estimate.dtype)), where=np.isfinite(plain))
    return stack
