"""Resampling. Source positions are exact fractions here, and a kernel may be off by what float32 loses of them."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from specrun.importers.onnx.call import Call, along, converted, reshaped, rule
from specrun.numerics.formats import BOOL, FLOAT32, Array
from specrun.ops.base import axis_indices
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted

_HALF = Fraction(1, 2)
_POSITION_ROUNDOFF = 2.0**-22
"""Of the axis's length: a scale, a quotient and two sums, each rounded to float32."""


class _Axis(NamedTuple):
    axis: int
    length: int
    new_length: int
    scale: Fraction
    region: tuple[Fraction, Fraction]

    def positions(self, transform: str) -> list[Fraction]:
        """Where each element of the result lies in x."""
        last, places = self.length - 1, [Fraction(i) for i in range(self.new_length)]
        if transform in ("align_corners", "tf_crop_and_resize"):
            start, end = self.region if transform == "tf_crop_and_resize" else (0, 1)
            if self.new_length == 1:
                return [(start + end) * last * _HALF if transform == "tf_crop_and_resize" else Fraction(0)]
            return [(start + (end - start) * i / (self.new_length - 1)) * last for i in places]
        if transform == "pytorch_half_pixel" and self.new_length == 1:
            return [Fraction(0)]
        centred = (self.length - self.new_length / self.scale) / 2
        inward, back = {
            "half_pixel": (_HALF, _HALF),
            "pytorch_half_pixel": (_HALF, _HALF),
            "half_pixel_symmetric": (_HALF, _HALF - centred),
            "tf_half_pixel_for_nn": (_HALF, Fraction(0)),
            "asymmetric": (Fraction(0), Fraction(0)),
        }[transform]
        return [(i + inward) / self.scale - back for i in places]


def _axes(call: Call, x: Symbol) -> list[_Axis]:
    axes = axis_indices(call.get("axes"), len(x.shape))
    lengths, counts = [x.shape[axis] for axis in axes], call.get("sizes")
    if not counts:
        scales = list(map(Fraction, call["scales"]))
        # Runtimes multiply in float32, where 10 · 0.7 is 7.
        counts = [
            int(np.float32(length) * np.float32(float(scale))) for length, scale in zip(lengths, scales, strict=True)
        ]
    else:
        scales = [Fraction(count, length) for count, length in zip(counts, lengths, strict=True)]
        if (policy := call.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [{"not_larger": min, "not_smaller": max}[policy](scales)] * len(axes)
            counts = [math.floor(scales[0] * length + _HALF) for length in lengths]
    crops = call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    ends = list(map(Fraction, call["roi"] if crops else [0] * len(axes) + [1] * len(axes)))
    every = map(
        _Axis, axes, lengths, counts, scales, zip(ends[: len(axes)], ends[len(axes) :], strict=True), strict=True
    )
    return [one for one in every if one.scale != 1 or one.region != (Fraction(0), Fraction(1))]


@rule("Resize", "Upsample")
def resize(call: Call, x: Symbol, *_: Symbol | None) -> Symbol:
    """Before opset 11 positions were asymmetric, and rounded down."""
    transform, mode, axes = call.get("coordinate_transformation_mode", "asymmetric"), call["mode"], _axes(call, x)
    y = x if mode == "nearest" else promoted(x) if x.dtype.inexact else as_dtype(x, FLOAT32)
    for axis in axes:
        positions = axis.positions(transform)
        y = _nearest(call, y, axis, positions) if mode == "nearest" else _blended(call, y, axis, positions, x)
        if transform == "tf_crop_and_resize":
            is_inside = call.constant([0 <= position <= axis.length - 1 for position in positions], BOOL)
            y = ops.where(along(is_inside, axis.axis, len(y.shape)), y, call["extrapolation_value"])
    if y.dtype.inexact and not x.dtype.inexact:
        return ops.cast(ops.round(y), x.dtype, "saturate")
    return converted(y, x.dtype)


def _nearest(call: Call, x: Symbol, axis: _Axis, positions: list[Fraction]) -> Symbol:
    rounding: Any = {
        **{"floor": math.floor, "round_prefer_ceil": lambda position: math.floor(position + _HALF)},
        **{"ceil": math.ceil, "round_prefer_floor": lambda position: math.ceil(position - _HALF)},
    }[call.get("nearest_mode", "floor")]

    def places(shift: float) -> Array:
        return np.array([rounding(position + Fraction(shift)) for position in positions]).clip(0, axis.length - 1)

    exact = places(0)
    y = ops.take(x, call.constant(exact), axis.axis)
    # Whole scales and their reciprocal powers of two leave nothing to round near an edge.
    top, bottom = axis.scale.as_integer_ratio()
    is_plain = call.get("coordinate_transformation_mode") not in ("align_corners", "tf_crop_and_resize")
    if not x.dtype.inexact or (is_plain and (bottom == 1 or (top == 1 and bottom.bit_count() == 1))):
        return y
    for side in (-1, 1):
        if ((other := places(side * _POSITION_ROUNDOFF * axis.length)) != exact).any():
            # `exceeds` is false for equal operands, and admits that it may be true.
            crosses = along(ops.exceeds(call.constant(other != exact, x.dtype), 1), axis.axis, len(x.shape))
            y = ops.where(crosses, ops.take(x, call.constant(other), axis.axis), y)
    return y


def _blended(call: Call, x: Symbol, axis: _Axis, positions: list[Fraction], given: Symbol) -> Symbol:
    is_cubic, a = {"linear": False, "bilinear": False, "cubic": True}[call["mode"]], call.get("cubic_coeff_a")
    stretch = min(float(axis.scale), 1.0) if call.get("antialias", 0) else 1.0
    reach, centres = math.ceil((2 if is_cubic else 1) / stretch), np.array(positions, np.float64)[:, None]
    # One more place on each side, which a position that is rounded may reach.
    places = np.floor(centres).astype(np.int64) + np.arange(-reach, reach + 2)
    d = np.abs(places - centres) * stretch
    if is_cubic:
        weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2))
    else:
        weights = np.maximum(1 - d, 0)
    if call.get("exclude_outside", 0):
        weights = weights * ((places >= 0) & (places < axis.length))
    weights = weights / np.where((total := weights.sum(1, keepdims=True)) == 0, 1, total)
    trailing, inner = [1] * (len(x.shape) - 1 - axis.axis), slice(1, -1)
    places = places.clip(0, axis.length - 1)
    factors = reshaped(call.constant(weights[:, inner], x.dtype), axis.new_length, 2 * reach, *trailing)
    factors = ops.may_round(factors, given.dtype if given.dtype.inexact else x.dtype)
    y = ops.sum(ops.take(x, call.constant(places[:, inner]), axis.axis) * factors, axis.axis + 1)
    # The error of a position grows with it, and that of the result with the local slope. The polynomial of a cubic
    # weight cancels terms of up to 48 times |a|.
    around = ops.take(x, call.constant(places), axis.axis)
    slope = ops.max(around, axis.axis + 1) - ops.min(around, axis.axis + 1)
    size = slope * along(call.constant(2 * (np.abs(centres[:, 0]) + 1), x.dtype), axis.axis, len(x.shape))
    return ops.may_cancel(y, size + ops.max(ops.abs(around), axis.axis + 1) * (48 * abs(a)) if is_cubic else size)
