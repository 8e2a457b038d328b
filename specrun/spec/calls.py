"""A case that calls one compiled program several times: what may change from call to call, and what may not."""

from collections.abc import Sequence

from specrun.errors import InvalidValueError
from specrun.program.graph import Program
from specrun.spec.case import Case
from specrun.tensors.tensor import Tensor, build


def joined(calls: Sequence[Case]) -> Case:
    """One case from a case for each call. Raises `InvalidValueError` if they are not calls of one program."""
    first, *later = calls
    if any(x.check.expects_rejection for call in calls for x in call.expectations):
        raise InvalidValueError("a test with calls cannot expect that the backend raises")
    for number, call in enumerate(later, 2):
        if difference := _difference(first, call):
            raise InvalidValueError(f"call {number} is not a call of the same program: {difference}")
    return first._replace(later_calls=tuple(later))


def each_call(case: Case) -> list[Case]:
    """A case for each of its calls."""
    return [call._replace(later_calls=(), seed=case.seed) for call in (case, *case.later_calls)]


def inputs_of(call: Case, position: int) -> tuple[Tensor, ...]:
    """Each call draws anew, so that a backend which keeps the data of an earlier one is wrong."""
    return tuple(build(spec, call.seed + (0 if spec.constant else position)) for spec in call.inputs)


def _difference(first: Case, call: Case) -> str | None:
    for key in ("test", "mode", "requires", "unless", "tags", "seed"):
        if getattr(first, key) != getattr(call, key):
            return f"its {'name' if key == 'test' else key} changes"
    if (first.program.model, first.program.output_names) != (call.program.model, call.program.output_names):
        return "it has another model, or other outputs"
    if first.program.model is None and _fixed_part(first.program) != _fixed_part(call.program):
        return "an op or a number in compute changes; a number that changes is an input with `scalar: true`"
    if [x.name for x in first.inputs] != [x.name for x in call.inputs]:
        return "it has other inputs"
    for before, now in zip(first.inputs, call.inputs):
        if (before.constant or now.constant) and before != now:
            return f"the constant {now.name} changes"
        for key in ("dtype", "layout", "dynamic", "scalar", "in_place"):
            if getattr(before, key) != getattr(now, key):
                return f"`{key}` of {now.name} changes"
        if before.type.rank != now.type.rank:
            return f"the number of axes of {now.name} changes"
    return None


def _fixed_part(program: Program) -> list[object]:
    """All of it but the whole numbers among its attributes, which may be sizes."""
    return [
        (step.op, step.operands, [x for _, x in step.attributes if isinstance(x, bool | float | str | bytes)])
        for step in program.all_steps()
    ]
