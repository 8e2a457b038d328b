"""Max and average pooling over the last one to three axes, with fixed or adaptive windows, as in PyTorch."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import INT64, Array, Shape, TensorType
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, REALS, Axis, Expanded, Gradients, Op, Site, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.reduction import Extreme
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted

type Statistic = Literal["max", "avg", "indices"]


def per_axis[Value](value: Value | tuple[Value, ...], rank: int, name: str) -> tuple[Value, ...]:
    """An attribute that is one number for all spatial axes, or a list of one for each."""
    values = value if isinstance(value, tuple) else (value,)
    require(len(values) in (1, rank), f"{name} is one number, or a list of {rank}", "value")
    return values * (rank // len(values))


class Window(NamedTuple):
    """How a fixed window slides along one axis."""

    length: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    def count(self, ceil_mode: bool) -> int:
        """In `ceil_mode` the last window may hang over the end, provided that it starts before the padding there."""
        room = self.length + 2 * self.padding - self.dilation * (self.kernel - 1) - 1
        count = (-(-room // self.stride) if ceil_mode else room // self.stride) + 1
        return count - 1 if ceil_mode and (count - 1) * self.stride >= self.length + self.padding else count


class Taps(NamedTuple):
    """The windows along one axis, each as a row of a matrix."""

    places: Symbol
    inside: Symbol
    """Where a place holds an element of the window."""
    counted: Symbol
    """Where a place counts toward the divisor of an average."""


class FirstMax(Extreme):
    """`max` along the last axis, whose gradient goes to the first of several ties and is not shared among them."""

    public = False

    def __init__(self) -> None:
        super().__init__("first_max", "the largest element; NaN wins")

    def value(self, site: Site, x: Array) -> Array:
        return np.asarray(x.max(-1))

    def decompose(self, x: Symbol, axis: Axis, keepdims: bool) -> Symbol:
        return ops.reshape(ops.gather(x, ops.argmax(x, -1, True), -1), x.shape[:-1])

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, axis: Axis, **_: Any) -> Gradients:
        chosen = ops.equal(ops.argmax(x, -1, True), x.emit("iota", x.shape[-1]))
        return [ops.where(chosen, ops.reshape(grad, (*grad.shape, 1)), 0)]


class Pool(Expanded):
    family = "pooling"

    def __init__(self, name: str, rank: int, statistic: Statistic, summary: str) -> None:
        self.name, self.rank, self.statistic, self.summary = name, rank, statistic, summary
        self.public = statistic != "indices"
        self.kinds: Sequence[str] = FLOATS if statistic == "avg" else REALS
        self.accuracy = "sum, then a division" if statistic == "avg" else "exact"

    @abstractmethod
    def output_size(self, size: Shape, **attributes: Any) -> Shape: ...

    @abstractmethod
    def taps(self, x: Symbol, **attributes: Any) -> Iterator[Taps]:
        """For each pooled axis."""

    def infer(self, x: TensorType, **attributes: Any) -> TensorType:
        require(x.rank - self.rank in (1, 2), f"x has a batch axis or none, a channel axis, and {self.rank} more")
        require(all(x.shape[-self.rank :]), "it cannot pool an empty axis")
        dtype, size = common_dtype(self.kinds, x), self.output_size(x.shape[-self.rank :], **attributes)
        return TensorType(INT64 if self.statistic == "indices" else dtype, (*x.shape[: -self.rank], *size))

    def decompose(self, x: Symbol, **attributes: Any) -> Symbol:
        axes, size = list(self.taps(x, **attributes)), x.shape[-self.rank :]
        strides = [math.prod(size[axis + 1 :]) for axis in range(self.rank)]
        places = _by_window([ops.clip(a.places, 0, n - 1) * step for a, n, step in zip(axes, size, strides)], "add")
        inside = _by_window([taps.inside for taps in axes], "logical_and")
        flat = ops.reshape(x, (*x.shape[: -self.rank], math.prod(size)))
        if self.statistic == "avg":
            counted = _by_window([taps.counted for taps in axes], "logical_and")
            total = ops.may_round(ops.sum(promoted(ops.where(inside, ops.take(flat, places, -1), 0)), -1), x.dtype)
            divisor = attributes.get("divisor_override") or ops.sum(as_dtype(counted, total.dtype), -1)
            return as_dtype(total / divisor, x.dtype)
        # A place outside x stands for the window's first element, so that it cannot win a tie.
        first = ops.argmax(as_dtype(inside, INT64), -1, True)
        places = ops.where(inside, places, ops.gather(places, first, -1))
        windows = ops.take(flat, places, -1)
        if self.statistic == "max":
            return ops.first_max(windows, -1)
        chosen = ops.gather(ops.broadcast_to(places, windows.shape), ops.argmax(windows, -1, True), -1)
        return ops.reshape(chosen, windows.shape[:-1])


def _by_window(matrices: list[Symbol], combine: str) -> Symbol:
    """Matrices of window by tap, one for each axis, combined into the shape [*windows, all taps]."""
    rank, spread = len(matrices), []
    for axis, matrix in enumerate(matrices):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = matrix.shape
        spread.append(ops.reshape(matrix, tuple(shape)))
    whole = spread[0]
    for part in spread[1:]:
        whole = whole.emit(combine, whole, part)
    return ops.reshape(whole, (*whole.shape[:rank], math.prod(whole.shape[rank:])))


def _column(x: Symbol) -> Symbol:
    return ops.reshape(x, (*x.shape, 1))


class FixedPool(Pool):
    def __init__(self, rank: int, statistic: Statistic) -> None:
        name = f"max_pool{rank}d_indices" if statistic == "indices" else f"{statistic}_pool{rank}d"
        averages = statistic == "avg"
        summary = "the mean of each window" if averages else "the largest element of each window; NaN wins"
        super().__init__(name, rank, statistic, summary)
        ceil_mode = Parameter("ceil_mode", read.boolean, False)
        of_max = Parameter("dilation", read.integer_or_list, 1), ceil_mode
        of_average = (
            *(ceil_mode, Parameter("count_include_pad", read.boolean, True)),
            Parameter("divisor_override", read.optional(to_integer), None),
        )
        self.parameters = (
            *(Parameter("x"), Parameter("kernel_size", read.integer_or_list)),
            Parameter("stride", read.optional(read.integer_or_list), None),
            Parameter("padding", read.integer_or_list, 0),
            *(of_average if averages else of_max),
        )

    def windows(self, size: Shape, **attributes: Any) -> list[Window]:
        """For each pooled axis."""
        stride = attributes["kernel_size"] if attributes["stride"] in (None, ()) else attributes["stride"]
        settings = {"dilation": 1, **attributes, "stride": stride}
        columns = (per_axis(settings[key], self.rank, key) for key in ("kernel_size", "stride", "padding", "dilation"))
        return list(map(Window, size, *columns, strict=True))

    def output_size(self, size: Shape, **attributes: Any) -> Shape:
        require(attributes.get("divisor_override") != 0, "the divisor cannot be zero", "value")
        counts = []
        for window in self.windows(size, **attributes):
            length, kernel, stride, padding, dilation = window
            require(min(kernel, stride, dilation) > 0, "kernel_size, stride and dilation are positive", "value")
            require(0 <= padding <= kernel // 2, "the padding lies between zero and half of the kernel", "value")
            counts.append(window.count(attributes["ceil_mode"]))
            require(counts[-1] > 0, f"the window is longer than an axis of {length} with its padding")
            # Only a window that starts in the padding can step over the whole axis.
            starts = range(-padding, min(0, counts[-1] * stride - padding), stride)
            require(all(start % dilation < length for start in starts), "a window holds nothing but padding")
        return tuple(counts)

    def taps(self, x: Symbol, **attributes: Any) -> Iterator[Taps]:
        for window in self.windows(x.shape[-self.rank :], **attributes):
            starts = x.emit("iota", window.count(attributes["ceil_mode"])) * window.stride - window.padding
            places = _column(starts) + x.emit("iota", window.kernel) * window.dilation
            inside = ops.logical_and(places > -1, places < window.length)
            padded = places < window.length + window.padding
            yield Taps(places, inside, padded if attributes.get("count_include_pad") else inside)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (self.rank + 1, self.rank + 2))
        kernel = tuple(draw.between(1, min(size, draw.pick(3, 3, 7))) for size in x.shape[-self.rank :])
        arguments = {
            "x": x,
            "kernel_size": kernel,
            "stride": draw.maybe(tuple(draw.between(1, 3) for _ in kernel), 0.7),
            "padding": tuple(draw.between(0, size // 2) for size in kernel),
            "ceil_mode": draw.flag(),
        }
        if self.statistic != "avg":
            return arguments | {"dilation": draw.pick(1, 1, 1, 2)}
        divisor = draw.maybe(draw.between(1, 5), 0.15 if self.rank > 1 else 0)
        return arguments | {"count_include_pad": draw.flag(), "divisor_override": divisor}


class AdaptivePool(Pool):
    parameters = (Parameter("x"), Parameter("output_size", read.integer_or_list))

    def __init__(self, rank: int, statistic: Statistic) -> None:
        name = f"max_pool{rank}d_indices" if statistic == "indices" else f"{statistic}_pool{rank}d"
        what = "mean" if statistic == "avg" else "largest element"
        summary = f"the {what} of each window; of m along n elements, window i spans ⌊i·n/m⌋ to ⌈(i + 1)·n/m⌉"
        super().__init__(f"adaptive_{name}", rank, statistic, summary)

    def output_size(self, size: Shape, **attributes: Any) -> Shape:
        counts = per_axis(attributes["output_size"], self.rank, "output_size")
        require(min(counts) > 0, "output_size is positive", "value")
        return counts

    def taps(self, x: Symbol, **attributes: Any) -> Iterator[Taps]:
        size = x.shape[-self.rank :]
        for length, count in zip(size, self.output_size(size, **attributes), strict=True):
            longest = max(-(-(i + 1) * length // count) - i * length // count for i in range(count))
            edges = _column(x.emit("iota", count)) * length
            places = ops.floor_divide(edges, count) + x.emit("iota", longest)
            inside = places * count < edges + length
            yield Taps(places, inside, inside)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (self.rank + 1, self.rank + 2))
        sizes = (draw.pick(1, draw.between(1, min(size + 2, 9))) for size in x.shape[-self.rank :])
        return {"x": x, "output_size": tuple(sizes)}


_STATISTICS: tuple[Statistic, ...] = ("max", "avg", "indices")
OPS: list[Op] = [
    *(kind(rank, statistic) for kind in (FixedPool, AdaptivePool) for statistic in _STATISTICS for rank in (1, 2, 3)),
    FirstMax(),
]
