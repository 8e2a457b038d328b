"""Arithmetic, comparisons and activations, with torch's type promotion spelled out as casts."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from specrun.errors import Unsupported
from specrun.importers.torch.call import RULES, Call, rule
from specrun.importers.torch.memory import dtype_of
from specrun.importers.torch.writing import Value, broadcast, converted, truth
from specrun.numerics.formats import BOOL, FLOAT16, FLOAT32, FLOAT64
from specrun.ops.symbol import Symbol, ops

_UNARY = {
    **{name: name for name in ("sqrt", "rsqrt", "reciprocal", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "asin", "acos", "atan", "erf", "erfc", "bitwise_not")},
    **{name: name for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: name for name in ("relu", "sigmoid", "hardswish", "hardsigmoid")},
    **{"neg": "negative", "log_sigmoid_forward": "log_sigmoid"},
}
_BINARY = {
    **{name: name for name in ("maximum", "minimum", "atan2", "hypot", "copysign", "nextafter", "logaddexp")},
    **{name: name for name in ("fmod", "remainder", "floor_divide", "bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: name for name in ("bitwise_left_shift", "bitwise_right_shift")},
    **{"__lshift__": "bitwise_left_shift", "__rshift__": "bitwise_right_shift", "_prelu_kernel": "prelu"},
    **{"clamp_min": "maximum", "clamp_max": "minimum"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
}


def _pair(call: Call, x: Value, y: Value, *factors: Value) -> tuple[Symbol, Symbol]:
    """The first two operands in the dtype in which torch computes, which is not always that of the result."""
    dtype = dtype_of(torch.result_type(*call.arguments[:2]))
    if call.dtype.inexact and not dtype.inexact:
        dtype = call.dtype
    if dtype is FLOAT16 and any(_is_beyond_float16(n) for n in (x, y, *factors) if not isinstance(n, Symbol)):
        dtype = FLOAT32
    return call.operand(x, dtype), call.operand(y, dtype)


def _is_beyond_float16(number: complex) -> bool:
    """Whether rounding the number would make it zero or infinite. torch keeps such a number wide."""
    return 0 < abs(number) < math.inf and not FLOAT16.format.smallest <= abs(number) <= FLOAT16.format.largest


def _unary(name: str, call: Call, x: Symbol) -> Any:
    return call.writer.emit(name, call.operand(x))


def _binary(name: str, call: Call, x: Value, y: Value) -> Any:
    return call.writer.emit(name, *_pair(call, x, y))


def _rounding(name: str, call: Call, x: Symbol, decimals: int = 0) -> Any:
    if not x.dtype.inexact:
        return x
    if decimals:
        factor = call.operand(10.0 ** abs(decimals))
        return ops.round(x * factor) / factor if decimals > 0 else ops.round(x / factor) * factor
    return call.writer.emit(name, x)


def _test(name: str, call: Call, x: Symbol) -> Any:
    return call.writer.emit(name, x if x.dtype.inexact else converted(x, FLOAT32))


def _logical(name: str, call: Call, *operands: Symbol) -> Any:
    return call.writer.emit(name, *map(truth, operands))


RULES.update({aten: partial(_unary, name) for aten, name in _UNARY.items()})
RULES.update({aten: partial(_binary, name) for aten, name in _BINARY.items()})
RULES.update({name: partial(_rounding, name) for name in ("floor", "ceil", "trunc", "round")})
RULES.update({name: partial(_test, name) for name in ("isnan", "isinf", "signbit")})
RULES.update({f"logical_{name}": partial(_logical, f"logical_{name}") for name in ("and", "or", "xor", "not")})


def scaled(call: Call, x: Symbol, factor: Value) -> Symbol:
    return x if factor == 1 else x * call.operand(factor, x.dtype)


@rule("add")
def add(call: Call, x: Value, y: Value, alpha: Value = 1) -> Symbol:
    x, y = _pair(call, x, y, alpha)
    if x.dtype is BOOL:
        return ops.logical_or(x, y) if alpha else x
    return x + scaled(call, y, alpha)


@rule("sub")
def subtract(call: Call, x: Value, y: Value, alpha: Value = 1) -> Symbol:
    x, y = _pair(call, x, y, alpha)
    return x - scaled(call, y, alpha)


@rule("rsub")
def subtract_from(call: Call, x: Value, y: Value, alpha: Value = 1) -> Symbol:
    return subtract(call, y, x, alpha)


@rule("mul")
def multiply(call: Call, x: Value, y: Value) -> Symbol:
    x, y = _pair(call, x, y)
    return ops.logical_and(x, y) if x.dtype is BOOL else x * y


@rule("div")
def divide(call: Call, x: Value, y: Value, rounding_mode: str | None = None) -> Any:
    name = {None: "divide", "floor": "floor_divide", "trunc": "trunc_divide"}[rounding_mode]
    return _binary(name, call, x, y)


@rule("pow")
def power(call: Call, x: Value, y: Value) -> Symbol:
    base, exponent = _pair(call, x, y)
    if not isinstance(y, Symbol) and y in (2, 0.5, -0.5):
        # torch runs these as the named functions, which differ from `pow` at −0 and −∞.
        return {2: ops.square, 0.5: ops.sqrt, -0.5: ops.rsqrt}[y.real](base)
    return ops.pow(base, exponent)


@rule("abs")
def magnitude(call: Call, x: Symbol) -> Symbol:
    return x if x.dtype is BOOL else ops.abs(x)


@rule("sign")
def sign(call: Call, x: Symbol) -> Symbol:
    if x.dtype.kind == "float":
        return ops.where(ops.isnan(x), 0, ops.sign(x))
    return x if x.dtype is BOOL else ops.sign(x)


@rule("_conj_physical", "conj_physical")
def conjugate(call: Call, x: Symbol) -> Symbol:
    return ops.conj(x) if x.dtype.kind == "complex" else x


@rule("complex")
def from_parts(call: Call, real: Symbol, imaginary: Symbol) -> Symbol:
    return call.operand(real) + call.operand(imaginary) * call.operand(1j)


@rule("polar")
def polar(call: Call, size: Symbol, angle: Symbol) -> Symbol:
    return from_parts(call, size * ops.cos(angle), size * ops.sin(angle))


@rule("where")
def where(call: Call, condition: Symbol, x: Value, y: Value) -> Symbol:
    return ops.where(truth(condition), call.operand(x), call.operand(y))


@rule("masked_fill")
def masked_fill(call: Call, x: Symbol, mask: Symbol, value: Value) -> Symbol:
    return where(call, mask, value, x)


@rule("clamp")
def clamp(call: Call, x: Symbol, low: Value | None = None, high: Value | None = None) -> Symbol:
    def limit(value: Value | None) -> Symbol | None:
        if isinstance(value, int) and call.dtype.kind == "int":
            value = min(max(value, call.dtype.limits[0]), call.dtype.limits[1])
        return None if value is None else call.operand(value)

    return ops.clip(call.operand(x), limit(low), limit(high))


@rule("hardtanh")
def hardtanh(call: Call, x: Symbol, low: Value = -1, high: Value = 1) -> Symbol:
    return clamp(call, x, low, high)


@rule("lerp")
def lerp(call: Call, start: Symbol, end: Symbol, weight: Value) -> Symbol:
    return ops.lerp(*map(call.operand, (start, end, weight)))


@rule("glu")
def glu(call: Call, x: Symbol, dim: int = -1) -> Symbol:
    return ops.glu(x, dim)


def _gelu(x: Symbol, approximate: str = "none") -> Symbol:
    return ops.gelu(x, approximate == "tanh")


def _softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    # Above 20 the two branches differ by 1e-10 of the result, which only float64 can show.
    if beta == 1 and threshold >= 20 and x.dtype is not FLOAT64:
        return ops.softplus(x)
    if beta != 1 and x.dtype is not FLOAT64 and math.frexp(beta)[0] != 0.5:
        raise Unsupported("beta is rounded")
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


def _elu(x: Symbol, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Symbol:
    if scale != 1 or input_scale != 1:
        raise Unsupported("it is scaled")
    return ops.elu(x, alpha)


def _forward(function: Callable[..., Symbol], call: Call, *arguments: Any, **keywords: Any) -> Symbol:
    return function(*arguments, **keywords)


def _backward(function: Callable[..., Symbol], call: Call, grad: Symbol, x: Symbol, *more: Any, **keywords: Any) -> Any:
    primal = broadcast(call.operand(x), call.shape)
    return call.writer.gradients(lambda x: function(x, *more, **keywords), [primal], broadcast(grad, call.shape))


@rule("log_sigmoid_backward")
def log_sigmoid_backward(call: Call, grad: Symbol, x: Symbol, buffer: Symbol) -> Any:
    return _backward(ops.log_sigmoid, call, grad, x)


_ACTIVATIONS: dict[str, Callable[..., Symbol]] = {
    name: getattr(ops, name) for name in ("silu", "mish", "leaky_relu", "celu")
}
_ACTIVATIONS.update(gelu=_gelu, softplus=_softplus, elu=_elu)
RULES.update({name: partial(_forward, function) for name, function in _ACTIVATIONS.items()})
# The other backward ops are one `where` each, which torch's decompositions say well enough.
RULES.update(
    {f"{name}_backward": partial(_backward, _ACTIVATIONS[name]) for name in ("gelu", "softplus", "silu", "mish")}
)
