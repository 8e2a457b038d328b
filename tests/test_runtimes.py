"""The base classes for runtimes that read ONNX or StableHLO, and the backends `openvino`, `iree` and `mlx`."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import ROOT, backend_named, kernels, needs_onnxruntime, run_all, run_one

import specrun
from specrun.backends.registry import load_backend

RUNTIMES = [
    pytest.param(name, marks=pytest.mark.skipif(not find_spec(name), reason=f"{name} is not installed"))
    for name in ("openvino", "iree", "mlx")
]
needs_openvino, needs_iree, needs_mlx = (runtime.marks[0] for runtime in RUNTIMES)
X = "inputs: {x: {dtype: float32, shape: [3, 4], random: {uniform: [1, 2]}}}\n"


class Evaluator(specrun.OnnxBackend):
    def compile(self, path, mode):
        return ReferenceEvaluator(str(path))

    def execute(self, compiled, inputs):
        return compiled.run(None, inputs)


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_manuals_plugin_is_short_and_needs_no_onnxruntime(tmp_path):
    source = re.search(r"```python\n(# evaluator.py.*?)```", (ROOT / "docs/bring-up.md").read_text(), re.DOTALL)[1]
    assert len(source.splitlines()) < 25
    (plugin := tmp_path / "evaluator.py").write_text(source)
    code = f"""
import sys
sys.modules["onnxruntime"] = None
from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case
from specrun.spec.selection import Selection
backend = load_backend({str(plugin)!r})
print(*{{run_case(x, backend).outcome for x in Selection([{str(ROOT / "specs/programs/calls.yaml")!r}]).cases()}})
"""
    assert python(code, **os.environ) == "passed"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda y, inputs: [y * np.float32(1.0001)], "accurate of result"),
        (lambda y, inputs: [y.astype(np.float64)], "should be float32"),
        (lambda y, inputs: [y, y], "gave 2 outputs"),
        (lambda y, inputs: inputs["x"].fill(0) or [y], "the input x was written to"),
    ],
)
def test_a_faulty_runtime_fails(fault, message):
    class Faulty(Evaluator):
        def execute(self, compiled, inputs):
            return fault(*super().execute(compiled, inputs), inputs)

    assert run_one(X + "compute: sqrt(x)", Evaluator()).outcome == "passed"
    result = run_one(X + "compute: sqrt(x)", Faulty())
    assert result.outcome == "failed" and message in result.message


@pytest.mark.parametrize(
    ("error", "compute", "outcome", "composed"),
    [
        (specrun.Unsupported, "softmax(x)", "passed", ("softmax",)),
        (specrun.Unsupported, "sqrt(x)", "skipped", ()),
        (RuntimeError, "softmax(x)", "failed", ()),
    ],
)
def test_only_a_missing_kernel_leads_to_the_decomposition(error, compute, outcome, composed):
    class Lacking(Evaluator):
        def compile(self, path, mode):
            if re.search(b"Softmax|Sqrt", path.read_bytes()):
                raise error("no kernel")
            return super().compile(path, mode)

    result = run_one(f"{X}compute: {compute}", Lacking())
    assert (result.outcome, tuple(result.composed)) == (outcome, composed)


def test_dtypes_and_gaps_skip():
    class Small(Evaluator):
        dtypes, gaps = {"float32"}, [specrun.Gap("roots", ops={"sqrt"})]

    assert "lacks roots" in run_one(X + "compute: sqrt(x)", Small()).message
    assert "lacks the dtype float16" in run_one(X + "compute: cast(cast(x, float16), float32)", Small()).message


def test_an_offset_input_reaches_the_runtime_misaligned():
    addresses = []

    class Watching(Evaluator):
        def execute(self, compiled, inputs):
            addresses.append(inputs["x"].ctypes.data % 64)
            return super().execute(compiled, inputs)

    test = "matrix: {layout: [contiguous, offset]}\n" + X.replace("random", "layout: $layout, random") + "compute: -x"
    assert {result.outcome for result in run_all(test, Watching())} == {"passed"} and addresses == [0, 4]


@needs_onnxruntime
@pytest.mark.parametrize(
    ("compute", "composed"),
    [
        ("vjp(tanh(x)[1:, ::2], [x], x[1:, ::2])", "vjp"),
        ("log2(x)", "log2"),
        ("trunc(x * -3)", "trunc"),
        ("remainder(x * -7, x + 1)", "remainder"),
        ("matmul(cast(x, float16), cast(x, float16), transpose_a=true, out_dtype=float32)", "matmul"),
        ("avg_pool1d(reshape(cast(x, float64), [1, 3, 4]), 2)", "avg_pool1d"),
    ],
)
def test_what_onnxruntime_lacks_runs_and_is_reported_as_composed(compute, composed):
    result = run_one(f"{X}compute: {compute}", "onnxruntime")
    assert (result.outcome, tuple(result.composed)) == ("passed", (composed,)), result.message


@pytest.mark.parametrize(("scale", "outcome"), [("float16", "passed"), ("float32", "failed")])
def test_quantize_may_divide_in_the_precision_of_its_scale(scale, outcome):
    def quantize(x, scale, zero_point, dtype):
        return np.rint(x.astype(np.float16) / scale.astype(np.float16)).astype(dtype)

    test = f"""
    inputs:
      x: {{dtype: float32, values: [22.649]}}
      scale: {{dtype: {scale}, values: 0.3}}
    compute: quantize(x, scale, 0, int8)
    """
    result = run_one(test, kernels(quantize=quantize))
    assert result.outcome == outcome, result.message


@pytest.mark.parametrize("backend", RUNTIMES)
def test_data_crosses_as_bits(backend):
    tests = """
    matrix: {dtype: [bfloat16, int8]}
    inputs: {x: {dtype: $dtype, each: {step: 3}}}
    compute: y = x
    expect: [{equal: {to: x}}]
    """
    assert {result.outcome for result in run_all(tests, backend)} == {"passed"}


@pytest.mark.parametrize("backend", RUNTIMES)
def test_a_program_with_layouts_constants_a_gradient_and_two_outputs(backend):
    test = """
    inputs:
      x: {dtype: float32, shape: [2, 7, 6, 3], random: {normal: [0, 1]}, layout: [0, 3, 1, 2]}
      w: {dtype: float32, shape: [2, 3, 3, 16], random: {normal: [0, 1]}, constant: true}
      b: {dtype: float32, shape: [16], random: {normal: [0, 1]}, layout: offset}
    compute: |
      y = conv2d(x, w, strides=[2, 1], padding=[[0, 1], [2, 0]]) * b
      db = vjp(y, [b], y)
    expect: [{accurate: {}, output: [y, db]}]
    """
    result = run_one(test, backend)
    assert result.outcome == "passed", result.message


@needs_openvino
@pytest.mark.parametrize(("dynamic", "built"), [("false", 2), ("[0]", 1)])
def test_openvino_compiles_a_free_size_once(dynamic, built):
    test = f"""
    calls: {{n: [2, 5, 2]}}
    inputs: {{x: {{dtype: float32, shape: [$n, 4], random: {{normal: [0, 1]}}, dynamic: {dynamic}}}}}
    compute: x * x
    expect: [accurate, engines: {{built: {built}, run: 1}}, ir: {{contains: f32, dialect: optimized}}]
    """
    result = run_one(test, "openvino")
    assert {check["status"] for check in result.checks} == {"passed"}, result.message


@needs_openvino
@pytest.mark.parametrize(("value", "outcome"), [("2**31 - 1", "passed"), ("2**31", "skipped")])
def test_openvino_takes_int64_within_32_bits(value, outcome):
    assert run_one(f"inputs: {{x: {{dtype: int64, values: [{value}]}}}}\ncompute: -x", "openvino").outcome == outcome


@needs_openvino
@pytest.mark.parametrize(("capabilities", "outcome"), [(["FP32"], "skipped"), (["FP32", "BF16"], "passed")])
def test_openvino_computes_in_bfloat16_only_where_it_lists_it(capabilities, outcome, monkeypatch):
    from specrun.backends.openvino.runtime import openvino

    class Core(openvino.Core):
        def get_property(self, device, name):
            return capabilities if name == "OPTIMIZATION_CAPABILITIES" else super().get_property(device, name)

    monkeypatch.setattr(openvino, "Core", Core)
    backend = load_backend("openvino")
    assert run_one("inputs: {x: {dtype: bfloat16, values: [1, 2]}}\ncompute: x + x", backend).outcome == outcome


@needs_openvino
def test_loading_openvino_leaves_its_telemetry_off(tmp_path):
    """No socket can be opened, so that nothing would be sent even if this failed."""
    code = """
import socket
socket.socket.connect = socket.getaddrinfo = None
from specrun.backends.registry import load_backend
load_backend("openvino")
import openvino_telemetry
print(openvino_telemetry.Telemetry().consent)
"""
    ignored = ("OPENVINO_TELEMETRY_OPTOUT", "CI", "TF_BUILD", "JENKINS_URL")
    environment = {key: value for key, value in os.environ.items() if key not in ignored} | {"HOME": str(tmp_path)}
    assert python(code, **environment) == "False"
    assert not (tmp_path / "intel").exists()


@needs_iree
def test_stablehlo_has_an_argument_for_an_input_that_jax_finds_unused():
    test = """
    inputs: {x: {dtype: float32, values: [1, 2]}, dy: {dtype: float32, values: [3, 4]}}
    compute: vjp(-x, [x], dy)
    expect: [equal, ir: {contains: ["%arg1", stablehlo.negate]}]
    """
    assert [check["status"] for check in run_one(test, "iree").checks] == ["passed", "passed"]


@needs_iree
def test_a_refusal_by_jax_is_not_the_runtimes():
    assert run_one(X + "compute: x @ x\nexpect: [raises]", "iree").outcome == "skipped"


@needs_mlx
def test_kernels_and_assert_accurate_take_mlxs_arrays():
    import mlx.core as mx

    assert run_one(X + "compute: sqrt(x)", kernels("mlx", sqrt=lambda x: mx.sqrt(x))).outcome == "passed"
    assert run_one(X + "compute: sqrt(x)", kernels("mlx", sqrt=lambda x: mx.rsqrt(x))).outcome == "failed"
    x = mx.array([1, 2, 3], mx.bfloat16)
    specrun.assert_accurate(mx.sqrt(x), "sqrt(x)", x=x)
    with pytest.raises(AssertionError):
        specrun.assert_accurate(x, "sqrt(x)", x=x)


@pytest.mark.parametrize("name", RUNTIMES)
def test_each_says_what_it_lacks_and_its_version(name):
    info = backend_named(name).info
    assert info.lacks and next(iter(info.versions)).startswith(name)


@pytest.mark.parametrize("name", ["openvino", "iree", "mlx"])
def test_a_missing_package_names_its_extra(name, monkeypatch):
    class Absent:
        def find_spec(self, module, path, target):
            if module == name:
                raise ModuleNotFoundError(name=name)

    for module in [module for module in sys.modules if module.startswith((f"specrun.backends.{name}.", name))]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setattr(sys, "meta_path", [Absent(), *sys.meta_path])
    with pytest.raises(specrun.BackendUnavailableError, match=rf"\[{name}\]"):
        load_backend(name)
