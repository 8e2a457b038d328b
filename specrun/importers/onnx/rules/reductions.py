"""Reductions, scans, softmax and losses."""

import math
from collections.abc import Callable
from typing import Any

from specrun.errors import InvalidValueError
from specrun.importers.onnx.call import Call, along, converted, reshaped, rule
from specrun.numerics.formats import BOOL, FLOAT64
from specrun.ops.base import axis_indices
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted, sliced

type Reduction = Callable[[Symbol, Any, bool], Symbol]


def _in_floats(reduction: Reduction) -> Reduction:
    """An integer result is the float one, truncated."""
    return lambda x, *axes: (
        reduction(x, *axes) if x.dtype.inexact else ops.cast(reduction(ops.cast(x, FLOAT64), *axes), x.dtype)
    )


def _extreme(name: str) -> Reduction:
    def reduction(x: Symbol, axes: Any, keepdims: bool) -> Any:
        if x.dtype is BOOL:
            return x.emit({"max": "any", "min": "all"}[name], x, axes, keepdims)
        if all(x.shape[axis] for axis in axes):
            return x.emit(name, x, axes, keepdims)
        least, most = (-math.inf, math.inf) if x.dtype.inexact else x.dtype.limits
        return ops.sum(x, axes, keepdims) + (least if name == "max" else most)

    return reduction


def p_norm(x: Symbol, p: int, axes: Any, keepdims: bool) -> Symbol:
    """A runtime may square in a wider dtype than that of x, so the squares must not overflow here."""
    if p == 1:
        return ops.sum(ops.abs(x), axes, keepdims)
    wide = promoted(x)
    powers = ops.square(wide) if p == 2 else ops.pow(ops.abs(wide), p)
    total = ops.may_round(ops.sum(ops.may_round(powers, x.dtype), axes, keepdims), x.dtype)
    return converted(ops.sqrt(total) if p == 2 else ops.pow(total, 1 / p), x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMax": _extreme("max"),
    "ReduceMin": _extreme("min"),
    "ReduceMean": _in_floats(ops.mean),
    "ReduceLogSumExp": _in_floats(ops.logsumexp),
    "ReduceLogSum": _in_floats(lambda x, *axes: ops.log(ops.sum(x, *axes))),
    "ReduceSumSquare": lambda x, *axes: ops.sum(x * x, *axes),
    "ReduceL1": lambda x, *axes: p_norm(x, 1, *axes),
    "ReduceL2": _in_floats(lambda x, *axes: p_norm(x, 2, *axes)),
}


@rule(*_REDUCTIONS)
def reduced(call: Call, x: Symbol, *_: Symbol | None) -> Symbol:
    axes = call.get("axes", ())
    if axes == () and not call.get("noop_with_empty_axes", 0):
        axes = None
    return _REDUCTIONS[call.op_type](x, axis_indices(axes, len(x.shape)), bool(call["keepdims"]))


@rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(call: Call, x: Symbol) -> Symbol:
    axes = tuple(range(2, len(x.shape)))
    if call.op_type == "GlobalLpPool":
        return p_norm(x, call["p"], axes, True)
    return (ops.mean if call.op_type == "GlobalAveragePool" else ops.max)(x, axes, True)


@rule("ArgMax", "ArgMin")
def place_of_extreme(call: Call, x: Symbol) -> Any:
    name, axis, keepdims = call.op_type.lower(), call["axis"], bool(call["keepdims"])
    if call.get("select_last_index", 0):
        return x.shape[axis] - 1 - call.emit(name, ops.flip(x, axis), axis, keepdims)
    return call.emit(name, x, axis, keepdims)


@rule("TopK")
def top_k(call: Call, x: Symbol, *_: Symbol) -> tuple[Symbol, Symbol]:
    """Of equal elements, the first comes first."""
    if not call.get("sorted", 1):
        raise InvalidValueError("with sorted = 0 the order of its results is not defined")
    count, axis = call.one("k", None) or call.one("K", 0), call["axis"]
    values, _ = call.emit("topk", x, count, axis, bool(call.get("largest", 1)))
    return values, sliced(ops.argsort(x, axis, bool(call.get("largest", 1)), stable=True), axis, 0, count)


@rule("CumSum", "CumProd")
def running(call: Call, x: Symbol, _: Symbol) -> Symbol:
    axis, is_sum = call.one("axis"), call.op_type == "CumSum"
    x = ops.flip(x, axis) if call["reverse"] else x
    if call["exclusive"]:
        widths = tuple((int(other == axis % len(x.shape)), 0) for other in range(len(x.shape)))
        x = sliced(ops.pad(x, widths, 0 if is_sum else 1), axis, 0, -1)
    y = (ops.cumsum if is_sum else ops.cumprod)(x, axis)
    return ops.flip(y, axis) if call["reverse"] else y


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: Call, x: Symbol) -> Symbol:
    """Before opset 13 these work on all axes from `axis` on. ONNX's version converter knows that of only two."""
    axis, shape = call["axis"], x.shape
    if call.version < 13:
        x, axis = reshaped(x, *shape[:axis], math.prod(shape[axis:])), -1
    if call.op_type == "Hardmax":
        places = along(call.emit("arange", x.shape[axis]), axis, len(x.shape))
        return reshaped(as_dtype(ops.equal(ops.argmax(x, axis, True), places), x.dtype), *shape)
    return reshaped((ops.softmax if call.op_type == "Softmax" else ops.log_softmax)(x, axis), *shape)


@rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(call: Call, x: Symbol, target: Symbol, weight: Symbol | None = None) -> Any:
    # No valid class is as large as their number.
    settings = call["reduction"], call.get("ignore_index", x.shape[1])
    if call.op_type == "NegativeLogLikelihoodLoss":
        return ops.nll_loss(x, target, weight, *settings)
    return ops.cross_entropy(x, target, weight, *settings), ops.log_softmax(x, 1) if call.wants(1) else None
