"""The 2,673 forward and 972 gradient cases of specs/matmul/forms.yaml, written directly with pytest and JAX.

Each case compiles once, which is the least that jitting each case can cost.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")

DTYPES = ["int32", "float16", "float32", "float64", "complex64", "complex128"]
FORMS = ["plain", "transpose", "adjoint"]
SIZES = [1, 3, 5]
RANDOM = np.random.default_rng(0)


def grid(dtypes):
    return list(itertools.product(dtypes, SIZES, SIZES, SIZES, FORMS, FORMS))


def draw(dtype, *shape):
    real, imaginary = RANDOM.normal(-5, 5, (2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def flip(x, form):
    return x if form == "plain" else x.mT if form == "transpose" else x.conj().mT


def setting(dtype, m, n, k, form_a, form_b):
    stored = flip(draw(dtype, m, k), form_a).copy(), flip(draw(dtype, k, n), form_b).copy()
    return *stored, lambda a, b: flip(a, form_a) @ flip(b, form_b)


def wide(x):
    return np.asarray(x, np.complex128)


@pytest.mark.parametrize(
    "constant,case", [(True, case) for case in grid(DTYPES)] + [(False, case) for case in grid(DTYPES[1:])], ids=str
)
def test_forward(constant, case):
    a, b, product = setting(*case)
    got = jax.jit(lambda: product(jnp.asarray(a), jnp.asarray(b)))() if constant else jax.jit(product)(a, b)
    tolerance = 0.2 if case[0] == "float16" else 2e-5
    np.testing.assert_allclose(wide(got), product(wide(a), wide(b)), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", grid(DTYPES[2:]), ids=str)
def test_gradient(case):
    a, b, product = setting(*case)
    dtype, m, n = case[:3]
    rows = np.eye(m * n, dtype=dtype).reshape(-1, m, n)
    jacobians = jax.jit(lambda a, b: jax.vmap(jax.vjp(product, a, b)[1])(rows))(a, b)
    delta = np.finfo(dtype).eps ** (1 / 3)
    functions = (lambda x: product(x, wide(b)), lambda x: product(wide(a), x))
    for x, form, jacobian, function in zip((a, b), case[4:], jacobians, functions):
        steps = delta * np.eye(x.size).reshape(-1, *x.shape)
        want = (function(wide(x) + steps) - function(wide(x) - steps)).reshape(x.size, -1).T / (2 * delta)
        got = (wide(jacobian).conj() if form == "adjoint" else wide(jacobian)).reshape(want.shape)
        np.testing.assert_allclose(got, want, rtol=20 * delta, atol=20 * delta)
