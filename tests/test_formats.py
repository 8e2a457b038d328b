"""Formats, exact numbers and exact sums, against ml_dtypes and fractions."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from specrun.errors import InvalidValueError
from specrun.numerics.convert import bits_of, from_bits, narrow, widen
from specrun.numerics.exact import encode
from specrun.numerics.formats import BFLOAT16, DTYPES, FLOAT16, FLOAT32
from specrun.numerics.splitting import exact_multilinear, quantum

FLOATS = [dtype for dtype in DTYPES.values() if dtype.kind == "float"]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_table_of_formats_agrees_with_ml_dtypes(dtype):
    info, form = ml_dtypes.finfo(dtype.numpy), dtype.format
    assert (dtype.bits, form.exponent_bits, form.mantissa_bits) == (info.bits, info.nexp, info.nmant)
    assert (form.smallest_normal, form.largest) == (float(info.smallest_normal), float(info.max))
    if dtype.bits <= 16:
        with np.errstate(all="ignore"):
            values = from_bits(np.arange(2**dtype.bits), dtype).astype(np.float64)
        assert (form.has_infinity, form.has_nan) == (np.isinf(values).any(), np.isnan(values).any())
        assert (form.has_zero, form.has_negative_zero) == ((values == 0).any(), (values == 0).sum() == 2)
        assert form.smallest == values[values > 0].min()


def test_every_small_float_of_ml_dtypes_is_a_dtype():
    assert {name for name in dir(ml_dtypes) if name.startswith(("float8_", "float6_", "float4_"))} <= DTYPES.keys()


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_every_bit_pattern_survives_the_oracles_dtype(dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    with np.errstate(all="ignore"):
        assert (bits_of(narrow(widen(from_bits(bits, dtype)), dtype)) == bits).all()


def test_an_exact_number_is_rounded_once():
    just_above_a_tie = 1 + Fraction(1, 2**24) + Fraction(1, 2**80)
    assert encode([just_above_a_tie], FLOAT32)[0] == np.float32(1 + 2**-23)
    assert encode([1 + Fraction(1, 2**24)], FLOAT32)[0] == 1


@pytest.mark.parametrize(("number", "dtype"), [(300, "uint8"), (Fraction(1, 2), "int32"), (1000, "float8_e4m3fn")])
def test_a_number_that_a_dtype_cannot_hold_is_refused(number, dtype):
    with pytest.raises(InvalidValueError):
        encode([number], DTYPES[dtype])


REALS = st.builds(lambda m, e: m * 2.0**e, st.integers(-(2**53) + 1, 2**53 - 1), st.integers(-70, -30))


@given(st.lists(st.tuples(REALS, REALS), min_size=1, max_size=20))
def test_a_split_product_is_the_exact_one_rounded(pairs):
    a, b = np.array(pairs).T
    total, _ = exact_multilinear(np.matmul, [a, b], len(pairs))
    exact = sum(Fraction(x) * Fraction(y) for x, y in pairs)
    assert abs(Fraction(float(total)) - exact) <= abs(exact) / 2**53 + Fraction(float(np.abs(a) @ np.abs(b))) / 2**100


def test_a_split_sum_survives_cancellation():
    assert exact_multilinear(np.sum, [np.array([1e300, 1.0, -1e300])], 3)[0] == 1


def test_quantum():
    assert quantum(np.array([0.0, 12, -0.75, np.inf])) == 0.25
