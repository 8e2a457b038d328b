"""What ONNX's ops mean: against ONNX's own tests and evaluator, and against ONNX Runtime for its fused nodes."""

import importlib.util
import itertools

import numpy as np
import pytest
from models_support import normal, write_model
from support import ROOT, backend_named, kernels, needs_onnxruntime

import specrun
from specrun.backends.base import Call
from specrun.engine.judge import run_case
from specrun.errors import SpecError
from specrun.importers.onnx.call import RULES
from specrun.spec.selection import Selection
from specrun.tensors.tensor import build


def case_of(path):
    (case,) = Selection([str(path)]).cases()
    return case


@pytest.fixture(scope="module")
def node_tests():
    spec = importlib.util.spec_from_file_location("onnx_nodes", ROOT / "benchmarks/onnx_nodes.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    return script, script.node_tests()


def test_a_sample_of_onnx_own_tests_passes(node_tests, tmp_path):
    """Every fourth test of each op that has a rule, but for those that docs/models.md lists."""
    script, tests = node_tests
    left = ("_to_INT4", "INT2", "int2", "dft_inverse", "pad_is_1_ceil", "dynamicquantizelinear", "string", "scan_sum")
    left += ("training_dropout", "seq", "opt")
    usable = (x for x in tests if not any(word in x.name for word in left))
    groups = itertools.groupby(usable, lambda test: test.model.graph.node[-1].op_type)
    sample = [test for op, group in groups if ("", op) in RULES for test in list(group)[::4]]
    outcomes = {test.name: script.outcome(test, tmp_path, backend_named("numpy")) for test in sample}
    assert len(outcomes) > 300
    assert {name: outcome for name, outcome in outcomes.items() if outcome[0] != "passed"} == {}


def test_onnx_own_tests_can_fail(node_tests, tmp_path):
    script, tests = node_tests
    (test,) = (x for x in tests if x.name == "test_exp")
    assert script.outcome(test, tmp_path, kernels(exp=lambda x: np.exp(x) * np.float32(1.01)))[0] == "failed"


@pytest.mark.parametrize(
    ("node", "opset", "ops"),
    [
        ("LayerNormalization(x, w, w)", 17, {"layer_norm"}),
        ("RMSNormalization(x, w)", 23, {"rms_norm"}),
        ("Gelu(x)", 20, {"gelu"}),
        ("Softmax(x)", 13, {"softmax"}),
        ("Attention<is_causal=1>(x, x, x)", 23, {"attention"}),
        ("AveragePool<kernel_shape=[2, 2]>(x)", 19, {"avg_pool2d"}),
    ],
)
def test_composites_stay_whole(tmp_path, node, opset, ops):
    path = write_model(
        tmp_path / "m.onnx", f"g (float[1, 2, 3, 4] x) => (float[] y) {{ y = {node} }}", opset, w=normal(4)
    )
    assert set(case_of(path).program.op_names) == ops


def output_of(case):
    backend = backend_named("numpy")
    inputs = tuple(build(spec, 0) for spec in case.inputs)
    return inputs[0].values, backend.run(Call(case.program, inputs, case.mode))[0]


def softmax_of_rows(x):
    return np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)


@pytest.mark.parametrize(
    ("nodes", "opset", "expected"),
    [
        ("y = Softmax(x)", 11, softmax_of_rows),
        ("y = Clip<min=-0.5>(x)", 9, lambda x: np.maximum(x, -0.5)),
        ("y = Slice<starts=[1], ends=[9], axes=[2]>(x)", 9, lambda x: x[..., 1:]),
        ("y = Add<broadcast=1>(x, row)", 6, lambda x: x + normal(4)),
        ("y = Shrink<lambd=0.5>(x)", 21, lambda x: np.where(abs(x) > 0.5, x, 0)),
        ("y = Neg(a)\n a = Abs(x)", 21, lambda x: -abs(x)),
        (
            "c = Greater(s, zero)\n s = ReduceMax(x)\n y = If<then_branch = a () => (float[] p) { p = Neg(x) }, "
            "else_branch = b () => (float[] q) { q = Abs(x) }>(c)",
            21,
            lambda x: -x,
        ),
        (
            "y = Loop<body = b (int64 i, bool c, float[] s) => (bool d, float[] t) { d = Identity(c)\n t = Add(s, x) }>"
            '(count, "", x)',
            21,
            lambda x: 4 * x,
        ),
        ("s = SplitToSequence<axis=2>(x)\n y = SequenceAt(s, count)", 21, lambda x: x[..., 3:]),
    ],
)
def test_old_opsets_function_bodies_and_control_flow(tmp_path, nodes, opset, expected):
    text = f"g (float[2, 3, 4] x) => (float[] y) {{ {nodes} }}"
    x, y = output_of(case_of(write_model(tmp_path / "m.onnx", text, opset, row=normal(4), zero=np.float32(0), count=3)))
    np.testing.assert_allclose(y, expected(x), rtol=1e-6, strict=True)


def test_nodes_of_a_models_own_function_have_names_of_their_own(tmp_path):
    text = """g (float[4] x) => (float[4] y) { a = local.Twice(x)\n y = local.Twice(a) }
    <domain: "local", opset_import: ["": 21]> Twice (p) => (q) { r = Tanh(p)\n q = Add(r, r) }"""
    steps = case_of(write_model(tmp_path / "m.onnx", text)).program.steps
    assert [step.node.op_type for step in steps] == ["Tanh", "Add"] * 2
    assert len({step.node.name for step in steps}) == 4


@pytest.mark.parametrize(
    ("narrowed", "outcome"),
    [(lambda x: x, "passed"), (np.float16, "passed"), (lambda x: np.float16(x) * np.float32(1.002), "failed")],
)
def test_a_runtime_may_drop_a_pair_of_casts(tmp_path, narrowed, outcome):
    class Runtime(specrun.OnnxBackend):
        def compile(self, path, mode):
            return None

        def execute(self, compiled, inputs):
            return [narrowed(inputs["x"]).astype(np.float32)]

    text = "g (float[500] x) => (float[500] y) { h = Cast<to=10>(x)\n y = Cast<to=1>(h) }"
    assert run_case(case_of(write_model(tmp_path / "m.onnx", text)), Runtime()).outcome == outcome


MS = "com.microsoft"
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    **{"v": normal(32), "u": normal(32, scale=0.1) + 1, "w": normal(32, 32, scale=0.2), "b3": normal(96)},
    **{"w3": normal(32, 96, scale=0.2), "lengths": np.int32([5, 3]), "bias": normal(1, 2, 5, 5)},
    **{"mask": np.int32([[1] * 5, [1, 1, 0, 0, 0]]), "ids": np.int32([[3, 1, 4, 1, 5]] * 2), "start": np.int64([2])},
    **{"cos": np.cos(normal(9, 8)), "sin": np.sin(normal(9, 8)), "past": normal(2, 2, 3, 16), "scales": normal(6, 2)},
    **{"packed": RANDOM.integers(0, 256, (6, 2, 8), np.uint8), "zeros": RANDOM.integers(0, 256, (6, 1), np.uint8)},
    **{"gates": normal(2, 16, 32, scale=0.2), "loops": normal(2, 16, 4), "times": np.int32([2, 1, 2, 2, 1])},
    **{"gru": normal(2, 12, 32, scale=0.2), "gru_loops": normal(2, 12, 4), "gru_bias": normal(2, 24)},
    **{"sizes": np.int64([2, 15, 21]), "filter": normal(5, 2, 3), "factors": np.float32([1, 1, 1.7])},
}


@needs_onnxruntime
@pytest.mark.parametrize(
    "nodes",
    [
        f"y = {MS}.BiasGelu(x, v)",
        f"y = {MS}.FastGelu(x, v)",
        f"a = Abs(x)\n y = {MS}.QuickGelu(a)",
        f"y = {MS}.FusedMatMul<alpha=0.5, transB=1>(x, w)",
        f"y = {MS}.SkipLayerNormalization(x, x, u, v, v)",
        f'a, "", "", b = {MS}.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, u, v)\n y = Add(a, b)',
        "y = SimplifiedLayerNormalization<epsilon=0.1, axis=-1, stash_type=1>(x, u)",
        f'e, m = {MS}.EmbedLayerNormalization(ids, "", w, w, "", u, v, mask)\n y = Add(e, x)',
        f"y = {MS}.Attention<num_heads=2>(x, w3, b3, lengths)",
        f"y = {MS}.Attention<num_heads=2, unidirectional=1>(x, w3, b3, mask)",
        f"y = {MS}.MultiHeadAttention<num_heads=2, scale=0.1>(x, x, x, b3, mask, bias)",
        f'y, k, l = {MS}.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, "", "", "", past, past)',
        f"y = {MS}.RotaryEmbedding<interleaved=1>(x, start, cos, sin)",
        f"y = {MS}.MatMulNBits<K=32, N=6, bits=4, block_size=16>(x, packed, scales, zeros)",
        f"y = {MS}.MatMulNBits<K=32, N=6, bits=4, block_size=16, accuracy_level=4>(x, packed, scales)",
        'y = LSTM<hidden_size=4, direction="bidirectional">(x, gates, loops, "", times)',
        'y = GRU<hidden_size=4, direction="bidirectional", linear_before_reset=1>(x, gru, gru_loops, gru_bias, times)',
        'y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", "", sizes)',
        'y = Resize<mode="linear">(x, "", "", sizes)',
        'y = Resize(x, "", factors)',
        'y = ConvTranspose<strides=[2], auto_pad="SAME_LOWER">(x, filter)',
        "y = AveragePool<kernel_shape=[4], strides=[3], pads=[0, 2], ceil_mode=1, count_include_pad=1>(x)",
    ],
)
def test_onnx_runtime_agrees(tmp_path, nodes):
    used = {name: x for name, x in WEIGHTS.items() if name in nodes}
    path = write_model(tmp_path / "m.onnx", f"g (float[2, 5, 32] x) => (float[] y) {{ {nodes} }}", **used)
    result = run_case(case_of(path), backend_named("onnxruntime"))
    assert result.outcome == "passed", result.message


def test_an_attribute_of_a_fused_node_is_never_ignored(tmp_path):
    text = f"g (float[2, 5, 32] x) => (float[] y) {{ y = {MS}.Attention<num_heads=2, do_rotary=1>(x, w3, b3) }}"
    with pytest.raises(SpecError, match="its attribute do_rotary cannot be imported"):
        case_of(write_model(tmp_path / "m.onnx", text, **WEIGHTS))
