"""`close` and `not_close`: comparisons with a tolerance that the spec states."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from specrun.checks.base import Arguments, Check, Subject, Verdict
from specrun.checks.mismatches import mismatch
from specrun.checks.targets import Target, names_in, read_targets, wide_values
from specrun.checks.trial import PRECISE, QUICK, Trial
from specrun.numerics.convert import narrow, representable, to_pairs, widen
from specrun.numerics.formats import Array, DType, dtype_of
from specrun.numerics.modes import Rules
from specrun.numerics.ulp import distance, steps_between, ulp_error

_TORCH = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}
_TENSORFLOW = {"float16": 1e-3, "bfloat16": 1e-2, "float32": 1e-6, "float64": 1e-6}
_XLA_EPSILONS = {"float16": 5, "bfloat16": 2, "float32": 20, "complex64": 40, "float64": 20, "complex128": 20}


class Tolerance(NamedTuple):
    rtol: float = 0.0
    atol: float = 0.0
    either: bool = False
    """One bound suffices, as in XLA's ErrorSpec; otherwise they add."""
    ulp: float | None = None

    def outside(self, got: Array, want: Array, dtype: DType) -> Array:
        """For a stored result and a wide target. NaN matches NaN, and an infinity the value that rounds to it."""
        wide = widen(got)
        if self.ulp is not None:
            parts = to_pairs if dtype.kind == "complex" else lambda x: x[..., None]
            rounded = narrow(want.astype(dtype.wide, copy=False), dtype)
            inside = (steps_between(parts(got), parts(rounded)) <= self.ulp).all(-1) & np.isfinite(widen(rounded))
        else:
            relative = self.rtol * np.abs(want)
            inside = distance(wide, want) <= (np.maximum(relative, self.atol) if self.either else relative + self.atol)
        finite = np.isfinite(wide) & np.isfinite(want)
        if finite.all():
            return np.asarray(~inside)
        return np.asarray(~np.where(finite, inside, specials_match(wide, want, dtype)))

    def __str__(self) -> str:
        if self.ulp is not None:
            return f"{self.ulp:g} ULP"
        return f"atol {self.atol:g} {'or' if self.either else '+'} rtol {self.rtol:g}"


def specials_match(got: Array, want: Array, dtype: DType) -> Array:
    rounded = representable(want, dtype) if dtype.inexact and want.dtype == dtype.wide else want
    return np.asarray((got == rounded) | np.isnan(got) & np.isnan(rounded))


def _preset(arguments: Arguments, dtype: DType) -> Tolerance:
    name = arguments.choice(("torch", "tensorflow", "xla"), "preset")
    if not dtype.inexact:
        return Tolerance()
    if dtype.real.name not in _TORCH:
        arguments.fail(f"the preset {name} has no tolerance for {dtype}")
    if name == "torch":
        return Tolerance(*_TORCH[dtype.real.name])
    if name == "tensorflow":
        return Tolerance(_TENSORFLOW[dtype.real.name], _TENSORFLOW[dtype.real.name])
    form = dtype.format
    return Tolerance(_XLA_EPSILONS[dtype.name] * 2 * form.unit_roundoff, 2 * form.smallest_normal, either=True)


def _read_tolerance(arguments: Arguments, dtype: DType) -> Tolerance:
    rtol, atol, rule, ulp, preset = map(arguments.get, ("rtol", "atol", "rule", "ulp", "preset"))
    if sum(map(bool, (rtol or atol or rule, ulp, preset))) > 1:
        arguments.fail("give rtol and atol, or ulp, or a preset, but not several of these")
    if ulp:
        return Tolerance(ulp=ulp.tolerance())
    if preset:
        return _preset(preset, dtype)
    either = rule is not None and rule.choice(("sum", "either"), "rule") == "either"
    return Tolerance(rtol.tolerance() if rtol else 0.0, atol.tolerance() if atol else 0.0, either)


@dataclass(frozen=True)
class Close(Check):
    key = "close"
    tolerance: Tolerance
    targets: tuple[Target, ...] = (None,)

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        tolerance = _read_tolerance(arguments, subject.type.dtype)
        return cls(tolerance, read_targets(arguments.get("to"), subject, same_dtype=tolerance.ulp is not None))

    @property
    def other_values(self) -> tuple[str, ...]:
        return names_in(self.targets)

    def compare(self, trial: Trial, output: str, rules: Rules) -> tuple[Array, list[Array]]:
        """Where the output is outside the tolerance of every alternative, and the alternatives."""
        got = trial.outputs[output]
        wants = [wide_values(target, trial, output, rules) for target in self.targets]
        return reduce(np.logical_and, (self.tolerance.outside(got, want, dtype_of(got)) for want in wants)), wants

    def passed(self, got: Array, wants: list[Array]) -> Verdict:
        errors = reduce(np.minimum, (ulp_error(widen(got), want, dtype_of(got)) for want in wants))
        return Verdict("passed", elements=got.size, wrong=0, max_ulp=float(errors.max(initial=0.0)))

    def judge(self, trial: Trial, output: str) -> Verdict:
        # Against a loose tolerance plain float64 is a good enough reference; a failure is confirmed exactly.
        for rules in (QUICK, PRECISE) if self.tolerance.rtol >= 1e-9 else (PRECISE,):
            wrong, wants = self.compare(trial, output, rules)
            if not wrong.any():
                return self.passed(trial.outputs[output], wants)
        return mismatch(trial, output, wrong, wants[0], f"are outside {self.tolerance}")


class NotClose(Close):
    key = "not_close"

    def judge(self, trial: Trial, output: str) -> Verdict:
        got = trial.outputs[output]
        outside, wants = self.compare(trial, output, PRECISE)
        wide = widen(got)
        broken = outside & reduce(np.logical_and, (~(np.isfinite(wide) & np.isfinite(want)) for want in wants))
        if broken.any():
            return mismatch(trial, output, broken, wants[0], "have a NaN or infinity on one side only")
        result = self.passed(got, wants)
        if not outside.any():
            result.status = "failed"
            result.message = (
                f"all {got.size:,} elements are within {self.tolerance}; the largest error is {result.max_ulp:.4g} ULP"
            )
        return result
