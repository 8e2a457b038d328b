"""Each op as MLX's own function. A function takes the operands by position and the attributes by keyword."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx.nn.layers import activations

from specrun.backends.compiled import inverse
from specrun.backends.mlx.transfer import native
from specrun.numerics.formats import DType
from specrun.ops import OPS
from specrun.ops.attention import causal_mask
from specrun.ops.base import broadcasts_to, require
from specrun.ops.convolution import Convolution
from specrun.ops.gathering import arange_of
from specrun.ops.product import is_swapped
from specrun.ops.shape import pad_widths
from specrun.program.graph import Step

_SAME_NAME = """abs negative sign square reciprocal sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan
sinh cosh tanh asinh acosh atanh erf floor ceil trunc round conj real imag sigmoid add subtract multiply divide pow
maximum minimum atan2 remainder logaddexp floor_divide equal not_equal less less_equal greater greater_equal where
logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
isnan isinf isfinite any all mean max min logsumexp softmax transpose squeeze reshape broadcast_to flip roll repeat
stop_gradient"""
_FROM_NN = "relu relu6 silu softplus leaky_relu elu celu selu hardswish mish log_sigmoid softsign glu log_softmax"
_UPDATES = {"scatter_add": "add", "scatter_max": "maximum", "scatter_min": "minimum", "scatter_prod": "multiply"}


def _in_own_dtype(function: Callable[..., mx.array], x: mx.array, **attributes: Any) -> mx.array:
    """MLX promotes narrow integers to 32 bits, whose low bits are the result."""
    y = function(x, **attributes)
    return y.astype(x.dtype) if mx.issubdtype(x.dtype, mx.integer) else y


def _as_int64(function: Callable[..., mx.array], x: mx.array, **attributes: Any) -> mx.array:
    return function(x, **attributes).astype(mx.int64)


def _arange(dtype: DType, **limits: Any) -> mx.array:
    numbers = arange_of(**limits)
    return mx.arange(numbers.start, numbers.stop, numbers.step, mx.int64).astype(native(dtype))


def _corner(x: mx.array, index: mx.array, whole_axis: int | None = None) -> mx.array:
    return x[tuple(slice(None if axis == whole_axis else size) for axis, size in enumerate(index.shape))]


def _gather(x: mx.array, index: mx.array, axis: int) -> mx.array:
    """MLX would try to differentiate by an index that is computed from a float."""
    return mx.take_along_axis(_corner(x, index, axis % x.ndim), mx.stop_gradient(index), axis)


def _fitted(src: mx.array, index: mx.array) -> mx.array:
    shape = tuple(index.shape)
    return mx.broadcast_to(src, shape) if broadcasts_to(tuple(src.shape), shape) else _corner(src, index)


def _places(index: mx.array, axis: int) -> tuple[mx.array, ...]:
    places = [mx.arange(size).reshape(-1, *[1] * (index.ndim - 1 - i)) for i, size in enumerate(index.shape)]
    places[axis] = index
    return tuple(places)


def _written(x: mx.array, places: Any, src: mx.array) -> mx.array:
    y = mx.array(x)
    y[places] = src
    return y


def _update(update: str, x: mx.array, index: mx.array, src: mx.array, axis: int) -> Any:
    return getattr(x.at[_places(index, axis)], update)(_fitted(src, index))


def _along(x: mx.array, index: mx.array, axis: int) -> Any:
    return (*[slice(None)] * (axis % x.ndim), index)


def _matmul(a: mx.array, b: mx.array, initial: mx.array | None, out_dtype: DType | None, **forms: bool) -> mx.array:
    def oriented(x: mx.array, side: str) -> mx.array:
        x = mx.conj(x) if forms[f"adjoint_{side}"] else x
        return mx.swapaxes(x, -1, -2) if is_swapped(forms, side) else x

    a, b = oriented(a, "a"), oriented(b, "b")
    return mx.matmul(a, b) if initial is None else mx.addmm(initial, a, b)


def _attention(q: mx.array, k: mx.array, v: mx.array, mask: Any, causal: bool | str, scale: float | None) -> mx.array:
    """MLX's own causal mask is aligned at the bottom right."""
    require(q.ndim == k.ndim == 4, "q, k and v have four axes")
    queries, keys = q.shape[2], k.shape[2]
    if causal and mask is None and (queries == keys or (causal == "bottom_right" and queries < keys)):
        mask = "causal"
    elif causal:
        allowed = mx.array(causal_mask(queries, keys, causal))
        mask = allowed if mask is None else mask & allowed
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    y = mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=mask)
    # MLX leaves a fully masked row to its caller.
    return mx.where(mask.reshape(mask.shape or (1,)).any(-1, keepdims=True), y, 0) if isinstance(mask, mx.array) else y


def _convolution(op: Convolution, first: mx.array, second: mx.array, **attributes: Any) -> mx.array:
    """MLX has the channels last. The two gradients are its own backward pass."""
    shape = op.geometry(tuple(first.shape), tuple(second.shape), attributes)
    *taps, inner, outer = shape.filter_axes
    padding = tuple(map(list, zip(*shape.padding)))

    def convolve(x: mx.array, w: mx.array) -> mx.array:
        x, w = x.transpose(shape.data_axes), w.transpose(outer, *taps, inner)
        y = mx.conv_general(x, w, shape.strides, padding, shape.dilations, groups=shape.groups)  # type: ignore[arg-type]
        return y.transpose(inverse(tuple(shape.data_axes)))

    if op.direction == "forward":
        return convolve(first, second)
    if op.direction == "backprop_input":
        linear, size = partial(convolve, w=first), attributes["input_shape"]
    else:
        linear, size = partial(convolve, first), attributes["filter_shape"]
    return mx.vjp(linear, [mx.zeros(size, first.dtype)], [second])[1][0]


def _lacks_norm(step: Step) -> bool:
    """The fused norms work on the last axis, promote to their parameters' dtype, and hold epsilon in float32."""
    x, *parameters = step.operand_types
    is_last_axis = dict(step.attributes)["axis"] in (-1, x.rank - 1)
    fit = all(p is None or (p.dtype, p.shape) == (x.dtype, x.shape[-1:]) for p in parameters)
    return not (is_last_axis and fit) or x.dtype.name == "float64"


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(mx, name) for name in _SAME_NAME.split()},
    **{name: getattr(nn, name) for name in _FROM_NN.split()},
    **{name: partial(_in_own_dtype, getattr(mx, name)) for name in ("sum", "prod", "cumsum", "cumprod")},
    **{name: partial(_as_int64, getattr(mx, name)) for name in ("argmax", "argmin")},
    **{name: partial(_update, update) for name, update in _UPDATES.items()},
    **{name: partial(_convolution, op) for name, op in OPS.items() if isinstance(op, Convolution)},
    "bitwise_not": mx.bitwise_invert,
    "gelu": lambda x, approximate: activations.gelu_approx(x) if approximate else activations.gelu(x),
    "prelu": lambda x, weight: activations.prelu(x, weight),
    "clip": lambda x, low, high: x if low is None and high is None else mx.clip(x, low, high),
    "var": lambda x, axis, keepdims, correction: mx.var(x, axis, keepdims, int(correction)),
    "cast": lambda x, dtype, overflow: x.astype(native(dtype)),
    "bitcast": lambda x, dtype: x.view(native(dtype)),
    "sort": lambda x, axis, descending: mx.flip(mx.sort(x, axis), axis) if descending else mx.sort(x, axis),
    "argsort": lambda x, axis, descending, stable: mx.argsort(x, axis).astype(mx.int64),
    "matmul": _matmul,
    "einsum": lambda *tensors, equation: mx.einsum(equation, *tensors),
    "attention": _attention,
    "layer_norm": lambda x, scale, offset, epsilon, axis: mx.fast.layer_norm(x, scale, offset, epsilon),
    "rms_norm": lambda x, scale, epsilon, axis: mx.fast.rms_norm(x, scale, epsilon),
    "concat": lambda *tensors, axis: mx.concatenate(list(tensors), axis),
    "stack": lambda *tensors, axis: mx.stack(list(tensors), axis),
    "pad": lambda x, value, widths: mx.pad(x, [(a, b) for a, b in pad_widths(widths, x.ndim)], constant_values=value),
    "tile": lambda x, repeats: mx.tile(x, repeats),
    "tril": lambda x, diagonal: mx.tril(x, diagonal),
    "triu": lambda x, diagonal: mx.triu(x, diagonal),
    "arange": _arange,
    "gather": _gather,
    "take": lambda x, index, axis: mx.take(x, mx.stop_gradient(index), axis),
    "scatter": lambda x, index, src, axis: _written(x, _places(index, axis), _fitted(src, index)),
    "index_copy": lambda x, index, src, axis: _written(x, _along(x, index, axis), src),
    "index_add": lambda x, index, src, axis: x.at[_along(x, index, axis)].add(src),
}
LACKS_FORM: dict[str, Callable[[Step], bool]] = {
    **dict.fromkeys(("layer_norm", "rms_norm"), _lacks_norm),
    "var": lambda step: dict(step.attributes)["correction"] % 1 != 0,
    # The scale is held in float32.
    "attention": lambda step: step.operand_types[0].dtype.name == "float64",
}
