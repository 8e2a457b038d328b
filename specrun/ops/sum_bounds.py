"""The error of any sum of products.

With K terms p, M = Σ|p| and the accumulator's unit roundoff u, the error is zero where every partial sum is
representable, and at most 2K·u·M otherwise, in any order and with additions that truncate.
"""

import math
from collections.abc import Sequence

import numpy as np

from specrun.numerics.blocks import blockwise
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT32, FLOAT64, Array, DType, FloatFormat, ieee_format
from specrun.numerics.splitting import quantum
from specrun.ops.base import Site
from specrun.ops.properties import Product
from specrun.ops.sums import Sum

_WORTH_FLOAT32 = 1 << 22
"""The number of products from which float32 BLAS pays for the conversions."""
_SHORTEST_PART, _MOST_PARTS = 16, 32
"""A part of a split product is at least one tensor-core instruction. The count is an assumption about cuBLAS: with many
more, a bfloat16 result could be 10% off, and no case would be conclusive."""


def as_factor(site: Site, operand: Estimate, product: Product) -> Estimate:
    """An operand of a product, with the flushing and narrowing that the rules admit."""
    form = site.rules.operand_format(product)
    operand = operand.flushed(site.rules)
    return operand.narrowable(form) if form is not None and operand.dtype.real is FLOAT32 else operand


def accumulator(site: Site) -> FloatFormat:
    rules, dtypes = site.rules, [x.dtype for x in site.operands[:2] if x is not None]
    bits = rules.traits.float8_accumulator_bits
    if rules.accumulator is None and bits and len(dtypes) == 2 and all(dtype.bits <= 8 for dtype in dtypes):
        return ieee_format(8, bits)
    return rules.accumulator_for(site.dtype)


def rounded_parts(site: Site, terms: int) -> int:
    """For a matrix product: the most parts of a split along K that the rules let a backend round to 16 bits."""
    rules = site.rules
    is_admitted = rules.traits.default_rounds_partial_sums and rules.precision == "default" and not rules.accumulator
    if not is_admitted or site.dtype.kind != "float" or not site.dtype.bits == site.operands[0].dtype.bits == 16:
        return 1
    return max(min(terms // _SHORTEST_PART, _MOST_PARTS), 1)


def underflow_step(site: Site) -> float:
    """How much one addition can lose by underflow."""
    form = accumulator(site)
    flushes = site.rules.may_flush(site.dtype) or (form is FLOAT32.format and site.rules.may_flush(FLOAT32))
    return form.smallest_normal if flushes else form.smallest


def sum_bound(
    total: Sum, factors: list[Estimate], initial: Estimate | None = None, scales: Sequence[Array | float] = (1.0, 1.0)
) -> Estimate:
    """The estimate before its rounding to the result's dtype. The factors are stored values times `scales`."""
    value = total.value([x.value for x in factors], None if initial is None else initial.value)
    operands = [*factors, *([initial] if initial else [])]
    result = Estimate.exactly(total.site.dtype, value)
    return _Bound(total, operands).around(result, scales)


class _Bound:
    """A third operand is the initial value."""

    def __init__(self, total: Sum, operands: list[Estimate]) -> None:
        self.total, self.site, self.operands, self.function = total, total.site, operands, total.function
        self.terms = total.depth + (len(operands) == 3)

    def around(self, result: Estimate, scales: Sequence[Array | float]) -> Estimate:
        site = self.site
        if not site.dtype.inexact:
            carried = self._carried([np.ones(x.value.shape) for x in self.operands])
            return result if carried is None else result.unbounded(carried > 0)
        sizes = self._magnitudes()
        if len(sizes) > 1:
            sizes[:2] = [aligned_size(x.dtype, size, scale) for x, size, scale in zip(self.operands, sizes, scales)]
        carried, magnitude = self._carried(sizes), self._apply(sizes)
        # The sum of magnitudes has been rounded too.
        slack = 1 + (self.total.terms + 5) * float(np.finfo(magnitude.dtype).eps)
        if carried is not None:
            magnitude = magnitude + carried
        if site.dtype.kind == "complex":
            self.terms, slack = 2 * self.terms + 2, 2 * slack
        form, tiny = accumulator(site), underflow_step(site)
        is_split = self.total.parts > 1
        exact = (
            None if carried is not None or is_split else self._exact_where(magnitude, form.unit_roundoff * slack, tiny)
        )
        if exact is None or not exact.all():
            radius = np.multiply(magnitude, 2 * self.terms * form.unit_roundoff * slack, dtype=np.float64)
            lost = max(self.terms, self.total.terms) * tiny
            if is_split:
                # The roundings of the parts add up to u·M, and each of their additions errs by up to u·M more.
                stored, parts = site.dtype.format, self.total.parts
                radius += magnitude * math.expm1(parts * stored.unit_roundoff) + parts * stored.smallest
            radius += lost if carried is None else lost + carried
            result = result.widened(radius if exact is None else np.where(exact, 0.0, radius), "worst case")
        result = self._with_specials(result, carried)
        largest = site.dtype.format.largest / 2 if is_split else form.largest
        limit = largest / (slack + 2 * self.terms * form.unit_roundoff)
        return result if float(magnitude.max(initial=0.0)) <= limit else self._overflowing(result, magnitude, limit)

    def _apply(self, parts: list[Array]) -> Array:
        total = self.function(*parts[:2])
        return np.asarray(total + parts[2] if len(parts) == 3 else total)

    def _magnitudes(self) -> list[Array]:
        """Of the finite elements. M does not cancel, so float32 will do for many values of middling size."""
        values = [x.value for x in self.operands]
        is_large = len(values) > 1 and self.terms * self.site.results[0].size >= _WORTH_FLOAT32
        if is_large and self.terms < 1 << 17 and all(x.certain for x in self.operands):
            singles = [blockwise(_middling_magnitude, x)[0] for x in values]
            if all(x.max(initial=0.0) < 2.0**20 for x in singles):
                return singles
        sizes = (np.asarray(np.abs(x), np.float64) for x in values)
        return [x if np.isfinite(x.max(initial=0.0)) else np.where(np.isfinite(x), x, 0.0) for x in sizes]

    def _carried(self, sizes: list[Array]) -> Array | None:
        """The most that the operands' own errors can change the sum, if they have any."""
        radii = [None if x.certain or not (radius := x.radius()).any() else radius for x in self.operands]
        effects = [radius for radius in radii[2:] if radius is not None]
        if radii[0] is not None:
            others = [size if radius is None else size + radius for size, radius in zip(sizes[1:2], radii[1:2])]
            effects.append(self.function(radii[0], *others))
        if len(radii) > 1 and radii[1] is not None:
            effects.append(self.function(sizes[0], radii[1]))
        if not effects:
            return None
        total = sum(effects, np.zeros(self.site.results[0].shape))
        return np.where(np.isnan(total), np.inf, total)

    def _exact_where(self, magnitude: Array, roundoff: float, tiny: float) -> Array | None:
        """Where all terms are multiples of one power of two, and their magnitudes sum to few enough of it."""
        if not self.total.may_be_exact:
            return None
        least = float(magnitude.min(initial=np.inf))
        # A few elements give an upper limit on the quantum, which settles most cases at once.
        for sampled in (True, False):
            quanta = [quantum(x.value.flat[:32] if sampled else x.value) for x in self.operands]
            step = min([math.prod(quanta[:2]), *quanta[2:]])
            if step < tiny or least > step / roundoff:
                return None
        return np.asarray(magnitude <= np.float64(step / roundoff))

    def _with_specials(self, result: Estimate, carried: Array | None) -> Estimate:
        """An infinite or NaN value stands, unless it rests on something doubtful."""
        if result.dtype.kind == "complex":
            return result.unbounded(~np.isfinite(result.value))
        if carried is None or not (special := ~np.isfinite(result.value)).any():
            return result
        may_be_zero = (((x.low <= 0) & (x.high >= 0) & (x.low < x.high)).any() for x in self.operands)
        doubtful_sign = len(self.operands) > 1 and any(may_be_zero)
        return result.unbounded(special & (np.isinf(carried) | doubtful_sign & np.isinf(result.value)))

    def _overflowing(self, result: Estimate, magnitude: Array, limit: float) -> Estimate:
        """Admit infinity and NaN where a partial sum can overflow the accumulator."""
        if result.dtype.kind == "complex":
            return result.unbounded(magnitude > limit)
        special = ~np.isfinite(result.value)
        finite = self._apply([np.where(np.isfinite(x.value), x.value, 0.0) for x in self.operands])
        # The terms of one sign can overflow and yet be lost in the rounding of M.
        half = magnitude * (0.5 + (self.terms + 4) * FLOAT64.format.unit_roundoff * 2)
        up, down = (~(half + side * finite / 2 <= limit) for side in (1, -1))
        result = result.including(np.where(up & ~special, np.inf, np.nan))
        result = result.including(np.where(down & ~special, -np.inf, np.nan))
        result = result.or_nan((up | np.isposinf(result.value)) & (down | np.isneginf(result.value)))
        # The oracle's own partial sums can overflow too.
        return result.unbounded(special & (up | down)) if result.dtype is FLOAT64 else result


def aligned_size(dtype: DType, size: Array, scale: Array | float) -> Array:
    """A tensor core aligns a product by its operands' exponents, so a subnormal weighs as the smallest normal does."""
    if dtype.bits > 16:
        return size
    least = dtype.format.smallest_normal * np.abs(scale)
    raised = (size < least) & (size > 0)
    return np.where(raised, least, size) if raised.any() else size


def _middling_magnitude(x: Array) -> list[Array]:
    """|x| in float32, and infinity for what is so small that the square of a product could underflow."""
    size = np.abs(x)
    single = size.astype(np.float32)
    if single.min(initial=1.0) < 2.0**-30:
        single[(size < 2.0**-30) & (size != 0)] = np.inf
    return [single]
