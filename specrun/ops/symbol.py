"""A tensor while a program is being written. Gradient rules and `compute` both work on these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specrun.numerics.formats import FLOAT32, DType, Shape, TensorType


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

    def _binary(self, name: str, x: Operand, y: Operand) -> Symbol:
        result: Symbol = self.emit(name, x, y)
        return result

    def __add__(self, other: Operand) -> Symbol:
        return self._binary("add", self, other)

    def __radd__(self, other: Operand) -> Symbol:
        return self._binary("add", other, self)

    def __sub__(self, other: Operand) -> Symbol:
        return self._binary("subtract", self, other)

    def __rsub__(self, other: Operand) -> Symbol:
        return self._binary("subtract", other, self)

    def __mul__(self, other: Operand) -> Symbol:
        return self._binary("multiply", self, other)

    def __rmul__(self, other: Operand) -> Symbol:
        return self._binary("multiply", other, self)

    def __truediv__(self, other: Operand) -> Symbol:
        return self._binary("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Symbol:
        return self._binary("divide", other, self)

    def __neg__(self) -> Symbol:
        return ops.negative(self)

    def __lt__(self, other: Operand) -> Symbol:
        return self._binary("less", self, other)

    def __gt__(self, other: Operand) -> Symbol:
        return self._binary("greater", self, other)


type Operand = Symbol | complex
"""A plain number takes the dtype of the tensor beside it."""


class _Ops:
    """`ops.cos(x)` adds the op of that name to the program of its first symbol. For several results, use `emit`."""

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        def call(*arguments: Any, **keywords: Any) -> Symbol:
            listed = (item for x in arguments for item in (x if isinstance(x, tuple) else (x,)))
            result: Symbol = next(x.emit for x in listed if isinstance(x, Symbol))(name, *arguments, **keywords)
            return result

        return call


ops = _Ops()


def zeros_like(x: Symbol, dtype: DType | None = None, shape: Shape | None = None) -> Symbol:
    dtype = dtype or x.dtype
    return ops.broadcast_to(x.emit("constant", bytes(dtype.wide.itemsize), dtype), x.shape if shape is None else shape)


def sliced(x: Symbol, axis: int, start: int | None = None, stop: int | None = None, step: int | None = None) -> Symbol:
    """x[start:stop:step] along one axis."""
    return ops.slice(x, (*[(None, None, None)] * (axis % len(x.shape)), (start, stop, step)))


def promoted(x: Symbol) -> Symbol:
    """In float32 if it is a narrower float, so that what is computed from it cannot overflow as its own dtype would."""
    return as_dtype(x, FLOAT32) if x.dtype.kind == "float" and x.dtype.bits < 32 else x


def as_dtype(x: Symbol, dtype: DType) -> Symbol:
    return x if x.dtype is dtype else ops.cast(x, dtype)


def conjugate(x: Symbol) -> Symbol:
    return ops.conj(x) if x.dtype.kind == "complex" else x


def unbroadcast(grad: Symbol, operand: Symbol) -> Symbol:
    """The gradient of an operand that was broadcast to the shape of `grad`."""
    if grad.shape != operand.shape:
        padded = (1,) * (len(grad.shape) - len(operand.shape)) + operand.shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != grad.shape[axis])
        grad = ops.reshape(ops.sum(grad, axes), operand.shape)
    return as_dtype(grad, operand.dtype)
