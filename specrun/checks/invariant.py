"""`invariant`: the bits do not change when nothing but the circumstances does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from specrun.backends.base import Call
from specrun.checks.base import Arguments, Check, Subject, Verdict
from specrun.checks.equal import differing
from specrun.checks.mismatches import mismatch
from specrun.checks.trial import QUICK, Trial, checked_outputs
from specrun.errors import RejectedError
from specrun.numerics.convert import widen
from specrun.numerics.formats import Array
from specrun.program import oracle
from specrun.program.builder import retyped
from specrun.tensors.layouts import LAYOUTS, is_plain

Variation = tuple[str, Array]
"""What was changed, and the output that came of it, arranged as the first one."""
_RERUNS = 2


@dataclass(frozen=True)
class Invariant(Check):
    key = "invariant"
    kinds: tuple[str, ...]
    batch: tuple[str, ...] = ()

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        kinds: list[str] = []
        batch: tuple[str, ...] = ()
        for item in () if arguments.is_empty else arguments.one_or_many():
            kinds.append("batch" if item.is_mapping else item.choice(("rerun", "layout", "position"), "invariant"))
            if item.is_mapping:
                batch = tuple(name.choice(subject.inputs, "input") for name in item["batch"].one_or_many())
                rows = {subject.type.shape[:1], *(subject.inputs[name].shape[:1] for name in batch)}
                if not batch or len(rows) > 1 or rows == {()}:
                    item.fail(f"the inputs of a batch and {subject.output} must have the same first axis")
        return cls(tuple(kinds) or arguments.fail("name at least one of rerun, layout, position and batch"), batch)

    def judge(self, trial: Trial, output: str) -> Verdict:
        got, compared = trial.outputs[output], 0
        for kind in self.kinds:
            count = 0
            for change, other in getattr(self, f"_{kind}")(trial, output):
                count += 1
                if (wrong := differing(got, other)).any():
                    return mismatch(trial, output, wrong, widen(other), f"change {change} (want is the changed value)")
            if not count:
                return Verdict("inconclusive", f"this case offers no way to vary the {kind}")
            compared += count * got.size
        return Verdict("passed", elements=compared, wrong=0, max_ulp=0.0)

    def _rerun(self, trial: Trial, output: str) -> Iterator[Variation]:
        for _ in range(_RERUNS):
            yield "on a second run", checked_outputs(trial.asked, trial.call)[output]

    def _layout(self, trial: Trial, output: str) -> Iterator[Variation]:
        inputs = trial.call.inputs
        for position, tensor in enumerate(inputs):
            rank = tensor.values.ndim
            for layout in LAYOUTS:
                same = layout == tensor.layout or (is_plain(layout, rank) and is_plain(tensor.layout, rank))
                changed = (*inputs[:position], replace(tensor, layout=layout), *inputs[position + 1 :])
                call = trial.call._replace(inputs=changed)
                if not same and trial.asked.lacks(call) is None:
                    yield f"when {tensor.name} is {layout}", checked_outputs(trial.asked, call)[output]

    def _position(self, trial: Trial, output: str) -> Iterator[Variation]:
        """Rotate the elements of an elementwise program, or the rows of another, and rotate the result back."""
        call, got = trial.call, trial.outputs[output]
        axis, length = (None, got.size) if call.program.elementwise else (0, len(got) if got.ndim else 0)
        movable = [x.name for x in call.inputs if x.values.ndim and x.values.shape[:1] == got.shape[:1]]
        if axis is None and any(x.values.size != 1 and x.values.shape != got.shape for x in call.inputs):
            axis, length = 0, len(got)
        for shift in sorted({1, length // 2, length - 1} - {0, length} if length > 1 else ()):
            for names in (movable, movable[:1]):
                inputs = [x.holding(np.roll(x.values, shift, axis)) if x.name in names else x for x in call.inputs]
                moved = call._replace(inputs=tuple(inputs))
                if _oracle_agrees(moved, output, np.roll(trial.reference(output, QUICK), shift, axis)):
                    yield f"when moved by {shift}", np.roll(checked_outputs(trial.asked, moved)[output], -shift, axis)
                    break

    def _batch(self, trial: Trial, output: str) -> Iterator[Variation]:
        call, got = trial.call, trial.outputs[output]
        calls = {}
        for row in sorted({0, len(got) // 2, len(got) - 1}) if len(got) > 1 else ():
            inputs = tuple(x.holding(x.values[row : row + 1]) if x.name in self.batch else x for x in call.inputs)
            try:
                calls[row] = Call(retyped(call.program, [x.type for x in inputs], [output]), inputs, call.mode)
            except RejectedError:
                return
            if not _oracle_agrees(calls[row], output, trial.reference(output, QUICK)[row : row + 1]):
                return
        for row, alone in calls.items():
            other = got.copy()
            other[row] = checked_outputs(trial.asked, alone)[output][0]
            yield f"when row {row} is computed alone", other


def _oracle_agrees(call: Call, output: str, expected: Array) -> bool:
    """A variation proves something only if it leaves the exact value as it was."""
    program = call.program
    value = oracle.reference(program, [x.wide for x in call.inputs], QUICK)[program.output_names.index(output)]
    scale = float(np.abs(expected * 1.0).max(initial=0.0, where=np.isfinite(expected)))
    return value.shape == expected.shape and bool(np.allclose(value * 1.0, expected * 1.0, 0, 1e-10 * scale, True))
