"""What JAX cannot do. A case that needs one of these is skipped; any other exception is a failure."""

from specrun.backends.base import Gap
from specrun.numerics.formats import DTYPES
from specrun.program.graph import VJP, Step

MISSING_DTYPES = frozenset(name for name in DTYPES if name.startswith("float6_"))
_NARROW_FLOATS = {name for name in DTYPES if name.startswith(("float8_", "float4_"))}


def _calls_erfc(step: Step) -> bool:
    return not dict(step.attributes).get("approximate")


def _sets_overflow(step: Step) -> bool:
    """XLA saturates from floats to integers. Between floats it overflows to infinity or NaN, where there is one."""
    source, target = step.operand_types[0].dtype, step.result_types[0].dtype
    saturates = not target.format.has_nan if target.inexact else source.inexact
    return dict(step.attributes)["overflow"] == "saturate" and not saturates


def _has_own_value_width(step: Step) -> bool:
    return bool(step.operand_types[1].shape[-1:] != step.operand_types[2].shape[-1:])


def _scatters_a_product(step: Step) -> bool:
    inner = step.body.all_steps() if step.body else ()
    return any(x.op == "scatter_reduce" and dict(x.attributes)["reduce"] == "prod" for x in inner)


_GAPS = (
    Gap("the gradient of a scattered product", {VJP}, when=_scatters_a_product),
    Gap("the float6 formats", dtypes=MISSING_DTYPES),
    Gap("products of 4-bit operands", {"matmul"}, {name for name, dtype in DTYPES.items() if dtype.bits == 4}),
    Gap("erfc and the erf form of gelu in float8 and float4", {"erfc", "gelu"}, _NARROW_FLOATS, _calls_erfc),
    Gap("most saturating casts", {"cast"}, when=_sets_overflow),
    Gap("quantization in 32 or 64 bit integers", {"quantize", "dequantize"}, {"int32", "int64", "uint32", "uint64"}),
    Gap("attention whose values have another width than its keys", {"attention"}, when=_has_own_value_width),
)


def gaps_on(*, on_gpu: bool) -> tuple[Gap, ...]:
    return _GAPS if on_gpu else (*_GAPS, Gap("attention in float16 on the CPU", {"attention"}, {"float16"}))
