"""Verdicts by witnesses: on deep programs, on structured data, and what a pass says of its own sharpness."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from scipy.special import erf, softmax
from support import kernels, load, run_one
from verdicts_support import normal, verdict

import specrun
from specrun.judging.memory import host_bytes
from specrun.tensors.tensor import build

f32, f64 = np.float32, np.float64


def rms_norm(x):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + x.dtype.type(1e-5))


def attention(q, k, v):
    return softmax(q @ k.mT / q.dtype.type(np.sqrt(q.shape[-1])), -1) @ v


def test_ten_blocks_are_judged_sharply():
    inputs = {"x": normal(f32, 8, 32)}
    x = inputs["x"]
    for layer in range(10):
        inputs[f"w{layer}"] = w = normal(f32, 32, 32, deviation=0.2, seed=layer)
        x = x + np.tanh(rms_norm(x) @ w)
    compute = "\n".join(f"x = x + tanh(rms_norm(x) @ w{layer})" for layer in range(10))
    assert specrun.assert_accurate(x, compute, **inputs).detects < 1e-5
    assert verdict(x * f32(1.0001), compute, **inputs) == "failed"


def test_a_long_sum_may_be_added_term_by_term_but_not_lose_terms():
    x = np.random.default_rng(1).random(2**18, f32)
    assert verdict(np.cumsum(x)[-1], "sum(x)", x=x) == "passed"
    assert verdict(x[: -(2**10)].sum(), "sum(x)", x=x) == "failed"


def test_pairwise_asks_for_a_tree():
    x = np.full(2**18, 0.1, f32)
    assert verdict(np.cumsum(x)[-1], "sum(x)", x=x) == "passed"
    assert verdict(np.cumsum(x)[-1], "sum(x)", x=x, algorithm="pairwise") == "failed"
    assert verdict(x.sum(), "sum(x)", x=x, algorithm="pairwise") == "passed"


def test_a_wide_part_excuses_no_other():
    sharpness = np.array([1, 1, 6, 6])[:, None, None]
    q, k = ((normal(f32, 1, 4, n, 32) * sharpness).astype(bfloat16) for n in (8, 64))
    inputs = {"q": q, "k": k, "v": normal(bfloat16, 1, 4, 64, 32, seed=1)}
    right = attention(*(x.astype(f32) for x in inputs.values()))
    assert verdict(right.astype(bfloat16), "attention(q, k, v)", **inputs) == "passed"
    for head, factor in ((0, 1.02), (3, 0)):
        wrong = right.copy()
        wrong[0, head] *= factor
        assert verdict(wrong.astype(bfloat16), "attention(q, k, v)", **inputs) == "failed"


@pytest.mark.parametrize("deviation", [1, 1.012])
def test_a_norm_that_returns_its_input_fails_though_each_element_is_near(deviation):
    x = normal(f32, 16, 1024)
    x = (x if deviation == 1 else rms_norm(x) * deviation).astype(bfloat16)
    with pytest.raises(AssertionError, match="input x"):
        specrun.assert_accurate(x, "rms_norm(x)", x=x)


@pytest.mark.parametrize("mean", [0, 2])
def test_narrowed_operands_show_whatever_the_data(mean):
    a, b = normal(f32, 16, 2048) + mean * normal(f32, 2048), normal(f32, 2048, 16, deviation=0.02)
    assert verdict(a @ b, "a @ b", a=a, b=b) == "passed"
    assert verdict(a.astype(np.float16).astype(f32) @ b.astype(np.float16).astype(f32), "a @ b", a=a, b=b) == "failed"


@pytest.mark.parametrize("data", ["sorted", "after_relu", "repeated_rows", "constant"])
def test_errors_that_line_up_are_no_alarm(data):
    x = normal(f32, 4096, 8)
    x = {"sorted": np.sort(x, 0), "after_relu": np.maximum(x, 0), "repeated_rows": x[np.arange(4096) % 3]}.get(
        data, np.full_like(x, 0.3)
    )
    assert verdict(x.sum(0), "sum(x, axis=0)", x=x) == "passed"
    assert data == "constant" or verdict(x.var(0), "var(x, axis=0)", x=x) == "passed"


def test_a_cast_to_float8_may_flip_and_the_product_after_it_is_still_judged():
    x, w = normal(bfloat16, 32, 128), normal(f32, 128, 32)
    compute = "cast(cast(rms_norm(x), float8_e4m3fn), float32) @ w"
    for normalised in (rms_norm(x.astype(f32)), rms_norm(x.astype(f32)).astype(bfloat16)):
        right = normalised.astype(float8_e4m3fn).astype(f32) @ w
        assert verdict(right, compute, x=x, w=w) == "passed"
    assert verdict(right * f32(1.05), compute, x=x, w=w) == "failed"


def test_quantizing_bfloat16_is_conclusive():
    x = normal(bfloat16, 20, 40, deviation=3)
    right = np.rint(x.astype(f32) / f32(0.05)).clip(-128, 127)
    assert verdict(right.astype(np.int8), "quantize(x, 0.05, 0, int8)", x=x) == "passed"
    assert verdict(np.trunc(right * 0.98).astype(np.int8), "quantize(x, 0.05, 0, int8)", x=x) == "failed"


def test_an_update_that_rounding_loses_may_return_its_input():
    x = normal(bfloat16, 4096)
    assert verdict(x, "x + tanh(x) / 1024", x=x) == "passed"


PROGRAMS = {
    "a @ b": (lambda a, b: a @ b, {"a": (32, 256), "b": (256, 32)}),
    "softmax(a)": (lambda a: softmax(a, -1), {"a": (16, 512)}),
    "rms_norm(a) * b": (lambda a, b: rms_norm(a) * b, {"a": (16, 512), "b": (512,)}),
    "exp(a)": (np.exp, {"a": (1000,)}),
}


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, f32])
@pytest.mark.parametrize("compute", PROGRAMS)
def test_detects_is_the_error_that_would_have_failed(compute, dtype):
    function, shapes = PROGRAMS[compute]
    inputs = {name: normal(dtype, *shape) for name, shape in shapes.items()}
    exact = function(*(x.astype(f64) for x in inputs.values()))
    detects = specrun.assert_accurate(exact.astype(dtype), compute, **inputs).detects
    for sign in (1, -1):
        assert verdict((exact * (1 + sign * 1.1 * detects)).astype(dtype), compute, **inputs) == "failed"
    assert verdict((exact * (1 + detects / 6)).astype(dtype), compute, **inputs) == "passed"


def test_the_same_arrays_get_the_same_verdict_wherever_they_come_from(tmp_path):
    drawn = """
        inputs:
          a: {dtype: float32, shape: [16, 1024], random: {normal: [1, 1]}}
          b: {dtype: float32, shape: [1024, 16], random: {normal: [0, 1]}}
        compute: a @ b"""
    (case,) = load(drawn)
    arrays = {spec.name: build(spec, case.seed).values for spec in case.inputs}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    stored = "inputs:\n  a: {dtype: float32, file: a.npy}\n  b: {dtype: float32, file: b.npy}\ncompute: a @ b"
    backend = kernels(matmul=np.matmul)
    in_python = specrun.assert_accurate(arrays["a"] @ arrays["b"], "a @ b", **arrays).detects
    assert run_one(drawn, backend).detects == run_one(stored, backend, folder=tmp_path).detects == in_python


def test_an_inconclusive_case_names_the_step_that_lost_the_precision():
    x = normal(bfloat16, 64, deviation=0.01)
    got = np.zeros_like(x)
    with pytest.raises(specrun.InconclusiveError, match=r"precision is lost at step \d, subtract.* smaller inputs"):
        specrun.assert_accurate(got, "(x + 100) - 100", x=x)


def test_a_pass_says_when_it_expected_little():
    x = np.abs(normal(f32, 8))
    assert specrun.assert_accurate(x, "relu(x)", x=x).notes == ("result: the expected result equals the input x",)
    assert specrun.assert_accurate(0 * x, "relu(-x)", x=x).notes == ("result: the expected result is one constant",)


@pytest.mark.parametrize(("budget", "outcome"), [(1, "failed"), (1.9, "passed")])
def test_a_budget_may_be_a_fraction(budget, outcome):
    x = np.linspace(0.1, 0.6, 200, dtype=f32)
    got = (np.exp(x.astype(f64)) + 1.8 * 2.0**-23).astype(f32)
    assert verdict(got, "exp(x)", x=x, ulp=budget) == outcome


def test_values_are_let_go_at_their_last_use():
    x = [f"x{step + 1} = -x{step}" for step in range(300)]
    (case,) = load(f"inputs:\n  x0: {{dtype: float32, shape: [1048576], fill: 1}}\ncompute: {'; '.join(x)}")
    assert host_bytes(case) < 100 * 2**20


def test_the_other_form_of_gelu_fails_even_in_bfloat16():
    x = normal(bfloat16, 8192)
    z = x.astype(f32)
    by_tanh = z * (1 + np.tanh(f32(0.7978845608) * (z + f32(0.044715) * z**3))) / 2
    by_erf = z * (1 + erf(z * f32(0.5**0.5))) / 2
    for approximate, right, wrong in ((False, by_erf, by_tanh), (True, by_tanh, by_erf)):
        assert verdict(right.astype(bfloat16), "gelu(x, approximate=a)", x=x, a=approximate) == "passed"
        assert verdict(wrong.astype(bfloat16), "gelu(x, approximate=a)", x=x, a=approximate) == "failed"
