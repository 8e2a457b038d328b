"""`quantize` and `dequantize`, as ONNX's QuantizeLinear and DequantizeLinear."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from specrun.numerics.convert import representable
from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import DTYPES, FLOAT32, Array, DType, FloatFormat, Shape, TensorType, ieee_format
from specrun.numerics.rounding import round_to, spacing
from specrun.numerics.witnesses import Panel, Stack, with_rank
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, REALS, Op, Site, axis_index, common_dtype, require
from specrun.ops.conversion import float_to_integer
from specrun.ops.parameters import Parameter
from specrun.ops.properties import Continuity
from specrun.ops.sampling import FINITE, POSITIVE, Arguments, Domain, Sampler

_GRANULARITY = (Parameter("axis", read.optional(to_integer), None), Parameter("block", read.optional(to_integer), None))


def _parameter_shape(shape: Shape, axis: int | None, block: int | None) -> Shape:
    require(block is None or (block > 0 and axis is not None), "a block is positive, and needs an axis", "value")
    if axis is None:
        return ()
    axis = axis_index(axis, len(shape))
    return (shape[axis],) if block is None else (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])


def _check_granularity(x: TensorType, axis: int | None, block: int | None, *parameters: TensorType) -> None:
    expected = _parameter_shape(x.shape, axis, block)
    for parameter in parameters:
        fits = parameter.shape in (expected, (), (1,))
        require(fits, f"a scale or zero point of shape {list(parameter.shape)} should be {list(expected)}")


def spread(parameter: Array, shape: Shape, axis: int | None, block: int | None) -> Array:
    """A scale or zero point, made to broadcast against a tensor of this shape."""
    if axis is None or parameter.size == 1:
        return parameter.reshape(())
    if block is None:
        return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    return np.take(parameter, np.arange(shape[axis]) // block, axis)


class _Linear(Op):
    family = "conversion"

    @abstractmethod
    def _map(self, site: Site, x: Array, scale: Array, zero: Array, side: int) -> Array:
        """The result, or with `side` ±1 an end of what rounding can make of it."""

    def operand_axes(self, site: Site, axis: int) -> list[int | None] | None:
        is_own = site["axis"] is not None and axis == site["axis"] % site.results[0].rank
        if site["block"] is not None and is_own:
            return None
        own = axis if site["block"] is not None else 0 if is_own else None
        return [axis, *(own if x.size > 1 else None for x in site.operands[1:])]

    def _at(self, site: Site, side: int, x: Array, *parameters: Array) -> Array:
        scale, zero = (spread(p.astype(np.float64), x.shape, site["axis"], site["block"]) for p in parameters)
        return np.asarray(self._map(site, x.astype(np.float64), scale, zero, side))

    def _spread_stack(self, site: Site, panel: Panel, parameter: Stack) -> Stack:
        x = site.operands[0]
        stack = panel.each(lambda one: spread(one, x.shape, site["axis"], site["block"]), parameter)
        return with_rank(stack.astype(np.float64), x.rank)

    def value(self, site: Site, *operands: Array) -> Array:
        return self._at(site, 0, *operands)

    def bound(self, site: Site, *given: Estimate) -> Estimate:
        operands = [operand.flushed(site.rules) for operand in given]
        ends = ((x.low,) if x.certain else (x.low, x.high) for x in operands)
        corners = [self._at(site, side, *corner) for corner in itertools.product(*ends) for side in (-1, 1)]
        value = self.value(site, *(operand.value for operand in operands))
        result = Estimate(site.dtype, value, reduce(np.fmin, corners), reduce(np.fmax, corners), test="ulp budget")
        undefined = np.isinf(operands[0].radius()) | (np.isnan(operands[0].value) & (site.dtype.kind == "int"))
        return result.moved(np.asarray).rounded(site.rules).unbounded(np.asarray(undefined))

    def sample(self, draw: Sampler) -> Arguments:
        quantizes = "dtype" in (parameter.name for parameter in self.parameters)
        x = draw.operand(FLOATS if quantizes else ("int",), (1, 3), FINITE)
        narrow = DTYPES[draw.pick("int8", "uint8")] if quantizes else x.dtype
        require(narrow.bits <= 16, "quantized values are narrow")
        axis = draw.maybe(draw.axis(x.rank))
        block = None if axis is None else draw.maybe(draw.pick(2, 4, 32), 0.3)
        shape = _parameter_shape(x.shape, axis, block)
        return {
            "x": x,
            "scale": x.like(shape, POSITIVE, x.dtype if quantizes else FLOAT32),
            "zero_point": x.like(shape, Domain(0, draw.pick(0, 5)), narrow),
            **({"dtype": narrow} if quantizes else {}),
            "axis": axis,
            "block": block,
        }


def _division_format(site: Site) -> FloatFormat:
    """ONNX divides in the scale's dtype, and other libraries in that of x. Nobody divides in 8 bits."""
    formats: list[FloatFormat] = [operand.dtype.format for operand in site.operands[:2] if operand.dtype.bits >= 16]
    return min(formats, key=lambda form: form.mantissa_bits, default=DTYPES["bfloat16"].format)


class Quantize(_Linear):
    continuity = Continuity.JUMPS
    name, summary = "quantize", "x / scale, rounded to nearest even, plus zero_point, and held to the dtype's range"
    accuracy = "the quotient may be 2.5 ULP off, unless the scale is a power of two"
    parameters = (*read.operands("x", "scale", "zero_point"), Parameter("dtype", read.dtype), *_GRANULARITY)

    def infer(
        self, x: TensorType, scale: TensorType, zero: TensorType, dtype: DType, **granularity: int | None
    ) -> TensorType:
        common_dtype(FLOATS, x), common_dtype(FLOATS, scale), common_dtype(REALS, zero)
        require(dtype.kind in REALS, f"it cannot quantize to {dtype}", "dtype")
        _check_granularity(x, granularity["axis"], granularity["block"], scale, zero)
        return TensorType(dtype, x.shape)

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return attributes["dtype"] if position == 2 else super().number_dtype(position, operands)

    def _map(self, site: Site, x: Array, scale: Array, zero: Array, side: int) -> Array:
        ratio = x / scale
        if side:
            form = _division_format(site)
            inexact = (np.abs(np.frexp(scale)[0]) != 0.5) | (round_to(ratio, form) != ratio)
            ratio = ratio + side * 2.5 * spacing(ratio, form) * inexact
        return self._stored(site, ratio, zero)

    def _stored(self, site: Site, ratio: Array, zero: Array) -> Array:
        if site.dtype.inexact:
            return round_to(np.asarray(ratio + zero if zero.any() else ratio), site.dtype.format, saturate=True)
        return float_to_integer(np.rint(ratio) + zero, site.dtype)

    def witness(self, site: Site, panel: Panel, x: Stack, scale: Stack, zero: Stack) -> Stack:
        """The quotient is x times a reciprocal, each rounded to the division's format, and rounded again."""
        scale, zero = (self._spread_stack(site, panel, parameter) for parameter in (scale, zero))
        form = _division_format(site)
        unbounded = ieee_format(11, form.mantissa_bits)
        narrowed = x if form is site.operands[0].dtype.format else panel.rounded(x, unbounded)
        ratio = panel.rounded(narrowed * panel.rounded(1 / scale, unbounded, dithers=False), unbounded)
        is_exact = (np.abs(np.frexp(scale)[0]) == 0.5) & (round_to(x, form) == x)
        return self._stored(site, np.where(is_exact, x / scale, ratio), zero)

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        return False

    def has_choices(self, site: Site) -> bool:
        return False

    def jump(self, site: Site, operands: Sequence[Any]) -> Array:
        x = operands[0][0]
        scale = np.abs(spread(operands[1][0], x.shape, site["axis"], site["block"]))
        return np.asarray(scale * (spacing(x / scale, site.dtype.format) if site.dtype.inexact else 1.0))


class Dequantize(_Linear):
    name, summary = "dequantize", "(x − zero_point) · scale, in the dtype of the scale"
    accuracy = "the difference and the product are each correctly rounded"
    parameters = (*read.operands("x", "scale", "zero_point"), *_GRANULARITY)

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType, **granularity: int | None) -> TensorType:
        common_dtype(REALS, x), common_dtype(REALS, zero)
        _check_granularity(x, granularity["axis"], granularity["block"], scale, zero)
        # A scale of 8 bits, such as float8_e8m0fnu, is no format for results.
        return TensorType(scale.dtype if common_dtype(FLOATS, scale).bits >= 16 else FLOAT32, x.shape)

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return FLOAT32 if position == 1 else super().number_dtype(position, operands)

    def _map(self, site: Site, x: Array, scale: Array, zero: Array, side: int) -> Array:
        difference = np.asarray(x - zero)
        return np.asarray((representable(difference, site.dtype) if side > 0 else difference) * scale)

    def witness(self, site: Site, panel: Panel, x: Stack, scale: Stack, zero: Stack) -> Stack:
        scale, zero = (self._spread_stack(site, panel, parameter) for parameter in (scale, zero))
        return np.asarray(panel.rounded(x - zero, site.dtype.format, dithers=False) * scale)


OPS: list[Op] = [Quantize(), Dequantize()]
