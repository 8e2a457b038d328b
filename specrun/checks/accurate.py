"""`accurate`: the result lies within the error that a correct implementation can have on these inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from specrun.checks.base import Arguments, Check, Subject, TensorWriter
from specrun.checks.by_parts import ByParts, Judged, is_large
from specrun.checks.causes import likely_cause
from specrun.checks.error_statistics import ErrorStatistics, measure_stretch, with_statistics
from specrun.checks.measurement import UNDECIDED, Measurement, admitted
from specrun.checks.mismatches import Index, mismatch
from specrun.checks.scripting import Failure
from specrun.checks.sharpness import MISJUDGED, blind_spot, loss_of_precision, remark
from specrun.checks.standard import Standard, deciding, final_estimate
from specrun.checks.statistics import Objection
from specrun.checks.streaming import Streaming, Stretch
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.convert import show_value, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import DTYPES, FLOAT64, Array, FloatFormat, ieee_format
from specrun.numerics.modes import Rules


@dataclass(frozen=True)
class Accurate(Check):
    key = "accurate"
    uses_oracle = runs_witnesses = True
    streaming, findings = Streaming.BY_MEASURE, ErrorStatistics
    ulp: float | None = None
    accumulator: FloatFormat | None = None
    wide_intermediates: bool = False
    subnormals: Any = None
    algorithm: str | None = None

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject | None = None) -> Self:
        keys = "ulp", "accumulator", "intermediates", "subnormals", "algorithm"
        ulp, accumulator, intermediates, subnormals, algorithm = map(arguments.get, keys)
        if intermediates and intermediates.dtype().name != "float32":
            intermediates.fail("intermediates can only be float32")
        return cls(
            ulp.tolerance() if ulp else None,
            _read_accumulator(accumulator) if accumulator else None,
            intermediates is not None,
            subnormals.choice(("keep", "flush", "either"), "rule for subnormals") if subnormals else None,
            algorithm.choice(("direct", "transform", "pairwise"), "algorithm") if algorithm else None,
        )

    def to_spec(self, write_tensor: TensorWriter) -> Any:
        return {
            "ulp": self.ulp,
            "accumulator": self.accumulator and _write_accumulator(self.accumulator),
            "intermediates": "float32" if self.wide_intermediates else None,
            "subnormals": self.subnormals,
            "algorithm": self.algorithm,
        }

    def to_assertion(self, failure: Failure) -> list[str]:
        estimate, index = final_estimate(failure.trial, failure.output, self.rules(failure.trial)), failure.index
        want, allowed = estimate.value[index], np.broadcast_to(estimate.radius(), estimate.value.shape)[index]
        return failure.asserting(*failure.nearness(want, allowed))

    def without_choice_of_flushing(self) -> Iterator[Self]:
        return (replace(self, subnormals=rule) for rule in ("flush", "keep") if self.subnormals is None)

    def rules(self, trial: Trial) -> Rules:
        program = trial.call.program
        # Below float64, the oracle's own error vanishes in any budget but that of correct rounding.
        precise = (self.ulp is not None and self.ulp < 1) or any(
            dtype.real is FLOAT64 for step in program.all_steps() for dtype, _ in step.result_types
        )
        options = self.ulp, self.accumulator, self.wide_intermediates, self.subnormals
        transforms = None if self.algorithm is None else self.algorithm == "transform"
        pairwise = self.algorithm == "pairwise"
        return Rules(trial.traits, trial.call.mode.precision, *options, transforms, pairwise=pairwise, precise=precise)

    def measure(self, stretch: Stretch, output: str) -> Sequence[ErrorStatistics]:
        return measure_stretch(stretch, output, self.rules, self._outside_intervals)

    def _outside_intervals(self, trial: Trial, output: str) -> Verdict:
        """The failure of a trial in which some element is known to lie outside its interval."""
        rules = self.rules(trial)
        estimate = trial.estimate(output, rules)
        wrong = ~admitted(widen(trial.outputs[output]), estimate)
        headline, cause = f"are outside what the {estimate.test} rule admits", likely_cause(trial, output, wrong, rules)
        return mismatch(
            trial, output, wrong, estimate.value, headline, note=lambda i: _admitted(estimate, i), cause=cause
        )

    def judge(self, trial: Trial, output: str) -> Verdict:
        rules = self.rules(trial)
        if trial.swept is None and is_large(trial.call.program, output, rules):
            return ByParts(trial, output, rules, lambda part: self.judge_whole(part, output, rules)).verdict()
        return with_statistics(self.judge_whole(trial, output, rules).verdict, trial, output, rules)

    def judge_whole(self, trial: Trial, output: str, rules: Rules) -> Judged:
        """By the full method, however large the output is."""
        standard, found, objection = deciding(trial, output, rules)
        return Judged(self._verdict(trial, output, rules, standard, found, objection), standard.statistics)

    def _verdict(
        self, trial: Trial, output: str, rules: Rules, standard: Standard, found: Measurement, objection: Objection
    ) -> Verdict:
        got = trial.outputs[output]
        estimate, undecided = standard.estimate, standard.undecided(found)
        details: dict[str, Any] = {"test": objection.test, "margin": objection.margin, "undecided": undecided}
        if objection.wrong is not None and trial.is_tentative:
            return Verdict("failed")
        if objection.wrong is not None and standard.fails_the_control():
            return Verdict("inconclusive", MISJUDGED, details=details)
        if objection.wrong is not None:
            cause, note = likely_cause(trial, output, objection.wrong, rules), partial(_admitted, estimate)
            details["severity"] = None if standard.statistics is None else _shares_used(got, estimate)
            return mismatch(
                trial, output, objection.wrong, estimate.value, objection.headline, note=note, cause=cause, **details
            )
        if undecided > 0.5:
            return Verdict("inconclusive", f"{UNDECIDED}: {loss_of_precision(trial, rules)}", details=details)
        if not standard.is_sharp(found) and (passing := blind_spot(estimate, rules, standard.passes)):
            return Verdict(
                "inconclusive", f"{passing} would pass too: {loss_of_precision(trial, rules)}", details=details
            )
        detects = standard.detects if math.isfinite(standard.detects) else None
        return Verdict("passed", remark(estimate, trial), got.size, 0, found.max_ulp, details, detects)


def _shares_used(got: Array, estimate: Estimate) -> Array:
    """After a sum, the elements that are most ULPs off are merely those nearest to zero."""
    return np.asarray(np.nan_to_num(np.abs(widen(got) - estimate.value) / estimate.radius(), nan=np.inf))


def _admitted(estimate: Estimate, index: Index) -> str:
    low, high = estimate.low[index], estimate.high[index]
    span = "only NaN" if np.isnan(low) else show_value(low) if low == high else f"{low:.10g} to {high:.10g}"
    return f"the exact value is {show_value(estimate.value[index])}; admitted: {span}"


def _read_accumulator(arguments: Arguments) -> FloatFormat:
    if arguments.is_mapping:
        bits = arguments["mantissa_bits"].integer(1)
        return ieee_format(8 if bits <= 23 else 11, bits) if bits <= 52 else arguments.fail("at most 52 bits are kept")
    dtype = arguments.dtype()
    return dtype.format if dtype.kind == "float" else arguments.fail(f"an accumulator is a float, not {dtype}")


def _write_accumulator(form: FloatFormat) -> str | dict[str, int]:
    names = (name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.format == form)
    return next(names, None) or {"mantissa_bits": form.mantissa_bits}
