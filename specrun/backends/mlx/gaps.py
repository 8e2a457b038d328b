"""What MLX cannot do. A case that needs one of these is skipped; any other exception is a failure."""

from specrun.backends.base import Gap
from specrun.backends.mlx.transfer import NATIVE_DTYPES
from specrun.numerics.formats import DTYPES
from specrun.ops import OPS
from specrun.program.graph import Step

MISSING_DTYPES = frozenset(DTYPES.keys() - NATIVE_DTYPES.keys())
_INTEGERS = {name for name, dtype in DTYPES.items() if not dtype.inexact}
_PRODUCTS = {name for name, op in OPS.items() if op.product and not op.decomposes} | {"einsum"}
_CONVOLUTIONS = {name for name in _PRODUCTS if name.startswith("conv")}


def _is_grouped_volume(step: Step) -> bool:
    return step.op.startswith("conv3d") and dict(step.attributes)["groups"] > 1


def _mixes_dtypes(step: Step) -> bool:
    return len({x.dtype for x in (*step.operand_types, *step.result_types) if x}) > 1


GAPS = (
    Gap("complex128, and the formats of 8 bits or fewer but int8 and uint8", dtypes=MISSING_DTYPES),
    Gap("products of integers", _PRODUCTS, _INTEGERS),
    # It refuses some forms, and computes the others in float32.
    Gap("convolutions in float64", _CONVOLUTIONS, {"float64"}),
    Gap("grouped convolutions in three dimensions", _CONVOLUTIONS, when=_is_grouped_volume),
    Gap("products with another `out_dtype`", {"matmul"}, when=_mixes_dtypes),
    # logsumexp refuses it. The compiled log_softmax skips that check, and the worker then dies in a later case.
    Gap("logsumexp of no elements", {"logsumexp", "log_softmax"}, when=lambda step: not step.operand_types[0].size),
    Gap("saturating casts", {"cast"}, when=lambda step: dict(step.attributes)["overflow"] == "saturate"),
    Gap("a descending argsort", {"argsort"}, when=lambda step: dict(step.attributes)["descending"]),
)
