"""Kernels that work in place, and NumPy kernels with a backward."""

import numpy as np
import pytest
import torch
from support import kernels, load, run_one

import specrun
from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case

ROWS = """
inputs:
  x: {dtype: float32, shape: [4, 6], random: {normal: [0, 1]}, layout: strided}
  r: {dtype: float32, shape: [4, 6], random: {normal: [0, 1]}}
"""
ADD_AND_SQUARE = "define:\n  add_and_square(x, r): |\n    h = x + r\n    return h * h, h"


def declared(base, op, function, **keywords):
    backend = specrun.Kernels(base)
    backend.op(op, **keywords)(function)
    return backend.bound_to(load_backend(base))


def add_to(x, y):
    x += y


def add_and_square(x, r):
    r += x
    x[...] = r * r


@pytest.mark.parametrize("base", ["numpy", "torch"])
def test_an_in_place_kernel_passes_only_if_declared(base):
    # x is used again, so the kernel must not have had the only copy.
    test = ROWS + "compute: add(x, r) * x"
    assert run_one(test, declared(base, "add", add_to, in_place="x")).outcome == "passed"
    undeclared = run_one(test, declared(base, "add", add_to))
    assert undeclared.outcome == "failed"
    assert "in_place" in undeclared.message


def test_the_declared_operands_are_the_results_in_their_order():
    test = ROWS + "compute: y, h = add_and_square(x, r)"
    for order, outcome in (("xr", "passed"), ("rx", "failed")):
        backend = declared("numpy", "add_and_square", add_and_square, in_place=list(order))
        assert run_one(test, backend, ADD_AND_SQUARE).outcome == outcome


def spoils_the_other(x, y):
    x += y
    y[0] = 0


def leaves_scratch(x, y):
    total = x + y
    x[0] = 0
    return total


def writes_gaps(x, y):
    x += y
    np.lib.stride_tricks.as_strided(x, (2,), (x.itemsize,))[1] = 0


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (spoils_the_other, "the input r was written to"),
        (leaves_scratch, "none of its results"),
        (writes_gaps, "between or beside the elements of x"),
        (lambda x, y: None, "24 of 24"),
    ],
)
def test_what_should_not_be_written_stays_checked(kernel, message):
    result = run_one(ROWS + "compute: add(x, r)", declared("numpy", "add", kernel, in_place="x"))
    assert result.outcome == "failed"
    assert message in result.message


@pytest.mark.parametrize(
    ("compute", "outcome"), [("add(x, r)", "passed"), ("add(r, x)", "failed"), ("add(x, r) * add(r, r)", "failed")]
)
def test_a_spec_declares_one_input_in_place(compute, outcome):
    (case,) = load(f"{ROWS}compute: {compute}")
    case = case._replace(inputs=tuple(x._replace(in_place=x.name == "x") for x in case.inputs))
    backend = kernels(add=lambda x, y: np.add(x, y, out=x))
    assert run_case(case, backend).describe(case).outcome == outcome


def test_an_in_place_torch_kernel_is_differentiated():
    backend = declared("torch", "exp", lambda x: torch.exp_(x), in_place="x")
    assert run_one(ROWS + "compute: exp(x) * r\nexpect: gradient", backend).outcome == "passed"


@pytest.mark.parametrize("name", ["y", "axis"])
def test_in_place_must_name_a_tensor(name):
    with pytest.raises(specrun.UsageError, match=f"no tensor named '{name}'"):
        specrun.Kernels().op("softmax", in_place=name)(lambda x, axis: x)


def softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def softmax_backward(grad, x, axis):
    y = softmax(x, axis)
    return y * (grad - (grad * y).sum(axis, keepdims=True))


def with_backward(op, kernel, backward, base="numpy"):
    backend = specrun.Kernels(base)
    backend.op(op)(kernel)
    backend.backward(op)(backward)
    return backend.bound_to(load_backend(base))


@pytest.mark.parametrize(
    "test",
    ["compute: softmax(x * r, axis=0) * x\nexpect: gradient", "compute: |\n  y = softmax(x) * r\n  dx = vjp(y, x, r)"],
)
def test_a_numpy_kernel_has_a_backward(test):
    right = run_one(ROWS + test, with_backward("softmax", softmax, softmax_backward))
    assert right.outcome == "passed", right.message
    wrong = with_backward("softmax", softmax, lambda grad, x, axis: grad * softmax(x, axis))
    assert run_one(ROWS + test, wrong).outcome == "failed"
    assert "has no backward" in run_one(ROWS + test, kernels(softmax=softmax)).message


def test_the_backward_of_several_results_and_operands():
    def backward(grads, x, r):
        return (total := grads[0] * 2 * (x + r) + grads[1]), total

    backend = with_backward("add_and_square", lambda x, r: ((x + r) ** 2, x + r), backward)
    test = ROWS + "compute: |\n  y, h = add_and_square(x, r)\n  z = y * h\nexpect: gradient"
    assert run_one(test, backend, ADD_AND_SQUARE).outcome == "passed"


def test_a_gradient_of_the_wrong_type_fails():
    backend = with_backward("exp", np.exp, lambda grad, x: grad * np.exp(x, dtype=np.float64))
    assert "gave float64" in run_one(ROWS + "compute: exp(x)\nexpect: gradient", backend).message


def test_a_backward_that_would_never_run_is_refused():
    with pytest.raises(specrun.BackendUnavailableError, match="differentiates a kernel itself"):
        with_backward("exp", torch.exp, lambda grad, x: grad, "torch")
    with pytest.raises(specrun.UsageError, match="calls it 'axis'"):
        with_backward("softmax", softmax, lambda grad, x, dim=-1: grad)
    backend = specrun.Kernels()
    backend.op("exp")(np.exp)
    backend.backward("log")(lambda grad, x: grad / x)
    with pytest.raises(specrun.BackendUnavailableError, match="no kernel"):
        backend.bound_to(load_backend("numpy"))
