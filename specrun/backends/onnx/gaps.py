"""What ONNX cannot say. Which dtypes an op takes is for the standard's schemas and the provider's kernels to tell."""

from specrun.backends.base import Gap
from specrun.numerics.formats import DTYPES
from specrun.ops import PUBLIC_OPS
from specrun.program.graph import Step

_FILTER_GRADIENTS = {name for name in PUBLIC_OPS if name.endswith("_backprop_filter")}
ONNX_DTYPES = frozenset(
    {name for name in DTYPES if not name.startswith(("complex", "float6_"))}
    - {"float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"}
)
"""Those that ONNX has arithmetic or casts for."""


def _dtypes(step: Step) -> list[str]:
    return [x.dtype.name for x in (*step.operand_types, *step.result_types) if x]


def _lacks_cast(step: Step) -> bool:
    target = step.result_types[0].dtype
    saturates = target.kind == "float" and target.bits <= 8
    return target.name == "float8_e8m0fnu" or (dict(step.attributes)["overflow"] == "saturate" and not saturates)


def _lacks_initial(step: Step) -> bool:
    a, b, initial = step.operand_types
    return initial is not None and ((a.rank, b.rank) != (2, 2) or len(set(_dtypes(step))) > 1)


def _lacks_mixed_product(step: Step) -> bool:
    *operands, result = _dtypes(step)
    is_quantized = set(operands) <= {"int8", "uint8"} and result == "int32"
    # A cast of the operands to the result's dtype must be exact.
    is_widened = result in ("float32", "float64") and all(_holds(result, name) for name in operands)
    is_mixed = dict(step.attributes)["out_dtype"] is not None and set(operands) != {result}
    return is_mixed and not is_quantized and not is_widened


def _holds(wide: str, narrow: str) -> bool:
    return DTYPES[narrow].inexact and DTYPES[narrow].bits <= DTYPES[wide].bits


def _has_foreign_zero_point(step: Step) -> bool:
    quantized = step.result_types[0] if step.op == "quantize" else step.operand_types[0]
    return step.operand_types[2].dtype is not quantized.dtype


GAPS = (
    Gap("saturating casts but to float8 and float4, and casts to float8_e8m0fnu", {"cast"}, when=_lacks_cast),
    Gap("`initial` but for matrices of one dtype", {"matmul"}, when=_lacks_initial),
    Gap(
        "products with another `out_dtype`, but to wider floats, or from 8-bit integers to int32",
        {"matmul"},
        when=_lacks_mixed_product,
    ),
    Gap(
        "a zero point of another dtype than the quantized one", {"quantize", "dequantize"}, when=_has_foreign_zero_point
    ),
    Gap(
        "scatters that add or multiply in 16 bits",
        {"scatter_add", "index_add", "scatter_prod"},
        {"float16", "bfloat16"},
    ),
    Gap("the mean of no elements", {"mean"}, when=lambda step: step.result_types[0].size > step.operand_types[0].size),
    Gap("grouped filter gradients", _FILTER_GRADIENTS, when=lambda step: dict(step.attributes)["groups"] > 1),
)
