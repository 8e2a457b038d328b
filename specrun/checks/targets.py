"""What `equal`, `close` and `not_close` share: their `to`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from specrun.checks.base import Arguments, Check, Subject, Target, TensorWriter
from specrun.checks.findings import Findings, Mismatches
from specrun.checks.scripting import Failure
from specrun.checks.streaming import Streaming, Stretch
from specrun.checks.trial import PRECISE, Trial
from specrun.errors import did_you_mean
from specrun.numerics.blocks import BLOCK, spans
from specrun.numerics.convert import narrow, widen
from specrun.numerics.formats import Array, dtype_of
from specrun.tensors.tensor import TensorSpec, build


@dataclass(frozen=True, kw_only=True)
class Comparison(Check):
    """A check that holds each element of the output against the same element of its targets."""

    streaming, findings = Streaming.BY_MEASURE, Mismatches
    targets: tuple[Target, ...] = (None,)
    """The alternatives, of which each element must match one."""

    @property
    def compared_with(self) -> tuple[Target, ...]:
        return self.targets

    def comparing_with(self, targets: Sequence[Target]) -> Self:
        return replace(self, targets=tuple(targets))

    @property
    def other_values(self) -> tuple[str, ...]:
        return tuple(target for target in self.targets if isinstance(target, str))

    def measure(self, stretch: Stretch, output: str) -> Sequence[Findings]:
        # An expected tensor takes the place of a named value, of which only the stretch in hand exists.
        names = [f"target {i}" if isinstance(x, TensorSpec) else x for i, x in enumerate(self.targets)]
        tensors = {str(name): x for name, x in zip(names, self.targets) if isinstance(x, TensorSpec)}
        by_name, found = self.comparing_with(names), dict[int, Findings]()
        for span in spans(0, stretch.size, 2 * BLOCK):
            expected = {name: stretch.values_of(tensor, span) for name, tensor in tensors.items()}
            for backend, trial in enumerate(stretch.trials(span)):
                trial.outputs |= expected
                own = found.setdefault(backend, self.findings(stretch.total))
                own.add_verdict(by_name.judge(trial, output), stretch.places(span))
        return list(found.values())

    def to_spec(self, write_tensor: TensorWriter) -> Any:
        each = [write_tensor(x) if isinstance(x, TensorSpec) else x or "reference" for x in self.targets]
        return {"to": each[0] if len(each) == 1 else {"any_of": each}}

    def _wanted(self, failure: Failure) -> Any:
        """The wide value that the worst element should have. The oracle's stands in for one of the backend's."""
        target, trial, output = None if self.other_values else self.targets[0], failure.trial, failure.output
        values = trial.reference(output, PRECISE) if target is None else widen(stored_values(target, trial, output))
        return values[failure.index]

    def _asserting(self, failure: Failure, want: str, condition: str) -> list[str]:
        return failure.asserting(failure.element(self.other_values[0]) if self.other_values else want, condition)


def read_targets(arguments: Arguments | None, subject: Subject, *, same_dtype: bool) -> tuple[Target, ...]:
    """The alternatives, of which each element must match one."""
    if arguments is None:
        return (None,)
    if arguments.is_mapping and (choices := arguments.get("any_of")):
        found = [target for item in choices.items() for target in read_targets(item, subject, same_dtype=same_dtype)]
        return tuple(found) or choices.fail("any_of needs at least one alternative")
    target: Target
    if arguments.is_mapping:
        target = subject.tensor(arguments, subject.type)
        found_type = target.type
    elif (target := arguments.text()) == "reference":
        return (None,)
    elif target == subject.output:
        arguments.fail(f"this compares {target} with itself, which checks nothing; name the other side with output")
    elif target in subject.values:
        found_type = subject.values[target]
    else:
        hint = did_you_mean(target, ["reference", *subject.values])
        arguments.fail(f"unknown value {target!r}{hint} (a number is written as {{values: 2.1}})")
    if found_type.shape != subject.type.shape or (same_dtype and found_type.dtype is not subject.type.dtype):
        arguments.fail(f"this is {found_type}, and {subject.output} is {subject.type}")
    return (target,)


def stored_values(target: Target, trial: Trial, output: str) -> Array:
    """A target's values in its own dtype; the oracle's are rounded to the output's."""
    if target is None:
        return narrow(trial.reference(output), dtype_of(trial.outputs[output]))
    return trial.outputs[target] if isinstance(target, str) else build(target, trial.seed).values
