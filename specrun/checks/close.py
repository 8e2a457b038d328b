"""`close` and `not_close`: comparisons with a tolerance that the spec states."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from specrun.checks.base import Arguments, Subject, TensorWriter
from specrun.checks.findings import Mismatches, Places
from specrun.checks.mismatches import mismatch
from specrun.checks.scripting import Failure
from specrun.checks.targets import Comparison, read_targets, stored_values
from specrun.checks.trial import PRECISE, QUICK, Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.blocks import BLOCK, spans
from specrun.numerics.convert import narrow, representable, to_pairs, widen
from specrun.numerics.formats import FLOAT32, Array, DType, dtype_of
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import binade, spacing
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

    def clear_pass(self, got: Array, want: Array, dtype: DType) -> float | None:
        """The largest error in ULPs, if a few operations show that all elements are finite and inside.

        Both are float64 or float32. In float32 the bounds are tightened by more than that arithmetic can err.
        """
        rtol, atol = self.rtol, self.atol
        if want.itemsize == 4:
            rtol, atol = _tightened(rtol), _tightened(atol) - FLOAT32.format.smallest
        gap = got - want
        np.abs(gap, out=gap)
        relative = float(np.maximum.reduce(gap / binade(want, dtype.format)))
        largest = relative * 2.0**dtype.format.mantissa_bits
        if not math.isfinite(largest):
            return None
        if relative == 0 or (relative <= rtol and relative * dtype.format.smallest_normal < atol):
            return largest
        allowed = np.abs(want)
        allowed *= rtol
        allowed = allowed.clip(atol, None) if self.either and atol >= 0 else allowed + atol
        return None if np.count_nonzero(gap > allowed) else largest

    def distance_at(self, want: Any, dtype: DType) -> float:
        """How far a result may be from one finite wide value."""
        size = np.abs(np.array([want]))
        if self.ulp is not None:
            return (self.ulp + 0.5) * (float(spacing(size, dtype.format)[0]) if dtype.inexact else 1.0)
        relative = self.rtol * float(size[0])
        return max(self.atol, relative) if self.either else self.atol + relative

    def __str__(self) -> str:
        if self.ulp is not None:
            return f"{self.ulp:g} ULP"
        return f"atol {self.atol:g} {'or' if self.either else '+'} rtol {self.rtol:g}"


def _tightened(bound: float) -> float:
    return min(bound, 1e30) * (1 - 2.0**-20) if bound > FLOAT32.format.smallest_normal else 0.0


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
class Close(Comparison):
    key = "close"
    uses_oracle = True
    tolerance: Tolerance

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        tolerance = _read_tolerance(arguments, subject.type.dtype)
        return cls(tolerance, targets=read_targets(arguments.get("to"), subject, same_dtype=tolerance.ulp is not None))

    def to_spec(self, write_tensor: TensorWriter) -> Any:
        given = self.tolerance
        bounds = {"rtol": given.rtol, "atol": given.atol, "rule": "either" if given.either else None}
        return super().to_spec(write_tensor) | (bounds if given.ulp is None else {"ulp": given.ulp})

    def to_assertion(self, failure: Failure) -> list[str] | None:
        want = self._wanted(failure)
        return self._asserting(failure, *failure.nearness(want, self.tolerance.distance_at(want, failure.dtype)))

    def _wants(self, trial: Trial, output: str, rules: Rules) -> list[Array]:
        """The alternatives, as they are at hand: stored or wide."""
        return [trial.reference(output, rules) if x is None else stored_values(x, trial, output) for x in self.targets]

    def _outside(self, got: Array, wants: list[Array]) -> Array:
        """Where the output is outside the tolerance of every alternative."""
        return reduce(np.logical_and, (self.tolerance.outside(got, widen(want), dtype_of(got)) for want in wants))

    def _largest_inside(self, got: Array, wants: list[Array]) -> float | None:
        """The largest error in ULPs, or None if some element is outside. It takes constant memory."""
        dtype, largest = dtype_of(got), 0.0
        got, wants = got.reshape(-1), [want.reshape(-1) for want in wants]
        is_plain = len(wants) == 1 and self.tolerance.ulp is None and dtype.kind == dtype_of(wants[0]).kind == "float"
        for span in spans(0, got.size, 2 * BLOCK):
            block, targets, error = got[span], [want[span] for want in wants], None
            if is_plain:
                as_stored = dtype is FLOAT32 and targets[0].dtype in (np.float32, np.float64)
                result, target = (block, targets[0]) if as_stored else (widen(block), widen(targets[0]))
                error = self.tolerance.clear_pass(result, target, dtype)
            if error is None:
                if self._outside(block, targets).any():
                    return None
                error = _largest_error(block, targets)
            largest = max(largest, error)
        return largest

    def judge(self, trial: Trial, output: str) -> Verdict:
        got = trial.outputs[output]
        # Against a loose tolerance plain float64 is a good enough reference; a failure is confirmed exactly.
        for rules in (QUICK, PRECISE) if self.tolerance.rtol >= 1e-9 else (PRECISE,):
            wants = self._wants(trial, output, rules)
            if (largest := self._largest_inside(got, wants)) is not None:
                return Verdict("passed", elements=got.size, wrong=0, max_ulp=largest)
        return mismatch(trial, output, self._outside(got, wants), widen(wants[0]), f"are outside {self.tolerance}")


def _largest_error(got: Array, wants: list[Array]) -> float:
    errors = reduce(np.minimum, (ulp_error(widen(got), widen(want), dtype_of(got)) for want in wants))
    return float(errors.max(initial=0.0))


@dataclass
class _Departures(Mismatches):
    """The findings of `not_close`, which one stretch with an element outside the tolerance satisfies."""

    within: str = ""
    """The tolerance, once a stretch lay inside it."""

    def add(self, other: Self) -> None:
        super().add(other)
        self.within = max(self.within, other.within)

    def _add_failure(self, verdict: Verdict, places: Places) -> None:
        if verdict.details and "within" in verdict.details:
            self.within = verdict.details["within"]
        else:
            super()._add_failure(verdict, places)

    def conclude(self) -> Verdict:
        if self.within and not (self.passes or self.wrong or self.reason):
            return _all_within(self.within, self.elements, self.max_ulp)
        return super().conclude()


class NotClose(Close):
    key, findings, splits = "not_close", _Departures, False
    uses_oracle = False

    def to_assertion(self, failure: Failure) -> list[str] | None:
        # Only a NaN or an infinity on one side is the fault of one element.
        if "within" in failure.details:
            return None
        want = self._wanted(failure)
        if not np.isfinite(want):
            return self._asserting(failure, *failure.nearness(want, 0.0))
        return self._asserting(failure, failure.nearness(want, 0.0)[0], "abs(got) < inf")

    def judge(self, trial: Trial, output: str) -> Verdict:
        got, wants = trial.outputs[output], list(map(widen, self._wants(trial, output, PRECISE)))
        outside, finite = self._outside(got, wants), np.isfinite(widen(got))
        broken = outside & reduce(np.logical_and, (~(finite & np.isfinite(want)) for want in wants))
        if broken.any():
            return mismatch(trial, output, broken, wants[0], "have a NaN or infinity on one side only")
        largest = _largest_error(got, wants)
        if outside.any():
            return Verdict("passed", elements=got.size, wrong=0, max_ulp=largest)
        return _all_within(str(self.tolerance), got.size, largest)


def _all_within(tolerance: str, elements: int, max_ulp: float) -> Verdict:
    """How `not_close` fails when no element is outside."""
    message = f"all {elements:,} elements are within {tolerance}; the largest error is {max_ulp:.4g} ULP"
    return Verdict("failed", message, elements, 0, max_ulp, {"within": tolerance})
