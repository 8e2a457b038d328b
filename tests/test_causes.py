"""A likely cause is named only if it reproduces the result."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import kernels, run_one

from specrun.checks import causes

f32 = np.float32
NORMAL = "random: {normal: [0, 1]}"


@pytest.fixture(autouse=True)
def with_errors_shown(monkeypatch):
    monkeypatch.setattr("specrun.checks.accurate.likely_cause", causes.find_cause)


def cause_of(compute, kernel, dtype="float32", data=NORMAL, expect="accurate", **shapes):
    inputs = ", ".join(f"{name}: {{dtype: {dtype}, shape: {list(shape)}, {data}}}" for name, shape in shapes.items())
    parameters = ", ".join(shapes)

    def bound(*operands):
        return np.asarray(kernel(*(x if x.dtype.kind == "i" else x.astype(f32) for x in operands))).astype(
            operands[0].dtype
        )

    text = f"inputs: {{{inputs}}}\ncompute: f({parameters})\nexpect: [{expect}]"
    result = run_one(text, kernels(f=bound), f"define:\n  f({parameters}): '{compute}'")
    assert result.outcome == "failed" and result.checks, result.message
    return result.checks[0]["cause"]


def changed(y, region, values):
    y[region] = values(y) if callable(values) else values
    return y


def in_bfloat16(x):
    return x.astype(bfloat16).astype(f32)


def tile_by_tile(a, b):
    total = 0
    for k in range(0, 512, 64):
        total = in_bfloat16(total + a[:, k : k + 64] @ b[k : k + 64])
    return total


def noise(y, size):
    return y * (1 + size * np.random.default_rng(0).standard_normal(y.shape))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda a, b: 0 * (a @ b), "the result is all zeros"),
        (lambda a, b: 0 * (a @ b) + 0.75, "the result is 0.75 everywhere"),
        (lambda a, b: a @ b * 1.02, "is 1.02"),
        (lambda a, b: -(a @ b), "is -1 times"),
        (lambda a, b: changed(a @ b, np.s_[32:], 0), "the last 8 of the 40 positions of axis 0"),
        (lambda a, b: changed(a @ b, np.s_[8:16, 16:32], np.nan), "the elements [8:16, 16:32] hold nan"),
        (lambda a, b: changed(a @ b, np.s_[:, 1::2], 0), "24 of the 48 positions of axis 1 hold 0"),
        (lambda a, b: (a @ b)[np.minimum(np.arange(40), 31)], "axis 0, the wrong elements repeat position 31"),
        (lambda a, b: (a @ b)[:, np.arange(48) % 16], "axis 1, the wrong elements repeat the first 16"),
        (lambda a, b: changed(a @ b, np.s_[16:24, :16], lambda y: y[8:16, :16]), "repeat the positions 8 before"),
        (lambda a, b: a[:, :512] @ b[:512], "the last 11 of the 523 terms"),
        (lambda a, b: a[:, 1:] @ b[1:], "the first 1 of the 523 terms"),
        (lambda a, b: noise(a @ b, 0.02), None),
        (lambda a, b: noise(a @ b * 3, 0.1), None),
        (lambda a, b: a @ b + 0.5, None),
        (lambda a, b: np.delete(a, 200, 1) @ np.delete(b, 200, 0), None),
    ],
)
def test_faults_of_logic_in_a_product(kernel, cause, dtype):
    found = cause_of("a @ b", kernel, dtype, a=(40, 523), b=(523, 48))
    assert found is None if cause is None else cause in str(found)


def test_partial_sums_are_blamed_only_when_their_roundings_are_the_result():
    shapes = {"a": (32, 512), "b": (512, 32)}
    assert cause_of("a @ b", tile_by_tile, "bfloat16", **shapes).endswith("bfloat16, between tiles of 64 terms")
    assert cause_of("a @ b", lambda a, b: noise(a @ b, 0.005), "bfloat16", **shapes) is None
    stalling = cause_of(
        "sum(x)", lambda x: x.astype(bfloat16).cumsum()[-1], "bfloat16", "random: {uniform: [0, 1]}", x=[9000]
    )
    assert stalling == "partial sums kept in bfloat16"


def test_a_single_sum_that_drops_a_part_is_told_from_one_that_is_just_wrong():
    data = "random: {uniform: [0, 1]}"
    assert "the last 1,024 of" in cause_of("sum(x)", lambda x: x[:-1024].sum(), data=data, x=[16384])
    assert "the last 1,024 of" in cause_of("mean(x)", lambda x: x[:-1024].sum() / x.size, data=data, x=[16384])
    assert cause_of("sum(x)", lambda x: x.sum() * 0.9, data=data, x=[16384]) is None


@pytest.mark.parametrize(
    ("compute", "kernel", "cause"),
    [
        ("rms_norm(x * 3) + 0 * y", lambda x, y: x, "the input x is returned unchanged"),
        ("tanh(x) + y", lambda x, y: np.tanh(x), "the second operand of one add in the program"),
        (
            "vjp(softmax(x), [x], y)",
            lambda x, y: np.exp(x) / np.exp(x).sum(1, keepdims=True) * y,
            "one subtract in the",
        ),
        ("matmul(x, x, initial=y)", lambda x, y: x @ x, "the operand initial of matmul is ignored"),
        ("x @ y", lambda x, y: in_bfloat16(x) @ in_bfloat16(y), "operands narrowed to 7 bits, by rounding"),
    ],
)
def test_what_is_left_out_of_a_program(compute, kernel, cause):
    assert cause in cause_of(compute, kernel, x=(32, 32), y=(32, 32))


def test_subnormals_are_blamed_only_where_there_are_some():
    def flushing(x):
        return np.where(np.abs(x) < 2.0**-126, 0, x) * 8

    tiny = "random: {log_uniform: [1e-42, 1e-30]}"
    assert cause_of("x * 8", flushing, data=tiny, x=[99]) == "subnormals flushed to zero"
    assert cause_of("x * 8", lambda x: x * 8.16, data=tiny, x=[99]) == "the result is 1.02 times the right one"


def test_an_overflow_is_blamed_only_where_something_overflows():
    def without_max(x):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    large = "random: {normal: [0, 40]}"
    assert cause_of("softmax(x)", without_max, data=large, x=(16, 64)).startswith("an intermediate overflowed")
    assert cause_of("softmax(x)", lambda x: changed(without_max(x), x > 2, np.nan), x=(16, 64)) is None
    # exp(x) would overflow on these, and has no part in a variance.
    assert cause_of("layer_norm(x)", lambda x: x * np.nan, data="random: {normal: [3000, 1]}", x=(16, 64)) is None
    wide = "random: {uniform: [0, 200]}"
    assert "exp(2x)" in cause_of("tanh(x)", lambda x: np.expm1(2 * x) / (np.exp(2 * x) + 1), data=wide, x=[99])
    assert cause_of("tanh(x)", lambda x: np.where(x > 190, np.nan, np.tanh(x)), data=wide, x=[99]) is None


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: ((x * 3).view(np.uint32) >> 16 << 16).view(f32), "truncated"),
        (lambda x: ((x * 3).view(np.uint32) + 0x8000 >> 16 << 16).view(f32), "ties rounded away"),
        (lambda x: ((x * 3).view(np.uint32) + 0xFFFF >> 16 << 16).view(f32), "the result is rounded away"),
    ],
)
def test_roundings(kernel, cause):
    assert cause in cause_of("x * 3", kernel, "bfloat16", expect="accurate: {ulp: 0}", x=[999])


def test_integers_have_causes_too():
    data = "random: {integers: [1, 99]}"
    assert "(its tail)" in cause_of("x * 3", lambda x: changed(x * 3, np.s_[32:], 0), "int32", data, x=[35])


def test_an_error_in_the_search_leaves_the_verdict_alone(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(causes, "_MISTAKES", [lambda _: 1 / 0])
    assert cause_of("-x", lambda x: x, x=[9]) is None


def test_wrong_values_that_are_alike_are_not_unwritten_where_the_right_ones_are_alike():
    def kernel(x):
        return changed(x * 3, np.s_[:, 2], 3.1)

    assert "unwritten" in cause_of("x * 3", kernel, x=(8, 5))
    assert cause_of("x * 3", kernel, data="fill: 1", x=(8, 5)) is None
