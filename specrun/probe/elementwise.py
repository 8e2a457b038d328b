"""Whether a multiplication and an addition are fused, and whether subnormals are flushed."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from specrun.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from specrun.probe.finding import Answer, Experiment, UndeterminedError
from specrun.probe.instrument import Instrument, Operand

_DTYPES = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
_LENGTH = 259
"""Long enough for a vectorised loop, and for its tail."""
_SIDE = 64


def experiments(run: Instrument) -> Iterator[Experiment]:
    for dtype in _DTYPES:
        yield Experiment("contraction", f"a * b + c, {dtype}", partial(_contraction, run, dtype))
    for op in ("add", "multiply", "matmul"):
        for dtype in _DTYPES:
            yield Experiment("subnormals", f"{op}, {dtype}", partial(_subnormals, run, op, dtype))


def _filled(value: float, dtype: DType) -> Operand:
    return Operand(np.full(_LENGTH, value), dtype)


def _gives(got: Array, value: float, otherwise: float) -> bool:
    """Whether all results are the one value. It is undetermined unless they are else all the other."""
    if not ((got == value).all() or (got == otherwise).all()):
        shown = ", ".join(f"{x:g}" for x in np.unique(got)[:3])
        raise UndeterminedError(f"the results are {shown}, where all {value:g} or all {otherwise:g} were expected")
    return bool(got.flat[0] == value)


def _contraction(run: Instrument, dtype: DType) -> Answer:
    """The last term of (1 + e)² is lost if the product is rounded. The scale keeps that term normal."""
    e = 2.0 ** -(dtype.format.mantissa_bits // 2 + 2)
    factor, start = _filled(16 * (1 + e), dtype), _filled(-256 * (1 + 2 * e), dtype)
    fused = _gives(run("a * b + c", a=factor, b=factor, c=start), 256 * e * e, 0.0)
    return fused, "fused: the product is not rounded" if fused else "not fused: the product is rounded first"


def _subnormals(run: Instrument, op: str, dtype: DType) -> Answer:
    normal = dtype.format.smallest_normal

    def apply(a: float, b: float) -> Array:
        if op != "matmul":
            return run(f"{op}(a, b)", a=_filled(a, dtype), b=_filled(b, dtype))
        return run("matmul(a, b)", a=Operand(np.full((_SIDE, _SIDE), a), dtype), b=Operand(b * np.eye(_SIDE), dtype))

    # First a subnormal operand with a normal result, then normal operands with a subnormal result.
    if op == "add":
        reads = _gives(apply(normal / 2, normal), 1.5 * normal, normal)
        writes = _gives(apply(1.5 * normal, -normal), normal / 2, 0.0)
    else:
        reads = _gives(apply(normal / 2, 4.0), 2 * normal, 0.0)
        writes = _gives(apply(2 * normal, 0.25), normal / 2, 0.0)
    flushed = " and ".join(side for side, kept in (("input", reads), ("output", writes)) if not kept)
    text = f"flushed on {flushed}" if flushed else "kept"
    return text, text
