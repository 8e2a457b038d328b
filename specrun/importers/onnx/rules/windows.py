"""Convolutions and pooling."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from specrun.errors import InvalidValueError
from specrun.importers.onnx.call import Call, along, converted, reshaped, rule
from specrun.importers.onnx.rules.reductions import p_norm
from specrun.numerics.formats import BOOL, Array, Shape
from specrun.ops.base import require
from specrun.ops.symbol import Symbol, ops, promoted, sliced, zeros_like


class _Window(NamedTuple):
    """How a window slides along one axis."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def places(self, ceil_mode: bool) -> Array:
        """A row for each window. In `ceil_mode` the last may hang over, if it starts before the padding there."""
        room = self.length + self.before + self.after - self.span
        starts = (
            np.arange((-(-room // self.stride) if ceil_mode else room // self.stride) + 1) * self.stride - self.before
        )
        if ceil_mode and starts.size and starts[-1] >= self.length:
            starts = starts[:-1]
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _windows(call: Call, size: Shape, kernel: Shape, *, pads_itself: bool = True) -> list[_Window]:
    rank, auto_pad = len(size), call.get("auto_pad", "NOTSET")
    pads, ones = call.get("pads") or (0,) * 2 * rank, (1,) * rank
    columns = size, kernel, call.get("strides") or ones, call.get("dilations") or ones, pads[:rank], pads[rank:]
    require(all(len(column) == rank for column in columns), f"its attributes do not fit {rank} spatial axes")
    windows = list(map(_Window, *columns, strict=True))
    if auto_pad.startswith("SAME") and pads_itself:
        totals = (max((-(-x.length // x.stride) - 1) * x.stride + x.span - x.length, 0) for x in windows)
        return [_Window(*x[:4], *_halves(total, auto_pad)) for x, total in zip(windows, totals)]
    return windows


def _settings(call: Call, windows: list[_Window]) -> dict[str, Any]:
    if not 1 <= len(windows) <= 3:
        raise InvalidValueError("only convolutions along 1 to 3 axes can be imported")
    space = "DHW"[-len(windows) :]
    return {
        **{"strides": tuple(x.stride for x in windows), "dilations": tuple(x.dilation for x in windows)},
        **{"padding": tuple((x.before, x.after) for x in windows), "groups": call["group"]},
        **{"data_format": f"NC{space}", "filter_format": f"OI{space}"},
    }


def _biased(y: Symbol, bias: Symbol | None) -> Symbol:
    return y if bias is None else y + along(bias, 1, len(y.shape))


@rule("Conv")
def convolution(call: Call, x: Symbol, w: Symbol, bias: Symbol | None = None) -> Symbol:
    windows = _windows(call, x.shape[2:], w.shape[2:])
    settings = _settings(call, windows)
    return _biased(call.emit(f"conv{len(windows)}d", x, w, **settings), bias)


@rule("ConvTranspose")
def transposed_convolution(call: Call, x: Symbol, w: Symbol, bias: Symbol | None = None) -> Symbol:
    windows, auto_pad = _windows(call, x.shape[2:], w.shape[2:], pads_itself=False), call["auto_pad"]
    rank, settings = len(windows), _settings(call, windows)
    whole = [(x.length - 1) * x.stride + x.span for x in windows]
    extra = call.get("output_padding") or (0,) * rank
    wanted = call.get("output_shape") or ([x.length * x.stride for x in windows] if "SAME" in auto_pad else None)
    pads = settings["padding"]
    if wanted:
        totals = [n + more - size for n, more, size in zip(whole, extra, wanted[-rank:], strict=True)]
        pads = tuple(_halves(total, auto_pad) if total >= 0 else (0, total) for total in totals)
    size = [n + more - sum(pair) for n, more, pair in zip(whole, extra, pads)]
    leading, name = (x.shape[0], w.shape[1] * call["group"]), f"conv{rank}d_backprop_input"
    if min(map(min, pads)) >= 0 and all(more < x.stride for more, x in zip(extra, windows)):
        return _biased(call.emit(name, w, x, (*leading, *size), **settings | {"padding": pads}), bias)
    y = call.emit(name, w, x, (*leading, *whole), **settings | {"padding": "VALID"})
    y = ops.pad(y, ((0, 0), (0, 0), *((0, max(more - after, 0)) for more, (_, after) in zip(extra, pads))))
    for axis, (length, (before, _)) in enumerate(zip(size, pads), 2):
        y = sliced(y, axis, before, before + length)
    return _biased(y, bias)


class _Taps(NamedTuple):
    """Arrays with the axes of the pooled result, and one more along each window."""

    places: Array
    """In the flattened spatial axes, and held within them."""
    inside: Array
    padded: Array
    """Inside x or its padding."""


def _by_window(matrices: list[Array], combine: np.ufunc) -> Array:
    rank = len(matrices)
    spread = (np.expand_dims(x, [i for i in range(2 * rank) if i % rank != axis]) for axis, x in enumerate(matrices))
    whole = reduce(combine, spread)
    return whole.reshape(*whole.shape[:rank], math.prod(whole.shape[rank:]))


def _taps(windows: list[_Window], ceil_mode: bool) -> _Taps:
    rows, size = [(x.places(ceil_mode), x) for x in windows], [x.length for x in windows]
    return _Taps(
        _by_window([p.clip(0, x.length - 1) * math.prod(size[i + 1 :]) for i, (p, x) in enumerate(rows)], np.add),
        _by_window([(p >= 0) & (p < x.length) for p, x in rows], np.logical_and),
        _by_window([p < x.length + x.after for p, x in rows], np.logical_and),
    )


def _taken(call: Call, x: Symbol, places: Array) -> Symbol:
    return ops.take(reshaped(x, *x.shape[:2], math.prod(x.shape[2:])), call.constant(places), 2)


def _pooled(call: Call, x: Symbol) -> tuple[list[_Window], bool, dict[str, Any] | None]:
    """The windows, `ceil_mode`, and the attributes of specrun's own pooling op if it can express them."""
    windows = _windows(call, x.shape[2:], call["kernel_shape"])
    ceil_mode = bool(call.get("ceil_mode", 0)) and call["auto_pad"] == "NOTSET"
    if len(windows) > 3 or any(w.before != w.after or w.before > w.kernel // 2 or w.dilation > 1 for w in windows):
        return windows, ceil_mode, None
    _, kernel, stride, _, padding, _ = zip(*windows)
    return windows, ceil_mode, {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}


@rule("MaxPool")
def max_pool(call: Call, x: Symbol) -> Any:
    windows, ceil_mode, settings = _pooled(call, x)
    if settings and not call.wants(1):
        return call.emit(f"max_pool{len(windows)}d", x, **settings)
    places, inside, _ = _taps(windows, ceil_mode)
    require(inside.any(-1).all(), "a window holds nothing but padding")
    # A place outside x stands for the window's first element, so that it cannot win a tie.
    places = np.where(inside, places, np.take_along_axis(places, inside.argmax(-1, keepdims=True), -1))
    values, size = _taken(call, x, places), x.shape[2:]
    if not call.wants(1):
        return ops.max(values, -1)
    if call["storage_order"]:
        places = np.ravel_multi_index(np.unravel_index(places, size), size, order="F")
    planes = reshaped(call.emit("arange", math.prod(x.shape[:2])) * math.prod(size), *x.shape[:2], *[1] * places.ndim)
    chosen = ops.gather(call.constant(places) + planes, ops.argmax(values, -1, True), -1)
    return ops.max(values, -1), reshaped(chosen, *values.shape[:-1])


@rule("AveragePool", "LpPool")
def summing_pool(call: Call, x: Symbol) -> Any:
    windows, ceil_mode, settings = _pooled(call, x)
    counts_padding = bool(call.get("count_include_pad", 0))
    if settings and call.op_type == "AveragePool":
        return call.emit(f"avg_pool{len(windows)}d", x, count_include_pad=counts_padding, **settings)
    places, inside, padded = _taps(windows, ceil_mode)
    values = ops.where(call.constant(inside, BOOL), _taken(call, x, places), 0)
    if call.op_type == "LpPool":
        return p_norm(values, call["p"], -1, False)
    total = ops.may_round(ops.sum(promoted(values), -1), x.dtype)
    return converted(total / call.constant((padded if counts_padding else inside).sum(-1), total.dtype), x.dtype)


@rule("MaxUnpool")
def max_unpool(call: Call, x: Symbol, index: Symbol, *_: Symbol | None) -> Symbol:
    windows = _windows(call, x.shape[2:], call["kernel_shape"])
    own = (*x.shape[:2], *((w.length - 1) * w.stride + w.kernel - w.before - w.after for w in windows))
    shape = call.get("output_shape", own)
    flat = zeros_like(x, shape=(math.prod(shape),))
    return reshaped(ops.scatter(flat, reshaped(index, x.type.size), reshaped(x, x.type.size)), *shape)


@rule("Col2Im")
def columns_to_image(call: Call, x: Symbol, *_: Symbol) -> Symbol:
    size = call["image_shape"]
    taps = _taps(_windows(call, size, call["block_shape"]), False)[:2]
    places, inside = (part.reshape(-1, part.shape[-1]).T.ravel() for part in taps)
    terms = reshaped(x, x.shape[0], x.shape[1] // math.prod(call["block_shape"]), places.size)
    image = zeros_like(x, shape=(*terms.shape[:2], math.prod(size)))
    terms = ops.take(terms, call.constant(np.flatnonzero(inside)), 2)
    return reshaped(ops.index_add(image, call.constant(places[inside]), terms, 2), *terms.shape[:2], *size)
