"""Writing a program by PyTorch's conventions for numbers and casts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specrun.numerics.convert import representable
from specrun.numerics.formats import BOOL, FLOAT32, FLOAT64, DType, Shape, TensorType
from specrun.ops import OPS
from specrun.ops.symbol import Symbol, ops
from specrun.program.builder import Builder
from specrun.program.graph import VJP

type Value = Symbol | complex
"""A tensor, or a Python number."""


class Writer(Builder):
    """A builder whose inputs are found as it goes."""

    def __init__(self) -> None:
        super().__init__((), ())
        self._numbers: dict[tuple[str, DType], Symbol] = {}

    def needed_slots(self, results: Sequence[Symbol]) -> set[int | None]:
        slots = [x.slot for x in results]
        return {*slots, *(slot for step, _ in self.needed(slots, ()) for slot in step.operands)}

    def operand(self, value: Value, dtype: DType) -> Symbol:
        """A tensor or a number in this dtype. A number that the dtype does not hold may be rounded to it or not."""
        if isinstance(value, Symbol):
            return converted(value, dtype)
        if (key := (repr(value), dtype)) not in self._numbers:
            self._numbers[key] = self._new_number(value, dtype)
        return self._numbers[key]

    def _new_number(self, value: Any, dtype: DType) -> Symbol:
        exact = np.array(value).astype(dtype.wide)
        stored = representable(exact, dtype)
        if dtype.kind != "float" or dtype.bits < 16 or stored == exact or math.isnan(exact):
            return self._constant(stored, dtype)
        wider = FLOAT32 if dtype.bits == 16 else FLOAT64
        return ops.may_cast(self._constant(representable(exact, wider), wider), dtype)

    def _constant(self, wide: Any, dtype: DType) -> Symbol:
        return self.add("constant", [], (("data", wide.tobytes()), ("dtype", dtype)))[0]

    def filled(self, value: Value, type_: TensorType) -> Symbol:
        return broadcast(self.operand(value, type_.dtype), type_.shape)

    def unwritten(self, type_: TensorType) -> Symbol:
        """What `torch.empty` holds: NaN where the dtype has one, so that no result that reads it is taken for right."""
        has_nan = type_.dtype.inexact and type_.dtype.format.has_nan
        return self.filled(math.nan if has_nan else 0, type_)

    def arange(self, length: int) -> Symbol:
        result: Symbol = self.emit("arange", length)
        return result

    def gradients(
        self, function: Callable[..., Symbol], primals: Sequence[Symbol], cotangent: Symbol, *fixed: Symbol
    ) -> list[Symbol]:
        """One `vjp` step for `function(*primals, *fixed)`, which keeps the backward of a whole op whole."""
        inner = Writer()
        operands = [inner.new_input(x.type) for x in (*primals, *fixed)]
        result = function(*operands)
        body = inner.finish({"y": result}, {f"x{i}": x for i, x in enumerate(operands)})
        cotangent = reshaped(converted(cotangent, result.dtype), result.shape)
        return self.add(VJP, [*primals, *fixed, cotangent], body=body, results=[x.type for x in primals])


def writer_of(x: Symbol) -> Writer:
    """The writer of the program that x is a value of."""
    writer: Writer = x.emit.__self__  # type: ignore[attr-defined]
    return writer


def converted(x: Symbol, dtype: DType) -> Symbol:
    """A reference's cast. To a float of 16 bits or more it may round, and to anything else it must."""
    if x.dtype is dtype:
        return x
    if x.dtype.kind == "complex" and dtype.kind not in ("complex", "bool"):
        return converted(ops.real(x), dtype)
    if dtype.kind != "float" or dtype.bits < 16:
        return ops.cast(x, dtype)
    if x.dtype.kind == "float":
        return ops.may_cast(x, dtype)
    may_lose_digits = dtype.bits == 16 and x.dtype.bits > 8
    return ops.may_cast(ops.cast(x, FLOAT32), dtype) if may_lose_digits else ops.cast(x, dtype)


def truth(x: Symbol) -> Symbol:
    return converted(x, BOOL)


def reshaped(x: Symbol, shape: Sequence[int]) -> Symbol:
    return x if x.shape == tuple(shape) else ops.reshape(x, tuple(shape))


def broadcast(x: Symbol, shape: Shape) -> Symbol:
    return x if x.shape == shape else ops.broadcast_to(x, shape)


def transposed(x: Symbol, axes: Sequence[int]) -> Symbol:
    return x if list(axes) == sorted(axes) else ops.transpose(x, tuple(axes))


def inverse(axes: Sequence[int]) -> list[int]:
    """The permutation that undoes this one."""
    return sorted(range(len(axes)), key=axes.__getitem__)


def sliced(x: Symbol, spans: Sequence[range]) -> Symbol:
    """x with each leading axis cut to a range."""
    whole = (None, None, None)
    index = tuple(
        whole if len(span) == size else (span.start, span.stop, None if span.step == 1 else span.step)
        for span, size in zip(spans, x.shape)
    )
    if all(entry == whole for entry in index):
        return x
    return writer_of(x).call(OPS["slice"], (x, index), {}, infix=True)[0]


def sliced_along(x: Symbol, axis: int, span: range) -> Symbol:
    return sliced(x, [*map(range, x.shape[:axis]), span])
