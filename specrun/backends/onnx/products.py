"""Matrix products, attention and convolutions as ONNX nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from specrun.backends.compiled import inverse
from specrun.backends.onnx.graph import Graph, Value
from specrun.numerics.formats import FLOAT32, DType
from specrun.ops import OPS
from specrun.ops.attention import causal_mask
from specrun.ops.base import require
from specrun.ops.convolution import Convolution
from specrun.ops.product import is_swapped, scale_shape
from specrun.ops.windows import Geometry
from specrun.tensors.layouts import axis_order


def _matmul(g: Graph, a: Value, b: Value, initial: Value | None, out_dtype: DType | None, **forms: bool) -> Value:
    swapped = [is_swapped(forms, side) for side in "ab"]
    if out_dtype is not None and out_dtype.inexact:
        a, b = (x if x.dtype is out_dtype else g.cast(x, out_dtype)._replace(shape=x.shape) for x in (a, b))
    if initial is not None:
        return g("Gemm", a, b, initial, transA=swapped[0], transB=swapped[1])
    require(all(len(x.shape) > 1 for x, swap in zip((a, b), swapped) if swap), "a vector cannot be transposed")
    a, b = (g.transposed(x, axis_order("transposed", len(x.shape))) if swap else x for x, swap in zip((a, b), swapped))
    return g("MatMul", a, b) if out_dtype in (None, a.dtype) else g("MatMulInteger", a, b, dtype=out_dtype)


def _scaled_matmul(g: Graph, *operands: Value, block: int | None, out_dtype: DType) -> Value:
    """DequantizeLinear before MatMul, which is the form that providers look for."""
    factors = []
    for side, x, scale, k in zip("ab", operands[:2], operands[2:], (-1, -2)):
        lined_up = scale_shape(scale.shape, x.shape, side, block)
        scale = scale if scale.dtype is FLOAT32 else g.cast(scale, FLOAT32)
        if set(lined_up) == {1}:
            factors.append(g("DequantizeLinear", x, g.reshaped(scale, []), dtype=FLOAT32))
            continue
        size, blocks = block or max(x.shape[k], 1), list(x.shape)
        blocks[k] = -(-x.shape[k] // size)
        scale = g.broadcast(g.reshaped(scale, lined_up), blocks)
        factors.append(g("DequantizeLinear", x, scale, dtype=FLOAT32, axis=k, block_size=size))
    y = g("MatMul", *factors)
    return y if out_dtype is FLOAT32 else g.cast(y, out_dtype)


def _attention(g: Graph, q: Value, k: Value, v: Value, mask: Value | None, **attributes: Any) -> Value:
    require(len(q.shape) == len(k.shape) == 4, "q, k and v have four axes")
    causal, scores = attributes["causal"], (*q.shape[:3], k.shape[2])
    if causal == "bottom_right":
        allowed = g.constant(causal_mask(q.shape[2], k.shape[2], causal))
        mask, causal = allowed if mask is None else g("And", mask, allowed), False
    # The runtime broadcasts a mask along some axes only.
    mask = mask if mask is None or mask.shape in (scores, scores[2:]) else g.broadcast(mask, scores)
    return g("Attention", q, k, v, mask, is_causal=causal, scale=attributes["scale"])


def _convolution(op: Convolution, g: Graph, first: Value, second: Value, **attributes: Any) -> Value:
    shape = op.geometry(first.shape, second.shape, attributes)
    (batch, *space, channel), (*taps, inner, outer) = shape.data_axes, shape.filter_axes
    data, filters = (batch, channel, *space), (outer, inner, *taps)
    settings: dict[str, Any] = {"pads": [pair[side] for side in (0, 1) for pair in shape.padding]}
    if op.direction == "backprop_filter":
        # The batch is summed over, so it plays the channels; strides and dilations change places too.
        x, grad = (g.transposed(value, (channel, batch, *space)) for value in (first, second))
        whole = g("Conv", x, grad, strides=shape.dilations, dilations=shape.strides, **settings)
        cut = g("Slice", whole, *map(g.integers, ([0] * op.rank, shape.kernel, range(2, 2 + op.rank))))
        return g.transposed(cut, inverse((inner, outer, *taps)))
    settings |= {"strides": shape.strides, "dilations": shape.dilations, "group": shape.groups}
    if op.direction == "forward":
        y = g("Conv", g.transposed(first, data), g.transposed(second, filters), **settings)
    else:
        grad, w = g.transposed(second, data), g.transposed(first, filters)
        y = g("ConvTranspose", grad, w, output_padding=_unreached(shape), **settings)
    return g.transposed(y, inverse(data))


def _unreached(shape: Geometry) -> list[int]:
    """How many elements of the padded input lie beyond the last window."""
    axes = zip(shape.size, shape.padding, shape.kernel, shape.dilations, shape.strides)
    return [(size + sum(pads) - (k - 1) * dilation - 1) % stride for size, pads, k, dilation, stride in axes]


_CONVOLUTIONS = {name: partial(_convolution, op) for name, op in OPS.items() if isinstance(op, Convolution)}
NODES: dict[str, Callable[..., Any]] = {"matmul": _matmul, "attention": _attention, **_CONVOLUTIONS}
COMPOSED: dict[str, Callable[..., Any]] = {
    "scaled_matmul": _scaled_matmul,
    **{name: function for name, function in _CONVOLUTIONS.items() if name.endswith("_filter")},
}
