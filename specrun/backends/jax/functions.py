"""Each op as JAX's own function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from specrun.backends.jax import composed, indexing, products
from specrun.ops.shape import pad_widths

_SAME_NAME = """abs negative sign square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos
atan sinh cosh tanh asinh acosh atanh floor ceil trunc round conj real imag add subtract multiply divide pow maximum
minimum atan2 hypot copysign nextafter fmod remainder logaddexp equal not_equal less less_equal greater greater_equal
where clip mean max min argmax argmin var transpose squeeze reshape broadcast_to"""
_FROM_NN = "relu sigmoid silu softplus gelu softmax log_softmax logsumexp"


def _in_own_dtype(function: Callable[..., Array]) -> Callable[..., Array]:
    """Integers would be promoted. Floats are left to JAX, which sums the narrow ones in float32."""
    return lambda x, **attributes: function(
        x, dtype=None if jnp.issubdtype(x.dtype, jnp.inexact) else x.dtype, **attributes
    )


def _pad(x: Array, value: Array, widths: Any) -> Array:
    return lax.pad(x, value, [(low, high, 0) for low, high in pad_widths(widths, x.ndim)])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    **{name: getattr(jax.nn, name) for name in _FROM_NN.split()},
    **{name: _in_own_dtype(getattr(jnp, name)) for name in ("sum", "prod", "cumsum")},
    **products.FUNCTIONS,
    **composed.FUNCTIONS,
    **indexing.FUNCTIONS,
    "rsqrt": lax.rsqrt,
    "erf": lax.erf,
    "erfc": lax.erfc,
    "cast": lambda x, dtype, overflow: x.astype(dtype.numpy),
    "bitcast": lambda x, dtype: lax.bitcast_convert_type(x, dtype.numpy),
    "reduce_precision": lax.reduce_precision,
    "concat": lambda *tensors, axis: jnp.concatenate(tensors, axis),
    "pad": _pad,
}
COMPOSED = frozenset({*composed.FUNCTIONS, "scaled_matmul"})
