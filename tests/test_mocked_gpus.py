"""What the adapters do on GPUs, with the cards mocked. Nothing here runs on a GPU."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import ROOT, load, needs_onnxruntime, run_one

from specrun.backends import process
from specrun.backends.base import Call
from specrun.backends.descriptors import runs_on_gpu
from specrun.backends.gpus import Gpu
from specrun.backends.jax.settings import compiler_options
from specrun.backends.jax.traits import traits_on
from specrun.backends.requirements import gate
from specrun.backends.torch.eager import TorchBackend
from specrun.backends.torch.inductor import InductorBackend
from specrun.engine.judge import run_case
from specrun.numerics.modes import Mode
from specrun.spec.selection import Selection

CARDS = {
    "v100": ((7, 0), None),
    "t4": ((7, 5), None),
    "a100": ((8, 0), None),
    "l40s": ((8, 9), None),
    "h100": ((9, 0), None),
    "b200": ((10, 0), None),
    "mi250": ((9, 0), "gfx90a:sramecc+:xnack-"),
    "mi300": ((9, 4), "gfx942:sramecc+:xnack-"),
}
SQUARE = "inputs: {x: {dtype: %s, shape: [16, 16], fill: 1}}\n"
PRODUCT = SQUARE % "float32" + "compute: x @ x\n"


@pytest.fixture(autouse=True)
def no_override(monkeypatch):
    # Set first, so that whatever a backend sets is undone.
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "")
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")


@pytest.fixture
def on(monkeypatch):
    def backend_on(name, kind=TorchBackend):
        (major, minor), amd = CARDS[name]
        card = SimpleNamespace(name=name, major=major, minor=minor, total_memory=2**33, gcnArchName=amd)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        monkeypatch.setattr(torch.version, "hip", amd and "7.2")
        return kind(torch.device("cuda", 0))

    return backend_on


def lack(backend, test):
    (case,) = load(test)
    return backend.lacks(Call(case.program, (), case.mode))


@pytest.mark.parametrize(
    ("card", "device", "is_ampere", "has_tf32", "convolves_in"),
    [
        ("v100", "cuda", False, False, "ieee"),
        ("t4", "cuda", False, False, "ieee"),
        ("a100", "cuda", True, True, "tf32"),
        ("b200", "cuda", True, True, "tf32"),
        ("mi250", "rocm", False, False, "ieee"),
        ("mi300", "rocm", False, True, "ieee"),
    ],
)
def test_how_torch_describes_a_card(on, card, device, is_ampere, has_tf32, convolves_in):
    info = on(card).info
    (case,) = load(PRODUCT + 'requires: {compute_capability: ">=8.0", memory: 8 GiB}')
    assert (info.device, gate(case.requires, None, info) is None) == (device, is_ampere)
    assert ("tf32" in info.features, info.traits.default_convolution_precision) == (has_tf32, convolves_in)
    assert info.traits.default_rounds_partial_sums == (device == "cuda")
    assert info.traits.flushes_in_products == ({"float16", "bfloat16"} if card == "mi250" else set())


def test_nvidias_override_turns_the_default_tf32_off(on, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    info = on("h100").info
    assert "tf32" not in info.features and info.traits.default_convolution_precision == "ieee"


@pytest.mark.parametrize(
    ("dtype", "cards"), [("float8_e4m3fn", {"l40s", "h100", "b200"}), ("float8_e4m3fnuz", {"mi300"})]
)
def test_which_cards_have_a_float8_product(on, dtype, cards):
    test = SQUARE % dtype + "compute: matmul(x, x, out_dtype=bfloat16)"
    assert {card for card in CARDS if lack(on(card), test) is None} == cards


def test_inductor_skips_bfloat16_where_it_would_not_compile(on):
    test = SQUARE % "bfloat16" + "compute: x + x"
    assert {card for card in CARDS if lack(on(card, InductorBackend), test)} == {"v100", "t4"}


def decoded(x):
    """The values of an operand whose rows are contiguous."""
    if x.dtype != torch.float4_e2m1fn_x2:
        return x.double()
    pairs = x.view(torch.uint8).numpy()
    codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), -1)
    return torch.from_numpy(codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64))


def mocked_scaled_mm(a, b, scale_a, recipe, scale_b, recipe_b, swizzle=None, swizzle_b=None, *, output_dtype):
    """The checks of ATen's ScaledBlas.cpp, and the address of a scale as cuBLAS's manual gives it."""
    assert a.is_contiguous() and b.mT.is_contiguous() and (recipe, swizzle) == (recipe_b, swizzle_b)
    block, factors = int(recipe.name.partition("1x")[2]), []
    for x, scale in ((decoded(a), scale_a), (decoded(b.mT), scale_b)):
        rows, blocks = len(x), x.shape[1] // block
        if swizzle is None:
            assert scale.shape == (rows, blocks) and scale.stride() == (1, rows)
        else:
            tiles = -(-blocks // 4)
            assert scale.is_contiguous() and scale.numel() == -(-rows // 128) * tiles * 512
            row, column = torch.arange(rows)[:, None], torch.arange(blocks)
            tile = row // 128 * tiles + column // 4
            scale = scale.float()[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4]
        factors.append(x * scale.double().repeat_interleave(block, 1))
    return (factors[0] @ factors[1].T).to(output_dtype)


@pytest.mark.parametrize(
    ("operands", "scales", "block", "cards"),
    [
        ("float8_e4m3fn", "float32", 128, {"h100"}),
        ("float8_e4m3fn", "float8_e8m0fnu", 32, {"b200"}),
        ("float4_e2m1fn", "float8_e8m0fnu", 32, {"b200"}),
        ("float4_e2m1fn", "float8_e4m3fn", 16, {"b200"}),
    ],
)
def test_block_scales_reach_torch_in_the_layout_that_it_documents(on, monkeypatch, operands, scales, block, cards):
    test = f"""
    inputs:
      a: {{dtype: {operands}, shape: [164, {5 * block * 2}], random: {{normal: [0, 1]}}}}
      b: {{dtype: {operands}, shape: [{5 * block * 2}, 48], random: {{normal: [0, 1]}}, layout: transposed}}
      s: {{dtype: {scales}, shape: [164, 10], random: {{log_uniform: [0.25, 4]}}}}
      t: {{dtype: {scales}, shape: [10, 48], random: {{log_uniform: [0.25, 4]}}}}
    compute: scaled_matmul(a, b, s, t, block={block}, out_dtype=bfloat16)
    """
    assert {card for card in CARDS if lack(on(card), test) is None} == cards
    backend = on(*cards)
    backend.device = torch.device("cpu")
    monkeypatch.setattr(F, "scaled_mm", mocked_scaled_mm)
    result = run_one(test, backend)
    assert result.outcome == "passed", result.message


def test_an_h100_runs_the_catalogues_products_with_row_scales(on):
    backend = on("h100")
    backend.device = torch.device("cpu")
    cases = Selection([f"{ROOT}/specs/matmul/narrow_formats.yaml::scaled_matmul"]).cases()
    chosen = [case for case in cases if "per_row" in case.labels and case.labels[0] in ("e4m3", "e4m3_by_e5m2")]
    assert {run_case(case, backend).outcome for case in chosen} == {"passed"}


def test_the_traits_of_gpus_under_jax():
    v100, h100, mi250, mi300 = (
        traits_on(SimpleNamespace(platform="gpu", device_kind="", memory_stats=dict, compute_capability=name))
        for name in ("7.0", "9.0", "gfx90a", "gfx942")
    )
    assert [x.default_matmul_precision for x in (v100, h100, mi250, mi300)] == ["ieee", "tf32", "ieee", "tf32"]
    assert [x.float8_accumulator_bits for x in (v100, h100, mi300)] == [None, 13, None]


def test_xla_keeps_its_usual_gpu_kernels_unless_determinism_is_asked(on):
    info = on("h100").info
    assert compiler_options(Mode(), info) == {}
    assert compiler_options(Mode(deterministic=True), info) == {"xla_gpu_deterministic_ops": True}


@pytest.mark.parametrize("kind", [TorchBackend, InductorBackend])
@pytest.mark.parametrize(("expect", "is_deterministic"), [("accurate", False), ("invariant: rerun", True)])
def test_torch_keeps_its_usual_gpu_kernels_unless_a_check_needs_determinism(on, kind, expect, is_deterministic):
    """This switch is what makes torch refuse cuDNN's attention, and Inductor prefer ATen to its templates."""
    (case,) = load(f"{PRODUCT}expect: [{expect}]")
    with on("h100", kind).configured(case.mode):
        assert torch.are_deterministic_algorithms_enabled() == torch.backends.cudnn.deterministic == is_deterministic
        assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.fixture
def provider(monkeypatch):
    """The CPU provider does the work, and reports that the named one took every node but those of some ops."""
    from specrun.backends.onnx import providers
    from specrun.backends.onnx.backend import OnnxRuntimeBackend
    from specrun.backends.onnx.runtime import onnxruntime

    real = onnxruntime.InferenceSession

    def backend_with(name, leaves=()):
        name += "ExecutionProvider"

        class Session(real):
            def __init__(self, model, options, _, **more):
                super().__init__(model, options, ["CPUExecutionProvider"], **more)

            def get_providers(self):
                return [name]

            def get_provider_graph_assignment_info(self):
                nodes = [x for part in super().get_provider_graph_assignment_info() for x in part.get_nodes()]
                owners = [providers.CPU if x.op_type in leaves else name for x in nodes]
                return [SimpleNamespace(ep_name=ep, get_nodes=lambda x=x: [x]) for ep, x in zip(owners, nodes)]

        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [name])
        monkeypatch.setattr(providers, "_first_gpu", lambda: Gpu("H100", 2**33, (9, 0)))
        return OnnxRuntimeBackend(name)

    return backend_with


@needs_onnxruntime
@pytest.mark.parametrize(
    ("compute", "held", "leaves", "outcome"),
    [
        ("sqrt(x)", "layout: transposed", [], "passed"),
        ("cumsum(x, 0)", "layout: transposed", ["Transpose"], "passed"),
        ("sqrt(x)", "layout: transposed", ["Sqrt"], "skipped"),
        ("exp(sqrt(x))", "layout: contiguous", ["Sqrt"], "skipped"),
        ("sqrt(x)", "constant: true", [], "skipped"),
    ],
)
def test_a_step_that_ran_on_the_cpu_is_no_pass_of_a_gpu_provider(provider, compute, held, leaves, outcome):
    test = f"inputs: {{x: {{dtype: float32, shape: [3, 4], random: {{uniform: [1, 2]}}, {held}}}}}\ncompute: {compute}"
    result = run_one(test, provider("CUDA", leaves))
    assert result.outcome == outcome, result.message


@needs_onnxruntime
def test_a_graph_that_was_split_still_fails_engines(provider):
    test = SQUARE % "float32" + "compute: exp(sqrt(exp(x)))\nexpect: [accurate, {engines: {built: 1}}]"
    result = run_one(test, provider("Tensorrt", ["Sqrt"]))
    assert [check["status"] for check in result.checks] == ["not applied", "failed"]


@needs_onnxruntime
@pytest.mark.parametrize(
    ("name", "device"),
    [
        *[("Dnnl", "cpu"), ("NvTensorRTRTX", "cuda"), ("MIGraphX", "rocm")],
        *[("Dml", "accelerator"), ("CoreML", "accelerator"), ("WebGpu", "accelerator")],
    ],
)
def test_each_providers_device(provider, name, device):
    assert provider(name).info.device == device
    assert runs_on_gpu(f"onnxruntime:{name}ExecutionProvider") == (device != "cpu")


@needs_onnxruntime
@pytest.mark.parametrize(
    ("is_worker", "override", "precisions"),
    [(True, None, {"ieee"}), (True, "1", {"tf32", "default"}), (False, None, {"tf32", "default"})],
)
def test_tensorrt_runs_a_product_only_in_the_precision_that_it_has(
    provider, monkeypatch, is_worker, override, precisions
):
    monkeypatch.setattr(process, "_is_dedicated", is_worker)
    if override:
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    backend = provider("Tensorrt")
    run = {x for x in ("ieee", "tf32", "default") if lack(backend, f"{PRODUCT}mode: {{precision: {x}}}") is None}
    assert run == precisions
    assert lack(backend, SQUARE % "float16" + "compute: x @ x") is None
