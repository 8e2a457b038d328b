"""The torch adapter: its switches and its device. tests/test_mocked_gpus.py has what it does on a GPU."""

from dataclasses import replace

import pytest
import torch
from support import backend_named, cli, kernels, load, run_all, run_one, write_spec

from specrun.backends.base import Call
from specrun.backends.torch import eager
from specrun.backends.torch.script import TorchWriter
from specrun.numerics.modes import Mode
from specrun.tensors.tensor import build

PRODUCT = "inputs: {x: {dtype: float32, shape: [2, 2], fill: 1}}\ncompute: x @ x\n"
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this shows what happens without a GPU")


def switches():
    cublas, cudnn, onednn = torch.backends.cuda.matmul, torch.backends.cudnn, torch.backends.mkldnn
    return {
        "matmul": torch.get_float32_matmul_precision(),
        "cublas": cublas.allow_tf32,
        "cudnn": cudnn.allow_tf32,
        "reductions": (cublas.allow_bf16_reduced_precision_reduction, cublas.allow_fp16_reduced_precision_reduction),
        "deterministic": (torch.are_deterministic_algorithms_enabled(), cudnn.deterministic),
        "onednn": onednn.enabled,
        "leaves": [x.fp32_precision for x in (torch.backends, cudnn.conv, cudnn.rnn, onednn.conv)],
        "others": (cudnn.benchmark, torch.get_default_dtype(), torch.is_grad_enabled()),
    }


def seen_under(mode):
    seen = {}
    result = run_one(f"{PRODUCT}mode: {mode}", kernels("torch", matmul=lambda a, b: seen.update(switches()) or a @ b))
    assert result.outcome == "passed", result.message
    return seen


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [
        ("{}", {"cublas": False, "cudnn": False, "reductions": (False, False), "deterministic": (False, False)}),
        ("{precision: tf32}", {"cublas": True, "cudnn": True, "matmul": "high"}),
        ("{precision: bf16}", {"matmul": "medium"}),
        ("{precision: default}", {"cublas": False, "cudnn": True, "reductions": (True, True)}),
        ("{deterministic: true}", {"deterministic": (True, True)}),
        ("{}\nexpect: [invariant: rerun]", {"deterministic": (True, True)}),
        ("{deterministic: false}\nexpect: [invariant: rerun]", {"deterministic": (False, False)}),
        ("{options: {torch: {onednn: false}}}", {"onednn": False}),
    ],
)
def test_a_mode_sets_the_real_switches_for_one_case(mode, wanted):
    before = switches()
    assert wanted.items() <= seen_under(mode).items()
    assert switches() == before


def test_switches_are_restored_whatever_a_kernel_does():
    def vandal(a, b):
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        torch.backends.cudnn.conv.fp32_precision = "ieee"
        torch.backends.fp32_precision = "tf32"
        torch.backends.cudnn.benchmark = True
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        raise RuntimeError("and then it fails")

    before = switches()
    assert run_one(PRODUCT, kernels("torch", matmul=vandal)).outcome == "failed"
    assert switches() == before


@pytest.mark.parametrize(
    ("layout", "strides", "offset"),
    [
        ("contiguous", (12, 4, 1), 0),
        ("transposed", (12, 1, 3), 0),
        ("strided", (24, 8, 2), 0),
        ("offset", (12, 4, 1), 1),
        ("[2, 0, 1]", (3, 1, 6), 0),
    ],
)
def test_operands_keep_their_layout(layout, strides, offset):
    seen = []
    backend = kernels("torch", negative=lambda x: seen.append((x.stride(), x.data_ptr() % 64 // 2)) or -x)
    text = f"inputs: {{x: {{dtype: bfloat16, shape: [2, 3, 4], arange: [0, 24, 1], layout: {layout}}}}}\ncompute: -x"
    assert run_one(text, backend).outcome == "passed"
    assert seen == [(strides, offset)]


def test_every_tensor_of_a_program_is_on_the_backends_device():
    """The meta device refuses to mix with the CPU as a GPU does."""
    backend = eager.TorchBackend(torch.device("meta"))
    (case,) = load("""
        inputs: {x: {dtype: float32, shape: [1, 2, 4, 4], fill: 1, layout: strided}}
        compute: |
          y = attention(x[:, :, 1:], x, x, causal=bottom_right) + 1
          z = reduce_precision(pad(y, 1, value=2), 5, 10)""")
    call = Call(case.program, tuple(build(spec, 0) for spec in case.inputs), case.mode)
    (output,) = backend.evaluate(call.program, [backend.upload(x.stored())[0] for x in call.inputs])
    assert output.device.type == "meta"


def test_a_result_on_another_device_fails():
    result = run_one(PRODUCT, kernels("torch", matmul=lambda a, b: (a @ b).to("meta")))
    assert result.outcome == "failed" and "on meta, not on cpu" in result.message


@no_gpu
def test_cuda_without_a_gpu_exits_2_and_says_why(tmp_path):
    done = cli(write_spec(tmp_path, PRODUCT), "--backend", "cuda")
    assert done.returncode == 2 and "no GPU can be used" in done.stderr and "passed" not in done.stdout


def test_the_switches_of_attention_and_split_k_and_flushing_are_restored():
    def state():
        cuda = torch.backends.cuda
        return (
            [getattr(cuda, f"{name}_sdp_enabled")() for name in ("flash", "mem_efficient", "cudnn", "math")],
            cuda.fp16_bf16_reduction_math_sdp_allowed(),
            cuda.matmul.allow_bf16_reduced_precision_reduction_split_k,
            (torch.tensor(2.0**-70) * 2.0**-68).item(),
        )

    cublas, before = torch.backends.cuda.matmul, state()
    cublas.allow_bf16_reduced_precision_reduction = False, False
    try:
        pinned = state()
        with backend_named("torch").configured(Mode()):
            torch.backends.cuda.enable_flash_sdp(False)
            torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
            torch.set_flush_denormal(True)
        assert state() == pinned != before
    finally:
        cublas.allow_bf16_reduced_precision_reduction = True


@pytest.mark.filterwarnings("ignore:.*(kernel not used|runtime disabled|same last dim)")
@pytest.mark.parametrize(
    ("kernel", "outcome", "ran"),
    [("flash", "passed", "flash_attention_for_cpu"), ("math", "passed", "attention_math"), ("cudnn", "skipped", None)],
)
def test_the_option_attention_picks_the_kernel(kernel, outcome, ran):
    test = f"""
    inputs: {{q: {{dtype: float32, shape: [1, 2, 8, 16], random: {{normal: [0, 1]}}}}}}
    compute: attention(q, q, q)
    mode: {{options: {{torch: {{attention: {kernel}}}}}}}
    """
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        assert run_one(test, "torch").outcome == outcome
    kernels_run = {event.name for event in profile.events() if event.name.startswith("aten::_scaled_dot_product")}
    assert kernels_run == ({f"aten::_scaled_dot_product_{ran}"} if ran else set())


def test_a_script_sets_the_switches_that_the_backend_sets():
    mode = Mode("bf16", True, (("torch", "attention", "math"), ("torch", "onednn", False)))
    (case,) = load(PRODUCT)
    info = replace(backend_named("torch").info, device="cuda")
    lines = TorchWriter(case.program, case.inputs, mode, info).settings()
    with backend_named("torch").configured(mode):
        live = switches(), torch.backends.cuda.flash_sdp_enabled()
    with backend_named("torch").configured(Mode("default")):
        exec("\n".join(lines))
        torch.backends.mkldnn.conv.fp32_precision = "bf16"  # It has no effect on a GPU, so the script leaves it out.
        assert (switches(), torch.backends.cuda.flash_sdp_enabled()) == live


@pytest.mark.parametrize("scales", ["a: [], b: []", "a: [16, 1], b: [1, 32]", "a: [], b: [32]"])
def test_float8_products_run_with_scales_by_tensor_and_by_row(scales):
    tests = f"""
    matrix: {{scales: [{{{scales}}}], dtype: [float8_e4m3fn, float8_e4m3fnuz]}}
    inputs:
      a: {{dtype: $dtype, shape: [16, 64], random: {{normal: [0, 1]}}}}
      b: {{dtype: $dtype, shape: [64, 32], random: {{normal: [0, 1]}}, layout: transposed}}
      s: {{dtype: float32, shape: $scales.a, random: {{uniform: [1, 2]}}}}
      t: {{dtype: float32, shape: $scales.b, random: {{uniform: [1, 2]}}}}
    compute: scaled_matmul(a, b, s, t, out_dtype=float32)
    """
    assert [result.outcome for result in run_all(tests, "torch")] == ["passed", "passed"]


def test_the_unsigned_arithmetic_that_torch_has_is_run():
    tests = """
    matrix: {op: [multiply, maximum, equal], dtype: [uint16, uint32, uint64]}
    inputs: {x: {dtype: $dtype, shape: [33], random: bits}, y: {dtype: $dtype, shape: [33], random: bits}}
    compute: $op(x, y)
    """
    assert {result.outcome for result in run_all(tests, "torch")} == {"passed"}


def test_signalling_nans_cross_as_bits():
    results = run_all(
        """
        matrix: {x: {half: {dtype: float16, bits: [0x7c01]}, brain: {dtype: bfloat16, bits: [0xff81]}}}
        inputs: {x: $x}
        compute: reshape(x, [1])
        expect: [{equal: {to: $x, nan: exact}}]""",
        "torch",
    )
    assert [result.outcome for result in results] == ["passed", "passed"]


def test_what_torch_lacks_is_skipped_with_its_name():
    result = run_one("inputs: {x: {dtype: float32, values: 8}}\ncompute: cbrt(x)", "torch")
    assert (result.outcome, result.message) == ("skipped", "torch lacks the op cbrt")


@pytest.mark.parametrize(
    ("compute", "expect", "outcome"),
    [
        ("sum(x, axis=4)", "{kind: value, match: IndexError}", "passed"),
        ("conv2d(x, x)", "{kind: shape, match: RuntimeError}", "passed"),
        ("x @ cast(transpose(x, [0, 1, 3, 2]), float16)", "{kind: dtype}", "passed"),
        ("conv2d(x, x, padding=SAME)", "{kind: shape}", "skipped"),
    ],
)
def test_raises_passes_only_on_torchs_own_refusal(compute, expect, outcome):
    text = f"""
        inputs: {{x: {{dtype: float32, shape: [1, 2, 3, 4], fill: 1}}}}
        compute: {compute}
        expect: [raises: {expect}]"""
    result = run_one(text, "torch")
    assert result.outcome == outcome, result.message


@pytest.mark.parametrize(
    ("tensor", "compute", "outcome"),
    [
        ("float8_e4m3fn, shape: [3]", "quantize(x, 0.5, 0, dtype=int8)", "passed"),
        ("float32, shape: [0, 3, 6, 8]", "replication_pad(x, widths=[[0, 0], [3, 0], [0, 4], [0, 1]])", "passed"),
        ("float32, shape: [3, 0, 6, 3]", "max_pool2d(x, kernel_size=[1, 1])", "skipped"),
        ("float32, shape: [2, 0, 3]", "interpolate(x, size=[4])", "skipped"),
        ("float32, shape: [1, 3, 0]", "conv1d(x, reshape(x, [1, 0, 2]))", "skipped"),
        ("float32, shape: [0, 2, 3]", "instance_norm(x)", "passed"),
    ],
)
def test_what_torch_refuses_is_no_failure(tensor, compute, outcome):
    result = run_one(f"inputs: {{x: {{dtype: {tensor}, fill: 1}}}}\ncompute: {compute}", "torch")
    assert result.outcome == outcome, result.message


def test_row_scales_in_any_layout():
    test = """
    inputs:
      a: {dtype: float8_e4m3fn, shape: [4, 4], random: {normal: [0, 1]}}
      rows: {dtype: float32, shape: [4, 1], values: [[1], [2], [3], [4]], layout: transposed}
      columns: {dtype: float32, shape: [1, 4], values: [[1, 2, 3, 4]], layout: transposed}
    compute: scaled_matmul(a, a, rows, columns, out_dtype=float32)
    """
    result = run_one(test, "torch")
    assert result.outcome == "passed", result.message


def test_the_gradient_of_a_scaled_product_is_a_gap():
    test = """
        inputs:
          a: {dtype: float8_e4m3fn, shape: [16, 16], fill: 1}
          scale: {dtype: float32, values: 2}
          dy: {dtype: float32, shape: [16, 16], fill: 1}
        compute: vjp(scaled_matmul(a, a, scale, scale, out_dtype=float32), [scale], dy)"""
    assert run_one(test, "torch").message == "torch lacks the gradient of a scaled product"
