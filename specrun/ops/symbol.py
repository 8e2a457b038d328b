"""A tensor while a program is being written. Gradient rules and `compute` both work on these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specrun.numerics.formats import DType, Shape, TensorType


@dataclass(frozen=True, eq=False, slots=True)
class Symbol:
    slot: int
    type: TensorType
    emit: Callable[..., Any]
    """Adds a step to the program, given an op's name and its arguments."""

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __str__(self) -> str:
        return "a tensor"

    def __add__(self, other: Any) -> Any:
        return self.emit("add", self, other)

    def __sub__(self, other: Any) -> Any:
        return self.emit("subtract", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.emit("subtract", other, self)

    def __mul__(self, other: Any) -> Any:
        return self.emit("multiply", self, other)

    def __truediv__(self, other: Any) -> Any:
        return self.emit("divide", self, other)

    def __neg__(self) -> Any:
        return self.emit("negative", self)

    def __lt__(self, other: Any) -> Any:
        return self.emit("less", self, other)

    def __gt__(self, other: Any) -> Any:
        return self.emit("greater", self, other)


class _Ops:
    """`ops.cos(x)` adds the op of that name to the program of its first symbol."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            emit = next(argument.emit for argument in arguments if isinstance(argument, Symbol))
            return emit(name, *arguments, **keywords)

        return call


ops = _Ops()


def zeros_like(x: Symbol) -> Any:
    return ops.broadcast_to(x.emit("constant", bytes(x.dtype.wide.itemsize), x.dtype), x.shape)


def as_dtype(x: Symbol, dtype: DType) -> Any:
    return x if x.dtype is dtype else ops.cast(x, dtype)


def conjugate(x: Symbol) -> Any:
    return ops.conj(x) if x.dtype.kind == "complex" else x


def unbroadcast(grad: Symbol, operand: Symbol) -> Any:
    """The gradient of an operand that was broadcast to the shape of `grad`."""
    if grad.shape != operand.shape:
        padded = (1,) * (len(grad.shape) - len(operand.shape)) + operand.shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != grad.shape[axis])
        grad = ops.reshape(ops.sum(grad, axes), operand.shape)
    return as_dtype(grad, operand.dtype)
