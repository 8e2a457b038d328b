"""Judging arrays that a test has in hand. `assert_accurate` and `assert_kernel` both end here."""

from collections.abc import Mapping, Sequence
from typing import Any

from specrun.backends.base import Call
from specrun.backends.foreign import host_array, traits_of
from specrun.checks.accurate import Accurate
from specrun.checks.trial import Trial
from specrun.numerics.formats import Array, type_of
from specrun.numerics.modes import PRECISIONS, Mode
from specrun.ops.parameters import one_of
from specrun.program.graph import Program
from specrun.spec.cursor import Cursor
from specrun.spec.matrix import Combination
from specrun.spec.nodes import Fields, Mark, Node, text_at
from specrun.tensors.independence import origin_of
from specrun.tensors.tensor import Tensor

OPTIONS = ("precision", "ulp", "accumulator", "intermediates", "subnormals", "algorithm")
"""The keywords that say how to judge: `precision`, and the options of the `accurate` check."""


def assert_outputs(
    program: Program, inputs: Mapping[str, Array], outputs: Sequence[Any], options: Mapping[str, Any]
) -> None:
    """Raise `AssertionError` unless the outputs, arrays of any framework, are right for the program on these inputs."""
    __tracebackhide__ = True
    check = _check({key: value for key, value in options.items() if key != "precision"})
    mode = Mode(one_of(*PRECISIONS)(options.get("precision", "ieee")))
    if len(outputs) != len(program.outputs):
        raise AssertionError(f"got {len(outputs)} array(s) for the outputs {', '.join(program.output_names)}")
    tensors = tuple(Tensor(name, inputs[name], origin_of(inputs[name])) for name in program.input_names)
    results = dict(zip(program.output_names, map(host_array, outputs), strict=True))
    trial = Trial(Call(program, tensors, mode), results, traits_of(outputs[0]))
    for name, wanted in zip(program.output_names, program.output_types, strict=True):
        if (found := type_of(results[name])) != wanted:
            raise AssertionError(f"{name} is {found}, and should be {wanted}")
        if (verdict := check.judge(trial, name)).status != "passed":
            problem = "is not accurate" if verdict.status == "failed" else "cannot be judged"
            raise AssertionError(f"{name} {problem}: {verdict.message}")


def _check(options: Mapping[str, Any]) -> Accurate:
    def node(value: Any) -> Node:
        if not isinstance(value, Mapping):
            return text_at(Mark(1, 1), str(getattr(value, "__name__", value)))
        fields = Fields({key: node(item) for key, item in value.items()})
        fields.mark = Mark(1, 1)
        return fields

    return Accurate.read(Cursor(node(options), Combination())) if options else Accurate()
