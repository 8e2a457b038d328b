"""The parameters of an op's signature, and the readers that check an attribute's value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specrun.errors import InvalidValueError, did_you_mean
from specrun.numerics.exact import Real, show_exact, to_float, to_integer
from specrun.numerics.formats import DType, dtype_named
from specrun.ops.properties import Role

Reader = Callable[[Any], Any]
REQUIRED: Any = ...


@dataclass(frozen=True)
class Parameter:
    """An operand, which is a tensor, or an attribute, which has a reader."""

    name: str
    read: Reader | None = None
    default: Any = REQUIRED
    role: Role = Role.DATA

    def __str__(self) -> str:
        return self.name if self.default is REQUIRED else f"{self.name}={show_exact(self.default)}"


def operands(*names: str) -> tuple[Parameter, ...]:
    return tuple(map(Parameter, names))


def optional_operand(name: str) -> Parameter:
    return Parameter(name, default=None)


def boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidValueError(f"expected true or false, not {show_exact(value)}")
    return value


def number(value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise InvalidValueError(f"expected a number, not {show_exact(value)}")
    return to_float(value)


def text(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidValueError(f"expected text, not {show_exact(value)}")
    return value


def dtype(value: object) -> DType:
    return value if isinstance(value, DType) else dtype_named(text(value))


def integers(value: object) -> tuple[int, ...]:
    if not isinstance(value, tuple):
        raise InvalidValueError(f"expected a list of whole numbers, not {show_exact(value)}")
    return tuple(map(to_integer, value))


def integer_or_list(value: object) -> int | tuple[int, ...]:
    return integers(value) if isinstance(value, tuple) else to_integer(value)


def pairs(value: object) -> tuple[tuple[int, ...], ...]:
    if not isinstance(value, tuple) or any(not isinstance(pair, tuple) or len(pair) != 2 for pair in value):
        raise InvalidValueError(f"expected [[low, high], ...], not {show_exact(value)}")
    return tuple(map(integers, value))


def optional(read: Reader) -> Reader:
    return lambda value: None if value is None else read(value)


def one_of(*choices: str, otherwise: Reader = text) -> Reader:
    def read(value: object) -> Any:
        if isinstance(value, str) and value not in choices:
            raise InvalidValueError(f"unknown value {value!r}{did_you_mean(value, choices)}")
        return value if isinstance(value, str) else otherwise(value)

    return read
