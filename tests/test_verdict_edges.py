"""Correct results at the edges of ranges and formats, which must raise no alarm, beside wrong ones that must."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e5m2
from scipy.special import softmax
from support import run_one
from verdicts_support import normal, verdict

import specrun
from specrun.checks.sharpness import MISJUDGED

f32, f64 = np.float32, np.float64


@pytest.mark.parametrize("compute", ["quantize(x, s, 0, int8)", "cast(quantize(x, s, 0, int8), float32) * 3 + 1"])
def test_quantize_may_divide_in_the_dtype_of_its_scale(compute):
    x, s = np.random.default_rng(0).uniform(-30, 30, 2000).astype(f32), np.array(0.3, np.float16)
    got = np.rint(x.astype(np.float16) / s).astype(np.int8)
    assert verdict(got.astype(f32) * 3 + 1 if "cast" in compute else got, compute, x=x, s=s) == "passed"


def test_the_slope_of_expm1_may_be_exact_where_its_value_is_minus_one():
    x = np.array([-40, -1, 0.5, 1], bfloat16)
    assert verdict(np.exp(x), "vjp(expm1(x), [x], dy)", x=x, dy=np.ones_like(x)) == "passed"


def test_sigmoid_may_overflow_only_where_its_value_is_subnormal():
    x = np.linspace(-92, 4, 97).astype(bfloat16)
    with np.errstate(over="ignore"):
        got = (1 / (1 + np.exp(-x.astype(f32)))).astype(bfloat16)
    assert verdict(got, "sigmoid(x)", x=x) == "passed"
    assert verdict(np.where(x < -80, 0, got).astype(bfloat16), "sigmoid(x)", x=x) == "failed"


def test_a_maximum_that_flushes_may_hand_on_any_subnormal():
    x = np.array([[0, -1e-40, -5], [1, -1e-40, -5]], f32)
    got = np.array([-1e-40, 1], f32)
    assert verdict(got, "max(x, axis=1)", x=x, subnormals="either") == "passed"
    assert verdict(got, "max(x, axis=1)", x=x) == "failed"


@pytest.mark.parametrize("compute", ["mean(x, axis=1)", "sign(expm1(x + x))"])
def test_a_complex_value_that_may_overflow_is_no_alarm(compute):
    x = "{dtype: complex64, values: [[1+3e38j], [1+1j], [2-1j]]}"
    assert run_one(f"inputs: {{x: {x}}}\ncompute: {compute}").outcome == "passed"


def test_products_that_underflow_are_not_taken_for_narrowed_ones():
    a, b = np.array([[0], [1e-38]], f32), np.abs(normal(f32, 1, 16, deviation=1e-19))
    assert verdict(np.zeros((2, 16), f32), "a @ c @ b", a=a, b=b, c=a[1:] * f32(0.77)) == "passed"


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("deviation", [0, 0.1])
def test_a_scatter_may_round_each_partial_product(dtype, deviation):
    x, src = normal(dtype, 500), (1.03 + normal(f32, 4000, deviation=deviation)).astype(dtype)
    inputs = {"x": x, "index": np.random.default_rng(0).integers(0, 500, 4000), "src": src}
    got = x.copy()
    np.multiply.at(got, inputs["index"], src)
    assert verdict(got, "scatter_reduce(x, index, src, reduce=prod)", **inputs) == "passed"
    assert verdict((got * f32(1.03)).astype(dtype), "scatter_reduce(x, index, src, reduce=prod)", **inputs) == "failed"


def test_a_function_in_8_bits_may_go_through_float16_but_be_no_worse():
    x = np.arange(1, 96, dtype=np.uint8).view(float8_e5m2)
    through_float16 = np.log1p(x.astype(f32)).astype(np.float16).astype(float8_e5m2)
    assert (through_float16 != np.log1p(x.astype(f32)).astype(float8_e5m2)).any()
    assert verdict(through_float16, "log1p(x)", x=x) == "passed"
    assert verdict((np.log1p(x.astype(f32)) * f32(1.02)).astype(float8_e5m2), "log1p(x)", x=x) == "failed"


def test_results_that_may_all_be_flushed_are_conclusive_and_have_no_sharpness():
    x = np.arange(1, 129, dtype=np.uint16).view(bfloat16)
    assert verdict(0 * x, "sin(x)", x=x, subnormals="either") == "passed"
    assert verdict(2 * x, "sin(x)", x=x, subnormals="either") == "failed"
    x = x[:64].reshape(8, 8)
    assert (specrun.assert_accurate(0 * x[0], "mean(x, axis=0)", x=x, subnormals="either").detects or 0) < 1


@pytest.mark.parametrize(
    ("dtype", "values", "compute"),
    [
        ("float6_e2m3fn", "[-7.5, 1.5, 2.5, 3.5]", "floor(x)"),
        ("float8_e8m0fnu", "[0.5, 1, 2, 4]", "trunc(x)"),
        ("float8_e5m3fnu", "[1, 2, 3, 114688]", "x + x"),
        ("float6_e3m2fn", "[20, 1, 2, 3, 4, 1, 2, 3]", "log(exp2(x))"),
    ],
)
def test_a_result_that_a_narrow_format_lacks_is_no_alarm(dtype, values, compute):
    assert not run_one(f"inputs: {{x: {{dtype: {dtype}, values: {values}}}}}\ncompute: {compute}").is_wrong


def test_the_magnitude_of_a_complex_number_is_rounded():
    z = (normal(f32, 200) + 1j * normal(f32, 200, seed=1)).astype(np.complex64)
    x = np.abs(z) * f32(0.97)
    assert verdict((np.abs(z) - x) * x, "(abs(z) - x) * x", z=z, x=x) == "passed"
    assert verdict((np.abs(z) * f32(1.00001) - x) * x, "(abs(z) - x) * x", z=z, x=x) == "failed"


@pytest.mark.parametrize(
    ("dtype", "q", "v", "outcome"),
    [
        (bfloat16, 0, 2.0**127, "passed"),
        (bfloat16, 0, 2.0**120, "failed"),
        (np.float16, 60000, 1, "passed"),
        (np.float16, 30000, 1, "failed"),
    ],
)
def test_attention_may_overflow_only_in_its_sum_of_values_or_its_scaled_queries(dtype, q, v, outcome):
    inputs = {"q": np.zeros((1, 4, 1, 1), dtype), "k": np.zeros((1, 4, 4, 1), dtype), "v": np.ones((1, 4, 4, 1), dtype)}
    inputs["q"][0, 0], inputs["v"][0, 0] = q, v
    got = np.ones_like(inputs["q"])
    got[0, 0] = np.inf
    assert verdict(got, "attention(q, k, v)", **inputs) == outcome


def test_a_nan_within_the_padding_is_no_part_of_its_gradient():
    inputs = {"x": np.ones(2, f32), "value": np.ones((), f32), "dy": np.array([1, np.nan, 2, 4], f32)}
    assert verdict(f32(5), "vjp(pad(x, widths=1, value=value), [value], dy)", **inputs) == "passed"


def test_a_computed_nan_may_have_either_sign_and_a_given_one_has_its_own():
    x = np.array([2, 0.5, -0.5, 0.25], f32)
    for sign in (1, -1):
        assert verdict(x * np.array([sign, 1, 1, 1], f32), "copysign(x, asin(x))", x=x) == "passed"
    assert verdict(-x[:1], "copysign(x, y)", x=x[:1], y=np.array([np.nan], f32)) == "failed"


def test_a_sigmoid_within_a_program_may_go_through_exp2():
    x = np.linspace(-80, -50, 200, dtype=f32)
    got = x / (1 + np.exp2(-x * f32(np.log2(np.e)))) * f32(3)
    assert verdict(got, "silu(x) * 3", x=x) == "passed"
    assert verdict(got * f32(1.0001), "silu(x) * 3", x=x) == "failed"


def test_a_filter_that_overflows_when_it_is_narrowed_may_meet_the_zeros_of_a_stride():
    result = run_one(
        """
        inputs:
          w: {dtype: float32, values: [[[largest(float32)]]]}
          dy: {dtype: float32, values: [[[0], [0]]]}
        mode: {precision: tf32}
        compute: conv1d_backprop_input(w, dy, [1, 4, 1], strides=2)""",
        "sim:h100",
    )
    assert result.outcome == "inconclusive"


def test_a_remainder_whose_operand_may_reach_a_multiple_may_be_on_either_side():
    x = np.array([0.005596161, 0.3, 0.7], np.float16)
    assert verdict(np.fmod(1 / x, np.float16(-1)), "fmod(reciprocal(x), -1)", x=x) == "passed"


def test_the_nan_of_attention_to_a_query_that_may_overflow_passes_through_later_steps():
    q, one = np.array([1, 2, 40000], np.float16).reshape(1, 1, 3, 1), np.ones((1, 1, 1, 1), np.float16)
    got = np.array([1, 1, np.nan], np.float16).reshape(q.shape)
    assert verdict(got, "abs(attention(q + q, k, k, scale=0.125))", q=q, k=one) == "passed"


@pytest.mark.parametrize(("k", "outcome"), [(32768, "passed"), (8192, "failed")])
def test_attention_may_store_its_scores_in_the_dtype_unless_intermediates_are_wide(k, outcome):
    q, one = np.array([4, 0, 0], np.float16).reshape(1, 1, 3, 1), np.ones((1, 1, 1, 1), np.float16)
    got, inputs = np.array([np.nan, 0, 0], np.float16).reshape(q.shape), {"q": q, "k": one * k, "v": one * 0}
    assert verdict(got, "attention(q, k, v)", **inputs) == outcome
    assert verdict(got, "attention(q, k, v)", intermediates="float32", **inputs) == "failed"


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("dtype", "bits"), [(bfloat16, 8), (f32, 24), (f64, 53)])
def test_the_smallest_addend_decides_a_tie_of_fma(dtype, bits, sign):
    """1.5 · (1 + ULP) lies midway between 1.5 + ULP and 1.5 + 2 ULP."""
    ulp, scale = 2.0 ** (1 - bits), 2.0**100
    addends = sign * 2.0 ** np.arange(-120, -20)
    inputs = {"a": np.array(1.5 * scale, dtype), "b": np.array(1 + ulp, dtype), "c": addends.astype(dtype)}
    right, wrong = (np.full(100, (1.5 + (1.5 + side / 2) * ulp) * scale, dtype) for side in (sign, -sign))
    assert verdict(right, "fma(a, b, c)", **inputs) == "passed"
    for position in range(0, 100, 3):
        assert verdict(np.where(np.arange(100) == position, wrong, right), "fma(a, b, c)", **inputs) == "failed"


@pytest.mark.parametrize(("got", "outcome"), [([1, 2, 3], "passed"), ([1, 0, 3], "passed"), ([0, 2, 3], "failed")])
def test_nextafter_may_have_no_gradient_where_its_operands_are_equal(got, outcome):
    x, y = np.array([[1, 2, 3], [2, 2, 2]], f32)
    assert verdict(np.array(got, f32), "vjp(nextafter(x, y), [x], x)", x=x, y=y) == outcome


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_an_operand_that_was_computed_in_16_bits_is_not_taken_for_a_narrowed_one(dtype):
    x, w, compute = normal(dtype, 96, 128), normal(f32, 128, 96), "cast(x * x, float32) @ w"
    narrowed = ((w.view(np.int32) + 0x1000) & -0x2000).view(f32)
    assert verdict((x * x).astype(f32) @ w, compute, x=x, w=w) == "passed"
    assert verdict((x * x).astype(f32) @ narrowed, compute, x=x, w=w) == "failed"


def test_an_underflow_before_a_product_is_not_taken_for_narrowing():
    x, w = normal(f32, 45, 5, deviation=150), normal(f32, 5, 9) * (normal(f32, 5, 9, seed=1) > 1)
    weights = softmax(x.astype(f64), 1).astype(f32)
    assert verdict(np.sign(weights @ w), "sign(softmax(x) @ w)", x=x, w=w) == "passed"


def test_the_reference_and_the_judge_give_a_summed_zero_one_sign():
    result = run_one("""
        inputs:
          x: {dtype: float32, values: [-0.0, 0.3, 2]}
          index: {dtype: int64, values: [1]}
          addend: {dtype: float32, values: [-1e-30]}
        compute: atan2(scatter_reduce(x, index, addend), -1)""")
    assert result.outcome == "passed"


def test_the_sign_of_a_complex_product_keeps_its_error():
    a, b = (normal(f32, 8, 16, seed=seed).view(np.complex64) for seed in (0, 1))
    narrowed = ((a.view(np.int32) + 0x1000) & -0x2000).view(np.complex64)
    assert verdict(np.sign(narrowed @ b), "sign(a @ b)", a=a, b=b, precision="tf32") == "passed"
    assert verdict(np.sign(narrowed @ b), "sign(a @ b)", a=a, b=b) == "failed"


def test_the_slope_of_a_logarithm_may_scale_a_subnormal_first():
    x, dy = np.array([7.63e-6, 1, 2], np.float16), np.full(3, 0.25, np.float16)
    assert verdict(dy / (x * np.float16(np.log(10))), "vjp(log10(x), [x], dy)", x=x, dy=dy) == "passed"


@pytest.mark.parametrize(("first", "outcome"), [(2.5e38, "passed"), (1e38, "failed")])
def test_a_batch_norm_may_overflow_before_its_scale_brings_it_back(first, outcome):
    x, compute = np.array([[first], [0], [0]], f32), "batch_norm_inference(x, q, z, z, q, epsilon=0, feature_axis=1)"
    got = np.where(x > 0, f32(np.inf), x)
    assert verdict(got, compute, x=x, q=np.array([0.25], f32), z=np.zeros(1, f32)) == outcome


@pytest.mark.parametrize(("logit", "outcome"), [(40000, "passed"), (20000, "failed")])
def test_a_logit_that_may_overflow_may_spoil_its_whole_row(logit, outcome):
    x = np.array([[logit, -20000, -20000], [0, 0, 0], [0, 0, 0]], np.float16)
    got = np.full(x.shape, 1 / 3, np.float16)
    got[0] = np.nan
    assert verdict(got, "softmax(x + x)", x=x) == outcome


def test_an_integer_that_comes_of_an_overflow_may_be_anything_in_later_steps():
    x = np.array([[1, 2, 3, 65504], *[[1, 2, 3, 4]] * 3], np.float16)
    got = np.array([[-29, -30, -29, 88], *[[-27, -9, 9, 27]] * 3], np.int8) + 1
    assert verdict(got, "quantize(layer_norm(x), 0.05, 0, int8) + 1", x=x) == "passed"
    is_multiple = np.sign((got - 1) * (x < 9) % 7)
    assert verdict(is_multiple, "sign(remainder(quantize(layer_norm(x), 0.05, 0, int8), 7))", x=x) == "passed"
    got[1, 0] = 0
    assert verdict(got, "quantize(layer_norm(x), 0.05, 0, int8) + 1", x=x) == "failed"


@pytest.mark.parametrize(
    ("x", "compute"),
    [
        ("float6_e2m3fn, values: [1, -1.125, -0.375]", "sort(atan(log1p(x)))"),
        ("complex64, bits: [0x3b34e1e6_7f800000, 0x3f800000_3f800000, 0x3f800000_40000000]", "conj(log(x))"),
        ("complex64, values: [1+1e-45j, 2+1j, 3-1j]", "log2(log10(x))"),
        ("float16, values: [12, 1, 13]", "-floor_divide(argmax(exp(x)), argmax(exp(x)))"),
        ("float8_e4m3b11fnuz, values: [-1, 0.75, 0.875]", "abs(cast(atanh(x), float6_e3m2fn))"),
        ("float8_e4m3fnuz, values: [[8, -2.5], [1, 0], [0, 1]]", "softmax(expm1(x))"),
        ("float8_e5m2fnuz, values: [14, -0.375, 2]", "atan2(trunc(x), trunc(x))"),
        ("float8_e5m3fnu, values: [0.875]", "nextafter(mse_loss(tanh(asinh(x)), x), x)"),
    ],
)
def test_the_edges_of_a_format_raise_no_alarm_in_later_steps(x, compute):
    result = run_one(f"inputs: {{x: {{dtype: {x}}}}}\ncompute: {compute}")
    # Formats so narrow leave some of these too blunt to pass.
    assert result.outcome in ("passed", "inconclusive") and MISJUDGED not in result.message
