"""Each kind of product, spelt as matrix products on a tensor core. The two factors are float32; results are wide."""

from collections.abc import Callable
from functools import partial

import numpy as np

from specrun.backends.sim.patches import Patches
from specrun.numerics.formats import FLOAT32, Array
from specrun.numerics.rounding import round_to
from specrun.numerics.tensor_core import TensorCore
from specrun.ops import OPS
from specrun.ops.base import Site
from specrun.ops.convolution import Convolution
from specrun.ops.product import oriented, scale_shape


def _matmul(core: TensorCore, site: Site, a: Array, b: Array, initial: Array | None) -> Array:
    a, b, shape = oriented(site, "a", a), oriented(site, "b", b), site.results[0].shape
    vector_axes = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    if initial is not None:
        initial = np.expand_dims(np.broadcast_to(initial.astype(np.float32), shape), vector_axes)
    return core.multiply(np.atleast_2d(a), b[:, None] if b.ndim == 1 else b, initial).reshape(shape)


def _scaled_matmul(core: TensorCore, site: Site, a: Array, b: Array, scale_a: Array, scale_b: Array) -> Array:
    """Each block of K has a chain of its own, whose sum is scaled and then added in float32."""
    terms, block = a.shape[-1], site["block"]
    starts = range(0, terms, block or max(terms, 1))
    by_row = scale_a.reshape(scale_shape(scale_a.shape, a.shape, "a", block))
    by_column = scale_b.reshape(scale_shape(scale_b.shape, b.shape, "b", block))
    total = np.zeros(site.results[0].shape)
    for number, start in enumerate(starts):
        span = slice(start, start + starts.step)
        scale = by_row.take([number], -1, mode="clip") * by_column.take([number], -2, mode="clip")
        total = round_to(total + core.multiply(a[..., span], b[..., span, :]) * scale, FLOAT32.format)
    return total


def _convolution(op: Convolution, core: TensorCore, site: Site, first: Array, second: Array) -> Array:
    shape = op.geometry(first.shape, second.shape, site.attributes)
    patches = Patches(shape, core.multiply)
    if core.cuts_nothing(first, second, patches.terms[op.direction]):
        return np.asarray(getattr(shape, op.direction)(first, second) + 0.0, np.float64)
    return np.asarray(getattr(patches, op.direction)(first, second))


PRODUCTS: dict[str, Callable[..., Array]] = {
    "matmul": _matmul,
    "scaled_matmul": _scaled_matmul,
    **{name: partial(_convolution, op) for name, op in OPS.items() if isinstance(op, Convolution)},
}
