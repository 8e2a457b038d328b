"""What a check needs to write the last lines of a standalone script: an assertion that shows its failure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from specrun.checks.mismatches import Index
from specrun.checks.trial import Trial
from specrun.numerics.convert import representable
from specrun.numerics.formats import DType
from specrun.tensors.tensor import TensorSpec

_PRINTING_SLACK = 1.005
"""A bound is printed with three digits, and must not become tighter by that."""


class ScriptWriter(Protocol):
    """The script so far, in which the inputs and the function `f` are defined."""

    @property
    def names(self) -> list[str]:
        """The variables that hold the inputs."""

    def calling(self, names: Sequence[str] = ()) -> str:
        """A call of `f` on these expressions, or on the inputs."""

    def rolled(self, name: str, shift: int) -> str:
        """An expression for a variable rotated along its first axis."""

    def tensor(self, name: str, spec: TensorSpec) -> list[str]:
        """The lines that assign a tensor to a variable."""


@dataclass(frozen=True)
class Failure:
    """A check's failure on one output, and the script that is to show it."""

    script: ScriptWriter
    inputs: tuple[TensorSpec, ...]
    trial: Trial
    """For asking the oracle. Its outputs have the right types, but not the backend's values."""
    output: str
    details: Mapping[str, Any]
    """Those of the failed verdict."""

    @property
    def dtype(self) -> DType:
        return self.trial.call.program.type_of(self.output).dtype

    @property
    def index(self) -> Index:
        """Of the worst element of a failed comparison."""
        return tuple(self.details["mismatches"][0]["index"])

    def value(self, output: str | None = None, call: str | None = None) -> str:
        """An expression for a whole output: by default the one that failed, from a call on the inputs."""
        outputs, call = self.trial.call.program.output_names, call or self.script.calling()
        return f"{call}[{outputs.index(output or self.output)}]" if len(outputs) > 1 else call

    def element(self, output: str | None = None, call: str | None = None, index: Index | None = None) -> str:
        """An expression for one element as a Python number: by default the worst."""
        index = self.index if index is None else index
        subscript = f"[{', '.join(map(str, index))}]" if index else ""
        return f"{self.value(output, call)}{subscript}.item()"

    def asserting(self, want: str, condition: str, setup: Sequence[str] = ()) -> list[str]:
        """The lines that name the worst element `got` and an expression `want`, print both and assert a condition."""
        printing = 'print(f"got {got}, want {want}")'
        return [f"got = {self.element()}", *setup, f"want = {want}", printing, f"assert {condition}"]

    def nearness(self, want: Any, allowed: float, *, zeros_differ: bool = False) -> tuple[str, str]:
        """A wide value as text, and the condition that `got` is within a distance of it."""
        is_roundable = self.dtype.inexact and want.dtype == self.dtype.wide
        rounded = representable(np.array(want), self.dtype) if is_roundable else want
        if allowed > 0 and np.isfinite(rounded):
            return _python(want.item()), f"abs(got - want) <= {allowed * _PRINTING_SLACK:.3g}"
        # As text, NaN equals NaN and −0 is not 0.
        return _python(rounded.item()), "str(got) == str(want)" if zeros_differ or np.isnan(rounded) else "got == want"


def _python(number: complex) -> str:
    return f"complex({number.real}, {number.imag})" if isinstance(number, complex) else str(number)
