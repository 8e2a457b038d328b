"""The value and error of any sum of products: reductions, matrix products and convolutions all come here.

With K terms p, S = Σp, M = Σ|p|, Q = Σp² and the accumulator's unit roundoff u, the rules are:
exact, where every partial sum is representable; worst case, 2K·u·M; and for random data,
σ = u·√(S² + Q)·(√K + K/8 + K·|S|/M).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from specrun.numerics.convert import from_pairs, representable, to_pairs
from specrun.numerics.estimate import Estimate, joint_origin
from specrun.numerics.formats import FLOAT32, FLOAT64, Array, FloatFormat, ieee_format
from specrun.numerics.modes import working_format
from specrun.numerics.rounding import round_to, round_to_odd, truncate_to, two_sum
from specrun.numerics.splitting import exact_multilinear, quantum
from specrun.ops.base import Site

_WORTH_FLOAT32 = 1 << 22
"""The number of products from which float32 BLAS pays for the conversions."""


def narrowed(site: Site, x: Array) -> Array:
    """An operand of a product, narrowed as the rules ask."""
    form = site.rules.narrowing
    if form is None or site.operands[0].dtype.real.name not in site.rules.narrowed_dtypes:
        return x
    to_grid = truncate_to if site.rules.narrowing_truncates else round_to
    return from_pairs(to_grid(to_pairs(x), form)) if x.dtype.kind == "c" else to_grid(x, form)


def as_factor(site: Site, operand: Estimate, family: str) -> Estimate:
    """An operand of a product, with the flushing and narrowing that the rules admit."""
    form = site.rules.operand_format(family)
    operand = operand.flushed(site.rules)
    return operand.narrowable(form) if form is not None and operand.dtype.real is FLOAT32 else operand


@dataclass
class Sum:
    """`function` is linear in each operand, and each of its results sums at most `terms` products."""

    site: Site
    function: Callable[..., Array]
    terms: int
    may_be_exact: bool = True

    def value(self, operands: list[Array], initial: Array | None = None) -> Array:
        site = self.site
        if not site.dtype.inexact:
            total = self._of_integers(operands)
            return representable(total if initial is None else total + initial, site.dtype)
        if not site.rules.precise:
            total = self.function(*operands)
            return np.asarray(total if initial is None else total + initial)
        if site.dtype.kind != "complex":
            return self._settle(*exact_multilinear(self.function, operands, self.terms), initial)
        if len(operands) == 1:
            return from_pairs(np.stack([self._of_part(part) for part in (operands[0].real, operands[0].imag)], -1))
        a, b = operands
        left = np.stack([a.real, a.imag])
        parts = []
        for right, start in ((np.stack([b.real, -b.imag]), np.real), (np.stack([b.imag, b.real]), np.imag)):
            sums = exact_multilinear(self._of_stacks, [left, right], 2 * self.terms)
            parts.append(self._settle(*sums, None if initial is None else start(initial)))
        return from_pairs(np.stack(parts, -1))

    def _of_part(self, part: Array) -> Array:
        return self._settle(*exact_multilinear(self.function, [part], self.terms), None)

    def _of_stacks(self, a: Array, b: Array) -> Array:
        return np.asarray(self.function(a[0], b[0]) + self.function(a[1], b[1]))

    def _settle(self, total: Array, lost: Array, initial: Array | None) -> Array:
        if initial is not None:
            plain, error = two_sum(total, initial)
            total, lost = two_sum(plain, lost + error)
            total = np.where(np.isfinite(plain), total, plain)
        return np.asarray(total) if self.site.dtype.real is FLOAT64 else round_to_odd(total, lost)

    def _of_integers(self, operands: list[Array]) -> Array:
        wide = self.site.dtype.wide
        if len(operands) > 1:
            floats = [x.astype(np.float64) for x in operands]
            if self.terms * math.prod(np.abs(x).max(initial=0.0) for x in floats) < 2.0**53:
                return self.function(*floats).astype(np.int64).astype(wide)
        return np.asarray(self.function(*(x.astype(wide) for x in operands)))

    def bound(self, operands: list[Estimate], initial: Estimate | None = None) -> Estimate:
        """The estimate before its rounding to the result's dtype."""
        site, everything = self.site, [*operands, *([initial] if initial else [])]
        value = self.value([x.value for x in operands], None if initial is None else initial.value)
        result = Estimate.exactly(site.dtype, value, joint_origin(*everything))
        doubtful = not all(x.certain for x in everything)
        radii = [x.radius() if not x.certain else None for x in everything]
        if not site.dtype.inexact:
            return result.unbounded(self._carried([np.ones(x.value.shape) for x in everything], radii) > 0)

        sizes = [_finite_magnitude(x.value) for x in everything]
        total = self._of_magnitudes(sizes)
        carried = self._carried(sizes, radii) if doubtful else None
        if carried is not None and not carried.any():
            carried = None
        if carried is not None:
            total = total + carried
        form, terms = self.accumulator(), self.terms + (initial is not None)
        if site.dtype.kind == "complex":
            terms, total = 2 * terms + 2, 2 * total
        flushes = site.rules.may_flush(site.dtype) or site.rules.may_flush(
            FLOAT32 if form is FLOAT32.format else site.dtype
        )
        floor = terms * (form.smallest_normal if flushes else form.smallest)
        radius = total * (2 * terms * form.unit_roundoff) + floor
        exact = self._exact_where(everything, total, form, flushes) if carried is None else None
        if exact is not None:
            radius = np.where(exact, 0.0, radius)
        test = "exact" if exact is not None and exact.all() else "worst case"
        result = result.widened(radius if carried is None else radius + carried, test)
        if result.origin == "random" and test != "exact":
            result.sigma = self._sigma(everything, value, sizes, total, terms * 1.0, form) + floor
        return self._with_specials(result, everything, total, carried, form)

    def accumulator(self) -> FloatFormat:
        rules, dtypes = self.site.rules, [x.dtype for x in self.site.operands[:2] if x is not None]
        bits = rules.traits.float8_accumulator_bits
        if rules.accumulator is None and bits and len(dtypes) == 2 and all(dtype.bits <= 8 for dtype in dtypes):
            return ieee_format(8, bits)
        return rules.accumulator or working_format(self.site.dtype)

    def _apply(self, parts: list[Array]) -> Array:
        """The sum itself; a part beyond the operands stands for the initial value."""
        if len(parts) == 3:
            return np.asarray(self.function(*parts[:2]) + parts[2])
        return np.asarray(self.function(*parts))

    def _of_magnitudes(self, sizes: list[Array], *, squared: bool = False) -> Array:
        """M, or Q. Neither cancels, so a large one is taken in float32 where the values are of middling size."""
        if len(sizes) > 1 and self.terms * self.site.results[0].size >= _WORTH_FLOAT32 and self.terms < 1 << 17:
            singles = [size.astype(np.float32) for size in sizes]
            if all(x.max() < 2.0**25 and not ((x < 2.0**-30) & (size != 0)).any() for x, size in zip(singles, sizes)):
                total = self._apply([np.square(x, out=x) for x in singles] if squared else singles)
                return np.asarray(np.multiply(total, 1 + (self.terms + 4) * 2.0**-23, dtype=np.float64))
        return self._apply([size * size for size in sizes] if squared else sizes)

    def _carried(self, sizes: list[Array], radii: list[Array | None]) -> Array:
        """The most that the operands' own errors can change the sum."""
        total = np.zeros(self.site.results[0].shape)
        if len(sizes) == 1:
            return total if radii[0] is None else np.asarray(self.function(radii[0]))
        if radii[0] is not None:
            total = total + self.function(radii[0], sizes[1] if radii[1] is None else sizes[1] + radii[1])
        if radii[1] is not None:
            total = total + self.function(sizes[0], radii[1])
        total = total + sum(radius for radius in radii[2:] if radius is not None)
        return np.where(np.isnan(total), np.inf, total)

    def _exact_where(self, operands: list[Estimate], total: Array, form: FloatFormat, flushes: bool) -> Array | None:
        """Where all terms are multiples of one power of two, and their magnitudes sum to few enough of it."""
        if not self.may_be_exact:
            return None
        # A few elements give an upper limit on the quantum, which settles most cases at once.
        for sampled in (True, False):
            quanta = [quantum(x.value.flat[:16] if sampled else x.value) for x in operands]
            step = min([math.prod(quanta[:2]), *quanta[2:]])
            exact = total <= step / form.unit_roundoff
            if step < (form.smallest_normal if flushes else form.smallest) or not exact.any():
                return None
        return np.asarray(exact)

    def _sigma(
        self, operands: list[Estimate], value: Array, sizes: list[Array], total: Array, terms: float, form: FloatFormat
    ) -> Array:
        size = np.abs(value)
        squares = self._of_magnitudes(sizes, squared=True)
        # Squares leave float64's range before the values do; Q ≤ M² holds always.
        spread = np.sqrt(size * size + squares)
        if self.site.dtype.real is FLOAT64:
            spread = np.where((total > 1e-140) & (total < 1e140), spread, 2 * total)
        drift = size / np.maximum(total, FLOAT64.format.smallest)
        sigma = spread * (drift * (terms * form.unit_roundoff) + (math.sqrt(terms) + terms / 8) * form.unit_roundoff)
        for position, operand in enumerate(operands):
            if not operand.certain:
                sigma = sigma + self._carried_sigma(position, operands, sizes)
        return np.asarray(sigma)

    def _carried_sigma(self, position: int, operands: list[Estimate], sizes: list[Array]) -> Array:
        """An operand's errors may be independent, all of one sign, or all toward zero: take the largest effect."""
        deviation, own = operands[position].deviation(), operands[position].value
        if position == 2:
            return deviation

        def effect(part: Array, partners: list[Array]) -> Array:
            return np.asarray(
                np.abs(self.function(*(part if i == position else x for i, x in enumerate(partners[:2]))))
            )

        of_values = partial(effect, partners=[x.value for x in operands])
        independent = np.sqrt(effect(deviation * deviation, [size * size for size in sizes]))
        return np.asarray(
            np.maximum(independent, np.maximum(of_values(deviation), of_values(deviation * np.sign(own))))
        )

    def _with_specials(
        self, result: Estimate, operands: list[Estimate], total: Array, carried: Array | None, form: FloatFormat
    ) -> Estimate:
        """Admit infinity and NaN where a partial sum can overflow."""
        special = ~np.isfinite(result.value)
        if special.any():
            if result.dtype.kind == "complex":
                result = result.unbounded(special)
            elif carried is not None:
                doubtful_sign = len(operands) > 1 and any(
                    ((x.low <= 0) & (x.high >= 0) & (x.low < x.high)).any() for x in operands
                )
                result = result.unbounded(special & (doubtful_sign | np.isinf(carried)))
        limit = form.largest / (1 + 2 * self.terms * form.unit_roundoff)
        if total.max(initial=0.0) <= limit:
            return result
        if result.dtype.kind == "complex":
            return result.unbounded(total > limit)
        finite = self._apply([np.where(np.isfinite(x.value), x.value, 0.0) for x in operands])
        up, down = (~(total / 2 + side * finite / 2 <= limit) for side in (1, -1))
        result = result.including(np.where(up & ~special, np.inf, np.nan))
        result = result.including(np.where(down & ~special, -np.inf, np.nan))
        result = result.or_nan((up | np.isposinf(result.value)) & (down | np.isneginf(result.value)))
        if result.sigma is not None:
            result = replace(result, sigma=np.where(up | down, np.inf, result.sigma))
        # The oracle's own partial sums can overflow too.
        return result.unbounded(special & (up | down)) if result.dtype is FLOAT64 else result


def _finite_magnitude(x: Array) -> Array:
    size = np.asarray(np.abs(x), np.float64)
    return size if np.isfinite(size.max(initial=0.0)) else np.where(np.isfinite(size), size, 0.0)
