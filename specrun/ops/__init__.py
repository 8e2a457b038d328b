"""Every op, defined once: signature, shape rule, exact value, error rule and gradient rule.

To add a family, write its module with a list named `OPS`, and name it below.
"""

from types import ModuleType

from specrun.errors import UsageError
from specrun.ops import (
    activation,
    allowances,
    attention,
    binary,
    block_scales,
    conversion,
    convolution,
    einsum,
    flash_attention,
    formulas,
    gathering,
    interpolation,
    layers,
    logic,
    losses,
    normalisation,
    ordering,
    packing,
    pooling,
    product,
    quantization,
    rearranging,
    reduction,
    scattering,
    shape,
    softmax,
    unary,
    updates,
)
from specrun.ops.base import Op
from specrun.registry import Registry

_FAMILIES = (
    *(unary, activation, binary, formulas, logic, conversion, allowances, quantization, packing, reduction, softmax),
    *(ordering, product, attention, flash_attention, einsum, convolution, pooling, interpolation, normalisation),
    *(block_scales, layers, losses, shape, rearranging, gathering, scattering, updates),
)


def _ops_of(extension: ModuleType) -> dict[str, Op]:
    ops = list(getattr(extension, "OPS", ()))
    for op in ops:
        if not isinstance(op, Op) or not all(hasattr(op, field) for field in ("name", "summary", "parameters")):
            wanted = "an instance of Op that has a name, a summary and parameters"
            raise UsageError(f"in the OPS of {extension.__name__}, {op!r} is not {wanted}")
    return {op.name: op for op in ops}


OPS: Registry[Op] = Registry(((op.name, op) for family in _FAMILIES for op in family.OPS), _ops_of)
PUBLIC_OPS: Registry[Op] = Registry(
    ((name, op) for name, op in OPS.items() if op.public),
    lambda extension: {name: OPS.complete()[name] for name, op in _ops_of(extension).items() if op.public},
)
