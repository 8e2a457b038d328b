"""Real kernels on the card, against references written in plain PyTorch."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from library_references import REFERENCES, arguments_of, assert_fails, assert_right_verdicts
from torch.nn.attention import SDPBackend, sdpa_kernel

from specrun import assert_accurate, assert_kernel

kernels = pytest.importorskip("gpu.triton_kernels")
DEVICE = "cuda"
HALVES = torch.float16, torch.bfloat16
each_dtype = pytest.mark.parametrize("dtype", (*HALVES, torch.float32), ids=str)


def normal(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(DEVICE, dtype) for shape in shapes]


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def causal_attention(q, k, v):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    hidden = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return (scores.masked_fill(hidden, -math.inf).softmax(-1) @ v.float()).to(q.dtype)


def whole_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


TRITON = {
    "softmax": (kernels.softmax, lambda x: x.softmax(-1), [(64, 3000)], {}),
    "rms_norm": (kernels.rms_norm, rms_norm, [(128, 768), (768,)], {}),
    "swiglu": (kernels.swiglu_in_place, lambda gate, up: F.silu(gate) * up, [(33, 1000)] * 2, {"in_place": "gate"}),
    "matmul": (kernels.matmul, torch.matmul, [(100, 4100), (4100, 136)], {}),
    "attention": (kernels.causal_attention, causal_attention, [(2, 300, 64)] * 3, {}),
    "whole_attention": (kernels.causal_attention, whole_attention, [(1, 2, 300, 64)] * 3, {}),
}


@each_dtype
@pytest.mark.parametrize("name", TRITON)
def test_a_triton_kernel_passes_and_its_fault_fails(name, dtype):
    kernel, reference, shapes, options = TRITON[name]
    assert_kernel(kernel, reference, *normal(dtype, *shapes), **options)
    assert_fails(assert_kernel, partial(kernel, fault=True), reference, *normal(dtype, *shapes), **options)


def test_tritons_default_product_passes_only_as_tf32():
    a, b = normal(torch.float32, (128, 1024), (1024, 128))
    assert_accurate(kernels.matmul(a, b, "tf32"), torch.matmul, a, b, precision="tf32")
    assert_fails(assert_accurate, kernels.matmul(a, b, "tf32"), torch.matmul, a, b)


@pytest.mark.parametrize("reference", [causal_attention, whole_attention])
@pytest.mark.parametrize("shape", [(1, 2, 200, 64), (1, 1, 640, 128)], ids=str)
@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        *((name, dtype) for name in ("FLASH_ATTENTION", "CUDNN_ATTENTION") for dtype in HALVES),
        *((name, dtype) for name in ("EFFICIENT_ATTENTION", "MATH") for dtype in (*HALVES, torch.float32)),
    ],
    ids=str,
)
def test_torchs_attention_and_its_gradients(backend, dtype, shape, reference):
    def kernel(q, k, v, factor=1.0):
        with sdpa_kernel(getattr(SDPBackend, backend)):
            return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=factor / math.sqrt(shape[-1]))

    arguments = normal(dtype, shape, shape, shape)
    assert_kernel(kernel, reference, *arguments, gradients=True, layouts=())
    assert_fails(assert_accurate, kernel(*arguments, 1.03), reference, *arguments)


@pytest.mark.parametrize("terms", [128, 4096])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_float8_product_with_a_scale_for_each_row(cuda, dtype, terms):
    if cuda.info.compute_capability != (9, 0):
        pytest.skip("other cards have other forms of this product")

    def reference(a, b, scale_a, scale_b):
        return ((a.float() * scale_a) @ (b.float() * scale_b)).to(dtype)

    def fused(a, b, scale_a, scale_b):
        return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=dtype)

    a, b = normal(torch.float8_e4m3fn, (64, terms), (128, terms))
    arguments = a, b.T, *(x.abs() + 0.5 for x in normal(torch.float32, (64, 1), (1, 128)))
    for function in (reference, fused):
        assert_accurate(fused(*arguments), function, *arguments)
        assert_fails(assert_accurate, fused(*arguments) * 1.02, function, *arguments)


@each_dtype
@pytest.mark.parametrize("name", REFERENCES)
def test_a_reference_with_its_arguments_on_the_card(name, dtype):
    assert_right_verdicts(REFERENCES[name][0], arguments_of(name, dtype, DEVICE))
