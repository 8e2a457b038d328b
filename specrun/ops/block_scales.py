"""Quantization and products with one scale for each rectangle of a matrix, as in DeepSeek's float8 weights."""

from collections.abc import Sequence
from typing import Any

from specrun.numerics.formats import DTYPES, FLOAT32, DType, Shape, TensorType
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, REALS, Expanded, Op, require
from specrun.ops.parameters import Parameter
from specrun.ops.product import ScaledMatmul
from specrun.ops.quantization import Dequantize, Quantize
from specrun.ops.sampling import FINITE, POSITIVE, Arguments, Drawn, Sampler
from specrun.ops.symbol import Symbol, ops, sliced

_BLOCK = Parameter("block", read.integers, (128, 128))


def _scale_shape(shape: Shape, block: Shape) -> Shape:
    require(len(shape) > 1, "blocks are cut from the last two axes")
    require(len(block) == 2 and min(block) > 0, "a block is [rows, columns], both positive", "value")
    return (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))


def _check_scale(x: TensorType, scale: TensorType, block: Shape) -> TensorType:
    """Returns the type of one such scale."""
    wanted = _scale_shape(x.shape, block)
    require(scale.shape == wanted, f"a scale has the shape {list(scale.shape)}, which should be {list(wanted)}")
    return TensorType(scale.dtype, ())


def _per_line(scale: Symbol, x: Symbol, block: Shape, axis: int) -> Symbol:
    """The scales with their blocks one element long along this axis, which is −2 or −1."""
    return scale if block[axis] == 1 else sliced(ops.repeat(scale, block[axis], axis), axis, None, x.shape[axis])


def _sample_scale(x: Drawn, block: Shape) -> Drawn:
    return x.like(_scale_shape(x.shape, block), POSITIVE, FLOAT32)


class _BlockScaled(Expanded):
    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return FLOAT32


class BlockQuantize(_BlockScaled):
    name, family, accuracy = "block_quantize", "conversion", "as `quantize`"
    summary = "`quantize` with no zero point, and a scale for each block of [rows, columns]"
    parameters = (*read.operands("x", "scale"), Parameter("dtype", read.dtype), _BLOCK)

    def infer(self, x: TensorType, scale: TensorType, dtype: DType, block: Shape) -> TensorType:
        return Quantize().infer(x, _check_scale(x, scale, block), TensorType(dtype, ()), dtype, axis=None, block=None)

    def decompose(self, x: Symbol, scale: Symbol, dtype: DType, block: Shape) -> Symbol:
        return ops.quantize(x, _per_line(scale, x, block, -2), 0, dtype, -1, block[1])

    def sample(self, draw: Sampler) -> Arguments:
        x, block = draw.operand(FLOATS, (2, 3), FINITE), (draw.pick(1, 2, 128), draw.pick(2, 32, 128))
        dtype = DTYPES[draw.pick("int8", "float8_e4m3fn")]
        return {"x": x, "scale": _sample_scale(x, block), "dtype": dtype, "block": block}


class BlockDequantize(_BlockScaled):
    name, family, accuracy = "block_dequantize", "conversion", "as `dequantize`"
    summary = "x times the scale of its block of [rows, columns], in the dtype of the scale"
    parameters = (*read.operands("x", "scale"), _BLOCK)

    def infer(self, x: TensorType, scale: TensorType, block: Shape) -> TensorType:
        return Dequantize().infer(x, _check_scale(x, scale, block), TensorType(x.dtype, ()), axis=None, block=None)

    def decompose(self, x: Symbol, scale: Symbol, block: Shape) -> Symbol:
        return ops.dequantize(x, _per_line(scale, x, block, -2), 0, -1, block[1])

    def sample(self, draw: Sampler) -> Arguments:
        x, block = draw.operand(REALS, (2, 3), FINITE), (draw.pick(1, 2, 128), draw.pick(2, 32, 128))
        require(x.dtype.bits <= 16, "quantized values are narrow")
        return {"x": x, "scale": _sample_scale(x, block), "block": block}


class BlockScaledMatmul(_BlockScaled):
    name, family, accuracy = "block_scaled_matmul", "product", "sum"
    summary = "`scaled_matmul` with a scale for each block of [rows, columns] of a, and of b"
    parameters = (
        *read.operands("a", "b", "scale_a", "scale_b"),
        *(Parameter("block_a", read.integers, (1, 128)), Parameter("block_b", read.integers, (128, 128))),
        Parameter("out_dtype", read.dtype),
    )

    def infer(self, *operands: TensorType, block_a: Shape, block_b: Shape, out_dtype: DType) -> TensorType:
        a, b, scale_a, scale_b = operands
        scales = _check_scale(a, scale_a, block_a), _check_scale(b, scale_b, block_b)
        require(block_a[1] == block_b[0], "the blocks of a and b must be equally long along the inner axis", "value")
        return ScaledMatmul().infer(a, b, *scales, block=None, out_dtype=out_dtype)

    def decompose(self, *operands: Symbol, block_a: Shape, block_b: Shape, out_dtype: DType) -> Symbol:
        a, b, scale_a, scale_b = operands
        scales = _per_line(scale_a, a, block_a, -2), _per_line(scale_b, b, block_b, -1)
        return ops.scaled_matmul(a, b, *scales, block_a[1], out_dtype)

    def sample(self, draw: Sampler) -> Arguments:
        arguments, side = ScaledMatmul().sample(draw), draw.pick(2, 32, 128)
        blocks = {"block_a": (draw.pick(1, 1, side), side), "block_b": (side, side)}
        scales = {f"scale_{name}": _sample_scale(arguments[name], blocks[f"block_{name}"]) for name in "ab"}
        return {name: arguments[name] for name in ("a", "b", "out_dtype")} | scales | blocks


OPS: list[Op] = [BlockQuantize(), BlockDequantize(), BlockScaledMatmul()]
