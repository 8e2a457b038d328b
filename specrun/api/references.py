"""From a reference and its arguments, as a user passes them, to a program and its inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from specrun.api.verdict import OPTIONS, Accuracy, assert_outputs
from specrun.backends.descriptor import from_extra
from specrun.backends.foreign import host_array
from specrun.errors import InconclusiveError, InvalidValueError, UsageError
from specrun.importers.nesting import is_array
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.formats import Array, TensorType, type_of
from specrun.program.compute import read_compute
from specrun.program.graph import Program
from specrun.spec.matrix import Combination
from specrun.spec.nodes import LocatedError

if TYPE_CHECKING:
    from specrun.importers.torch.arguments import Arguments
    from specrun.importers.torch.reference import Traced

type Reference = str | Callable[..., Any]


@contextmanager
def entry_point() -> Iterator[None]:
    """specrun's own arithmetic, with a fault in the arguments raised as a `UsageError`."""
    __tracebackhide__ = True
    try:
        with own_arithmetic():
            yield
    except (InvalidValueError, LocatedError) as error:
        raise UsageError(getattr(error, "cause", str(error))) from None


def split_options(keywords: Mapping[str, Any], own: Sequence[str] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
    """The reference's keywords, and those that say how to judge. `own` names the reference's parameters."""
    options = {key: x for key, x in keywords.items() if key in OPTIONS and key not in own and not _is_tensor(x)}
    return {key: value for key, value in keywords.items() if key not in options}, options


def read_expression(text: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Program, dict[str, Array]]:
    """The program of an expression, and the arrays among the keywords."""
    if args:
        raise UsageError("an expression takes its inputs by keyword, under the names that it uses")
    arrays = {name: host_array(value) for name, value in keywords.items() if _is_tensor(value)}
    plain = "".join(f"{name} = {_source(value)}\n" for name, value in keywords.items() if name not in arrays)
    lines = plain + "\n".join(line.strip() for line in text.splitlines())
    # A NumPy scalar is a tensor without axes, unless it stands where only a plain number can, as an axis does.
    scalars = {name: value.item() for name, value in keywords.items() if isinstance(value, np.generic)}
    try:
        return _program(lines, tuple((name, type_of(x)) for name, x in arrays.items())), arrays
    except InvalidValueError:
        if not scalars:
            raise
    return read_expression(text, (), {**keywords, **scalars})


def _is_tensor(value: Any) -> bool:
    return is_array(value) and not isinstance(value, np.str_)


def _source(value: Any) -> str:
    """A plain Python value, in the language of expressions."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, float):
        return value.hex()
    return repr(value if isinstance(value, int | complex | str | None) else str(getattr(value, "__name__", value)))


@lru_cache(maxsize=256)
def _program(text: str, inputs: tuple[tuple[str, TensorType], ...]) -> Program:
    computation = read_compute(text, dict(inputs), Combination(), {})
    if computation.rejection is not None:
        raise InvalidValueError(str(computation.rejection))
    return computation.program()


def read_arguments(
    reference: Any, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Arguments, dict[str, Any]]:
    """The arguments of a PyTorch reference, and the options among the keywords."""
    if not callable(reference):
        hint = "; pass the function itself, and then its arguments" if is_array(reference) else ""
        raise UsageError(f"the reference must be a PyTorch function or module, not {type(reference).__name__}{hint}")
    if find_spec("torch") is None:
        raise UsageError(f"a function as the reference needs the package torch: {from_extra('torch')}")
    from specrun.importers.torch.arguments import Arguments, parameters_of

    keywords, options = split_options(keywords, [parameter.name for parameter in parameters_of(reference)])
    return Arguments(reference, args, keywords), options


def assert_traced(traced: Traced, outputs: Mapping[str, Any], options: Mapping[str, Any]) -> Accuracy:
    """Judge some of a reference's outputs, which are given by name."""
    __tracebackhide__ = True
    try:
        return assert_outputs(traced.with_outputs(list(outputs)), traced.inputs, list(outputs.values()), options)
    except AssertionError as error:
        if traced.close_calls and not isinstance(error, InconclusiveError):
            error.add_note(
                f"At {', '.join(traced.close_calls)} the reference goes by a value that rounding or a tie can change. "
                "The result was held to the value that torch had there."
            )
        raise
