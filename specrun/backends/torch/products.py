"""Matrix products, attention and convolutions as torch's own functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import grad as gradients

from specrun.backends.torch.scaled import float8_product, scaled_matmul
from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.errors import RejectedError, Unsupported
from specrun.numerics.formats import DType
from specrun.ops import OPS
from specrun.ops.convolution import Convolution
from specrun.ops.product import oriented
from specrun.ops.windows import format_axes


def _matmul(a: Tensor, b: Tensor, initial: Tensor | None, out_dtype: DType | None, **forms: bool) -> Any:
    a, b = oriented(forms, "a", a), oriented(forms, "b", b)
    dtype = a.dtype if out_dtype is None else TORCH_DTYPES[out_dtype]
    if a.is_floating_point() and a.itemsize == 1:
        one = torch.ones((), device=a.device)
        return float8_product(a, b, one, one, dtype)
    if dtype != a.dtype and not a.is_floating_point():
        return torch._int_mm(a, b)
    more = {} if dtype == a.dtype else {"out_dtype": dtype}
    functions: Any = (torch.mm, torch.addmm) if a.ndim == 2 else (torch.bmm, torch.baddbmm)
    if initial is not None:
        return functions[1](initial, a, b, **more)
    return functions[0](a, b, **more) if more else torch.matmul(a, b)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool | str, scale: float | None) -> Any:
    queries, keys = q.shape[-2], k.shape[-2]
    if causal and (mask is not None or (causal == "bottom_right" and queries != keys)):
        # is_causal means top left, and cannot be combined with a mask.
        allowed = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
        allowed = allowed.tril(keys - queries if causal == "bottom_right" else 0)
        mask, causal = allowed if mask is None else mask & allowed, False
    mask = mask if mask is None or mask.ndim > 1 else mask.expand(queries, keys)
    grouped = q.shape[1] != k.shape[1]
    with _chosen_kernel_needed():
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=bool(causal), scale=scale, enable_gqa=grouped)


@contextmanager
def _chosen_kernel_needed() -> Iterator[None]:
    """With the option `attention`, torch has no other kernel to turn to for operands that the chosen one refuses."""
    try:
        yield
    except RuntimeError as error:
        if torch._C._get_math_sdp_enabled() or not str(error).startswith(("No available kernel", "No viable backend")):
            raise
        raise Unsupported("torch's chosen attention kernel does not take these operands on this device") from None


def _convolution(op: Convolution, first: Tensor, second: Tensor, **attributes: Any) -> Any:
    try:
        shape = op.geometry(tuple(first.shape), tuple(second.shape), attributes)
    except RejectedError:
        if op.direction != "forward" or attributes["padding"] != "VALID":
            raise
        # The call is invalid, and it is for torch to say so.
        data, filters = _torch_orders(*format_axes(op.rank, attributes))
        settings: Any = attributes["strides"], 0, attributes["dilations"], attributes["groups"]
        return getattr(F, f"conv{op.rank}d")(first.permute(data), second.permute(filters), None, *settings)
    data, filters = _torch_orders(shape.data_axes, shape.filter_axes)
    even = all(low == high for low, high in shape.padding)
    padding = [low if even else 0 for low, _ in shape.padding]
    settings = shape.strides, padding, shape.dilations, shape.groups

    def padded(x: Tensor) -> Tensor:
        return x if even else F.pad(x, [width for pair in reversed(shape.padding) for width in pair])

    if op.direction == "forward":
        y = getattr(F, f"conv{op.rank}d")(padded(first.permute(data)), second.permute(filters), None, *settings)
        return y.permute(_inverse(data))
    if op.direction == "backprop_filter":
        size = shape.out_channels, shape.in_channels // shape.groups, *shape.kernel
        by_filter = getattr(gradients, f"conv{op.rank}d_weight")
        return by_filter(padded(first.permute(data)), size, second.permute(data), *settings).permute(_inverse(filters))
    cut = [(0, 0) if even else pads for pads in shape.padding]
    size = shape.batch, shape.in_channels, *(n + sum(pads) for n, pads in zip(shape.size, cut))
    dx = getattr(gradients, f"conv{op.rank}d_input")(size, first.permute(filters), second.permute(data), *settings)
    return dx[:, :, *(slice(low, low + n) for n, (low, _) in zip(shape.size, cut))].permute(_inverse(data))


def _torch_orders(data_axes: tuple[int, ...], filter_axes: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The permutations to NCHW and OIHW."""
    batch, *space, channel = data_axes
    *taps, inner, outer = filter_axes
    return [batch, channel, *space], [outer, inner, *taps]


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "scaled_matmul": scaled_matmul,
    "attention": _attention,
    **{name: partial(_convolution, op) for name, op in OPS.items() if isinstance(op, Convolution)},
}
