"""`accurate`: the result lies within the error that a correct implementation can have on these inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from specrun.checks.base import Arguments, Check, Subject, TensorWriter
from specrun.checks.causes import likely_cause
from specrun.checks.error_statistics import ErrorStatistics, measure_stretch, with_statistics
from specrun.checks.fingerprint import narrowing_found
from specrun.checks.measurement import UNDECIDED, Measurement, admitted, in_sigmas, measure
from specrun.checks.mismatches import Index, mismatch
from specrun.checks.scripting import Failure
from specrun.checks.streaming import Streaming, Stretch
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.convert import show_value, widen
from specrun.numerics.estimate import SIGMAS, Estimate
from specrun.numerics.formats import DTYPES, FLOAT64, FloatFormat, ieee_format
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import spacing


@dataclass(frozen=True)
class Accurate(Check):
    key = "accurate"
    streaming, findings = Streaming.BY_MEASURE, ErrorStatistics
    ulp: float | None = None
    accumulator: FloatFormat | None = None
    wide_intermediates: bool = False
    subnormals: Any = None
    transforms: bool | None = None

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
            algorithm.choice(("direct", "transform"), "algorithm") == "transform" if algorithm else None,
        )

    def to_spec(self, write_tensor: TensorWriter) -> Any:
        return {
            "ulp": self.ulp,
            "accumulator": self.accumulator and _write_accumulator(self.accumulator),
            "intermediates": "float32" if self.wide_intermediates else None,
            "subnormals": self.subnormals,
            "algorithm": {True: "transform", False: "direct", None: None}[self.transforms],
        }

    def to_assertion(self, failure: Failure) -> list[str]:
        estimate, index = failure.trial.estimate(failure.output, self.rules(failure.trial)), failure.index
        want, allowed = estimate.value[index], np.broadcast_to(estimate.radius(), estimate.value.shape)[index]
        if estimate.sigma is not None:
            sigma = np.broadcast_to(estimate.sigma, estimate.value.shape)[index]
            allowed = np.fmin(allowed, SIGMAS * sigma + spacing(np.abs(np.array([want])), failure.dtype.format)[0])
        return failure.asserting(*failure.nearness(want, allowed))

    def rules(self, trial: Trial) -> Rules:
        program = trial.call.program
        # Below float64, the oracle's own error vanishes in any budget but that of correct rounding.
        precise = (self.ulp is not None and self.ulp < 1) or any(
            dtype.real is FLOAT64 for step in program.all_steps() for dtype, _ in step.result_types
        )
        options = self.ulp, self.accumulator, self.wide_intermediates, self.subnormals, self.transforms
        return Rules(trial.traits, trial.call.mode.precision, *options, precise=precise)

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
        return with_statistics(self._judge_whole(trial, output, rules), trial, output, rules)

    def _judge_whole(self, trial: Trial, output: str, rules: Rules) -> Verdict:
        got = trial.outputs[output]
        estimate = trial.estimate(output, rules)
        found = measure(got, estimate)
        details: dict[str, Any] = {
            "test": estimate.test,
            "margin": found.margin,
            "undecided": found.undecided / max(got.size, 1),
        }
        statistical = {"test": "statistical", "margin": max(found.rms_sigmas, found.most_sigmas / SIGMAS)}
        if found.outside is not None:
            headline, wrong = f"are outside what the {estimate.test} rule admits", found.outside
        elif fault := _statistical_fault(found):
            sigmas = in_sigmas(widen(got), estimate, np.abs(widen(got) - estimate.value))
            headline, wrong = fault, np.isfinite(sigmas) & (sigmas > (SIGMAS if found.most_sigmas > SIGMAS else 1))
            details |= statistical
        elif found.sampled and (fingerprint := narrowing_found(trial, output, estimate, rules)):
            headline, wrong = fingerprint.headline, fingerprint.closer
            details |= {"test": "fingerprint", "margin": 2 * fingerprint.slope, "cause": fingerprint.cause}
        else:
            details |= statistical if found.sampled else {}
            if found.undecided > got.size / 2:
                return Verdict("inconclusive", UNDECIDED, details=details)
            return Verdict("passed", "", got.size, 0, found.max_ulp, details)
        cause = details.pop("cause", None) or likely_cause(trial, output, wrong, rules)
        return mismatch(
            trial,
            output,
            wrong,
            estimate.value,
            headline,
            note=lambda i: _admitted(estimate, i),
            cause=cause,
            **details,
        )


def _statistical_fault(found: Measurement) -> str | None:
    if found.most_sigmas > SIGMAS:
        return (
            f"are over {SIGMAS:g} σ off, where σ is the error of a correct sum; the worst is {found.most_sigmas:.3g} σ"
        )
    # The rms of a few elements scatters as one element does.
    if found.rms_sigmas > 1 + (SIGMAS - 1) / math.sqrt(max(found.sampled, 1)):
        return f"are over 1 σ off, where σ is the error of a correct sum; the rms is {found.rms_sigmas:.3g} σ"
    return None


def _admitted(estimate: Estimate, index: Index) -> str:
    low, high = estimate.low[index], estimate.high[index]
    span = "only NaN" if np.isnan(low) else show_value(low) if low == high else f"{low:.10g} to {high:.10g}"
    sigma = (
        "" if estimate.sigma is None else f"; σ = {np.broadcast_to(estimate.sigma, estimate.value.shape)[index]:.3g}"
    )
    return f"the exact value is {show_value(estimate.value[index])}; admitted: {span}{sigma}"


def _read_accumulator(arguments: Arguments) -> FloatFormat:
    if arguments.is_mapping:
        bits = arguments["mantissa_bits"].integer(1)
        return ieee_format(8 if bits <= 23 else 11, bits) if bits <= 52 else arguments.fail("at most 52 bits are kept")
    dtype = arguments.dtype()
    return dtype.format if dtype.kind == "float" else arguments.fail(f"an accumulator is a float, not {dtype}")


def _write_accumulator(form: FloatFormat) -> str | dict[str, int]:
    names = (name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.format == form)
    return next(names, None) or {"mantissa_bits": form.mantissa_bits}
