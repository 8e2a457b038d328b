"""Judging arrays that a test has in hand. `assert_accurate` and `assert_kernel` both end here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specrun.backends.base import Call
from specrun.backends.declaring import declared_traits
from specrun.backends.foreign import host_array, traits_of
from specrun.checks.accurate import Accurate
from specrun.checks.declarations import judged
from specrun.checks.trial import Trial
from specrun.errors import InconclusiveError
from specrun.numerics.formats import Array, type_of
from specrun.numerics.modes import PRECISIONS, Mode
from specrun.ops.parameters import one_of
from specrun.program.graph import Program
from specrun.spec.cursor import Cursor
from specrun.spec.matrix import Combination
from specrun.spec.nodes import Fields, Mark, Node, text_at
from specrun.tensors.tensor import Tensor

OPTIONS = ("precision", "ulp", "accumulator", "intermediates", "subnormals", "algorithm", "traits")
"""The keywords that say how to judge: `precision`, `traits`, and the options of the `accurate` check."""


@dataclass(frozen=True)
class Accuracy:
    """What a passed assertion found."""

    detects: float | None
    """The smallest uniform relative error that would have failed; with several outputs, the largest such. None if no
    output has a scale, as when all are zero or bool."""
    max_ulp: float
    """The largest error, in ULPs of the exact value."""
    elements: int
    notes: tuple[str, ...] = ()
    """What makes the pass worth less than it seems, such as an expected result that is one constant."""


def assert_outputs(
    program: Program, inputs: Mapping[str, Array], outputs: Sequence[Any], options: Mapping[str, Any]
) -> Accuracy:
    """Raise `AssertionError` unless the outputs, arrays of any framework, are right for the program on these inputs.

    It is an `InconclusiveError` if none is wrong, but one cannot be told from a wrong one.
    """
    __tracebackhide__ = True
    mode, check = read_options(options)
    if len(outputs) != len(program.outputs):
        raise AssertionError(f"got {len(outputs)} array(s) for the outputs {', '.join(program.output_names)}")
    tensors = tuple(Tensor(name, inputs[name]) for name in program.input_names)
    results = dict(zip(program.output_names, map(host_array, outputs), strict=True))
    trial = Trial(Call(program, tensors, mode), results, traits_of(outputs[0]) | declared_traits(options.get("traits")))
    verdicts = {}
    for name, wanted in zip(program.output_names, program.output_types, strict=True):
        if (found := type_of(results[name])) != wanted:
            raise AssertionError(f"{name} is {found}, and should be {wanted}")
        verdicts[name] = judged(check, trial, name, can_declare=True)
        if verdicts[name].status == "failed":
            raise AssertionError(f"{name} is not accurate: {verdicts[name].message}")
    for name, verdict in verdicts.items():
        if verdict.status != "passed":
            raise InconclusiveError(f"{name} cannot be judged: {verdict.message}")
    return Accuracy(
        max((x.detects for x in verdicts.values() if x.detects is not None), default=None),
        max(x.max_ulp or 0.0 for x in verdicts.values()),
        sum(x.elements or 0 for x in verdicts.values()),
        tuple(f"{name}: {x.message}" for name, x in verdicts.items() if x.message),
    )


def read_options(options: Mapping[str, Any]) -> tuple[Mode, Accurate]:
    """From the keywords in `OPTIONS`."""
    check = _check({key: value for key, value in options.items() if key not in ("precision", "traits")})
    return Mode(one_of(*PRECISIONS)(options.get("precision", "ieee"))), check


def _check(options: Mapping[str, Any]) -> Accurate:
    def node(value: Any) -> Node:
        if not isinstance(value, Mapping):
            return text_at(Mark(1, 1), str(getattr(value, "__name__", value)))
        fields = Fields({key: node(item) for key, item in value.items()})
        fields.mark = Mark(1, 1)
        return fields

    return Accurate.read(Cursor(node(options), Combination())) if options else Accurate()
