"""The functions that ONNX has no node for, in the forms that exporters write.

Only forms that are accurate for all inputs are here. `Log(1 + x)` for `log1p` is not, and would blame the runtime.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from specrun.backends.onnx.graph import Graph, Value
from specrun.numerics.formats import BOOL, FLOAT32
from specrun.program.graph import Step


def _is_negative(g: Graph, x: Value) -> Value:
    return g("Less", x, g.full((), 0, x.dtype), dtype=BOOL)


def _logarithm(base: int, g: Graph, x: Value) -> Value:
    wide = g.cast(x, FLOAT32) if x.dtype.bits == 16 else x
    y = g("Div", g("Log", wide), g.full((), math.log(base), wide.dtype))
    return y if wide is x else g.cast(y, x.dtype)


def _trunc(g: Graph, x: Value) -> Value:
    return g("Where", _is_negative(g, x), g("Ceil", x), g("Floor", x), dtype=x.dtype) if x.dtype.inexact else x


def remainder(g: Graph, x: Value, y: Value) -> Value:
    """For floats Mod has only the sign of the dividend, so the divisor is added where the signs differ."""
    if not x.dtype.inexact:
        return g("Mod", x, y)
    rest = g("Mod", x, y, fmod=1)
    is_zero = g("Equal", rest, g.full((), 0, x.dtype), dtype=BOOL)
    differs = g("And", g("Xor", _is_negative(g, rest), _is_negative(g, y)), g("Not", is_zero))
    return g("Where", differs, g("Add", rest, y), rest, dtype=x.dtype)


def widens_product(step: Step) -> bool:
    """Whether a `matmul` has a float result of another dtype than its operands, which are then cast to that."""
    (a, b, _), (result,) = step.operand_types, step.result_types
    return bool(result.dtype.inexact and {a.dtype, b.dtype} != {result.dtype})


COMPOSED: dict[str, Callable[..., Any]] = {
    "exp2": lambda g, x: g("Pow", g.full((), 2, x.dtype), x),
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
    "trunc": _trunc,
}
COMPOSED_FORMS: dict[str, Callable[[Step], bool]] = {
    "remainder": lambda step: step.result_types[0].dtype.inexact,
    "matmul": widens_product,
}
"""By op, the steps that are put together from several nodes, though others of that op are not."""
