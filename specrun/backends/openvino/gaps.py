"""What OpenVINO does not do, by its own documentation or its own refusal."""

from specrun.backends.base import Call, Gap
from specrun.numerics.formats import BOOL, DTYPES, INT64
from specrun.program.graph import Step

WIDE_INTEGERS = "int64 inputs beyond 32 bits, since its CPU plugin computes int64 in int32"
_FLOAT8 = {"float8_e4m3fn", "float8_e5m2"}
_BATCH_NORMS = {"batch_norm_training", "batch_norm_inference"}


def has_wide_integers(call: Call) -> bool:
    """A model's own constants do not count: the end of a slice is often the largest int64."""
    low, high = DTYPES["int32"].limits
    given = (x for x in call.inputs if not (x.constant and call.program.model))
    return any(((x.values < low) | (x.values > high)).any() for x in given if x.type.dtype is INT64)


def _has_partial_block(step: Step) -> bool:
    attributes = dict(step.attributes)
    axis = attributes.get("axis", -1)
    return bool(attributes["block"] and axis is not None and step.operand_types[0].shape[axis] % attributes["block"])


def _has_smaller_index(step: Step) -> bool:
    (x, index), axis = step.operand_types, dict(step.attributes)["axis"]
    return x.rank == index.rank and any(x.shape[i] != index.shape[i] for i in range(x.rank) if i != axis % x.rank)


def _mixes_dtypes(step: Step) -> bool:
    return len({x.dtype for x in step.operand_types}) > 1


NO_BFLOAT16 = Gap("arithmetic in bfloat16 on this processor", (), {"bfloat16"}, lambda step: step.op != "cast")
"""OpenVINO supports it only where it lists the capability BF16. Elsewhere its fallback rounds every result wrongly."""
GAPS = (
    Gap(
        "a last block of scales that is not full", {"quantize", "dequantize", "scaled_matmul"}, when=_has_partial_block
    ),
    Gap("a gather whose index is smaller than its data on another axis", {"gather"}, when=_has_smaller_index),
    Gap("tests for NaN and infinity in float8", {"isnan", "isinf", "isfinite"}, _FLOAT8),
    Gap("casts from float8 to bool", {"cast"}, _FLOAT8, lambda step: step.result_types[0].dtype is BOOL),
    Gap("batch norms with parameters of another dtype", _BATCH_NORMS, when=_mixes_dtypes),
)
