"""Products of float8 and float4 operands: which of them torch has on a device, and how it takes their scales."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from specrun.backends.gpus import Gpu
from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.errors import Unsupported
from specrun.numerics.formats import DType, TensorType
from specrun.ops.product import is_swapped, scale_shape
from specrun.program.graph import Step

_E4M3, _E5M2, FLOAT4 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"
_OCP, _FNUZ = {_E4M3, _E5M2}, {"float8_e4m3fnuz", "float8_e5m2fnuz"}
_ALIGNMENT = 16
"""In bytes, of K and N, on any GPU."""
_TILE_ROWS, _TILE_COLUMNS = 128, 4
"""cuBLAS reads the block scales of the MX and NVFP4 formats in tiles of this size."""


class _BlockFormat(NamedTuple):
    operands: str
    scales: str
    block: int


_DEEPSEEK = _BlockFormat(_E4M3, "float32", 128)
_MXFP8 = _BlockFormat(_E4M3, "float8_e8m0fnu", 32)
_MXFP4 = _BlockFormat(FLOAT4, "float8_e8m0fnu", 32)
_NVFP4 = _BlockFormat(FLOAT4, _E4M3, 16)


def lacks_product(step: Step, gpu: Gpu | None) -> bool:
    """For a `scaled_matmul`, or a `matmul` in float8. The conditions are those of ATen's ScaledBlas.cpp."""
    a, b, *others = step.operand_types
    attributes, result = dict(step.attributes), step.result_types[0]
    scales = [scale for scale in others if scale is not None]
    if (a.rank, b.rank) != (2, 2) or not (a.size and b.size):
        return True
    if result.dtype.name not in ("float16", "bfloat16", "float32"):
        return True
    terms = a.shape[0 if step.op == "matmul" and is_swapped(attributes, "a") else 1]
    if gpu is not None and (terms * a.dtype.bits % (8 * _ALIGNMENT) or result.shape[1] % _ALIGNMENT):
        return True
    if attributes.get("block"):
        return not _has_block_scales(step, gpu)
    if any(scale.dtype.name != "float32" for scale in scales) or not _has_operands({a.dtype.name, b.dtype.name}, gpu):
        return True
    return any(scale.size != 1 for scale in scales) and not _has_row_scales(b, result, gpu)


def _has_operands(dtypes: set[str], gpu: Gpu | None) -> bool:
    if gpu is None:
        return dtypes <= _OCP or dtypes <= _FNUZ
    if all("e5m2" in dtype for dtype in dtypes):
        return False
    if gpu.amd_architecture.startswith("gfx94"):
        return dtypes <= _FNUZ
    return dtypes <= _OCP and (gpu.is_at_least(8, 9) or gpu.amd_architecture.startswith(("gfx95", "gfx120")))


def _has_row_scales(b: TensorType, result: TensorType, gpu: Gpu | None) -> bool:
    if gpu is None or gpu.capability == (9, 0):
        return True
    # Other cards go through CUTLASS or hipBLASLt, which are more particular than cuBLAS.
    return "e4m3" in b.dtype.name and (gpu.capability is not None or result.dtype.name == "bfloat16")


def _has_block_scales(step: Step, gpu: Gpu | None) -> bool:
    a, b, scale_a, scale_b = step.operand_types
    if gpu is None or gpu.capability is None or a.dtype is not b.dtype or scale_a.dtype is not scale_b.dtype:
        return False
    found, (rows, terms) = _BlockFormat(a.dtype.name, scale_a.dtype.name, dict(step.attributes)["block"]), a.shape
    if found not in (_DEEPSEEK, _MXFP8, _MXFP4, _NVFP4) or terms % found.block:
        return False
    if found == _DEEPSEEK:
        # cuBLAS reads these scales four rows at a time.
        return gpu.capability[0] == 9 and rows % 4 == 0
    if found == _MXFP4:
        return gpu.capability[0] == 10 and step.result_types[0].dtype.name == "bfloat16"
    return gpu.is_at_least(10)


def scaled_matmul(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, block: int | None, out_dtype: DType) -> Any:
    """A float4 operand arrives as one code to a byte, since torch has no such dtype."""
    scale_a = scale_a.reshape(scale_shape(tuple(scale_a.shape), tuple(a.shape), "a", block))
    scale_b = scale_b.reshape(scale_shape(tuple(scale_b.shape), tuple(b.shape), "b", block))
    (rows, terms), columns, dtype = a.shape, b.shape[1], TORCH_DTYPES[out_dtype]
    if block is None:
        if scale_a.numel() > 1 or scale_b.numel() > 1:
            # `contiguous` would keep any stride of the axis of length 1, and torch checks that one too.
            scale_a, scale_b = map(_row_major, (scale_a.expand(rows, 1), scale_b.expand(1, columns)))
        return float8_product(a, b, scale_a, scale_b, dtype)
    _require_layout(a, b)
    if a.dtype == torch.uint8:
        a, b = _packed(a), _packed(b.mT).mT
    # Both scales go with one row for each row or column of the result.
    scales = scale_a.expand(rows, terms // block), scale_b.expand(terms // block, columns).mT
    return _block_product(a, b, scales, block, dtype)


def float8_product(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, dtype: torch.dtype) -> Tensor:
    """With one scale for each tensor, or one for each row of `a` and column of `b`."""
    _require_layout(a, b)
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=dtype)


def _require_layout(a: Tensor, b: Tensor) -> None:
    if a.is_cuda and not (a.is_contiguous() and b.mT.is_contiguous()):
        raise Unsupported("a GPU has float8 products only of a contiguous by a transposed matrix")


def _block_product(a: Tensor, b: Tensor, scales: Sequence[Tensor], block: int, dtype: torch.dtype) -> Tensor:
    recipe = getattr(F.ScalingType, f"BlockWise1x{block}")
    if scales[0].dtype == torch.float32:
        scale_a, scale_b = map(_column_major, scales)
        return F.scaled_mm(a, b, scale_a, recipe, scale_b, recipe, output_dtype=dtype)
    scale_a, scale_b = map(_tiled, scales)
    swizzle = F.SwizzleType.SWIZZLE_32_4_4
    return F.scaled_mm(a, b, scale_a, recipe, scale_b, recipe, swizzle, swizzle, output_dtype=dtype)


def _packed(codes: Tensor) -> Tensor:
    """Two codes to a byte along the last axis, the first in the low bits."""
    return (codes[:, ::2] | (codes[:, 1::2] << 4)).view(torch.float4_e2m1fn_x2)


def _row_major(scales: Tensor) -> Tensor:
    return scales.clone(memory_format=torch.contiguous_format)


def _column_major(scales: Tensor) -> Tensor:
    return _row_major(scales.mT).mT


def _tiled(scales: Tensor) -> Tensor:
    """cuBLAS's layout of block scales: whole tiles, in each of which the rows r, r + 32, r + 64 and r + 96 adjoin."""
    rows, columns = scales.shape
    padded = F.pad(scales.view(torch.uint8), (0, -columns % _TILE_COLUMNS, 0, -rows % _TILE_ROWS))
    tiles = padded.reshape(-1, 4, 32, padded.shape[1] // _TILE_COLUMNS, _TILE_COLUMNS)
    return tiles.permute(0, 3, 2, 1, 4).flatten().view(scales.dtype)
