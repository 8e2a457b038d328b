"""A Triton kernel: softmax with one program to a row. It needs an NVIDIA GPU.

specrun --backend examples/triton_kernel.py
"""

import torch
import triton
import triton.language as tl

import specrun

backend = specrun.Kernels(base="cuda", traits=specrun.Traits.triton())


@triton.jit
def _softmax(x, y, row_stride, column_stride, length, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < length
    logits = tl.load(x + row * row_stride + columns * column_stride, inside, -float("inf")).to(tl.float32)
    terms = tl.exp(logits - tl.max(logits, 0))
    tl.store(y + row * length + columns, (terms / tl.sum(terms, 0)).to(y.dtype.element_ty), inside)


@backend.op("softmax", dtypes=["float16", "bfloat16", "float32"])
def softmax(x: torch.Tensor) -> torch.Tensor:
    if x.numel() == 0:
        raise specrun.Unsupported("the kernel takes no empty tensor")
    rows = x.reshape(-1, x.shape[-1])
    y = torch.empty(rows.shape, dtype=x.dtype, device=x.device)
    _softmax[(len(rows),)](rows, y, *rows.stride(), rows.shape[1], triton.next_power_of_2(rows.shape[1]))
    return y.reshape(x.shape)
