"""Each check passes what is right, and fails what is wrong."""

import numpy as np
import pytest
import torch
from support import kernels, load, run_one

import specrun
from specrun.errors import SpecError


def negated(values, expect, dtype="float32"):
    return run_one(f"inputs: {{x: {{dtype: {dtype}, values: {values}}}}}\ncompute: y = -x\nexpect: [{expect}]")


@pytest.mark.parametrize(
    ("values", "expect", "outcome"),
    [
        ("[1, 2]", "equal", "passed"),
        ("[0]", "{equal: {to: {values: [-0]}}}", "passed"),
        ("[0]", "{equal: {to: {values: [0]}}}", "failed"),
        ("[nan]", "{equal: {to: {bits: 0x7fc00001}}}", "passed"),
        ("[nan]", "{equal: {to: {bits: 0xffc00001}, nan: exact}}", "failed"),
        ("[nan]", "{equal: {to: {bits: 0xffc00000}, nan: exact}}", "passed"),
        ("[1, 2]", "{equal: {to: {any_of: [{fill: -1}, {fill: -2}]}}}", "passed"),
        ("[1, 3]", "{equal: {to: {any_of: [{fill: -1}, {fill: -2}]}}}", "failed"),
        ("[1]", "{equal: {to: x}}", "failed"),
        ("[100]", "{close: {to: {values: -101.5}, rtol: 0.01, atol: 1}}", "passed"),
        ("[100]", "{close: {to: {values: -101.5}, rtol: 0.01, atol: 1, rule: either}}", "failed"),
        ("[1]", "{close: {to: {values: -1 - 2**-22}, ulp: 2}}", "passed"),
        ("[1]", "{close: {to: {values: -1 - 2**-22}, ulp: 1}}", "failed"),
        ("[1]", "{close: {to: {values: -1.00001}, preset: torch}}", "passed"),
        ("[1]", "{close: {to: {values: -1.00001}, preset: tensorflow}}", "failed"),
        ("[1]", "{close: {to: {values: -1 - 20 * 2**-23}, preset: xla}}", "passed"),
        ("[1]", "{close: {to: {values: -1 - 21 * 2**-23}, preset: xla}}", "failed"),
        ("[nan, inf]", "{close: {to: {values: [nan, -inf]}}}", "passed"),
        ("[nan]", "{close: {to: {values: 1}, atol: 1e30}}", "failed"),
        ("[inf]", "{close: {to: {values: inf}, rtol: 10}}", "failed"),
        ("[inf]", "{close: {to: {bits: 0xff7fffff}, ulp: 5}}", "failed"),
        ("[1, 2]", "{not_close: {to: {values: [-1, -3]}, atol: 0.5}}", "passed"),
        ("[1, 2]", "{not_close: {atol: 0.5}}", "failed"),
        ("[nan, 2]", "{not_close: {to: {values: [-1, -3]}, atol: 0.5}}", "failed"),
        ("[]", "not_close", "failed"),
        ("[1, 2]", "{shape: [2]}", "passed"),
        ("[1, 2]", "{shape: [2, 1]}", "failed"),
        ("[1]", "raises", "failed"),
        ("[1]", "{ir: {lacks: anything}}", "skipped"),
        ("[1]", "{equal: {}, when: {device: cuda}}", "skipped"),
        ("[1]", "{equal: {to: x}, unless: {backend: numpy}}, equal", "passed"),
    ],
)
def test_verdicts(values, expect, outcome):
    assert negated(values, expect).outcome == outcome


def test_close_tells_large_integers_apart():
    assert negated("[2**62]", "{close: {to: {values: -2**62 - 1}}}", "int64").outcome == "failed"


def test_a_value_is_not_compared_with_itself():
    with pytest.raises(SpecError, match="itself"):
        load("inputs: {x: {dtype: float32, values: 1}}\ncompute: y = -x\nexpect: [{equal: {to: y}}]")


def test_a_check_that_was_not_applied_is_named():
    result = negated("[1]", "equal, {engines: {built: 1}}")
    assert result.outcome == "passed" and "engines is not applied" in result.message


def test_a_failure_shows_the_count_the_inputs_and_the_bits():
    result = negated("[1, 2, 3]", "{equal: {to: {values: [-1, -2 - 2**-22, -3]}}}")
    assert (result.elements, result.max_ulp) == (3, 1)
    for part in ("1 of 3 elements", "at [1]", "1 ULP", "input x", "1 10000000 00000000000000000000001", "-2.0000002"):
        assert part in result.message


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("expect", "outcome"),
    [
        ("{kind: shape}", "passed"),
        ("{kind: dtype}", "failed"),
        ("{match: '3'}", "passed"),
        ("{match: teapot}", "failed"),
    ],
)
def test_raises(backend, expect, outcome):
    text = f"inputs: {{x: {{dtype: float32, shape: [2, 3], fill: 1}}}}\ncompute: x @ x\nexpect: [{{raises: {expect}}}]"
    assert run_one(text, backend).outcome == outcome


def test_a_slip_in_a_kernel_is_no_rejection():
    text = "inputs: {x: {dtype: float32, shape: [2, 3], fill: 1}}\ncompute: x @ x\nexpect: [raises]"
    assert run_one(text, kernels(matmul=lambda a, b: a.shapes)).outcome == "failed"
    assert run_one(text, kernels(matmul=lambda a, b: a)).outcome == "failed"


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize(("count", "outcome"), [(36, "passed"), (18, "failed")])
def test_flops(backend, count, outcome):
    text = f"""
        inputs: {{x: {{dtype: float32, shape: [3, 2], fill: 1}}}}
        compute: x @ transpose(x)
        expect: [flops: {count}]"""
    assert run_one(text, backend).outcome == outcome


def with_backward(change):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, grad):
            return change(grad * 2 * context.saved_tensors[0].conj())

    return kernels("torch", square=Square.apply)


def last_is_zero(grad):
    grad[-1] = 0
    return grad


@pytest.mark.parametrize("length", [5, 300], ids=["whole Jacobian", "projections"])
@pytest.mark.parametrize(
    ("dtype", "change", "outcome"),
    [
        ("float32", lambda grad: grad, "passed"),
        ("complex64", lambda grad: grad, "passed"),
        ("bfloat16", lambda grad: grad, "passed"),
        ("float32", lambda grad: grad * 1.001, "failed"),
        ("float32", last_is_zero, "failed"),
        ("float32", lambda grad: grad * float("nan"), "failed"),
        ("complex64", lambda grad: grad.conj(), "failed"),
    ],
)
def test_gradient(length, dtype, change, outcome):
    text = f"""
        inputs: {{x: {{dtype: {dtype}, shape: [{length}], random: {{normal: [0, 1]}}}}}}
        compute: square(x)
        expect: [gradient]"""
    assert run_one(text, with_backward(change)).outcome == outcome


def test_a_tiny_gradient_is_checked_too():
    text = "inputs: {x: {dtype: float32, values: [1e-9, 2e-9]}}\ncompute: square(x)\nexpect: [gradient]"
    assert run_one(text, with_backward(lambda grad: grad * 0)).outcome == "failed"


def test_a_kink_is_no_false_alarm():
    text = "inputs: {x: {dtype: float32, values: [-1, 0, 1]}}\ncompute: relu(x) + abs(x)\nexpect: [gradient]"
    assert run_one(text, "torch").outcome == "passed"


def test_a_gradient_that_cannot_be_differenced_is_no_pass():
    text = "inputs: {x: {dtype: float32, values: [-1, -2]}}\ncompute: log(x)\nexpect: [gradient]"
    assert run_one(text, "torch").outcome == "inconclusive"


def one_ulp_up(y, where):
    return np.where(where, np.nextafter(y, np.float32(np.inf)), y)


CALLS = iter(range(10**6))
UNSTEADY = {
    "rerun": lambda x: one_ulp_up(np.exp(x), next(CALLS) % 2),
    "layout": lambda x: one_ulp_up(np.exp(x), not x.flags.c_contiguous),
    "position": lambda x: one_ulp_up(np.exp(x), np.arange(x.size).reshape(x.shape) >= x.size - 2),
    "{batch: [x]}": lambda x: one_ulp_up(np.exp(x), len(x) == 1),
}


@pytest.mark.parametrize("kind", UNSTEADY)
def test_invariant(kind):
    text = f"""
        inputs: {{x: {{dtype: float32, shape: [4, 5], random: {{normal: [0, 1]}}}}}}
        compute: exp(x)
        expect: [invariant: [{kind}]]"""
    assert run_one(text).outcome == "passed"
    assert run_one(text, kernels(exp=UNSTEADY[kind])).outcome == "failed"


def test_position_moves_the_rows_of_a_product():
    text = """
        inputs:
          a: {dtype: float32, shape: [4, 4], random: {normal: [0, 1]}}
          b: {dtype: float32, shape: [4, 4], random: {normal: [0, 1]}}
        compute: a @ b
        expect: [invariant: [position]]"""
    assert run_one(text).outcome == "passed"
    last_row = np.arange(4)[:, None] == 3
    assert run_one(text, kernels(matmul=lambda a, b: one_ulp_up(a @ b, last_row))).outcome == "failed"


def test_an_invariant_that_cannot_be_varied_is_no_pass():
    text = "inputs: {x: {dtype: float32, arange: [0, 4, 1]}}\ncompute: cumsum(x)\nexpect: [invariant: [{batch: [x]}]]"
    assert run_one(text).outcome == "inconclusive"


def write_to_input(x):
    x *= -1
    return x


def write_to_gap(x):
    np.lib.stride_tricks.as_strided(x, (2,), (x.itemsize,))[1] = 0
    return -x


def unsupported(x):
    raise specrun.Unsupported("too odd")


@pytest.mark.parametrize(
    ("kernel", "outcome", "message"),
    [
        (lambda x: (-x).astype(np.float64), "failed", "float64[3], and should be float32[3]"),
        (lambda x: -x[None], "failed", "float32[1, 3]"),
        (lambda x: None, "failed", "returned nothing"),
        (write_to_input, "failed", "x was written to"),
        (write_to_gap, "failed", "x was written to"),
        (lambda x: 1 / 0, "failed", "ZeroDivisionError"),
        (lambda x: exit(0), "failed", "SystemExit"),
        (unsupported, "skipped", "too odd"),
    ],
)
def test_what_is_always_checked(kernel, outcome, message):
    text = "inputs: {x: {dtype: float32, values: [1, 2, 3], layout: strided}}\ncompute: -x\nexpect: [shape: [3]]"
    result = run_one(text, kernels(negative=kernel))
    assert result.outcome == outcome and message in result.message
