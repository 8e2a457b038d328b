"""What the tests of verdicts share."""

import numpy as np

import specrun


def normal(dtype, *shape, deviation=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * deviation).astype(dtype)


def verdict(got, compute, **inputs):
    try:
        specrun.assert_accurate(got, compute, **inputs)
    except specrun.InconclusiveError:
        return "inconclusive"
    except AssertionError:
        return "failed"
    return "passed"
