"""The ops that torch lacks, put together from those that it has, on the device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.errors import Unsupported
from specrun.numerics.formats import DType

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _reduce_precision(x: Tensor, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """Integer arithmetic on the bit pattern, so that no NaN is made quiet."""
    if x.requires_grad:
        raise Unsupported("torch lacks the gradient of reduce_precision")
    width, own_mantissa = 8 * x.itemsize, round(-math.log2(torch.finfo(x.dtype).eps))
    own_exponent = width - 1 - own_mantissa
    bits = x.view(_INTEGERS[x.itemsize])
    size, infinity = bits & (2 ** (width - 1) - 1), (2**own_exponent - 1) << own_mantissa
    reduced = size.clamp(max=infinity)
    if (dropped := own_mantissa - mantissa_bits) > 0:
        reduced = (reduced + (2 ** (dropped - 1) - 1) + ((reduced >> dropped) & 1)) >> dropped << dropped
    if exponent_bits < own_exponent:
        exponent, bias = (reduced >> own_mantissa) - (2 ** (own_exponent - 1) - 1), 2 ** (exponent_bits - 1) - 1
        reduced = reduced.masked_fill(exponent > bias, infinity).masked_fill(exponent <= -bias, 0)
    return torch.where(size > infinity, bits, reduced | (bits ^ size)).view(x.dtype)


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _spread(parameter: Tensor, x: Tensor, axis: int | None, block: int | None) -> Tensor:
    parameter = _widened(parameter)
    if axis is None or parameter.numel() == 1:
        return parameter.reshape(())
    if block is None:
        return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return parameter.repeat_interleave(block, axis).narrow(axis, 0, x.shape[axis])


def _quantize(
    x: Tensor, scale: Tensor, zero_point: Tensor, dtype: DType, axis: int | None, block: int | None
) -> Tensor:
    ratio = _widened(x) / _spread(scale, x, axis, block)
    limits = (-dtype.format.largest, dtype.format.largest) if dtype.inexact else dtype.limits
    shifted = (ratio if dtype.inexact else ratio.round()) + _spread(zero_point, x, axis, block)
    return shifted.clamp(*limits).to(TORCH_DTYPES[dtype])


def _dequantize(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None, block: int | None) -> Tensor:
    factor = _spread(scale, x, axis, block)
    y = (x.to(factor.dtype) - _spread(zero_point, x, axis, block)) * factor
    return y.to(scale.dtype) if scale.itemsize > 1 else y


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "reduce_precision": _reduce_precision,
    "quantize": _quantize,
    "dequantize": _dequantize,
}
