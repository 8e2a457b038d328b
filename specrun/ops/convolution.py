"""Convolutions in one, two and three dimensions, and their two gradients."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import Array, Shape, TensorType
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, NUMBERS, Gradients, Op, Site, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Arithmetic, Product
from specrun.ops.sampling import FINITE, Arguments, Sampler
from specrun.ops.sum_bounds import accumulator, as_factor, sum_bound
from specrun.ops.sum_witnesses import Terms, factor_witnesses, modelled_sums
from specrun.ops.sums import Sum, narrowed
from specrun.ops.symbol import Symbol, conjugate, ops
from specrun.ops.windows import Geometry, geometry

Direction = Literal["forward", "backprop_input", "backprop_filter"]
_TRANSFORM_ROUNDOFFS = 128
"""The limit on the rms error of Winograd and FFT convolutions, in u·rms(x)·‖filter‖₂."""
_TRANSFORM_SIGMAS = 8
"""How many times that one element may be off."""


def _may_transform(site: Site) -> bool:
    return site.rules.traits.convolution_transforms if site.rules.transforms is None else site.rules.transforms


def _transform_sigma(total: Sum, operands: list[Array]) -> Array:
    """Winograd and FFT spread their error evenly, whatever the terms of one result are."""
    power = math.prod(float(np.mean(np.abs(x) ** 2)) if x.size else 0.0 for x in operands)
    return np.asarray(_TRANSFORM_ROUNDOFFS * accumulator(total.site).unit_roundoff * math.sqrt(power * total.terms))


class Convolution(Op):
    family, accuracy = "convolution", "sum"
    arithmetic, product = Arithmetic.SUM, Product.CONVOLUTION
    computes_in_float32 = True

    def __init__(self, rank: int, direction: Direction) -> None:
        self.rank, self.direction = rank, direction
        self.name = f"conv{rank}d" + ("" if direction == "forward" else f"_{direction}")
        self.summary, leading = {
            "forward": ("cross-correlation of x with the filter w", read.operands("x", "w")),
            "backprop_input": (
                "the gradient by the input: a transposed convolution",
                (*read.operands("w", "grad"), Parameter("input_shape", read.integers)),
            ),
            "backprop_filter": (
                "the gradient by the filter",
                (*read.operands("x", "grad"), Parameter("filter_shape", read.integers)),
            ),
        }[direction]
        self.parameters = (
            *leading,
            Parameter("strides", read.integer_or_list, 1),
            Parameter("padding", read.one_of("SAME", "VALID", otherwise=read.pairs), "VALID"),
            Parameter("dilations", read.integer_or_list, 1),
            Parameter("groups", to_integer, 1),
            Parameter("data_format", read.text, f"N{'DHW'[-rank:]}C"),
            Parameter("filter_format", read.text, f"{'DHW'[-rank:]}IO"),
        )

    def geometry(self, first: Shape, second: Shape, attributes: Mapping[str, Any]) -> Geometry:
        """From the shapes of the two operands."""
        if self.direction == "backprop_input":
            return geometry(self.rank, attributes["input_shape"], first, attributes)
        return geometry(self.rank, first, attributes.get("filter_shape", second), attributes)

    def infer(self, first: TensorType, second: TensorType, **attributes: Any) -> TensorType:
        dtype, output = common_dtype(NUMBERS, first, second), self.geometry(first.shape, second.shape, attributes)
        if self.direction == "forward":
            return TensorType(dtype, output.output_shape)
        require(second.shape == output.output_shape, f"grad must have the output's shape, {list(output.output_shape)}")
        return TensorType(dtype, attributes.get("input_shape") or attributes["filter_shape"])

    def _sum(self, site: Site) -> tuple[Sum, Geometry]:
        shape = self.geometry(site.operands[0].shape, site.operands[1].shape, site.attributes)
        terms = {
            "forward": math.prod(shape.kernel) * shape.in_channels // shape.groups,
            "backprop_input": math.prod(shape.kernel) * shape.out_channels // shape.groups,
            "backprop_filter": math.prod(shape.out_size) * shape.batch,
        }[self.direction]
        return Sum(site, getattr(shape, self.direction), terms), shape

    def operand_axes(self, site: Site, axis: int) -> list[int | None] | None:
        is_batch = self.direction == "forward" and axis == self._sum(site)[1].data_axes[0]
        # A transform's error, and whether an infinity is mixed in, depend on the whole batch.
        return [axis, None] if is_batch and not _may_transform(site) else None

    def products(self, site: Site) -> int:
        shape = self._sum(site)[1]
        return math.prod((*shape.output_shape, *shape.kernel, shape.in_channels)) // shape.groups

    def value(self, site: Site, first: Array, second: Array) -> Array:
        return self._sum(site)[0].value([narrowed(site, first), narrowed(site, second)])

    def bound(self, site: Site, *given: Estimate) -> Estimate:
        total, shape = self._sum(site)
        operands = [as_factor(site, operand, Product.CONVOLUTION) for operand in given]
        result = sum_bound(total, operands)
        if not site.dtype.inexact:
            return result
        first, second = (not np.isfinite(x.value).all() or x.open_ended().any() for x in operands)
        transforms = _may_transform(site)
        # A kernel may or may not multiply by the zeros of padding and strides, and a transform mixes all elements.
        meets_zeros = first if self.direction == "backprop_input" else second
        # The gradient by the input is a convolution of the padded gradient, whatever the padding of the input.
        padded = any(map(any, shape.padding)) or (self.direction == "backprop_input" and max(shape.kernel) > 1)
        if (meets_zeros and (padded or max(shape.strides) > 1)) or (transforms and (first or second)):
            return result.unbounded(np.ones(result.value.shape, bool))
        if transforms:
            result = result.widened(
                _TRANSFORM_SIGMAS * _transform_sigma(total, [x.value for x in operands]), "transform"
            )
        return result.rounded(site.rules)

    def witness(self, site: Site, panel: Panel, *operands: Stack) -> Stack:
        total, shape = self._sum(site)
        factors = [factor_witnesses(site, panel, x, site.dtype, Product.CONVOLUTION) for x in operands]
        # The terms of one result run over all axes of the filter or the gradient, but for that of its own channel.
        position, channel = {
            "forward": (1, shape.filter_axes[-1]),
            "backprop_input": (0, shape.filter_axes[-2]),
            "backprop_filter": (1, shape.data_axes[-1]),
        }[self.direction]
        terms = Terms(position, tuple(axis for axis in range(self.rank + 2) if axis != channel))
        sums = modelled_sums(total, panel, factors, terms)
        if not site.dtype.inexact or not _may_transform(site):
            return sums
        return panel.perturbed(sums, _transform_sigma(total, [x[0] for x in operands]))

    def backward(self, grad: Symbol, result: Symbol, first: Symbol, second: Symbol, **attributes: Any) -> Gradients:
        settings = {name: value for name, value in attributes.items() if not name.endswith("_shape")}
        forward, by_input, by_filter = (
            getattr(ops, f"conv{self.rank}d{suffix}") for suffix in ("", "_backprop_input", "_backprop_filter")
        )
        a, b = conjugate(first), conjugate(second)
        if self.direction == "forward":
            return by_input(b, grad, first.shape, **settings), by_filter(a, grad, second.shape, **settings)
        if self.direction == "backprop_input":
            return by_filter(grad, b, first.shape, **settings), forward(grad, a, **settings)
        return by_input(grad, b, first.shape, **settings), forward(a, grad, **settings)

    def sample(self, draw: Sampler) -> Arguments:
        given = draw.operand(FLOATS, (self.rank + 2, self.rank + 2), FINITE)
        space, channels_first = "DHW"[-self.rank :], draw.flag(0.4)
        formats = (f"NC{space}", f"OI{space}") if channels_first else (f"N{space}C", f"{space}IO")
        is_filter = self.direction == "backprop_input"
        sizes = dict(zip(formats[is_filter], given.shape, strict=True))
        channels = sizes["O" if is_filter else "C"]
        groups = draw.pick(1, 1, *(count for count in (2, 3, channels) if count and channels % count == 0))
        if is_filter:
            taps = sizes
            sizes = {"N": draw.size(1), "C": taps["I"] * groups} | {axis: taps[axis] + draw.size() for axis in space}
        else:
            taps = {axis: draw.between(1, min(sizes[axis], draw.pick(3, 3, 5))) for axis in space}
            taps |= {"I": channels // groups, "O": groups * draw.size(1)}
        x, w = (given.like([of[axis] for axis in order], FINITE) for of, order in zip((sizes, taps), formats))
        is_plain = draw.flag(0.4)
        settings = {
            "strides": 1 if is_plain else tuple(draw.pick(1, 1, 2, 3) for _ in space),
            "padding": draw.pick("VALID", "SAME", tuple((draw.between(0, 2), draw.between(0, 2)) for _ in space)),
            "dilations": 1 if is_plain else tuple(draw.pick(1, 1, 1, 2) for _ in space),
            **{"groups": groups, "data_format": formats[0], "filter_format": formats[1]},
        }
        grad = given.like(geometry(self.rank, x.shape, w.shape, settings).output_shape, FINITE)
        if self.direction == "forward":
            return {"x": x, "w": w, **settings}
        operands = {"w": w, "input_shape": x.shape} if is_filter else {"x": x, "filter_shape": w.shape}
        return {**operands, "grad": grad, **settings}


_DIRECTIONS: tuple[Direction, ...] = ("forward", "backprop_input", "backprop_filter")
OPS: list[Op] = [Convolution(rank, direction) for direction in _DIRECTIONS for rank in (1, 2, 3)]
