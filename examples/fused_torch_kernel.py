"""A fused torch kernel with its own backward, for the name `add_rms_norm` that specs/programs/fused.yaml defines.

specrun --backend examples/fused_torch_kernel.py
"""

from typing import Any

import torch
from torch import Tensor

import specrun

backend = specrun.Kernels(base="torch")
EPSILON = 1e-5


class AddRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        h = x.float() + residual.float()
        r = torch.rsqrt(h.square().mean(-1, keepdim=True) + EPSILON)
        context.save_for_backward(h * r, r, w)
        return (h * r * w.float()).to(x.dtype), h.to(x.dtype)

    @staticmethod
    def backward(context: Any, dy: Tensor, dh: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        normalised, r, w = context.saved_tensors
        scaled = dy.float() * w.float()
        dx = (scaled - normalised * (scaled * normalised).mean(-1, keepdim=True)) * r + dh.float()
        dw = (dy.float() * normalised).flatten(0, -2).sum(0)
        return dx.to(dy.dtype), dx.to(dy.dtype), dw.to(w.dtype)


@backend.op("add_rms_norm", dtypes=["float16", "bfloat16", "float32"])
def add_rms_norm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    return AddRmsNorm.apply(x, residual, w)
