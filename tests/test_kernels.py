"""`specrun.Kernels` and `specrun.assert_accurate`."""

import numpy as np
import pytest
import torch
from support import cli, kernels, run_one, write_spec

import specrun
from specrun.backends.registry import load_backend
from specrun.report.reach import unreached_kernels

ROWS = """
inputs:
  x: {dtype: float32, shape: [2, 3], random: {normal: [0, 1]}}
  w: {dtype: float32, values: [1, 2, 3]}
"""
FUSED = "define:\n  scaled_sum(x, w, factor): |\n    h = x * w * factor\n    return sum(h, axis=1), h"


def test_a_kernel_receives_the_keywords_that_it_names():
    seen = {}

    def layer_norm(x, scale, epsilon):
        seen.update(scale=scale.tolist(), epsilon=epsilon)
        return torch.layer_norm(x, [3], scale, None, epsilon)

    assert run_one(ROWS + "compute: layer_norm(x, w)", kernels("torch", layer_norm=layer_norm)).outcome == "passed"
    assert seen == {"scale": [1, 2, 3], "epsilon": 1e-5}


@pytest.mark.parametrize(("compute", "lacking"), [("layer_norm(x, w)", "scale"), ("layer_norm(x, axis=0)", "axis")])
def test_a_case_that_sets_what_a_kernel_does_not_name_is_skipped(compute, lacking):
    result = run_one(f"{ROWS}compute: {compute}", kernels(layer_norm=lambda x: x))
    assert (result.outcome, result.message) == ("skipped", f"the kernel for layer_norm does not take {lacking}")


@pytest.mark.parametrize(
    ("compute", "kernel"),
    [
        ("pad(x, 1)", {"pad": lambda x, widths: np.pad(x, widths)}),
        ("clip(x, 0, w)", {"clip": lambda x, low, high: np.clip(x, low, high)}),
        ("concat([x, x])", {"concat": lambda tensors: np.concatenate(tensors)}),
        ("sum(x, axis=[0, 1])", {"sum": lambda x, **more: np.sum(x, **more)}),
        ("exp(x)", {"exp": np.exp}),
    ],
)
def test_calling_conventions(compute, kernel):
    result = run_one(f"{ROWS}compute: {compute}", kernels(**kernel))
    assert result.outcome == "passed", result.message


def test_dtypes_arrive_as_the_bases_own():
    backend = kernels("torch", cast=lambda x, dtype: x.to(dtype))
    assert run_one(ROWS + "compute: cast(x, bfloat16)", backend).outcome == "passed"


def test_a_defined_name_is_bound_like_an_op():
    text = ROWS + "compute: total, h = scaled_sum(x, w, 0.5)"
    right = kernels(scaled_sum=lambda x, w, factor: ((x * w * factor).sum(1), x * w * factor))
    wrong = kernels(scaled_sum=lambda x, w, factor: ((x * w).sum(1), x * w * factor))
    assert [run_one(text, backend, FUSED).outcome for backend in ("numpy", right, wrong)] == [
        "passed",
        "passed",
        "failed",
    ]


def test_vjp_goes_through_the_kernel():
    text = ROWS + "compute: vjp(exp(x), [x], x)"
    assert run_one(text, kernels("torch", exp=torch.exp)).outcome == "passed"
    assert run_one(text, kernels("torch", exp=lambda x: x.exp().detach() + (x - x.detach()))).outcome == "failed"
    assert run_one(text, kernels("torch", exp=lambda x: x.detach().exp())).outcome == "skipped"
    assert run_one(text, kernels(exp=np.exp)).outcome == "skipped"


KERNEL_FILE = """
import numpy as np, specrun
backend = specrun.Kernels(base="numpy")
backend.op("exp", dtypes=["fp32"])(lambda x: np.exp(x))
unused = specrun.Kernels()
unused.op("expp")(np.exp)
"""


def test_only_cases_that_call_a_kernel_run(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL_FILE)
    spec = write_spec(
        tmp_path,
        """
        matrix: {op: [exp, log], dtype: [float16, float32]}
        inputs: {x: {dtype: $dtype, values: 2}}
        compute: |
          dead = exp(x)
          y = $op(x)""",
    )
    assert [x.id.partition("::")[2] for x in specrun.run(spec, backend=tmp_path / "mine.py")] == ["t[exp-float32]"]
    done = cli(spec, "--backend", f"{tmp_path / 'mine.py'}:unused")
    assert done.returncode == 5 and "did you mean 'exp'" in done.stdout


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_assert_accurate_takes_any_frameworks_arrays(framework):
    wrap = {"numpy": np.asarray, "torch": torch.from_numpy}.get(framework) or pytest.importorskip("jax").numpy.asarray
    a, b = normal(32, 4096), normal(4096, 32)
    specrun.assert_accurate(wrap(a @ b), "matmul(a, b)", a=wrap(a), b=wrap(b))
    narrowed = a.astype(np.float16).astype(np.float32) @ b.astype(np.float16).astype(np.float32)
    with pytest.raises(AssertionError, match="narrowed to 10 bits"):
        specrun.assert_accurate(wrap(narrowed), "matmul(a, b)", a=wrap(a), b=wrap(b))
    specrun.assert_accurate(wrap(narrowed), "a @ b", a=wrap(a), b=wrap(b), precision="tf32")


def test_assert_accurate_takes_plain_values_options_and_several_outputs():
    x = torch.from_numpy(normal(8, 64)).bfloat16().requires_grad_()
    outputs = torch.softmax(x, 0), x * 0.25
    specrun.assert_accurate(outputs, "softmax(x, axis=dim), x * k", x=x, dim=0, k=0.25, intermediates=torch.float32)
    with pytest.raises(AssertionError, match="should be bfloat16"):
        specrun.assert_accurate(x.float().exp(), "exp(x)", x=x)
    with pytest.raises(specrun.UsageError, match="did you mean 'exp'"):
        specrun.assert_accurate(x, "expp(x)", x=x)


def test_assert_accurate_does_not_pass_what_it_cannot_judge():
    x = torch.linspace(900, 1000, 64).bfloat16()
    with pytest.raises(AssertionError, match="cannot be judged"):
        specrun.assert_accurate(torch.sin(x * x), "sin(x * x)", x=x)


@pytest.mark.parametrize(
    ("op", "kernel", "meant"),
    [
        ("rms_norm", lambda x, weight=None, epsilon=1e-5: x, "scale"),
        ("rms_norm", lambda x, g: x, "scale"),
        ("rms_norm", lambda x, g=None: x, "scale"),
        ("rms_norm", lambda x, scale=None, eps=1e-5: x, "epsilon"),
        ("softmax", lambda x, *, dim=-1: x, "axis"),
        ("conv2d", lambda x, w, stride=1: x, "strides"),
    ],
)
def test_a_misnamed_parameter_is_refused(op, kernel, meant):
    with pytest.raises(specrun.UsageError, match=f"specrun calls it '{meant}'"):
        specrun.Kernels().op(op)(kernel)


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("rms_norm", lambda rows, scale, epsilon, block_size=128: rows),
        ("layer_norm", lambda x, scale, out=None: x),
        ("layer_norm", lambda x, scale, *, stream=None: x),
        ("matmul", np.matmul),
        ("sum", np.sum),
    ],
)
def test_a_kernel_may_have_parameters_of_its_own(op, kernel):
    assert specrun.Kernels().op(op)(kernel) is kernel


def test_no_kernel_is_hidden_by_another():
    bound = specrun.Kernels()
    bound.op("exp", dtypes=["float32"])(lambda x: x)
    bound.op("exp")(np.exp)
    assert run_one(ROWS + "compute: exp(x)", bound.bound_to(load_backend("numpy"))).outcome == "failed"
    with pytest.raises(specrun.UsageError, match="two kernels for exp in float32"):
        bound.op("exp", dtypes=[np.float32])(np.exp)


def test_the_kernels_that_no_case_reached_are_named(tmp_path):
    (tmp_path / "mine.py").write_text("""
import numpy as np, specrun
backend = specrun.Kernels()
backend.op("exp", dtypes=["float32", "float16"])(np.exp)
backend.op("rmsnorm")(lambda x: x)
backend.op("layer_norm")(lambda x: x)
""")
    tests = """
    matrix: {op: [exp, layer_norm]}
    inputs: {x: {dtype: float32, values: [1, 2, 4]}, w: {dtype: float32, values: [1, 2, 3]}}
    compute: exp(x) if $op == exp else layer_norm(x, w)
    """
    results = specrun.run(write_spec(tmp_path, tests), backend=tmp_path / "mine.py", in_process=True)
    assert list(unreached_kernels(load_backend(str(tmp_path / "mine.py")).info.kernel_labels, results)) == [
        "the kernel for exp in float16 was not run: no case calls it",
        "the kernel for rmsnorm was not run: no case calls it, and no op has that name; did you mean 'rms_norm'?",
        "the kernel for layer_norm was not run: each case that calls it was skipped "
        "(the kernel for layer_norm does not take scale)",
    ]
