"""What torch cannot do. A case that needs one of these is skipped; any other exception is a failure."""

from functools import partial

from specrun.backends.base import Gap
from specrun.backends.gpus import Gpu
from specrun.backends.torch import scaled
from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.numerics.formats import DTYPES
from specrun.ops import OPS
from specrun.ops.pooling import Pool
from specrun.program.graph import VJP, Step

_MISSING = {name for name, dtype in DTYPES.items() if dtype not in TORCH_DTYPES}
_FLOAT8 = {name for name in DTYPES if name.startswith("float8")}
_INTEGERS = {name for name, dtype in DTYPES.items() if dtype.kind == "int"}
_WIDE_UNSIGNED = {"uint16", "uint32", "uint64"}
_COMPLEX = {"complex64", "complex128"}
_CONVOLUTIONS = {name for name, op in OPS.items() if op.family == "convolution"}
_NORMS = {name for name, op in OPS.items() if op.family == "normalisation"}
_RESAMPLING = {"interpolate", *(name for name, op in OPS.items() if isinstance(op, Pool))}
_INDEXING = {"gather", "take", "embedding", "scatter", "scatter_add", "scatter_reduce", "index_put"}
_STORAGE_OPS = {"cast", "bitcast", "constant", "reshape", "transpose", "squeeze", "broadcast_to", "slice", "concat"}
_UNSIGNED_OPS_ON_CPU = {"multiply", "maximum", "minimum", "equal", "not_equal", "where", "relu"}
_FLOAT8_OPS = {*_STORAGE_OPS, "matmul", "scaled_matmul", "quantize", "dequantize", "reduce_precision"}


def _is_arithmetic(step: Step, allowed: set[str]) -> bool:
    return step.body is None and step.op not in allowed


def _steps_backward(step: Step) -> bool:
    return any(isinstance(entry, tuple) and (entry[2] or 1) < 0 for entry in dict(step.attributes)["index"])


def _sets_overflow(step: Step) -> bool:
    overflow, dtype = dict(step.attributes)["overflow"], step.result_types[0].dtype
    return overflow == "saturate" or (overflow == "nonfinite" and not dtype.format.has_infinity)


def _changes_dtype(step: Step) -> bool:
    return len({x.dtype for x in (*step.operand_types[:2], *step.result_types)}) > 1


def _is_plain_batch(step: Step) -> bool:
    a, b = step.operand_types[:2]
    return bool(a.rank == b.rank and a.rank in (2, 3) and a.shape[:-2] == b.shape[:-2])


def _lacks_initial(step: Step) -> bool:
    initial = step.operand_types[2]
    fits = initial is None or (initial.dtype is step.result_types[0].dtype and step.operand_types[0].dtype.bits > 8)
    return initial is not None and not (fits and _is_plain_batch(step))


def _lacks_mixed_product(step: Step, on_gpu: bool) -> bool:
    a, b, out = (x.dtype.name for x in (*step.operand_types[:2], *step.result_types))
    if dict(step.attributes)["out_dtype"] is None or not _changes_dtype(step) or a in _FLOAT8:
        return False
    if (a, b, out) == ("int8", "int8", "int32"):
        return on_gpu or step.operand_types[0].rank != 2 or not _is_plain_batch(step)
    return not (on_gpu and a == b and a in ("float16", "bfloat16") and out == "float32" and _is_plain_batch(step))


def _lacks_narrow_product(step: Step, gpu: Gpu | None) -> bool:
    is_narrow = any(x.dtype.name in _FLOAT8 for x in (*step.operand_types[:2], *step.result_types))
    return (is_narrow or step.op == "scaled_matmul") and scaled.lacks_product(step, gpu)


def _mixes_parameters(step: Step, on_gpu: bool) -> bool:
    x, *others = (operand.dtype.name for operand in step.operand_types if operand)
    parameters = set(others[:3] if step.op == "batch_norm_grad" else others)
    if parameters <= {x}:
        return False
    return parameters != {"float32"} or step.op == "rms_norm" or (on_gpu and step.op == "layer_norm")


def _floors_a_varying_quotient(step: Step) -> bool:
    return step.body is not None and any(
        inner.op == "floor_divide" and inner.result_types[0].dtype.inexact and not inner.derived
        for inner in step.body.all_steps()
    )


def _holds(op: str, step: Step) -> bool:
    return step.body is not None and op in step.body.op_names


def _has_narrow_index(step: Step) -> bool:
    return step.operand_types[1].dtype.name not in ("int32", "int64")


def _has_empty_samples(step: Step) -> bool:
    return not all(step.operand_types[0].shape[1:])


def _has_empty_filter(step: Step) -> bool:
    if step.op.endswith("backprop_filter"):
        return not all(x.size for x in step.result_types)
    return not step.operand_types[0 if step.op.endswith("backprop_input") else 1].size


def gaps_on(gpu: Gpu | None) -> list[Gap]:
    """On this card, or on the CPU."""
    on_gpu = gpu is not None
    unsigned_ops = _STORAGE_OPS if on_gpu else _STORAGE_OPS | _UNSIGNED_OPS_ON_CPU
    gaps = [
        Gap(
            "dtypes below 8 bits, and some float8 formats",
            dtypes=_MISSING,
            when=lambda step: step.op != "scaled_matmul",
        ),
        Gap("arithmetic in float8", dtypes=_FLOAT8, when=lambda step: _is_arithmetic(step, _FLOAT8_OPS)),
        Gap(
            "most arithmetic in uint16, uint32 and uint64",
            (),
            _WIDE_UNSIGNED,
            lambda step: _is_arithmetic(step, unsigned_ops),
        ),
        Gap("slices with a negative step", {"slice"}, when=_steps_backward),
        Gap("a choice of what a cast does on overflow", {"cast"}, when=_sets_overflow),
        Gap("quantization in 32 or 64 bit integers", {"quantize", "dequantize"}, {"int32", "int64"}),
        Gap("pooling and interpolation with an empty axis other than the batch", _RESAMPLING, when=_has_empty_samples),
        Gap("convolutions without channels or filters", _CONVOLUTIONS, when=_has_empty_filter),
        Gap("`initial` but for matrices, or equal batches, of one dtype", {"matmul"}, when=_lacks_initial),
        Gap("most products with another `out_dtype`", {"matmul"}, when=lambda step: _lacks_mixed_product(step, on_gpu)),
        Gap(
            "float8 and float4 products of these dtypes, sizes and scales on this device",
            {"matmul", "scaled_matmul"},
            when=lambda step: _lacks_narrow_product(step, gpu),
        ),
        Gap("the gradient of floor_divide", {VJP}, when=_floors_a_varying_quotient),
        Gap("indices of fewer than 32 bits", _INDEXING, when=_has_narrow_index),
        Gap("the gradient of slice_scatter for complex numbers", {VJP}, _COMPLEX, partial(_holds, "slice_scatter")),
        Gap("the gradient of a scaled product", {VJP}, when=partial(_holds, "scaled_matmul")),
        Gap("integer convolutions", _CONVOLUTIONS, _INTEGERS),
        Gap("complex convolution gradients as ops", {name for name in _CONVOLUTIONS if "backprop" in name}, _COMPLEX),
        Gap("most norms with parameters of another dtype", _NORMS, when=lambda step: _mixes_parameters(step, on_gpu)),
    ]
    if on_gpu:
        return [*gaps, Gap("integer matrix products on a GPU", {"matmul"}, _INTEGERS)]
    return [*gaps, Gap("avg_pool3d in 16 bits on the CPU", {"avg_pool3d"}, {"float16", "bfloat16"})]
