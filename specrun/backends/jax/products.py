"""Matrix products, attention and convolutions as JAX's own functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from specrun.backends.jax.composed import per_element, widened
from specrun.backends.jax.staging import array_type
from specrun.numerics.formats import DType, Shape
from specrun.ops import OPS
from specrun.ops.convolution import Convolution
from specrun.ops.product import oriented, scale_shape


def _matmul(a: Array, b: Array, initial: Array | None, out_dtype: DType | None, **forms: bool) -> Array:
    a, b = oriented(forms, "a", a), oriented(forms, "b", b)
    dtype = a.dtype if out_dtype is None else out_dtype.numpy
    if initial is None:
        return _product(a, b, dtype) if out_dtype else jnp.matmul(a, b)
    # XLA's dot has no starting value, so it hands over its accumulator.
    wide = jnp.float32 if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4 else dtype
    return (_product(a, b, wide) + initial.astype(wide)).astype(dtype)


def _product(a: Array, b: Array, dtype: Any) -> Array:
    """`jnp.matmul` would refuse to mix float8 formats, which `dot_general` takes."""
    if a.dtype == b.dtype or min(a.ndim, b.ndim) < 2:
        return jnp.matmul(a, b, preferred_element_type=dtype)
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    axes = tuple(range(len(batch)))
    return lax.dot_general(a, b, (((a.ndim - 1,), (b.ndim - 2,)), (axes, axes)), preferred_element_type=dtype)


def _scaled_matmul(a: Array, b: Array, scale_a: Array, scale_b: Array, block: int | None, out_dtype: DType) -> Array:
    scale_a = scale_a.reshape(scale_shape(scale_a.shape, a.shape, "a", block))
    scale_b = scale_b.reshape(scale_shape(scale_b.shape, b.shape, "b", block))
    wide = jnp.float64 if jnp.float64 in (a.dtype, b.dtype, out_dtype.numpy) else jnp.float32
    if block is None:
        # XLA has no dot of 4-bit operands.
        a, b = (x.astype(wide) if jnp.finfo(x.dtype).bits < 8 else x for x in (a, b))
        y = _product(a, b, wide) * widened(scale_a) * widened(scale_b)
    elif _is_microscaled(a, b, scale_a, scale_b, block):
        y = lax.scaled_dot(a, b, lhs_scale=scale_a, rhs_scale=scale_b, preferred_element_type=wide)
    else:
        a, b = (
            x.astype(wide) * (widened(s) if s.shape[k] == 1 else per_element(widened(s), block, x.shape[k], k))
            for x, s, k in ((a, scale_a, -1), (b, scale_b, -2))
        )
        y = jnp.matmul(a, b, precision="highest")
    return y.astype(out_dtype.numpy)


def _is_microscaled(a: Array, b: Array, scale_a: Array, scale_b: Array, block: int) -> bool:
    """`lax.scaled_dot` scales in bfloat16, which is meant for narrow elements and powers of two."""
    if (a.ndim, b.ndim) != (2, 2) or block < 2 or a.shape[1] % block or not a.shape[1]:
        return False
    blocks = a.shape[1] // block
    fits = (scale_a.shape, scale_b.shape) == ((a.shape[0], blocks), (blocks, b.shape[1]))
    return fits and a.dtype.itemsize == b.dtype.itemsize == 1 and scale_a.dtype == scale_b.dtype == jnp.float8_e8m0fnu


def _attention(q: Array, k: Array, v: Array, mask: Array | None, causal: bool | str, scale: float | None) -> Array:
    queries, keys = q.shape[-2], k.shape[-2]
    if causal and (mask is not None or causal == "bottom_right"):
        allowed = jnp.tri(queries, keys, keys - queries if causal == "bottom_right" else 0, dtype=bool)
        mask, causal = allowed if mask is None else mask & allowed, False
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    y = jax.nn.dot_product_attention(q, k, v, mask=mask, scale=scale, is_causal=bool(causal)).swapaxes(1, 2)
    # JAX leaves a fully masked row to its caller.
    return y if mask is None else jnp.where(jnp.atleast_1d(mask).any(-1, keepdims=True), y, 0)


def _convolve(rank: int, x: Array, w: Array, **attributes: Any) -> Array:
    def per_axis(value: int | Shape) -> Shape:
        return value if isinstance(value, tuple) else (value,) * rank

    # The one spatial axis of a 1-D convolution goes by several letters.
    letters = str.maketrans("HLD", "WWW") if rank == 1 else {}
    data, filters = (attributes[name].upper().translate(letters) for name in ("data_format", "filter_format"))
    # JAX counts the spatial axes in the order of the filter's, and a spec in the order D, H, W.
    order = ["DHW"[-rank:].find(letter) for letter in filters if letter not in "IO"]

    def arranged(values: Any) -> Any:
        return values if isinstance(values, str) or len(values) != rank else [values[axis] for axis in order]

    return lax.conv_general_dilated(
        x,
        w,
        arranged(per_axis(attributes["strides"])),
        arranged(attributes["padding"]),
        rhs_dilation=arranged(per_axis(attributes["dilations"])),
        dimension_numbers=(data, filters, data),
        feature_group_count=attributes["groups"],
    )


def _convolution(op: Convolution, first: Array, second: Array, **attributes: Any) -> Any:
    convolve: Callable[[Array, Array], Array] = partial(_convolve, op.rank, **attributes)
    if op.direction == "forward":
        return convolve(first, second)
    if op.direction == "backprop_input":
        linear, shape = (lambda x: convolve(x, first)), attributes["input_shape"]
    else:
        linear, shape = (lambda w: convolve(first, w)), attributes["filter_shape"]
    return jax.linear_transpose(linear, array_type(shape, first.dtype))(second)[0]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "scaled_matmul": _scaled_matmul,
    "attention": _attention,
    **{name: partial(_convolution, op) for name, op in OPS.items() if isinstance(op, Convolution)},
}
