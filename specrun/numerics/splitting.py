"""Exact sums of products at the speed of BLAS: operands are cut into slices whose products lose no bit."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from specrun.numerics.formats import Array
from specrun.numerics.rounding import two_sum

_MOST_SLICES = 6


def exact_multilinear(function: Callable[..., Array], operands: list[Array], terms: int) -> tuple[Array, Array]:
    """The nearest float64 to `function(*operands)`, and the rest. Each result sums at most `terms` products.

    The function is linear in each of its real operands. Elements that are infinite or NaN come from plain float64
    arithmetic, as do bits that lie more than five slices below an operand's largest element.
    """
    finite = [x if np.isfinite(x).all() else np.where(np.isfinite(x), x, 0.0) for x in operands]
    width = (53 - math.ceil(math.log2(max(terms, 1)))) // len(operands)
    first, *others = itertools.product(*(list(_slices(x, width)) for x in finite))
    total = np.asarray(function(*first))
    lost = np.zeros(total.shape)
    for pieces in others:
        total, error = two_sum(total, function(*pieces))
        lost = lost + error
    if others:
        total, lost = two_sum(total, lost)
    if any(a is not b for a, b in zip(finite, operands)) or not np.isfinite(total).all():
        plain = function(*operands)
        special = ~(np.isfinite(plain) & np.isfinite(total))
        total, lost = np.where(special, plain, total), np.where(special, 0.0, lost)
    return np.asarray(total), np.asarray(lost)


def _slices(x: Array, width: int) -> Iterator[Array]:
    """Arrays that add up to x. In each but the last, all elements are integers below 2**width times one scale."""
    for _ in range(_MOST_SLICES - 1):
        scale = 2.0 ** max(math.frexp(np.abs(x).max(initial=0.0))[1] - width, -1074)
        head = np.trunc(x / scale) * scale
        rest = x - head
        if not rest.any():
            break
        yield head
        x = rest
    yield x


def quantum(x: Array) -> float:
    """The largest power of two that divides every finite element; infinite if all are zero."""
    x = np.concatenate([x.real.ravel(), x.imag.ravel()]) if x.dtype.kind == "c" else x
    fraction, exponent = np.frexp(x[np.isfinite(x) & (x != 0)])
    mantissa = (fraction * 2.0**53).astype(np.int64)
    return float(np.ldexp((mantissa & -mantissa).astype(np.float64), exponent - 53).min(initial=np.inf))
