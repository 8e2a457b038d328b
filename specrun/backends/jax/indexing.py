"""Indexing, ordering, pooling and activations as JAX's own functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from specrun.ops import PUBLIC_OPS
from specrun.ops.base import broadcasts_to
from specrun.ops.gathering import arange_of
from specrun.ops.pooling import FixedPool
from specrun.ops.shape import pad_widths
from specrun.program.graph import Step

_SAME_NAME = """logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
bitwise_left_shift bitwise_right_shift floor_divide isnan isinf isfinite signbit any all flip roll repeat sort"""
_FROM_NN = {
    **{name: name for name in ("relu6", "leaky_relu", "elu", "celu", "selu", "mish", "log_sigmoid", "glu")},
    **{"hardsigmoid": "hard_sigmoid", "hardswish": "hard_swish", "softsign": "soft_sign"},
}
_PAD_MODES = {"reflection_pad": "reflect", "replication_pad": "edge", "circular_pad": "wrap"}
_UPDATES = {"scatter": "set", "scatter_add": "add", "scatter_max": "max", "scatter_min": "min", "scatter_prod": "mul"}


def _arange(dtype: Any, **limits: Any) -> Array:
    numbers = arange_of(**limits)
    return jnp.arange(numbers.start, numbers.stop, numbers.step, jnp.int64).astype(dtype.numpy)


def _trunc_divide(x: Array, y: Array) -> Array:
    return jnp.trunc(x / y) if jnp.issubdtype(x.dtype, jnp.floating) else lax.div(*jnp.broadcast_arrays(x, y))


def _top_k(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    values, indices = lax.top_k(x, k, axis=axis)
    return values, indices.astype(jnp.int64)


def _corner(x: Array, index: Array, whole_axis: int | None = None) -> Array:
    return x[tuple(slice(None if axis == whole_axis else size) for axis, size in enumerate(index.shape))]


def _scatter(update: str, x: Array, index: Array, src: Array, axis: int) -> Any:
    places = list(jnp.indices(index.shape, sparse=True))
    places[axis] = index
    return getattr(x.at[tuple(places)], update)(src if broadcasts_to(src.shape, index.shape) else _corner(src, index))


def _write_slices(update: str, x: Array, index: Any, src: Array, axis: int) -> Any:
    return getattr(x.at[(*[slice(None)] * (axis % x.ndim), index)], update)(src)


def _index_put(x: Array, index: Array, values: Array, accumulate: bool) -> Array:
    places = x.at[tuple(index[..., axis] for axis in range(index.shape[-1]))]
    return places.add(values) if accumulate else places.set(values)


def _max_pool(op: FixedPool, x: Array, **attributes: Any) -> Any:
    windows, kept = op.windows(x.shape[-op.rank :], **attributes), x.ndim - op.rank
    _, kernel, stride, _, dilation = ((*[1] * kept, *column) for column in zip(*windows, strict=True))
    padding = [(0, 0)] * kept
    for window in windows:
        reach = (window.count(attributes["ceil_mode"]) - 1) * window.stride + (window.kernel - 1) * window.dilation + 1
        padding.append((window.padding, max(reach - window.length - window.padding, 0)))
    return lax.reduce_window(x, -math.inf, lax.max, kernel, stride, padding, window_dilation=dilation)


def _lacks_max_pool(step: Step) -> bool:
    """JAX has no gradient for a dilated window."""
    return dict(step.attributes)["dilation"] != 1 or not step.operand_types[0].dtype.inexact


_MAX_POOLS = {name: op for name, op in PUBLIC_OPS.items() if isinstance(op, FixedPool) and op.statistic == "max"}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    **{name: getattr(jax.nn, own) for name, own in _FROM_NN.items()},
    **{name: partial(_scatter, update) for name, update in _UPDATES.items()},
    **{name: partial(_max_pool, op) for name, op in _MAX_POOLS.items()},
    **{
        name: lambda x, widths, mode=mode: jnp.pad(x, pad_widths(widths, x.ndim), mode)
        for name, mode in _PAD_MODES.items()
    },
    "trunc_divide": _trunc_divide,
    "arange": _arange,
    "stop_gradient": lax.stop_gradient,
    "gather": lambda x, index, axis: jnp.take_along_axis(_corner(x, index, axis % x.ndim), index, axis),
    "take": lambda x, index, axis: jnp.take(x, index, axis),
    "one_hot": lambda index, classes, dtype: jax.nn.one_hot(index, classes, dtype=dtype.numpy),
    "index_copy": partial(_write_slices, "set"),
    "index_add": partial(_write_slices, "add"),
    "index_put": _index_put,
    "slice_scatter": lambda x, src, axis, **span: _write_slices("set", x, slice(*span.values()), src, axis),
    "argsort": lambda x, **attributes: jnp.argsort(x, **attributes).astype(jnp.int64),
    "topk": _top_k,
    "stack": lambda *tensors, axis: jnp.stack(tensors, axis),
    "tile": lambda x, repeats: jnp.tile(x, repeats),
    "tril": lambda x, diagonal: jnp.tril(x, diagonal),
    "triu": lambda x, diagonal: jnp.triu(x, diagonal),
    "cumprod": lambda x, axis: jnp.cumprod(x, axis, x.dtype),
    "einsum": lambda *tensors, equation: jnp.einsum(equation, *tensors).astype(tensors[0].dtype),
}
LACKS_FORM: dict[str, Callable[[Step], bool]] = {
    **dict.fromkeys(_MAX_POOLS, _lacks_max_pool),
    "topk": lambda step: not dict(step.attributes)["largest"],
}
