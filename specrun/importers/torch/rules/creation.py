"""Ops that make, copy, join or pad tensors."""

from typing import Any

from specrun.importers.torch.call import Call, rule
from specrun.importers.torch.writing import Value, converted, reshaped, sliced
from specrun.numerics.formats import FLOAT32, FLOAT64, INT64
from specrun.ops.symbol import Symbol, ops


@rule("clone", "_to_copy", "_pin_memory", "lift_fresh_copy")
def copy(call: Call, x: Symbol, *_: Any, **__: Any) -> Symbol:
    return x


@rule("copy", "fill", "full", "full_like")
def second_argument(call: Call, _: Any, value: Value, *__: Any, **___: Any) -> Value:
    return value


@rule("scalar_tensor")
def scalar(call: Call, value: Value, **_: Any) -> Value:
    return value


@rule("new_full")
def new_full(call: Call, x: Symbol, size: Any, value: Value, **_: Any) -> Value:
    return value


@rule("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
def zeros(call: Call, *_: Any, **__: Any) -> Value:
    return 0


@rule("ones", "ones_like", "new_ones")
def ones(call: Call, *_: Any, **__: Any) -> Value:
    return 1


@rule("arange")
def arange(call: Call, *numbers: float, **_: Any) -> Symbol:
    start = numbers[0] if len(numbers) > 1 else 0
    step = numbers[2] if len(numbers) > 2 else 1
    counts = call.writer.arange(call.shape[0])
    if not call.dtype.inexact or start % 1 == step % 1 == 0:
        start, step, dtype = int(start), int(step), INT64
    else:
        dtype = FLOAT64 if call.dtype is FLOAT64 else FLOAT32
    values = converted(counts, dtype)
    values = values if step == 1 else values * call.operand(step, dtype)
    return values + call.operand(start, dtype) if start else values


@rule("cat")
def concatenate(call: Call, tensors: tuple[Symbol, ...], dim: int = 0) -> Symbol:
    return ops.concat(tuple(call.operand(x) for x in tensors if x.type.size), dim)


@rule("stack")
def stack(call: Call, tensors: tuple[Symbol, ...], dim: int = 0) -> Symbol:
    return ops.stack(tuple(map(call.operand, tensors)), dim)


@rule("repeat")
def tile(call: Call, x: Symbol, repeats: tuple[int, ...]) -> Symbol:
    return ops.tile(reshaped(x, (1,) * (len(repeats) - len(x.shape)) + x.shape), repeats) if repeats else x


@rule("flip")
def flip(call: Call, x: Symbol, dims: tuple[int, ...]) -> Symbol:
    return ops.flip(x, dims) if dims and x.shape else x


@rule("tril")
def lower_triangle(call: Call, x: Symbol, diagonal: int = 0) -> Symbol:
    return ops.tril(x, diagonal)


@rule("triu")
def upper_triangle(call: Call, x: Symbol, diagonal: int = 0) -> Symbol:
    return ops.triu(x, diagonal)


def _padded(name: str, x: Symbol, padding: tuple[int, ...], *value: Symbol) -> Symbol:
    """torch lists the widths from the last axis back, and a negative one cuts."""
    widths = [(0, 0)] * (len(x.shape) - len(padding) // 2) + list(zip(padding[::2], padding[1::2]))[::-1]
    x = x.emit(name, x, tuple((max(low, 0), max(high, 0)) for low, high in widths), *value) if widths else x
    return sliced(x, [range(max(-low, 0), size + min(high, 0)) for size, (low, high) in zip(x.shape, widths)])


def _pad_name(call: Call) -> str:
    return "reflection_pad" if "reflection" in call.op.name() else "replication_pad"


_EDGE_PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]


@rule("constant_pad_nd")
def pad_with_value(call: Call, x: Symbol, padding: tuple[int, ...], value: Value = 0) -> Symbol:
    return _padded("pad", x, padding, call.operand(value))


@rule(*_EDGE_PADS)
def pad_from_edge(call: Call, x: Symbol, padding: tuple[int, ...]) -> Symbol:
    return _padded(_pad_name(call), x, padding)


@rule(*(f"{name}_backward" for name in _EDGE_PADS))
def pad_from_edge_backward(call: Call, grad: Symbol, x: Symbol, padding: tuple[int, ...]) -> list[Symbol]:
    return call.writer.gradients(lambda x: _padded(_pad_name(call), x, padding), [x], grad)
