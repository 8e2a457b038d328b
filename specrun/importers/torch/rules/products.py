"""Matrix products and convolutions."""

from typing import Any

from specrun.errors import Unsupported
from specrun.importers.torch.call import Call, rule
from specrun.importers.torch.rules.elementwise import scaled
from specrun.importers.torch.writing import Value, reshaped
from specrun.numerics.formats import DType, Shape
from specrun.ops.symbol import Symbol, conjugate, ops


@rule("mm", "bmm", "mv", "dot", "_int_mm")
def matmul(call: Call, a: Symbol, b: Symbol, out_dtype: DType | None = None, initial: Symbol | None = None) -> Symbol:
    is_mixed = not a.dtype is b.dtype is call.dtype
    return ops.matmul(a, b, initial=initial, out_dtype=call.dtype if is_mixed else None)


@rule("vdot")
def vdot(call: Call, a: Symbol, b: Symbol) -> Symbol:
    return ops.matmul(conjugate(a), b)


@rule("addmm", "baddbmm", "addmv")
def matmul_and_add(
    call: Call, bias: Symbol, a: Symbol, b: Symbol, out_dtype: DType | None = None, beta: Value = 1, alpha: Value = 1
) -> Symbol:
    if beta == 0:
        return scaled(call, matmul(call, a, b), alpha)
    bias = scaled(call, call.operand(bias), beta)
    # A 16-bit kernel may round the product before it adds the bias. A wider one may start its sum from the bias.
    if alpha == 1 and call.dtype.bits > 16:
        return matmul(call, a, b, initial=bias)
    return scaled(call, matmul(call, a, b), alpha) + bias


@rule("_scaled_mm")
def scaled_matmul(
    call: Call, a: Symbol, b: Symbol, scale_a: Symbol, scale_b: Symbol, bias: Any = None, *_: Any, **__: Any
) -> Symbol:
    scales = [reshaped(x, ()) if x.type.size == 1 else x for x in (scale_a, scale_b)]
    if scales[0].shape not in ((), (a.shape[0], 1)) or scales[1].shape not in ((), (1, b.shape[1])):
        raise Unsupported("only scales for each tensor, or for each row and column, can be imported")
    if call.dtype.bits < 16:
        raise Unsupported("its result must have 16 bits or more")
    product = ops.scaled_matmul(a, b, *scales, out_dtype=call.dtype)
    return product if bias is None else product + call.operand(bias)


def _convolve(
    x: Symbol, w: Symbol, shape: Shape, stride: Shape, padding: Shape, dilation: Shape, is_transposed: bool, *rest: Any
) -> Any:
    """The convolution without its bias. `shape` is that of the result."""
    rank = len(x.shape) - 2
    output_padding, groups = rest

    def each(sizes: Shape) -> Shape:
        return sizes * rank if len(sizes) == 1 else sizes

    space = "DHW"[-rank:]
    settings = {"strides": each(stride), "padding": tuple((size, size) for size in each(padding)), "groups": groups}
    settings |= {"dilations": each(dilation), "data_format": f"NC{space}", "filter_format": f"OI{space}"}
    if not is_transposed:
        return x.emit(f"conv{rank}d", x, w, **settings)
    # An output padding of a whole stride makes room for a window more than x has values for.
    if any(extra := [size // step for size, step in zip(each(output_padding), each(stride))]):
        x = ops.pad(x, ((0, 0), (0, 0), *((0, size) for size in extra)))
    return x.emit(f"conv{rank}d_backprop_input", w, x, shape, **settings)


@rule("convolution", "_convolution")
def convolution(call: Call, x: Symbol, w: Symbol, bias: Symbol | None, *settings: Any) -> Symbol:
    y: Symbol = _convolve(x, w, call.shape, *settings[:6])
    return y if bias is None else y + reshaped(call.operand(bias), bias.shape + (1,) * (len(x.shape) - 2))


@rule("convolution_backward")
def convolution_backward(call: Call, grad: Symbol, x: Symbol, w: Symbol, bias_sizes: Any, *settings: Any) -> Any:
    (by_x,) = call.writer.gradients(lambda x, w: _convolve(x, w, grad.shape, *settings[:6]), [x], grad, w)
    (by_w,) = call.writer.gradients(lambda w, x: _convolve(x, w, grad.shape, *settings[:6]), [w], grad, x)
    return by_x, by_w, ops.sum(grad, (0, *range(2, len(x.shape))))
