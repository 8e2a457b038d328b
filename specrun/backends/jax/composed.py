"""The ops that JAX lacks, put together as its model libraries do: in float32 at least, and rounded once."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from specrun.numerics.formats import DType
from specrun.ops.base import axis_index, kept_shape


def widened(x: Array) -> Array:
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)


def _normalised(x: Array, mean: Array, variance: Array, epsilon: float) -> Array:
    return (widened(x) - mean) * lax.rsqrt(variance + epsilon)


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    return jnp.mean(widened(x), axes, keepdims=True), jnp.var(widened(x), axes, keepdims=True)


def _affine(y: Array, scale: Array | None, offset: Array | None) -> Array:
    y = y if scale is None else y * widened(scale)
    return y if offset is None else y + widened(offset)


def _trailing_axes(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_index(axis, x.ndim), x.ndim))


def _layer_norm(x: Array, scale: Array | None, offset: Array | None, epsilon: float, axis: int) -> Array:
    return _affine(_normalised(x, *_moments(x, _trailing_axes(x, axis)), epsilon), scale, offset).astype(x.dtype)


def _rms_norm(x: Array, scale: Array | None, epsilon: float, axis: int) -> Array:
    power = jnp.mean(jnp.square(widened(x)), _trailing_axes(x, axis), keepdims=True)
    return _affine(widened(x) * lax.rsqrt(power + epsilon), scale, None).astype(x.dtype)


def _per_feature(x: Array, feature_axis: int, *parameters: Array) -> tuple[tuple[int, ...], list[Array]]:
    """The batch axes, and the parameters made to broadcast along them."""
    axes = tuple(axis for axis in range(x.ndim) if axis != axis_index(feature_axis, x.ndim))
    return axes, [widened(parameter).reshape(kept_shape(x.shape, axes)) for parameter in parameters]


def _batch_norm_training(x: Array, scale: Array, offset: Array, epsilon: float, feature_axis: int) -> tuple[Array, ...]:
    axes, (scale, offset) = _per_feature(x, feature_axis, scale, offset)
    mean, variance = _moments(x, axes)
    y = _affine(_normalised(x, mean, variance, epsilon), scale, offset)
    return tuple(result.astype(x.dtype) for result in (y, mean.ravel(), variance.ravel()))


def _batch_norm_inference(x: Array, *parameters: Array, epsilon: float, feature_axis: int) -> Array:
    _, (scale, offset, mean, variance) = _per_feature(x, feature_axis, *parameters)
    return _affine(_normalised(x, mean, variance, epsilon), scale, offset).astype(x.dtype)


def _batch_norm_grad(x: Array, *others: Array, epsilon: float, feature_axis: int) -> tuple[Array, ...]:
    axes, (scale, mean, variance) = _per_feature(x, feature_axis, *others[:3])
    grad, normalised = widened(others[3]), _normalised(x, mean, variance, epsilon)
    along = normalised * jnp.mean(grad * normalised, axes, keepdims=True)
    dx = (grad - jnp.mean(grad, axes, keepdims=True) - along) * scale * lax.rsqrt(variance + epsilon)
    return tuple(result.astype(x.dtype) for result in (dx, jnp.sum(grad * normalised, axes), jnp.sum(grad, axes)))


def per_element(blocks: Array, block: int, size: int, axis: int) -> Array:
    """One value for each block along an axis, repeated for each of its `size` elements."""
    return lax.slice_in_dim(jnp.repeat(blocks, block, axis), 0, size, axis=axis)


def _spread(parameter: Array, x: Array, axis: int | None, block: int | None) -> Array:
    if axis is None or parameter.size == 1:
        return widened(parameter).reshape(())
    if block is None:
        return widened(parameter).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return per_element(widened(parameter), block, x.shape[axis], axis)


def _quantize(x: Array, scale: Array, zero_point: Array, dtype: DType, axis: int | None, block: int | None) -> Array:
    ratio = widened(x) / _spread(scale, x, axis, block)
    limits = (-dtype.format.largest, dtype.format.largest) if dtype.inexact else dtype.limits
    shifted = (ratio if dtype.inexact else jnp.rint(ratio)) + _spread(zero_point, x, axis, block)
    return jnp.clip(shifted, *map(float, limits)).astype(dtype.numpy)


def _dequantize(x: Array, scale: Array, zero_point: Array, axis: int | None, block: int | None) -> Array:
    factor = _spread(scale, x, axis, block)
    y = (x.astype(factor.dtype) - _spread(zero_point, x, axis, block)) * factor
    return y.astype(scale.dtype) if scale.dtype.itemsize > 1 else y


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "batch_norm_training": _batch_norm_training,
    "batch_norm_inference": _batch_norm_inference,
    "batch_norm_grad": _batch_norm_grad,
    "quantize": _quantize,
    "dequantize": _dequantize,
}
