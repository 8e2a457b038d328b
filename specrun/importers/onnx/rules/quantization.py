"""Quantisation, and products of quantised operands."""

from typing import Any

from specrun.importers.onnx.call import Call, along, converted, reshaped, rule
from specrun.importers.onnx.rules.elementwise import narrowed
from specrun.importers.onnx.rules.windows import convolution
from specrun.numerics.formats import DTYPES, FLOAT32, DType
from specrun.ops.symbol import Symbol, as_dtype, ops

_UINT8, _INT32 = DTYPES["uint8"], DTYPES["int32"]


def _granularity(call: Call, scale: Symbol) -> dict[str, Any]:
    return {} if scale.type.size == 1 else {"axis": call.get("axis", 1), "block": call.get("block_size") or None}


def _parameter(x: Symbol) -> Symbol:
    return reshaped(x) if x.type.size == 1 else x


@rule("QuantizeLinear")
def quantize(call: Call, x: Symbol, scale: Symbol, zero: Symbol | None = None) -> Symbol:
    dtype = call.dtype("output_dtype", _UINT8) if zero is None else zero.dtype
    granularity, precision = _granularity(call, scale), call.dtype("precision", scale.dtype)
    precision = precision if precision.inexact and precision.bits >= 16 else FLOAT32
    x, scale = x if x.dtype.inexact else as_dtype(x, precision), converted(_parameter(scale), precision)
    zero = call.constant(0, dtype) if zero is None else _parameter(zero)
    if dtype.inexact and not call.get("saturate", 1):
        return narrowed(call, ops.quantize(x, scale, as_dtype(zero, FLOAT32), FLOAT32, **granularity), dtype)
    return ops.quantize(x, scale, zero, dtype, **granularity)


@rule("DequantizeLinear")
def dequantize(call: Call, x: Symbol, scale: Symbol, zero: Symbol | None = None) -> Symbol:
    y = ops.dequantize(x, _parameter(scale), 0 if zero is None else _parameter(zero), **_granularity(call, scale))
    return converted(y, call.dtype("output_dtype", y.dtype))


@rule("DynamicQuantizeLinear")
def quantize_dynamically(call: Call, x: Symbol) -> tuple[Symbol, Symbol, Symbol]:
    low, high = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = ops.quantize(-low, scale, 0, _UINT8)
    return ops.quantize(x, scale, zero, _UINT8), scale, zero


def _centred(x: Symbol, zero: Symbol | None, axis: int) -> Symbol:
    """x less its zero point, which may have a value for each place along the axis."""
    dtype = FLOAT32 if x.dtype.inexact else _INT32
    return as_dtype(x, dtype) if zero is None else as_dtype(x, dtype) - _spread(zero, dtype, axis, len(x.shape))


def _spread(parameter: Symbol, dtype: DType, axis: int, rank: int) -> Symbol:
    parameter = as_dtype(_parameter(parameter), dtype)
    return along(parameter, axis, rank) if len(parameter.shape) == 1 else parameter


@rule("MatMulInteger")
def integer_matmul(call: Call, a: Symbol, b: Symbol, a_zero: Any = None, b_zero: Any = None) -> Symbol:
    return ops.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@rule("ConvInteger")
def integer_convolution(
    call: Call, x: Symbol, w: Symbol, x_zero: Any = None, w_zero: Any = None, bias: Any = None
) -> Symbol:
    return convolution(call, _centred(x, x_zero, 1), _centred(w, w_zero, 0), bias)


def _requantized(total: Symbol, scales: list[tuple[Symbol, int]], scale: Symbol, zero: Symbol) -> Symbol:
    """`scales` has each factor's scale, and the axis of the result along which it may vary."""
    first, second = (_spread(factor, FLOAT32, axis, len(total.shape)) for factor, axis in scales)
    y = converted(total, FLOAT32) * (first * second)
    return ops.quantize(y, as_dtype(reshaped(scale), FLOAT32), reshaped(zero), zero.dtype)


@rule("QLinearMatMul")
def quantized_matmul(call: Call, *operands: Symbol) -> Symbol:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    return _requantized(integer_matmul(call, a, b, a_zero, b_zero), [(a_scale, -2), (b_scale, -1)], scale, zero)


@rule("QLinearConv")
def quantized_convolution(call: Call, *operands: Symbol) -> Symbol:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    total = integer_convolution(call, x, w, x_zero, w_zero, *bias)
    return _requantized(total, [(x_scale, 1), (w_scale, 1)], scale, zero)
