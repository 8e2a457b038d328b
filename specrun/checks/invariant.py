"""`invariant`: the bits do not change when nothing but the circumstances does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from specrun.backends.base import Call
from specrun.checks.base import Arguments, Check, Subject, TensorWriter
from specrun.checks.equal import differing
from specrun.checks.mismatches import mismatch
from specrun.checks.scripting import Failure
from specrun.checks.streaming import Streaming
from specrun.checks.trial import QUICK, Trial, checked_outputs
from specrun.checks.verdict import Verdict
from specrun.errors import RejectedError
from specrun.numerics.convert import widen
from specrun.numerics.formats import Array
from specrun.program import oracle
from specrun.program.builder import retyped
from specrun.tensors.layouts import LAYOUTS, is_plain
from specrun.tensors.tensor import TensorSpec

_RERUNS = 2


class Variation(NamedTuple):
    """A change of circumstances, and what came of it."""

    words: str
    output: Array
    """Arranged as the first one."""
    particulars: dict[str, Any]
    """What it takes to make the change again."""


@dataclass(frozen=True)
class Invariant(Check):
    key, streaming = "invariant", Streaming.BY_VERDICT
    needs_determinism = True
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

    def to_spec(self, write_tensor: TensorWriter) -> Any:
        return [{"batch": self.batch} if kind == "batch" else kind for kind in self.kinds]

    def parts(self, inputs: Sequence[TensorSpec]) -> Iterator[Self]:
        return (replace(self, kinds=(kind,), batch=self.batch if kind == "batch" else ()) for kind in self.kinds)

    def to_assertion(self, failure: Failure) -> list[str] | None:
        script, index, setup = failure.script, failure.index, []
        arguments = dict(zip(script.names, failure.inputs, strict=True))
        match failure.details["variation"]:
            case {"kind": "layout", "input": name, "layout": layout}:
                variable, spec = next((key, x) for key, x in arguments.items() if x.name == name)
                call, setup = script.calling(), script.tensor(variable, spec._replace(layout=layout))
            case {"kind": "position", "shift": shift, "inputs": moved, "along_rows": True}:
                call = script.calling([script.rolled(k, shift) if x.name in moved else k for k, x in arguments.items()])
                index = ((index[0] + shift) % len(failure.trial.outputs[failure.output]), *index[1:])
            case {"kind": "batch"}:
                row = f"[{index[0]}:{index[0] + 1}]"
                call = script.calling([key + row if x.name in self.batch else key for key, x in arguments.items()])
                index = (0, *index[1:])
            case {"kind": "rerun"}:
                call = script.calling()
            case _:
                return None
        return failure.asserting(failure.element(call=call, index=index), "str(got) == str(want)", setup)

    def judge(self, trial: Trial, output: str) -> Verdict:
        got, compared = trial.outputs[output], 0
        for kind in self.kinds:
            count = 0
            for words, other, particulars in getattr(self, f"_{kind}")(trial, output):
                count += 1
                if (wrong := differing(got, other)).any():
                    headline, variation = f"change {words} (want is the changed value)", {"kind": kind, **particulars}
                    return mismatch(trial, output, wrong, widen(other), headline, variation=variation)
            if not count:
                return Verdict("inconclusive", f"this case offers no way to vary the {kind}")
            compared += count * got.size
        return Verdict("passed", elements=compared, wrong=0, max_ulp=0.0)

    def _rerun(self, trial: Trial, output: str) -> Iterator[Variation]:
        for _ in range(_RERUNS):
            yield Variation("on a second run", checked_outputs(trial.asked, trial.call)[output], {})

    def _layout(self, trial: Trial, output: str) -> Iterator[Variation]:
        inputs, model = trial.call.inputs, trial.call.program.model
        for position, tensor in enumerate(inputs):
            if model is not None and model.holds(tensor.name):
                continue
            rank = tensor.values.ndim
            for layout in LAYOUTS:
                same = layout == tensor.layout or (is_plain(layout, rank) and is_plain(tensor.layout, rank))
                changed = (*inputs[:position], replace(tensor, layout=layout), *inputs[position + 1 :])
                call = trial.call._replace(inputs=changed)
                if not same and trial.asked.lacks(call) is None:
                    other = checked_outputs(trial.asked, call)[output]
                    yield Variation(f"when {tensor.name} is {layout}", other, {"input": tensor.name, "layout": layout})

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
                    other = np.roll(checked_outputs(trial.asked, moved)[output], -shift, axis)
                    particulars = {"shift": shift, "inputs": names, "along_rows": axis == 0 or got.ndim == 1}
                    yield Variation(f"when moved by {shift}", other, particulars)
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
            yield Variation(f"when row {row} is computed alone", other, {})


def _oracle_agrees(call: Call, output: str, expected: Array) -> bool:
    """A variation proves something only if it leaves the exact value as it was."""
    program = call.program
    value = oracle.reference(program, [x.wide for x in call.inputs], QUICK)[program.output_names.index(output)]
    scale = float(np.abs(expected * 1.0).max(initial=0.0, where=np.isfinite(expected)))
    return value.shape == expected.shape and bool(np.allclose(value * 1.0, expected * 1.0, 0, 1e-10 * scale, True))
