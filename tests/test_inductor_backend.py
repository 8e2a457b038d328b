import pytest
import torch
from support import kernels, run_all, run_one

from specrun.backends.descriptors import BUILTINS
from specrun.backends.registry import load_backend
from specrun.errors import BackendUnavailableError

PRODUCT = """
matrix: {%s}
inputs: {a: {dtype: float32, shape: [$n, 16], fill: $value}}
compute: matmul(a, a, transpose_b=true)
"""
ONE_PRODUCT = PRODUCT % "n: [16], value: [1]"


def test_eager_is_never_taken_for_compiled():
    with torch.compiler.set_stance("force_eager"):
        result = run_one(ONE_PRODUCT, load_backend("inductor"))
    assert result.outcome == "failed" and "eagerly" in result.message


def test_a_suppressed_compiler_error_is_no_pass(monkeypatch):
    def broken(*_):
        raise RuntimeError("no code today")

    monkeypatch.setattr(torch._inductor, "compile", broken)
    with torch._dynamo.config.patch(suppress_errors=True):
        assert run_one(ONE_PRODUCT, load_backend("inductor")).outcome == "failed"


def test_each_shape_is_compiled_once_past_the_recompile_limit(monkeypatch):
    graphs = []
    # What is counted here is Dynamo's doing, so no code need be generated.
    monkeypatch.setattr(torch._inductor, "compile", lambda graph, *_: graphs.append(graph) or graph)
    results = run_all(PRODUCT % "n: 'range(2, 14)', value: [1, 2]", load_backend("inductor"))
    assert {result.outcome for result in results} == {"passed"}
    assert len(graphs) == 12


def test_an_option_reaches_inductor():
    tests = """
    matrix: {options: {default: {}, scalar: {cpp.simdlen: 1}}}
    inputs: {x: {dtype: float32, shape: [64], fill: 1}}
    compute: x * x
    mode: {options: {inductor: $options}}
    expect: [{ir: {lacks: Vectorized}}]
    """
    assert [result.outcome for result in run_all(tests, "inductor")] == ["failed", "passed"]


def test_inductor_knows_each_declared_option():
    assert set(BUILTINS["inductor"].options) <= set(torch._inductor.list_options())


def test_a_kernel_s_own_backward_is_the_one_that_is_checked():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return -x

        @staticmethod
        def backward(context, grad):
            return -2 * grad

    test = """
    inputs: {x: {dtype: float32, values: [1, 2]}}
    compute: vjp(negative(x), [x], x * x)
    """
    result = run_one(test, kernels("inductor", negative=Doubled.apply))
    assert result.outcome == "failed" and "accurate of" in result.message


def test_a_kernel_that_writes_to_its_input_fails():
    test = "inputs: {x: {dtype: float32, values: [1, 2]}}\ncompute: negative(x)"
    assert "written to" in run_one(test, kernels("inductor", negative=lambda x: x.neg_())).message


def test_it_needs_a_cpp_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BackendUnavailableError, match=r"needs a C\+\+ compiler"):
        load_backend("inductor")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_nothing_falls_back():
    with pytest.raises(BackendUnavailableError, match="no GPU"):
        load_backend("inductor:cuda")
