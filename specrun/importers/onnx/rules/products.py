"""Matrix products."""

from specrun.importers.onnx.call import Call, rule
from specrun.numerics.formats import FLOAT64
from specrun.ops.symbol import Symbol, as_dtype, ops


@rule("MatMul")
def matmul(call: Call, a: Symbol, b: Symbol) -> Symbol:
    return ops.matmul(a, b)


def linear(a: Symbol, b: Symbol, bias: Symbol | None, **flags: bool) -> Symbol:
    """A 16-bit kernel may round the product before it adds the bias. A wider one may start its sum from the bias."""
    if bias is None or a.dtype.bits > 16:
        return ops.matmul(a, b, initial=bias, **flags)
    return ops.matmul(a, b, **flags) + bias


def scaled(x: Symbol, factor: float) -> Symbol:
    return x if factor == 1 else x * factor


@rule("Gemm")
def gemm(call: Call, a: Symbol, b: Symbol, c: Symbol | None = None) -> Symbol:
    flags = {"transpose_a": bool(call["transA"]), "transpose_b": bool(call["transB"])}
    alpha, beta, dtype = call["alpha"], call["beta"], a.dtype
    if not dtype.inexact and not (alpha.is_integer() and beta.is_integer()):
        a, b, c = as_dtype(a, FLOAT64), as_dtype(b, FLOAT64), c and as_dtype(c, FLOAT64)
    bias = None if c is None or beta == 0 else scaled(c, beta)
    if alpha == 1:
        return as_dtype(linear(a, b, bias, **flags), dtype)
    product = ops.matmul(a, b, **flags) * alpha
    return as_dtype(product if bias is None else product + bias, dtype)


@rule("Einsum")
def einsum(call: Call, *operands: Symbol) -> Symbol:
    return ops.einsum(call["equation"].replace(" ", ""), operands)
