"""The tuned core, against slow and obvious versions and against gfloat."""

import hashlib
import itertools
import math
import tracemalloc
from fractions import Fraction

import gfloat
import gfloat.formats
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from specrun.checks.close import Close, Tolerance
from specrun.numerics.blocks import BLOCK
from specrun.numerics.convert import bits_of, flip_sign, from_bits, narrow, widen
from specrun.numerics.formats import BFLOAT16, DTYPES, FLOAT16, FLOAT32, FLOAT64, ieee_format
from specrun.numerics.rounding import round_away_to, round_to, truncate_to
from specrun.numerics.ulp import steps_between, ulp_error
from specrun.ops.windows import geometry
from specrun.tensors.each import Each
from specrun.tensors.random import Random
from specrun.tensors.tensor import TensorSpec

NARROW = [dtype for dtype in DTYPES.values() if dtype.kind == "float" and dtype.bits <= 16]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def same(a, b):
    return np.array_equal(a, b, equal_nan=True) and np.array_equal(np.signbit(a[a == 0]), np.signbit(b[a == 0]))


def hard_values(dtype):
    """Every value of the format, every tie, and the float64 values beside those."""
    values = np.unique(widen(from_bits(np.arange(2**dtype.bits), dtype)))
    values = values[np.isfinite(values)]
    values = np.concatenate([values, (values[1:] + values[:-1]) / 2, values[-4:] * 1.03, values[-4:] * 2, [1e-300]])
    values = np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf), [np.inf, 0.0]])
    return np.concatenate([values, -values])


def slow_rounding(x, exponent_bits, mantissa_bits, to_integer):
    form = ieee_format(exponent_bits, mantissa_bits)
    step = Fraction(2) ** (math.frexp(max(abs(x), form.smallest_normal))[1] - 1 - mantissa_bits)
    rounded = to_integer(abs(Fraction(x)) / step) * step
    return math.copysign(math.inf if rounded > form.largest else float(rounded), x)


@given(st.integers(2, 10), st.integers(0, 40), st.integers(-(2**43), 2**43), st.integers(-600, 600))
def test_any_format_rounds_as_exact_arithmetic_does(exponent_bits, mantissa_bits, digits, exponent):
    xs = [math.ldexp(digits, shift - 43) for shift in (exponent, exponent // 8, exponent // 64)]
    xs += [math.ldexp(2 ** (mantissa_bits + 1) + odd, -mantissa_bits - 1) for odd in (1, 3)]
    for fast, to_integer in ((round_to, round), (truncate_to, math.floor), (round_away_to, math.ceil)):
        slow = [slow_rounding(x, exponent_bits, mantissa_bits, to_integer) for x in xs]
        assert same(fast(np.array(xs), ieee_format(exponent_bits, mantissa_bits)), np.array(slow))


@pytest.mark.parametrize(
    ("name", "theirs"),
    {
        "float16": "binary16",
        "bfloat16": "bfloat16",
        "float8_e4m3fn": "ocp_e4m3",
        "float8_e5m2": "ocp_e5m2",
        "float6_e2m3fn": "ocp_e2m3",
        "float6_e3m2fn": "ocp_e3m2",
        "float4_e2m1fn": "ocp_e2m1",
    }.items(),
)
def test_rounding_agrees_with_gfloat(name, theirs):
    dtype, info = DTYPES[name], getattr(gfloat.formats, f"format_info_{theirs}")
    x = hard_values(dtype)
    assert same(widen(narrow(x, dtype)), gfloat.round_ndarray(info, x, sat=not dtype.format.has_nan))
    assert same(round_to(x, dtype.format, saturate=True), gfloat.round_ndarray(info, x, sat=True))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_large_and_small_arrays_are_stored_alike(dtype):
    x = np.resize(np.append(hard_values(dtype), [np.nan, -np.nan])[::-1], (3, BLOCK)).T
    in_pieces = np.concatenate([narrow(piece, dtype) for piece in np.array_split(x, 256)])
    assert np.array_equal(bits_of(narrow(x, dtype)), bits_of(in_pieces))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_every_pattern_survives_widening(dtype):
    patterns = np.arange(2**16)
    assert np.array_equal(bits_of(narrow(widen(from_bits(patterns, dtype)), dtype)), patterns)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_steps_count_the_values_between(dtype):
    stored = from_bits(np.arange(2**dtype.bits), dtype)
    stored = stored[~np.isnan(widen(stored))]
    ranks = np.unique(widen(stored), return_inverse=True)[1]
    a, b = np.random.default_rng(0).integers(stored.size, size=(2, BLOCK + 5))
    assert np.array_equal(steps_between(stored[a], stored[b]), np.abs(ranks[a] - ranks[b]))


def test_steps_do_not_wrap_in_64_bits():
    assert steps_between(np.array([-np.inf]), np.array([np.inf])) == 2 * (0x7FF << 52)
    assert steps_between(np.array([-(2**63)]), np.array([2**63 - 1])) == 2.0**64


@given(st.floats(width=32, allow_nan=False, allow_infinity=False), st.floats(-3e38, 3e38))
def test_ulp_error_is_the_distance_in_spacings(got, want):
    ulp = 2.0 ** (math.frexp(max(abs(want), 2.0**-126))[1] - 24)
    assert ulp_error(np.array(got), np.array(want), FLOAT32) == abs(got - want) / ulp


def closeness(got, want, tolerance):
    return Close(tolerance, targets=("want",))._largest_inside(got, [want])


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("either", [False, True])
@pytest.mark.parametrize(
    ("rtol", "atol"), [(0, 0), (1e-3, 0), (0, 1e-3), (0.3, 1e-44), (2**-10, 2**-10), (1e300, 1e300)]
)
def test_the_shortcut_of_close_decides_as_the_formula_does(dtype, either, rtol, atol):
    form, tolerance, verdicts = dtype.format, Tolerance(rtol, atol, either), set()
    wants = [0.0, form.smallest, 3 * form.smallest, form.smallest_normal, 0.7, -1.0, 1000.0, form.largest]
    for want in narrow(np.array([*wants, np.inf, np.nan]), dtype):
        size = rtol * abs(float(want))
        edge = narrow(np.array(float(want) + (max(size, atol) if either else size + atol)), dtype)[()]
        for got in (want, -want, edge, *(np.nextafter(edge, type(edge)(to)) for to in (np.inf, -np.inf))):
            pair = np.array([got]), np.array([want])
            outside = bool(tolerance.outside(pair[0], widen(pair[1]), dtype))
            largest = closeness(*pair, tolerance)
            assert (largest is None) == outside, (got, want)
            assert outside or largest == pytest.approx(ulp_error(*map(widen, pair), dtype)[0])
            verdicts.add(outside)
    assert verdicts == {False, True}


def test_close_takes_constant_memory_and_sees_the_last_element():
    want = np.linspace(1, 2, 2**22, dtype=np.float32)
    got = want.copy()
    tracemalloc.start()
    assert closeness(got, want, Tolerance(1e-6)) == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < want.nbytes / 4
    got[-1] += 1e-5
    assert closeness(got, want, Tolerance(1e-6)) is None


@given(st.integers(1, 40), st.booleans(), st.integers(1, 5), st.integers(0, 500), st.integers(1, 500))
def test_any_stretch_of_each_is_its_definition(step, both_signs, repeats, start, length):
    dtype = DTYPES["float8_e5m2"]
    values = from_bits(np.arange(0, 256, step), dtype)
    source = Each("patterns", length=values.size, step=step, both_signs=both_signs, repeats=repeats)
    values = np.concatenate([values, flip_sign(values)]) if both_signs else values
    wanted = values[np.arange(start, start + length) // repeats % values.size]
    assert np.array_equal(bits_of(source.stretch(dtype, start, start + length)), bits_of(wanted))


def random_digest(source):
    digest = hashlib.sha256()
    for name in ("float8_e4m3fn", "bfloat16", "float16", "float32", "float64", "complex64", "int8", "int64", "bool"):
        for size in (7, 40_000):
            digest.update(source.generate(TensorSpec("x", DTYPES[name], (size,), source), 3).tobytes())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize(
    ("source", "digest"),
    [
        (Random("normal", 1.0, 3.0), "137d73bd52c142fc"),
        (Random("uniform", -2.0, 500.0), "5b5e36fb6e9c3214"),
        (Random("log_uniform", 1e-9, 1e9), "9e7c087479c74ab9"),
        (Random("integers", -9, 99), "ce8cd5d825c91433"),
        (Random("bits"), "cab64ca5bc6bb06c"),
    ],
)
def test_random_values_never_change(source, digest):
    assert random_digest(source) == digest


def slow_convolutions(shape, x, w, grad):
    """All three, one product at a time, for the layouts with the channels last."""
    y, dx, dw = np.zeros_like(grad), np.zeros_like(x), np.zeros_like(w)
    inputs, outputs = w.shape[-2], shape.out_channels // shape.groups
    for at, tap, out in itertools.product(np.ndindex(shape.out_size), np.ndindex(shape.kernel), range(w.shape[-1])):
        sides = zip(at, tap, shape.strides, shape.dilations, shape.padding)
        place = [i * stride + t * dilation - low for i, t, stride, dilation, (low, _) in sides]
        if all(0 <= i < n for i, n in zip(place, shape.size)):
            met = (slice(None), *place, slice(out // outputs * inputs, (out // outputs + 1) * inputs))
            y[:, *at, out] += x[met] @ w[*tap, :, out]
            dx[met] += np.outer(grad[:, *at, out], w[*tap, :, out])
            dw[*tap, :, out] += grad[:, *at, out] @ x[met]
    return y, dx, dw


@given(st.data(), st.integers(1, 3), st.integers(0, 3), st.integers(1, 2), st.integers(0, 2), st.sampled_from([1, 99]))
def test_convolutions_are_their_definition(data, rank, batch, groups, channels, piece):
    def axes(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * rank))

    letters, random = "DHW"[-rank:], np.random.default_rng(0)
    x = random.integers(-9, 9, (batch, *axes(3, 4), groups * channels)).astype(float)
    w = random.integers(-9, 9, (*axes(1, 2), channels, 2 * groups)).astype(float)
    settings = {"groups": groups, "strides": axes(1, 3), "dilations": axes(1, 2)}
    settings |= {"padding": tuple(zip(axes(0, 2), axes(0, 1))), "filter_format": f"{letters}IO"}
    shape = geometry(rank, x.shape, w.shape, {**settings, "data_format": f"N{letters}C"})
    grad = random.integers(-9, 9, shape.output_shape).astype(float)
    y, dx, dw = slow_convolutions(shape, x, w, grad)
    first = np.moveaxis(x, -1, 1), np.moveaxis(grad, -1, 1), np.moveaxis(y, -1, 1), np.moveaxis(dx, -1, 1)
    channels_first = geometry(rank, first[0].shape, w.shape, {**settings, "data_format": f"NC{letters}"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("specrun.ops.windows._PIECE_ELEMENTS", piece)
        patch.setattr("specrun.ops.windows._LEAST_POSITIONS", 1)
        for one, (image, cotangent, forward, by_input) in ((shape, (x, grad, y, dx)), (channels_first, first)):
            assert np.array_equal(one.forward(image, w), forward)
            assert np.array_equal(one.backprop_input(w, cotangent), by_input)
            assert np.array_equal(one.backprop_filter(image, cotangent), dw)
