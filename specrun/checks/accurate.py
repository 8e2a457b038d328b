"""`accurate`: the result lies within the error that a correct implementation can have on these inputs."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from specrun.checks.base import Arguments, Check, Subject, Verdict
from specrun.checks.causes import likely_cause
from specrun.checks.fingerprint import narrowing_found
from specrun.checks.measurement import Measurement, in_sigmas, measure
from specrun.checks.mismatches import Index, mismatch
from specrun.checks.trial import Trial
from specrun.numerics.convert import show_value, widen
from specrun.numerics.estimate import SIGMAS, Estimate
from specrun.numerics.formats import FLOAT64, FloatFormat, ieee_format
from specrun.numerics.modes import Rules


@dataclass(frozen=True)
class Accurate(Check):
    key = "accurate"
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

    def rules(self, trial: Trial) -> Rules:
        program = trial.call.program
        # Below float64, the oracle's own error vanishes in any budget but that of correct rounding.
        precise = (self.ulp is not None and self.ulp < 1) or any(
            dtype.real is FLOAT64 for step in program.all_steps() for dtype, _ in step.result_types
        )
        options = self.ulp, self.accumulator, self.wide_intermediates, self.subnormals, self.transforms
        return Rules(trial.traits, trial.call.mode.precision, *options, precise=precise)

    def judge(self, trial: Trial, output: str) -> Verdict:
        got, rules = trial.outputs[output], self.rules(trial)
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
                return Verdict("inconclusive", "almost any result would pass for most elements", details=details)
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
