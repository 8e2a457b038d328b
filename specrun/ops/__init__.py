"""Every op, defined once: signature, shape rule, exact value, error rule and gradient rule.

To add a family, write its module with a list named `OPS`, and name it below.
"""

from specrun.ops import (
    activation,
    allowances,
    attention,
    binary,
    conversion,
    convolution,
    normalisation,
    product,
    quantization,
    reduction,
    shape,
    softmax,
    unary,
)
from specrun.ops.base import Op

_FAMILIES = (
    *(unary, activation, binary, conversion, allowances, quantization, reduction, softmax),
    *(product, attention, convolution, normalisation, shape),
)
OPS: dict[str, Op] = {op.name: op for family in _FAMILIES for op in family.OPS}
PUBLIC_OPS = {name: op for name, op in OPS.items() if op.public}
