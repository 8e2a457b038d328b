"""Each op as ONNX's own node. A function takes the graph, then the operands and attributes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from specrun.backends.compiled import inverse
from specrun.backends.onnx import composed, indexing, layers, products
from specrun.backends.onnx.graph import Graph, Value, element_type
from specrun.numerics.formats import BOOL, FLOAT32, FLOAT64, INT64, DType, Shape, TensorType
from specrun.ops.base import axis_index
from specrun.ops.reduction import reduced_count
from specrun.ops.shape import Index, Slice, pad_widths, to_python_index

_CAPITALISED = """abs sign reciprocal sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf floor
ceil round relu sigmoid softplus pow softmax"""
_RENAMED = {
    **{"negative": "Neg", "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max"},
    **{"minimum": "Min", "log_softmax": "LogSoftmax", "concat": "Concat"},
    **{"conj": "Identity", "real": "Identity"},
}
_COMPARISONS = {
    **{"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}
_REDUCTIONS = {
    **{"sum": "ReduceSum", "mean": "ReduceMean", "prod": "ReduceProd"},
    **{"max": "ReduceMax", "min": "ReduceMin", "logsumexp": "ReduceLogSumExp"},
}


def _node(op: str, g: Graph, *operands: Value, **attributes: Any) -> Value:
    return g(op, *operands, **attributes)


def _axes(g: Graph, axis: int | Shape | None) -> Value | None:
    return None if axis is None else g.integers(axis if isinstance(axis, tuple) else (axis,))


def _reduce(op: str, g: Graph, x: Value, axis: Any, keepdims: bool) -> Value:
    return g(op, x, _axes(g, axis), keepdims=keepdims, noop_with_empty_axes=axis == ())


def _extreme_index(op: str, g: Graph, x: Value, axis: int | None, keepdims: bool) -> Value:
    if axis is not None:
        return g(op, x, dtype=INT64, axis=axis, keepdims=keepdims)
    index = g(op, g.reshaped(x, [-1]), dtype=INT64, axis=0, keepdims=0)
    return g.reshaped(index, [1] * len(x.shape)) if keepdims else index


def _var(g: Graph, x: Value, axis: Any, keepdims: bool, correction: float) -> Value:
    wide = x if x.dtype.bits >= 32 else g.cast(x, FLOAT32)
    deviations = g("Sub", wide, _reduce("ReduceMean", g, wide, axis, True))
    total = _reduce("ReduceSum", g, g("Mul", deviations, deviations), axis, keepdims)
    variance = g("Div", total, g.full((), max(reduced_count(x.shape, axis) - correction, 0), wide.dtype))
    return variance if wide is x else g.cast(variance, x.dtype)


def _clip(g: Graph, x: Value, low: Value | None, high: Value | None) -> Value:
    if not any(bound and bound.shape for bound in (low, high)):
        return g("Clip", x, low, high)
    # Clip takes only scalars.
    x = g("Max", x, low) if low else x
    return g("Min", x, high) if high else x


def _cast(g: Graph, x: Value, dtype: DType, overflow: str) -> Value:
    return g.cast(x, dtype, saturate=0 if overflow != "saturate" and dtype.name.startswith("float8") else None)


def _granular(g: Graph, scale: Value, zero: Value, axis: int | None, block: int | None) -> tuple[Value, Value, Any]:
    """ONNX wants the scale and the zero point in one shape, and tells from it whether they are per tensor."""
    if axis is None or {scale.shape, zero.shape} <= {(), (1,)}:
        return scale, zero, {}
    shape = scale.shape if scale.shape not in ((), (1,)) else zero.shape
    scale, zero = (x if x.shape == shape else g.broadcast(x, shape) for x in (scale, zero))
    return scale, zero, {"axis": axis, "block_size": block}


def _quantize(g: Graph, x: Value, scale: Value, zero: Value, dtype: DType, **granularity: Any) -> Value:
    scale, zero, attributes = _granular(g, scale, zero, **granularity)
    return g("QuantizeLinear", x, scale, zero, dtype=dtype, **attributes)


def _dequantize(g: Graph, x: Value, scale: Value, zero: Value, **granularity: Any) -> Value:
    scale, zero, attributes = _granular(g, scale, zero, **granularity)
    dtype = scale.dtype if scale.dtype.bits >= 16 else FLOAT32
    wanted = None if dtype is scale.dtype else element_type(dtype)
    return g("DequantizeLinear", x, scale, zero, dtype=dtype, output_dtype=wanted, **attributes)


def _norm(op: str, g: Graph, x: Value, *parameters: Value | None, epsilon: float, axis: int) -> Value:
    shape = x.shape[axis:]
    scale, *offset = (p if p is None or p.shape == shape else g.broadcast(p, shape) for p in parameters)
    stash = element_type(FLOAT64 if x.dtype is FLOAT64 else FLOAT32)
    return g(op, x, scale or g.full(shape, 1, x.dtype), *offset, axis=axis, epsilon=epsilon, stash_type=stash)


def _batch_norm(g: Graph, x: Value, *parameters: Value, epsilon: float, feature_axis: int) -> tuple[Value, ...]:
    rank, feature = len(x.shape), axis_index(feature_axis, len(x.shape))
    order = [axis for axis in range(rank) if axis != feature]
    order.insert(1, feature)
    moved = g.transposed(x, order) if rank > 1 else g.reshaped(x, [1, -1])
    if len(parameters) == 4:
        y, statistics = g("BatchNormalization", moved, *parameters, epsilon=epsilon), []
    else:
        # With no momentum, the running statistics are those of this batch.
        start = [g.full((x.shape[feature],), value, x.dtype) for value in (0, 1)]
        settings = {"epsilon": epsilon, "momentum": 0.0, "training_mode": 1}
        y, *statistics = g.several(3, "BatchNormalization", moved, *parameters, *start, dtype=x.dtype, **settings)
    return g.transposed(y, inverse(tuple(order))) if rank > 1 else g.reshaped(y, [-1]), *statistics


def _transpose(g: Graph, x: Value, axes: Shape | None) -> Value:
    return g("Transpose", x, perm=[axis + len(x.shape) * (axis < 0) for axis in axes] if axes else None)


def _pad(g: Graph, x: Value, value: Value, widths: Any) -> Value:
    return g("Pad", x, g.integers([pair[side] for side in (0, 1) for pair in pad_widths(widths, len(x.shape))]), value)


def _slice(g: Graph, x: Value, index: Index) -> Value:
    shape = Slice().infer(TensorType(x.dtype, x.shape), index=index).shape
    entries = [entry for entry in index if entry is not None]
    if ... in entries:
        at = entries.index(...)
        entries[at : at + 1] = [(None, None, None)] * (len(x.shape) - len(entries) + 1)
    spans = [
        range(size)[slice(*entry) if isinstance(entry, tuple) else slice(entry, entry + 1 or None)]
        for size, entry in zip(x.shape, entries)
    ]
    # ONNX counts a stop of −1 from the end, as Python does.
    bounds = [
        (s.start, s.stop if s.stop >= 0 else -(2**63), axis, s.step) if s else (0, 0, axis, 1)
        for axis, s in enumerate(spans)
    ]
    y = g("Slice", x, *map(g.integers, zip(*bounds))) if bounds else x
    return y if shape == (*map(len, spans), *x.shape[len(spans) :]) else g.reshaped(y, shape)


def _unslice(g: Graph, x: Value, index: Index, shape: Shape) -> Value:
    """The gradient of a slice."""
    places = np.arange(math.prod(shape)).reshape(shape)[to_python_index(index)]
    zeros = g.broadcast(g.full((), 0, x.dtype), [math.prod(shape)])
    return g.reshaped(
        g("ScatterElements", zeros, g.constant(np.ravel(places)), g.reshaped(x, [np.size(places)])), shape
    )


_COMPOSED: dict[str, Callable[..., Any]] = {
    "square": lambda g, x: g("Mul", x, x),
    "rsqrt": lambda g, x: g("Reciprocal", g("Sqrt", x)),
    "silu": lambda g, x: g("Mul", x, g("Sigmoid", x)),
    "not_equal": lambda g, x, y: g("Not", g("Equal", x, y, dtype=BOOL)),
    "var": _var,
    **composed.COMPOSED,
    **products.COMPOSED,
    **indexing.COMPOSED,
}
NODES: dict[str, Callable[..., Any]] = {
    **{name: partial(_node, name.capitalize()) for name in _CAPITALISED.split()},
    **{name: partial(_node, op) for name, op in _RENAMED.items()},
    **{name: partial(_node, op, dtype=BOOL) for name, op in _COMPARISONS.items()},
    **{name: partial(_reduce, op) for name, op in _REDUCTIONS.items()},
    **products.NODES,
    **indexing.NODES,
    **layers.NODES,
    **_COMPOSED,
    "gelu": lambda g, x, approximate: g("Gelu", x, approximate="tanh" if approximate else "none"),
    "remainder": composed.remainder,
    "fmod": partial(_node, "Mod", fmod=1),
    "where": lambda g, c, x, y: g("Where", c, x, y, dtype=x.dtype),
    "clip": _clip,
    "cast": _cast,
    "bitcast": lambda g, x, dtype: g("BitCast", x, dtype=dtype, to=element_type(dtype)),
    "quantize": _quantize,
    "dequantize": _dequantize,
    "argmax": partial(_extreme_index, "ArgMax"),
    "argmin": partial(_extreme_index, "ArgMin"),
    "cumsum": lambda g, x, axis: g("CumSum", x, g.integers(axis)),
    "layer_norm": partial(_norm, "LayerNormalization"),
    "rms_norm": partial(_norm, "RMSNormalization"),
    "batch_norm_training": _batch_norm,
    "batch_norm_inference": _batch_norm,
    "reshape": Graph.reshaped,
    "transpose": _transpose,
    "squeeze": lambda g, x, axis: x if axis == () else g("Squeeze", x, _axes(g, axis)),
    "broadcast_to": Graph.broadcast,
    "pad": _pad,
    "slice": _slice,
    "unslice": _unslice,
}
COMPOSED = frozenset(_COMPOSED)
