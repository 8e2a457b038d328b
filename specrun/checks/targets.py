"""The `to` of `equal` and `close`."""

from specrun.checks.base import Arguments, Subject
from specrun.checks.trial import Trial
from specrun.errors import did_you_mean
from specrun.numerics.convert import narrow, widen
from specrun.numerics.formats import Array, dtype_of
from specrun.numerics.modes import Rules
from specrun.tensors.tensor import TensorSpec, build

Target = None | str | TensorSpec
"""The oracle's value, another value that the backend computed, or a tensor."""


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


def names_in(targets: tuple[Target, ...]) -> tuple[str, ...]:
    return tuple(target for target in targets if isinstance(target, str))


def wide_values(target: Target, trial: Trial, output: str, rules: Rules) -> Array:
    return trial.reference(output, rules) if target is None else widen(stored_values(target, trial, output))


def stored_values(target: Target, trial: Trial, output: str) -> Array:
    if target is None:
        return narrow(trial.reference(output), dtype_of(trial.outputs[output]))
    return trial.outputs[target] if isinstance(target, str) else build(target, trial.seed).values
