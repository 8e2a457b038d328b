"""`equal`: the bits are the same."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np

from specrun.checks.base import Arguments, Subject, TensorWriter
from specrun.checks.mismatches import mismatch
from specrun.checks.scripting import Failure
from specrun.checks.targets import Comparison, read_targets, stored_values
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.convert import bits_of, to_pairs, widen
from specrun.numerics.formats import Array, dtype_of


def differing(got: Array, want: Array, *, exact_nan: bool = False) -> Array:
    """Where two stored arrays differ. −0 is not +0; NaN is NaN unless its sign and payload count."""
    if got.dtype.kind == "c":
        return np.asarray(differing(to_pairs(got), to_pairs(want), exact_nan=exact_nan).any(-1))
    different = np.asarray(bits_of(got) != bits_of(want))
    if exact_nan or not dtype_of(got).inexact or not different.any():
        return different
    return np.asarray(different & ~(np.isnan(got) & np.isnan(want)))


@dataclass(frozen=True)
class Equal(Comparison):
    key = "equal"
    uses_oracle = True
    exact_nan: bool = False

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        nan = arguments.get("nan")
        exact = nan is not None and nan.choice(("any", "exact"), "rule for NaN") == "exact"
        return cls(exact, targets=read_targets(arguments.get("to"), subject, same_dtype=True))

    def to_spec(self, write_tensor: TensorWriter) -> Any:
        return super().to_spec(write_tensor) | {"nan": "exact" if self.exact_nan else None}

    def to_assertion(self, failure: Failure) -> list[str]:
        return self._asserting(failure, *failure.nearness(self._wanted(failure), 0.0, zeros_differ=True))

    def judge(self, trial: Trial, output: str) -> Verdict:
        got, wants = trial.outputs[output], [stored_values(target, trial, output) for target in self.targets]
        wrong = reduce(np.logical_and, (differing(got, want, exact_nan=self.exact_nan) for want in wants))
        if not wrong.any():
            return Verdict("passed", elements=got.size, wrong=0, max_ulp=0.0)
        headline = "differ from all alternatives" if len(wants) > 1 else "differ"
        return mismatch(trial, output, wrong, widen(wants[0]), headline)
