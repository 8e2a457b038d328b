"""What witnesses make of sums. docs/accuracy.md derives the constants.

A long plain sum is really added term by term in the accumulator. That would take K passes over a product's result, so
products, and sums that are short, get an error from its size instead. With K terms p, S = Σp, M = Σ|p|, Q = Σp², A the
mean of the partial sums and u the accumulator's unit roundoff, the error has

    the deviation   u·(√K·√(P² + Q) + K·√Q / 16), where P = max(|S|, |A|),
    and a bias up to   u·K·A·(1/6 + 0.8·P / M).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from specrun.numerics.convert import from_pairs, to_pairs
from specrun.numerics.formats import FLOAT32, FLOAT64, Array, DType, Shape
from specrun.numerics.rounding import truncate_to
from specrun.numerics.scatter import hypot
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops.base import Site
from specrun.ops.properties import Product
from specrun.ops.sum_bounds import accumulator, aligned_size, underflow_step
from specrun.ops.sums import Sum

_WANDER = 1 / 16
"""Cutting each block of 4 terms toward zero adds up the random walk of the partial sums, to 0.052·K·u·√Q."""
_CUT_BLOCKS, _CUT_TERMS = 1 / 6, 0.8
"""The mean loss per term, in u times the partial sum: 0.18 from cutting blocks of 4, 0.72 from cutting terms."""
_SHORT = 32
"""Up to so many terms, the formula is as sharp as adding them."""
_WORTH_FLOAT32 = 1 << 14
_LANES = (2, 3, 4, 8, 16, 32, 64, 256)


class Terms(NamedTuple):
    """Where the terms of one result lie: along these axes of the operand at this position."""

    position: int
    axes: Shape


def factor_witnesses(site: Site, panel: Panel, x: Stack, dtype: DType, product: Product) -> Stack:
    """An operand of a product, narrowed as `precision` permits. The first plain witness truncates, as TF32 may."""
    form = site.rules.operand_format(product)
    if form is None or dtype.real is not FLOAT32:
        return x
    if x.dtype.kind == "c":
        return from_pairs(factor_witnesses(site, panel, to_pairs(x), dtype, product))
    truncated, narrowed = truncate_to(x, form), panel.rounded(x, form)
    narrowed[1] = truncated[1 % len(x)]
    return np.where(truncated == x, x, narrowed)


def modelled_sums(
    total: Sum,
    panel: Panel,
    factors: Sequence[Stack],
    terms: Terms,
    initial: Stack | None = None,
    scales: Sequence[Array | float] = (1.0, 1.0),
) -> Stack:
    """The witnesses' sums of products, before their rounding. The factors are stored values times `scales`."""
    site = total.site
    if not site.dtype.inexact:
        return panel.each(lambda start, *given: total.value(list(given), start), initial, *factors)
    sums = panel.each(total.function, *factors)
    exact, start = [x[0, ...] for x in factors], 0.0 if initial is None else initial[0, ...]
    sums = sums if initial is None else sums + initial
    if panel.is_rough and total.parts == 1:
        return sums
    sizes = own_sizes = [np.abs(x) for x in exact]
    if len(sizes) > 1:
        sizes = [aligned_size(x.dtype, size, scale) for x, size, scale in zip(site.operands, sizes, scales)]
    function = _in_float32(total) if len(exact) > 1 and all(map(_is_middling, sizes)) else total.function
    magnitude = function(*sizes) + np.abs(start)
    # √Q lies between M/√K and M, which also stand in where squares leave float64's range.
    root = np.sqrt(function(*(x * x for x in sizes)) + np.abs(start) ** 2)
    root = np.fmin(np.fmax(root, magnitude / math.sqrt(total.terms + 1)), magnitude)
    partial = _mean_partial_sum(function, exact, terms, sums[0] - start, thorough=panel.thorough) + start
    peak = np.maximum(np.abs(sums[0]), np.abs(partial))
    # Terms are cut at their aligned size, which subnormal factors make so much larger than their own.
    is_raised = any(size is not own for size, own in zip(sizes, own_sizes))
    raised = np.fmax(magnitude / (function(*own_sizes) + np.abs(start)), 1) if is_raised else 1.0
    drift = peak / magnitude * raised
    if panel.thorough and len(exact) > 1:
        # Each term is cut toward zero, however small, so what counts is how many more have one sign than the other.
        drift = np.fmax(drift, np.abs(function(*map(np.sign, exact))) / max(total.terms, 1))
    count = total.depth * (2 if site.dtype.kind == "complex" else 1) + (initial is not None)
    u = accumulator(site).unit_roundoff
    root = root.astype(np.float64, copy=False)
    sigma = u * (math.sqrt(count) * hypot(peak, root) + count * _WANDER * root)
    bias = u * count * (_CUT_BLOCKS + _CUT_TERMS * drift * raised) * partial
    bias = bias + count * underflow_step(site) * np.where(partial == 0, magnitude > 0, np.sign(partial))
    if total.parts > 1:
        # The same terms for the few additions in the result's dtype. Equal parts all round one way.
        stored = site.dtype.format.unit_roundoff
        sigma = np.hypot(sigma, stored * math.sqrt(total.parts) / 2 * np.hypot(peak, root))
        bias = bias + stored * total.parts * _CUT_TERMS / 2 * (peak / magnitude) * partial
    return panel.perturbed(sums, _finite(sigma), _finite(bias))


def _is_middling(size: Array) -> bool:
    """Many magnitudes, so far within float32's range that the square of any product is too."""
    return size.size >= _WORTH_FLOAT32 and size.max() < 2.0**20 and not ((size < 2.0**-30) & (size > 0)).any()


def _in_float32(total: Sum) -> Callable[..., Array]:
    """The size of an error needs few digits."""
    return lambda *factors: total.function(*(x.astype("c8" if x.dtype.kind == "c" else "f4") for x in factors))


def _finite(x: Array) -> Array:
    return np.asarray(x if np.isfinite(x).all() else np.where(np.isfinite(x), x, 0.0))


def _mean_partial_sum(
    function: Callable[..., Array], factors: list[Array], terms: Terms, sums: Array, *, thorough: bool
) -> Array:
    """The largest such mean over some usual orders. Ordered data takes partial sums far from the final one."""
    largest = sums / 2
    for weights in _order_weights(factors[terms.position].shape, terms.axes, thorough=thorough):
        weighted = function(*(x * weights if i == terms.position else x for i, x in enumerate(factors)))
        for mean in (sums / 2 + weighted, sums / 2 - weighted):
            largest = np.where(np.abs(mean) > np.abs(largest), mean, largest)
    return np.asarray(largest)


def _order_weights(shape: Shape, axes: Shape, *, thorough: bool) -> Iterator[Array]:
    """For each order and its reverse: the share of the partial sums that holds each term, less a half."""
    kept = [size if axis in [one % len(shape) for one in axes] else 1 for axis, size in enumerate(shape)]
    count = math.prod(kept)
    ramp = (np.arange(count) + 0.5) / max(count, 1) - 0.5
    yield ramp.reshape(kept)
    if thorough:
        # The axes the other way round; the two halves apart; even and odd terms apart.
        if max(kept, default=1) < count:
            yield ramp.reshape(kept, order="F")
        yield (2 * np.abs(ramp) - 0.5).reshape(kept)
        yield (np.arange(count) % 2 / 2 - 0.25).reshape(kept)


def summed(total: Sum, panel: Panel, x: Stack, axes: Shape) -> Stack:
    """The witnesses' sums over these axes, before their rounding."""
    if panel.is_rough or not _is_simulated(total):
        return modelled_sums(total, panel, [x], Terms(0, axes))
    sums = _in_random_order(total, panel, x)
    kept = [axis for axis in range(x.ndim - 1) if axis not in axes]
    for member, scale in _accumulators(panel):
        # Every other witness starts from the far end, with the axes the other way round.
        order = axes if member % 2 else axes[::-1]
        lines = x[member % len(x)].transpose(*kept, *order).reshape(-1, total.terms)[:, :: 1 if member % 2 else -1]
        terms = _scaled(total, lines, scale)
        exact = terms.sum(1, dtype=lines.dtype)
        errors = np.cumsum(terms, 1)[:, -1] - exact
        if panel.thorough and member > 2:
            errors += _in_lanes(terms, _LANES[member // 2 % len(_LANES)]) - exact
        sums[member] += (errors / scale).reshape(sums.shape[1:])
    return sums


def running_sums(total: Sum, panel: Panel, x: Stack, axis: int) -> Stack:
    """The witnesses' running sums, before their rounding."""
    if panel.is_rough or not _is_simulated(total):
        return modelled_sums(total, panel, [x], Terms(0, (axis,)))
    sums = _in_random_order(total, panel, x)
    for member, scale in _accumulators(panel):
        terms = _scaled(total, x[member % len(x)], scale)
        sums[member] += (np.cumsum(terms, axis) - np.cumsum(terms, axis, dtype=x.dtype)) / scale
    return sums


def _is_simulated(total: Sum) -> bool:
    """Not where the formula is as sharp, or its error vanishes in the result's rounding, or NumPy lacks the format."""
    dtype = total.site.dtype
    if not dtype.inexact or total.depth < total.terms or total.terms <= _SHORT:
        return False
    form = accumulator(total.site)
    return (
        form in (FLOAT32.format, FLOAT64.format) and 16 * total.terms * form.unit_roundoff > dtype.format.unit_roundoff
    )


def _in_random_order(total: Sum, panel: Panel, x: Stack) -> Stack:
    """Each of K additions errs by 0.42·u of a partial sum, whose mean square is S²/3 + Q/6. Twice that is allowed."""
    sums, size = panel.each(total.function, x), np.abs(x[0])
    root = np.fmin(np.sqrt(total.function(size * size)), total.function(size))
    sigma = accumulator(total.site).unit_roundoff * math.sqrt(total.terms) / 2 * hypot(np.abs(sums[0]), root)
    lost = underflow_step(total.site) * total.terms * (root > 0)
    return panel.perturbed(sums, _finite(sigma), lost)


def _accumulators(panel: Panel) -> Iterator[tuple[int, float]]:
    """Each witness, and the scale of its accumulator's grid: any within a binade for a dithered one."""
    scales = 2.0 ** -panel.rng.random(panel.size)
    scales[: 1 + panel.plain] = 1
    return zip(range(1, panel.size), scales[1:].tolist(), strict=True)


def _scaled(total: Sum, terms: Array, scale: float) -> Array:
    if accumulator(total.site) is FLOAT64.format:
        return terms * scale
    return (terms * scale).astype(np.complex64 if terms.dtype.kind == "c" else np.float32)


def _in_lanes(lines: Array, lanes: int) -> Array:
    """As vector units add: each lane takes every so-manieth term. Periodic data gives lanes large sums of their own."""
    steps = lines.shape[1] // lanes
    by_lane = lines[:, : steps * lanes].reshape(len(lines), steps, lanes).sum(1)
    return np.asarray(by_lane.sum(1) + lines[:, steps * lanes :].sum(1))
