"""The OpenVINO tests need an environment of their own, with onnxruntime-openvino in place of onnxruntime."""

import os
import subprocess
import sys

import onnx
import pytest
from support import HAS_ONNXRUNTIME, ROOT, backend_named, cli, run_all, run_one

import specrun
from specrun.numerics.modes import Mode

if not HAS_ONNXRUNTIME:
    pytest.skip("ONNX Runtime is not installed", allow_module_level=True)

from specrun.backends.onnx.providers import CUDA, OPENVINO, TENSORRT, with_options
from specrun.backends.onnx.runtime import onnxruntime

ON_OPENVINO = f"onnxruntime:{OPENVINO}"
needs_openvino = pytest.mark.skipif(
    OPENVINO not in onnxruntime.get_available_providers(), reason="ONNX Runtime has no OpenVINO provider"
)


def on_matrix(compute, expect, dtype="float32"):
    return f"""
    inputs: {{x: {{dtype: {dtype}, shape: [1, 1, 4, 4], random: {{uniform: [1, 2]}}}}}}
    compute: {compute}
    expect: [{expect}]
    """


def test_a_missing_provider_is_exit_2():
    done = cli("specs/bf16", "--backend", "onnxruntime:NoSuchExecutionProvider", "-j", 1)
    assert done.returncode == 2 and "it has" in done.stderr and "CPUExecutionProvider" in done.stderr


@pytest.mark.parametrize(
    ("compute", "dtype", "reason"),
    [
        ("log1p(x)", "float32", "lacks the op log1p"),
        ("-x", "uint8", "ONNX lacks Neg for uint8"),
        ("x + x", "complex64", "lacks the dtype complex64"),
        ("acosh(x)", "bfloat16", "lacks a kernel"),
    ],
)
def test_what_it_lacks_is_skipped_with_the_reason(compute, dtype, reason):
    result = run_one(on_matrix(compute, "accurate", dtype), "onnxruntime")
    assert result.outcome == "skipped" and reason in result.message


def test_an_option_reaches_the_runtime():
    tests = """
    matrix: {optimise: [true, false]}
    inputs: {x: {dtype: float32, shape: [3, 4], fill: 1}}
    compute: matmul(x, x, transpose_a=true)
    mode: {options: {onnxruntime: {graph_optimization: $optimise}}}
    expect: [{ir: {contains: FusedMatMul, dialect: optimized}}]
    """
    assert [result.outcome for result in run_all(tests, "onnxruntime")] == ["passed", "failed"]


def test_four_bit_values_are_packed_and_unpacked():
    test = """
    inputs: {x: {dtype: int4, values: [-8, 7, -1, 0, 3]}}
    compute: quantize(cast(x, float32), 2, 1, int4)
    expect: [equal]
    """
    assert run_one(test, "onnxruntime").outcome == "passed"


def test_precision_in_the_words_of_nvidia_s_providers():
    assert with_options(CUDA, Mode("ieee"))[0][1]["use_tf32"] == "0"
    assert with_options(CUDA, Mode("tf32"))[0][1]["use_tf32"] == "1"
    assert "use_tf32" not in with_options(CUDA, Mode("default"))[0][1]
    assert with_options(TENSORRT, Mode("fp16"))[0] == (TENSORRT, {"trt_fp16_enable": "True"})


@needs_openvino
def test_the_batched_graph_is_one_engine():
    results = specrun.run(ROOT / "specs/matmul/batched_graph.yaml", backend=ON_OPENVINO)
    statuses = [check["status"] for result in results for check in result.checks if check["check"] == "engines"]
    assert statuses == ["passed"] * 4


@needs_openvino
@pytest.mark.parametrize(("built", "run", "outcome"), [(2, 2, "passed"), (1, 2, "failed"), (2, 1, "failed")])
def test_a_node_that_the_provider_leaves_splits_the_graph(built, run, outcome):
    test = on_matrix("exp(-rms_norm(sqrt(x) + 1))", f"{{engines: {{built: {built}, run: {run}}}}}")
    assert run_one(test, ON_OPENVINO).outcome == outcome


@needs_openvino
def test_a_provider_that_took_no_node_does_not_pass():
    result = run_one(on_matrix("rms_norm(x)", "accurate"), ON_OPENVINO)
    assert result.outcome == "skipped" and "took no node" in result.message


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_the_import_unless_the_user_has_set_it(given, seen):
    """The watcher stops the import, so that the runtime never starts with its telemetry on."""
    watcher = """
import os, sys

class Watcher:
    def find_spec(self, name, path, target):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watcher())
from specrun.backends.registry import load_backend
load_backend("onnxruntime")
"""
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"} | given
    done = subprocess.run([sys.executable, "-c", watcher], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == seen


@pytest.mark.parametrize(("ir_version", "opset", "op"), [(99, 23, "Neg"), (11, 99, "Neg"), (11, 23, "custom.Neg")])
def test_a_model_that_the_runtime_cannot_read_is_unsupported(tmp_path, ir_version, opset, op):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "custom": 1]>'
    onnx.save(onnx.parser.parse_model(f"{header} g (float x) => (float y) {{ y = {op}(x) }}"), tmp_path / "m.onnx")
    with pytest.raises(specrun.Unsupported, match="cannot read the model"):
        backend_named("onnxruntime").compile(tmp_path / "m.onnx", Mode())
