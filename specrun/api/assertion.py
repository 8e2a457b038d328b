"""`specrun.assert_accurate`: the `accurate` check inside any test."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from specrun.backends.base import Call
from specrun.backends.foreign import host_array, traits_of
from specrun.checks.accurate import Accurate
from specrun.checks.trial import Trial
from specrun.errors import InvalidValueError, UsageError
from specrun.numerics.formats import TensorType, type_of
from specrun.numerics.modes import PRECISIONS, Mode
from specrun.ops.parameters import one_of
from specrun.program.compute import read_compute
from specrun.program.graph import Program
from specrun.spec.cursor import Cursor
from specrun.spec.matrix import Combination
from specrun.spec.nodes import Fields, LocatedError, Mark, Node, text_at
from specrun.tensors.independence import origin_of
from specrun.tensors.tensor import Tensor

_OPTIONS = ("ulp", "accumulator", "intermediates", "subnormals", "algorithm")


def assert_accurate(got: Any, compute: str, /, **inputs: Any) -> None:
    """Raise `AssertionError` unless `got` is what a correct implementation of `compute` can give on these inputs.

    `got` is an array of NumPy, torch or JAX, or a tuple of them for several outputs. The keywords are the arrays and
    plain values that `compute` names, and may also be `precision` and the options of the `accurate` check. It raises
    as well when the bounds are too wide to tell, since that is no pass.
    """
    __tracebackhide__ = True
    options = {key: inputs.pop(key) for key in (*_OPTIONS, "precision") if key in inputs and not _is_array(inputs[key])}
    outputs = list(got) if isinstance(got, tuple | list) else [got]
    try:
        with np.errstate(all="ignore"):
            arrays = {name: host_array(value) for name, value in inputs.items() if _is_array(value)}
            plain = "".join(f"{name} = {_source(value)}\n" for name, value in inputs.items() if name not in arrays)
            program = _program(plain + _dedented(compute), tuple((name, type_of(x)) for name, x in arrays.items()))
            tensors = tuple(Tensor(name, arrays[name], origin_of(arrays[name])) for name in program.input_names)
            mode = Mode(one_of(*PRECISIONS)(options.pop("precision", "ieee")))
            results = dict(zip(program.output_names, map(host_array, outputs)))
            trial = Trial(Call(program, tensors, mode), results, traits_of(outputs[0]))
            fault = _first_fault(trial, len(outputs), _check(options))
    except (InvalidValueError, LocatedError) as error:
        raise UsageError(getattr(error, "cause", str(error))) from None
    if fault:
        raise AssertionError(fault)


def _first_fault(trial: Trial, count: int, check: Accurate) -> str | None:
    program = trial.call.program
    if count != len(program.outputs):
        return f"got {count} array(s) for the outputs {', '.join(program.output_names)}"
    for name, wanted in zip(program.output_names, program.output_types):
        if (found := type_of(trial.outputs[name])) != wanted:
            return f"{name} is {found}, and should be {wanted}"
        if (verdict := check.judge(trial, name)).status != "passed":
            return (
                f"{name} {'is not accurate' if verdict.status == 'failed' else 'cannot be judged'}: {verdict.message}"
            )
    return None


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def _source(value: Any) -> str:
    """A plain Python value, in the language of expressions."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, float):
        return value.hex()
    return repr(value if isinstance(value, int | complex | str | None) else str(getattr(value, "__name__", value)))


def _dedented(text: str) -> str:
    return "\n".join(line.strip() for line in text.splitlines())


@lru_cache(maxsize=256)
def _program(text: str, inputs: tuple[tuple[str, TensorType], ...]) -> Program:
    computation = read_compute(text, dict(inputs), Combination(), {})
    if computation.rejection is not None:
        raise InvalidValueError(str(computation.rejection))
    return computation.program()


def _check(options: Mapping[str, Any]) -> Accurate:
    def node(value: Any) -> Node:
        if not isinstance(value, Mapping):
            return text_at(Mark(1, 1), str(getattr(value, "__name__", value)))
        fields = Fields({key: node(item) for key, item in value.items()})
        fields.mark = Mark(1, 1)
        return fields

    return Accurate.read(Cursor(node(options), Combination())) if options else Accurate()
