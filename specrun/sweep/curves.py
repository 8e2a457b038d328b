"""A unary op's values along rows of evenly spaced float32 inputs, without calling it on each.

Within a binade, neighbouring inputs are evenly spaced and a row of them is short, so a polynomial through six of the
oracle's values gives all the others. That costs the same whatever slow path the C library would have taken.
"""

from functools import lru_cache

import numpy as np

from specrun.numerics.formats import Array, FloatFormat
from specrun.numerics.rounding import binade

ROW = 2048
SLACK = 2.0**-17
"""How far a value from here may be from the oracle's, in ULPs of the result."""
_DEGREE = 5
PROBES = np.rint((ROW - 1) * (1 - np.cos(np.linspace(0, np.pi, 2 * _DEGREE + 3))) / 2).astype(np.intp)
"""The columns at which the oracle is asked. The odd ones are Chebyshev's nodes; at the even ones, among them both
ends, the polynomial through those nodes errs most."""
POWERS = np.ascontiguousarray(np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, ROW), _DEGREE).T)
_TO_COEFFICIENTS = np.linalg.inv(POWERS[:, PROBES[1::2]])
WAVES = ("sin", "cos", "tan")
_SMALLEST_WAVE = 2.0**-10
"""Nearer to zero, the sum of two products has too few correct digits."""
_SMALLEST_QUOTIENT = 2 * _SMALLEST_WAVE
"""A quotient of two such sums needs one more digit of each. Where it is large, its divisor is small."""


def polynomials(values: Array, ulps: Array) -> tuple[Array, Array]:
    """Each row's coefficients of `POWERS`, and whether they will do, from its column of values at the probes."""
    middle = values[_DEGREE + 1]
    coefficients = (values[1::2] - middle).T @ _TO_COEFFICIENTS
    coefficients[:, 0] += middle
    misses = np.abs(POWERS[:, PROBES].T @ coefficients.T - values)
    return coefficients, ((misses <= ulps * (SLACK / 8)) & (ulps == ulps[0])).all(0)


def phases(first: Array) -> Array:
    """The sine and cosine of each row's first input."""
    return np.stack([np.sin(first), np.cos(first)], 1)


def waves(op: str, starts: Array, distance: float, form: FloatFormat, values: Array) -> Array:
    """Fill `values` by angle addition, for rows with these `phases` and this distance between inputs.

    The answer is the binade of each value, or NaN where the value is not to be trusted.
    """
    for_sine, for_cosine = _turns(distance)
    np.matmul(starts, for_cosine if op == "cos" else for_sine, out=values)
    if op == "tan":
        values /= starts @ for_cosine
        powers = binade(values, form)
        doubtful = (powers < _SMALLEST_QUOTIENT) | (powers >= 1 / _SMALLEST_QUOTIENT)
    else:
        powers = binade(values, form)
        doubtful = powers < _SMALLEST_WAVE
    powers.reshape(-1)[np.flatnonzero(doubtful)] = np.nan
    return powers


@lru_cache(maxsize=4)
def _turns(distance: float) -> tuple[Array, Array]:
    """What takes a row's phase to each column's sine, and cosine. The angles between them are exact in float64."""
    angles = np.arange(ROW) * distance
    sine, cosine = np.sin(angles), np.cos(angles)
    return np.stack([cosine, sine]), np.stack([-sine, cosine])
