"""The `accurate` check: its options, its four tests, and that no correct evaluation of a program fails it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import kernels, run_all, run_one

f32 = np.float32


def product(k, data="{normal: [0, 1]}", dtype="float32", expect="accurate", mode="{}"):
    return f"""
        inputs:
          a: {{dtype: {dtype}, shape: [32, {k}], random: {data}}}
          b: {{dtype: {dtype}, shape: [{k}, 32], random: {data}}}
        compute: a @ b
        mode: {mode}
        expect: [{expect}]"""


def tf32(x):
    bits = x.view(np.uint32)
    return ((bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13).view(f32)


NARROWING = {"matmul": lambda a, b: tf32(a) @ tf32(b)}


@pytest.mark.parametrize(
    ("text", "kernel", "test"),
    [
        (product(8192, "{integers: [1, 2]}"), lambda a, b: a[:, 1:] @ b[1:], "exact"),
        (product(8), NARROWING["matmul"], "worst case"),
        (product(4096), NARROWING["matmul"], "statistical"),
        (product(4096, "{uniform: [0, 1]}"), NARROWING["matmul"], "fingerprint"),
    ],
)
def test_each_test_catches_what_those_before_it_miss(text, kernel, test):
    result = run_one(text, kernels(matmul=kernel))
    assert (result.outcome, result.checks[0]["test"]) == ("failed", test)
    assert test == "exact" or "operands narrowed to 10 bits" in result.message
    sound = run_one(text, kernels(matmul=lambda a, b: a @ b))
    assert sound.outcome == "passed" and sound.checks[0]["margin"] <= 1


def test_a_mode_permits_the_narrowing_that_it_names_and_no_more():
    assert run_one(product(512, mode="{precision: tf32}"), kernels(**NARROWING)).outcome == "passed"
    seven_bits = kernels(matmul=lambda a, b: (a.view(np.uint32) >> 16 << 16).view(f32) @ b)
    assert run_one(product(512, mode="{precision: tf32}"), seven_bits).outcome == "failed"
    assert run_one(product(512, mode="{precision: bf16}"), seven_bits).outcome == "passed"


def test_variance_is_carried_through_layers():
    text = """
        inputs:
          x: {dtype: float32, shape: [16, 256], random: {normal: [0, 1]}}
          a: &w {dtype: float32, shape: [256, 256], random: {normal: [0, 1 / 16]}}
          b: *w
          c: *w
          d: *w
        compute: relu(relu(relu(x @ a) @ b) @ c) @ d"""
    assert run_one(text, "torch").outcome == "passed"
    assert run_one(text, kernels(**NARROWING)).outcome == "failed"


def test_a_bound_that_admits_anything_is_no_pass_and_a_violation_still_fails():
    text = """
        inputs:
          x: {dtype: bfloat16, shape: [64], linspace: [900, 1000, 64]}
        compute: sin(x * x)"""
    result = run_one(text)
    assert result.outcome == "inconclusive" and result.checks[0]["undecided"] > 0.5
    text = "inputs: {x: {dtype: float32, shape: [9], fill: 2**25, put: {0: -2**28, 1: 2**25 + 4}}}\ncompute: sum(x)"
    assert run_one(text).outcome == "inconclusive"
    assert run_one(text, kernels(sum=lambda x: f32(1e6))).outcome == "failed"


def steps_off(count):
    return kernels(exp=lambda x: (np.exp(x.astype(np.float64)).astype(f32).view(np.int32) + count).view(f32))


@pytest.mark.parametrize(
    ("steps", "expect", "outcome"),
    [
        (3, "accurate", "passed"),
        (4, "accurate", "failed"),
        (6, "accurate: {ulp: 6}", "passed"),
        (2, "accurate: {ulp: 1}", "failed"),
        (0, "accurate: {ulp: 0}", "passed"),
        (1, "accurate: {ulp: 0.5}", "failed"),
    ],
)
def test_ulp_budget(steps, expect, outcome):
    text = f"inputs: {{x: {{dtype: float32, linspace: [0.1, 0.6, 99]}}}}\ncompute: exp(x)\nexpect: [{expect}]"
    assert run_one(text, steps_off(steps)).outcome == outcome


def test_float64_is_judged_beyond_float64():
    text = "inputs: {x: {dtype: float64, linspace: [0.1, 0.6, 99]}}\ncompute: exp(x)\nexpect: [accurate: {ulp: 0}]"
    assert run_one(text).outcome == "passed"
    assert run_one(text, kernels(exp=lambda x: np.nextafter(np.exp(x), 9))).outcome == "failed"


@pytest.mark.parametrize(
    ("option", "keeping", "flushing"),
    [("keep", "passed", "failed"), ("flush", "failed", "passed"), ("either", "passed", "passed")],
)
def test_subnormals(option, keeping, flushing):
    text = f"""
        inputs: {{x: {{dtype: float32, values: [2**-70, 1]}}}}
        compute: square(x)
        expect: [accurate: {{subnormals: {option}}}]"""
    assert run_one(text).outcome == keeping
    assert run_one(text, kernels(square=lambda x: x * x * (x > 1e-19))).outcome == flushing


@pytest.mark.parametrize("accumulator", ["float16", "{mantissa_bits: 10}"])
def test_accumulator(accumulator):
    def in_half(a, b):
        return np.cumsum((a[:, :, None].astype(f32) * b).astype(np.float16), 1)[:, -1]

    assert "partial sums kept in float16" in run_one(product(32, dtype="float16"), kernels(matmul=in_half)).message
    lenient = product(32, dtype="float16", expect=f"accurate: {{accumulator: {accumulator}}}")
    assert run_one(lenient, kernels(matmul=in_half)).outcome == "passed"


def test_transform():
    def by_fft(x, w):
        size = x.shape[1]
        full = np.fft.irfft(np.fft.rfft(x[0, :, 0]) * np.fft.rfft(w[::-1, 0, 0], size), size)
        return full[None, len(w) - 1 :, None].astype(f32)

    text = """
        inputs:
          x: {dtype: float32, shape: [1, 256, 1], random: {integers: [-9, 9]}}
          w: {dtype: float32, shape: [9, 1, 1], random: {integers: [-9, 9]}}
        compute: conv1d(x, w)
        expect: [accurate: {algorithm: %s}]"""
    assert run_one(text % "direct", kernels(conv1d=by_fft)).outcome == "failed"
    assert run_one(text % "transform", kernels(conv1d=by_fft)).outcome == "passed"
    assert (
        run_one(text % "transform", kernels(conv1d=lambda x, w: tf32(by_fft(x, w) * f32(1.0005)))).outcome == "failed"
    )


def test_overflow_is_admitted_only_where_a_partial_sum_can_overflow():
    text = "inputs: {x: {dtype: float32, values: [%s, 1, 1], shape: [3, 3]}}\ncompute: sum(x, axis=1)"
    overflowing = kernels(sum=lambda x, axis: np.cumsum(x, axis)[:, -1] * np.array([np.inf, 1, 1], f32))
    assert run_one(text % "3e38, 3e38, -3e38, 1, 1, 1, 1", overflowing).outcome == "passed"
    assert run_one(text % "1e38, 1e38, -1e38, 1, 1, 1, 1", overflowing).outcome == "failed"


def test_a_cast_must_round_though_other_results_may_stay_wide():
    text = "inputs: {x: {dtype: float32, values: [1 + 2**-12]}}\ncompute: cast(cast(x, float16), float32) * 3"
    assert run_one(text, kernels(multiply=lambda x, y: x * y + f32(3 * 2**-12))).outcome == "failed"
    text = "inputs: {x: {dtype: float32, values: [1 + 2**-12]}}\ncompute: x * x - 1"
    for result in (2**-11, 2**-11 + 2**-24):
        assert run_one(text, kernels(subtract=lambda x, y, z=result: np.full(1, z, f32))).outcome == "passed"


def test_only_the_tail_is_wrong():
    text = "inputs: {x: {dtype: float32, linspace: [1, 2, 35]}}\ncompute: exp(x)"
    result = run_one(text, kernels(exp=lambda x: np.where(np.arange(35) < 32, np.exp(x), 0)))
    assert "seems unwritten: the last 3 of the 35" in result.message


STEPS = [
    *(
        f"{op}(P)"
        for op in [
            "abs",
            "exp",
            "log",
            "sqrt",
            "rsqrt",
            "sin",
            "cos",
            "tan",
            "tanh",
            "erf",
            "floor",
            "round",
            "sigmoid",
            "relu",
            "gelu",
            "silu",
            "softplus",
            "asin",
        ]
    ),
    *(f"{op}(P, Q)" for op in "add subtract multiply divide maximum hypot atan2 logaddexp copysign pow".split()),  # noqa: SIM905
    *("P * 3", "where(P > Q, P, Q)", "clip(P, -1, 1)", "P @ Q", "matmul(P, Q, transpose_a=true)", "cumsum(P)"),
    *("P - mean(Q, axis=1, keepdims=true)", "P * max(Q, axis=0)", "P + sum(Q, axis=0)", "P / (var(Q, axis=0) + 1)"),
    *("softmax(P)", "log_softmax(P, axis=0)", "P - logsumexp(Q, axis=0)", "layer_norm(P, Q[0])", "rms_norm(P)"),
    *("concat([P[:3], Q[3:]])", "transpose(P)", "cast(cast(P, float16), DTYPE)", "vjp(tanh(P) * x, [P], Q)"),
    "reshape(attention(reshape(P, [1, 2, 12, 24]), reshape(Q, [1, 2, 12, 24]), reshape(y, [1, 2, 12, 24])), [24, 24])",
]


@st.composite
def programs(draw):
    dtype = draw(st.sampled_from(["float16", "bfloat16", "float32", "float64"]))
    names, lines = ["x", "y"], []
    for number in range(draw(st.integers(2, 4))):
        step = draw(st.sampled_from(STEPS)).replace("DTYPE", dtype)
        lines.append(f"v{number} = " + step.replace("P", names[-1]).replace("Q", draw(st.sampled_from(names))))
        names.append(f"v{number}")
    data = draw(st.sampled_from(["{normal: [0, 1]}", "{uniform: [0, 2]}", "{integers: [-3, 3]}", "{normal: [5, 20]}"]))
    operand = f"{{dtype: {dtype}, shape: [24, 24], random: {data}}}"
    return f"seed: {draw(st.integers(0, 99))}\ninputs: {{x: {operand}, y: {operand}}}\ncompute: |\n  " + "\n  ".join(
        lines
    )


@given(programs())
@settings(max_examples=300)
def test_no_program_fails_when_each_op_is_correctly_rounded(text):
    result = run_one(text)
    assert result.outcome != "failed", result.message


@pytest.mark.parametrize(
    ("dtype", "data", "compute"),
    [
        ("bfloat16", "{normal: [5, 20]}", "exp(sin(x @ y))"),
        ("float16", "{normal: [5, 20]}", "tan(cumsum(y))"),
        ("float16", "{normal: [0, 1]}", "rsqrt(exp(exp(y)) @ x)"),
        ("bfloat16", "{normal: [5, 20]}", "pow(sin(sqrt(y)), sin(sqrt(y)))"),
        ("float16", "{uniform: [0, 4]}", "exp(exp(y)) * (1 - tanh(exp(y)))"),
    ],
)
def test_errors_carried_across_poles_periods_and_overflow(dtype, data, compute):
    operand = f"{{dtype: {dtype}, shape: [24, 24], random: {data}}}"
    results = run_all(
        f"matrix: {{s: 'range(4)'}}\nseed: $s\ninputs: {{x: {operand}, y: {operand}}}\ncompute: {compute}"
    )
    assert [result.message for result in results if result.is_wrong] == []


def test_a_float64_product_may_be_contracted():
    text = "inputs: {x: {dtype: float64, values: [1 + 2**-40]}}\ncompute: x * (2 - x) - 1"
    contracted = kernels(subtract=lambda x, y: np.array([-(2.0**-80)]) if y == 1 else x - y)
    assert run_one(text, contracted).outcome == "passed"


def test_where_subnormals_may_be_flushed_either_of_two_may_be_the_larger():
    text = """
        inputs: {x: {dtype: float32, values: [2**-130]}}
        compute: maximum(x, -x)
        expect: [accurate: {subnormals: %s}]"""
    second = kernels(maximum=lambda x, y: y)
    assert [run_one(text % rule, second).outcome for rule in ("either", "keep")] == ["passed", "failed"]
