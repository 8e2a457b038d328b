"""`specrun.assert_accurate`: the `accurate` check inside any test."""

from functools import lru_cache
from typing import Any

from specrun.api.verdict import OPTIONS, Accuracy, assert_outputs
from specrun.backends.foreign import host_array
from specrun.errors import InvalidValueError, UsageError
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.formats import TensorType, type_of
from specrun.program.compute import read_compute
from specrun.program.graph import Program
from specrun.spec.matrix import Combination
from specrun.spec.nodes import LocatedError


def assert_accurate(got: Any, compute: str, /, **inputs: Any) -> Accuracy:
    """Raise `AssertionError` unless `got` is what a correct implementation of `compute` can give on these inputs.

    `got` is an array of NumPy, torch or JAX, or a tuple of them for several outputs. The keywords are the arrays and
    plain values that `compute` names, and may also be `precision` and the options of the `accurate` check. It raises
    as well when the bounds are too wide to tell, since that is no pass.
    """
    __tracebackhide__ = True
    options = {key: inputs.pop(key) for key in OPTIONS if key in inputs and not _is_array(inputs[key])}
    outputs = list(got) if isinstance(got, tuple | list) else [got]
    try:
        with own_arithmetic():
            arrays = {name: host_array(value) for name, value in inputs.items() if _is_array(value)}
            plain = "".join(f"{name} = {_source(value)}\n" for name, value in inputs.items() if name not in arrays)
            program = _program(plain + _dedented(compute), tuple((name, type_of(x)) for name, x in arrays.items()))
            return assert_outputs(program, arrays, outputs, options)
    except (InvalidValueError, LocatedError) as error:
        raise UsageError(getattr(error, "cause", str(error))) from None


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
