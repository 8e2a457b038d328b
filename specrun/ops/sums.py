"""The exact value of any sum of products: reductions, matrix products and convolutions all come here."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from specrun.numerics.convert import from_pairs, representable, to_pairs
from specrun.numerics.formats import FLOAT64, Array
from specrun.numerics.rounding import round_to, round_to_odd, truncate_to, two_sum
from specrun.numerics.splitting import exact_multilinear
from specrun.ops.base import Site

_PAIRWISE_LEAF = 256
"""The terms that a pairwise sum may add one by one. NumPy takes 128, and torch four levels of 64 for 2²⁴ terms."""


def narrowed(site: Site, x: Array) -> Array:
    """An operand of a product, narrowed as the rules ask."""
    form = site.rules.narrowing
    if form is None or site.operands[0].dtype.real.name not in site.rules.narrowed_dtypes:
        return x
    to_grid = truncate_to if site.rules.narrowing_truncates else round_to
    x = x.astype(site.operands[0].dtype.wide, copy=False)
    return from_pairs(to_grid(to_pairs(x), form)) if x.dtype.kind == "c" else to_grid(x, form)


@dataclass
class Sum:
    """`function` is linear in each operand, and each of its results sums at most `terms` products."""

    site: Site
    function: Callable[..., Array]
    terms: int
    may_be_exact: bool = True
    parts: int = 1
    """Into how many parts the sum may be split that are each rounded to the result's dtype, and added up in it."""

    @property
    def depth(self) -> int:
        """How many additions one term may go through."""
        if not self.site.rules.pairwise or self.terms <= _PAIRWISE_LEAF:
            return self.terms
        return _PAIRWISE_LEAF + math.ceil(math.log2(self.terms / _PAIRWISE_LEAF))

    def value(self, operands: list[Array], initial: Array | None = None) -> Array:
        site = self.site
        if not site.dtype.inexact:
            total = self._of_integers(operands)
            return representable(total if initial is None else total + initial, site.dtype)
        if not site.rules.precise:
            total = self.function(*operands)
            return np.asarray(total if initial is None else total + initial)
        if site.dtype.kind != "complex":
            return self._of_reals(self.function, operands, self.terms, initial)
        if len(operands) == 1:
            parts = [self._of_reals(self.function, [x], self.terms, None) for x in (operands[0].real, operands[0].imag)]
            return from_pairs(np.stack(parts, -1))
        a, b = operands
        parts = [
            self._of_reals(self._of_stacks, [np.stack([a.real, a.imag]), np.stack(right)], 2 * self.terms, start)
            for right, start in (
                ([b.real, -b.imag], None if initial is None else initial.real),
                ([b.imag, b.real], None if initial is None else initial.imag),
            )
        ]
        return from_pairs(np.stack(parts, -1))

    def _of_stacks(self, a: Array, b: Array) -> Array:
        return np.asarray(self.function(a[0], b[0]) + self.function(a[1], b[1]))

    def _of_reals(
        self, function: Callable[..., Array], operands: list[Array], terms: int, start: Array | None
    ) -> Array:
        total, lost = exact_multilinear(function, operands, terms)
        if start is not None:
            plain, error = two_sum(total, start)
            total, lost = two_sum(plain, lost + error)
            total = np.where(np.isfinite(plain), total, plain)
        if not np.all(total):
            # A zero has the sign that plain arithmetic gives it, since a later step may tell the two apart.
            plain = function(*operands) if start is None else function(*operands) + start
            total = np.where((total == 0) & (plain == 0), plain, total)
        return np.asarray(total) if self.site.dtype.real is FLOAT64 else round_to_odd(total, lost)

    def _of_integers(self, operands: list[Array]) -> Array:
        wide = self.site.dtype.wide
        if len(operands) > 1:
            floats = [x.astype(np.float64) for x in operands]
            if self.terms * math.prod(np.abs(x).max(initial=0.0) for x in floats) < 2.0**53:
                return np.asarray(self.function(*floats)).astype(np.int64).astype(wide)
        return np.asarray(self.function(*(x.astype(wide) for x in operands)))
