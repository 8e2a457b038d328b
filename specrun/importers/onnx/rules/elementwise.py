"""Arithmetic, logic, activations and casts."""

import math
from functools import reduce
from typing import Any

from specrun.errors import InvalidValueError
from specrun.importers.onnx.call import Call, broadcast_to, converted, rule
from specrun.numerics.formats import BOOL, DTYPES, FLOAT32, FLOAT64, DType
from specrun.ops.base import broadcast
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted

_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Exp", "Expm1", "Floor", "Log"),
    *("Log1p", "Reciprocal", "Round", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh", "IsNaN", "Equal", "Greater"),
    *("Less", "Where", "Relu", "Sigmoid", "Softplus", "Softsign", "Mish", "HardSwish", "PRelu"),
)
_OPS = {
    **{name: name.lower() for name in _SAME_NAME},
    **{"Neg": "negative", "Add": "add", "Sub": "subtract", "Mul": "multiply"},
    **{"GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal"},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
}
_POWERS_OF_TWO = DTYPES["float8_e8m0fnu"]


@rule(*_OPS)
def same_op(call: Call, *operands: Symbol) -> Any:
    return call.emit(_OPS[call.op_type], *operands)


@rule("Erf")
def erf(call: Call, x: Symbol) -> Symbol:
    return ops.erf(x) if x.dtype.inexact else ops.cast(ops.erf(ops.cast(x, FLOAT32)), x.dtype)


@rule("Div")
def divide(call: Call, x: Symbol, y: Symbol) -> Symbol:
    return x / y if x.dtype.inexact else ops.trunc_divide(x, y)


@rule("Mod")
def modulo(call: Call, x: Symbol, y: Symbol) -> Symbol:
    return ops.fmod(x, y) if call["fmod"] else ops.remainder(x, y)


@rule("Pow")
def power(call: Call, x: Symbol, y: Symbol) -> Symbol:
    if x.dtype is y.dtype or not (x.dtype.inexact or y.dtype.inexact):
        return ops.pow(x, as_dtype(y, x.dtype))
    is_wide = not x.dtype.inexact or FLOAT64 in (x.dtype, y.dtype)
    dtype = FLOAT64 if is_wide else FLOAT32
    return converted(ops.pow(as_dtype(x, dtype), as_dtype(y, dtype)), x.dtype)


@rule("Max", "Min")
def extreme(call: Call, *operands: Symbol) -> Symbol:
    return reduce(ops.maximum if call.op_type == "Max" else ops.minimum, operands)


@rule("Sum", "Mean")
def sum_of_operands(call: Call, *operands: Symbol) -> Symbol:
    if len(operands) <= 2 and call.op_type == "Sum":
        return reduce(ops.add, operands)
    # The order of the additions is the runtime's choice.
    shape = broadcast(*(x.shape for x in operands))
    stack = ops.stack(tuple(broadcast_to(x, shape) for x in operands))
    return ops.sum(stack, 0) if call.op_type == "Sum" else ops.mean(stack, 0)


@rule("BitShift")
def shift(call: Call, x: Symbol, y: Symbol) -> Symbol:
    """A count outside the dtype's width leaves nothing but the sign's extension."""
    last = x.dtype.bits - 1
    fits = ops.logical_and(ops.greater_equal(y, 0), ops.less_equal(y, last))
    count = ops.where(fits, y, last)
    if call["direction"] == "LEFT":
        return ops.where(fits, ops.bitwise_left_shift(x, count), 0)
    shifted = ops.bitwise_right_shift(x, count)
    return shifted if x.dtype.limits[0] < 0 else ops.where(fits, shifted, 0)


@rule("IsInf")
def is_infinite(call: Call, x: Symbol) -> Symbol:
    positive, negative = call["detect_positive"], call["detect_negative"]
    if positive and negative:
        return ops.isinf(x)
    if positive or negative:
        return ops.equal(promoted(x), math.inf if positive else -math.inf)
    return broadcast_to(call.constant(False, BOOL), x.shape)


@rule("Clip")
def clip(call: Call, x: Symbol, *limits: Symbol | None) -> Symbol:
    """Before opset 11 the limits were attributes."""
    given = {attribute.name: attribute.f for attribute in call.node.attribute}
    low, high = (*limits, None, None)[:2] if limits else (given.get("min"), given.get("max"))
    return x if low is None and high is None else ops.clip(x, low, high)


@rule("LeakyRelu", "Elu", "Celu")
def activation_with_alpha(call: Call, x: Symbol) -> Any:
    return call.emit({"LeakyRelu": "leaky_relu", "Elu": "elu", "Celu": "celu"}[call.op_type], x, call["alpha"])


@rule("Selu")
def selu(call: Call, x: Symbol) -> Symbol:
    return ops.multiply(ops.elu(x, call["alpha"]), call["gamma"])


@rule("HardSigmoid")
def hard_sigmoid(call: Call, x: Symbol) -> Symbol:
    return ops.clip(x * call["alpha"] + call["beta"], 0, 1)


@rule("Gelu")
def gelu(call: Call, x: Symbol) -> Symbol:
    return ops.gelu(x, {"none": False, "tanh": True}[call["approximate"]])


@rule("Swish")
def swish(call: Call, x: Symbol) -> Symbol | None:
    return ops.silu(x) if call["alpha"] == 1 else None


@rule("Identity")
def identity(call: Call, x: Any) -> Any:
    return x


@rule("Dropout")
def dropout(call: Call, x: Symbol, *_: Symbol | None) -> tuple[Symbol, Symbol | None]:
    if call.one("training_mode", False) and call.one("ratio", 0.5):
        raise InvalidValueError("in training mode its result is random")
    # Before opset 10 the mask had the dtype of x.
    dtype = x.dtype if call.version < 10 else BOOL
    return x, broadcast_to(call.constant(1, dtype), x.shape) if call.wants(1) else None


@rule("Cast", "CastLike")
def cast(call: Call, x: Symbol, like: Symbol | None = None) -> Symbol:
    dtype = call.dtype("to") if like is None else like.dtype
    if dtype is x.dtype or dtype.kind != "float" or dtype.bits >= 16:
        return converted(x, dtype)
    if dtype is _POWERS_OF_TWO:
        return _to_power_of_two(call, x)
    return narrowed(call, x, dtype)


def narrowed(call: Call, x: Symbol, dtype: DType) -> Symbol:
    """x in a float of 8 bits or fewer, by the node's `saturate`."""
    saturates = call.get("saturate", 1) or not dtype.format.has_nan
    return ops.cast(x, dtype, "saturate" if saturates else "nonfinite")


def _to_power_of_two(call: Call, x: Symbol) -> Symbol:
    """The nearest power of two is the cast's own, and the directed roundings are at most one step from it."""
    form, x = _POWERS_OF_TWO.format, as_dtype(x, FLOAT64)
    held = ops.clip(x, form.smallest, form.largest)
    near = ops.cast(ops.cast(held, _POWERS_OF_TWO), FLOAT64)
    below = ops.where(near > held, near * 0.5, near)
    steps_up = {"up": held > below, "down": held < below, "nearest": ops.greater_equal(held, below * 1.5)}
    y = ops.where(steps_up[call["round_mode"]], below * 2, below)
    return ops.cast(y if call["saturate"] else ops.where(ops.equal(held, x), y, math.nan), _POWERS_OF_TWO)


@rule("BitCast")
def bitcast(call: Call, x: Symbol) -> Symbol:
    dtype = call.dtype("to")
    # ONNX stores a bool in a byte.
    x = as_dtype(x, DTYPES["uint8"]) if x.dtype is BOOL else x
    return ops.cast(x, BOOL) if dtype is BOOL and x.dtype.bits == 8 else ops.bitcast(x, dtype)
