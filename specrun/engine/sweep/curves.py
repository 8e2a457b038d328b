"""A unary op's values along rows of evenly spaced float32 inputs, without calling it on each.

Within a binade, neighbouring inputs are evenly spaced and a row of them is short, so a polynomial through six of the
oracle's values gives all the others. That costs the same whatever slow path the C library would have taken.
"""

from functools import lru_cache

import numpy as np

from specrun.numerics.formats import Array

ROW = 2048
SLACK = 2.0**-17
"""How far a value from here may be from the oracle's, in ULPs of the result."""
_DEGREE = 5
PROBES = np.rint((ROW - 1) * (1 - np.cos(np.linspace(0, np.pi, 2 * _DEGREE + 3))) / 2).astype(np.intp)
"""The columns at which the oracle is asked. The odd ones are Chebyshev's nodes; at the even ones, among them both
ends, the polynomial through those nodes errs most."""
POWERS = np.ascontiguousarray(np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, ROW), _DEGREE).T)
_TO_COEFFICIENTS = np.linalg.inv(POWERS[:, PROBES[1::2]])
SMALLEST_WAVE = 2.0**-10
"""Nearer to zero, the sum of two products has too few correct digits."""


def polynomials(values: Array, ulps: Array) -> tuple[Array, Array]:
    """Each row's coefficients of `POWERS`, and whether they will do, from its column of values at the probes."""
    middle = values[_DEGREE + 1]
    coefficients = (values[1::2] - middle).T @ _TO_COEFFICIENTS
    coefficients[:, 0] += middle
    misses = np.abs(POWERS[:, PROBES].T @ coefficients.T - values)
    return coefficients, ((misses <= ulps * (SLACK / 8)) & (ulps == ulps[0])).all(0)


def waves(op: str, first: Array) -> Array:
    """For `sin` and `cos` by angle addition: the coefficients of `turns` for rows that start at these inputs."""
    sine, cosine = np.sin(first), np.cos(first)
    return np.stack([sine, cosine] if op == "sin" else [cosine, -sine], 1)


@lru_cache(maxsize=4)
def turns(distance: float) -> Array:
    """The cosine and sine of each column's angle from the first. Those angles are exact in float64."""
    angles = np.arange(ROW) * distance
    return np.stack([np.cos(angles), np.sin(angles)])
