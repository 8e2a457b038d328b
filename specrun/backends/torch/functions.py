"""Each op as torch's own function."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from specrun.backends.torch import composed, indexing, layers, products
from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.errors import Unsupported
from specrun.numerics.formats import DType
from specrun.ops.base import axis_indices
from specrun.ops.shape import pad_widths, permutation

_SAME_NAME = """abs negative sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos
atan sinh cosh tanh asinh acosh atanh erf erfc floor ceil trunc round conj real imag relu sigmoid add subtract multiply
divide pow maximum minimum atan2 hypot copysign nextafter fmod remainder logaddexp not_equal less less_equal greater
greater_equal where"""


def _reduction(function: Callable[..., Tensor], *, keeps_dtype: bool = False) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Any, keepdims: bool, **more: Any) -> Tensor:
        axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        if not axes:
            # To torch, no axes means all of them.
            x, axes, keepdims = x.unsqueeze(0), (0,), False
        # Integers would be promoted to int64.
        more = {"dtype": x.dtype} if keeps_dtype and not x.is_floating_point() else more
        return function(x, axes, keepdim=keepdims, **more)

    return reduce


def _prod(x: Tensor, axes: tuple[int, ...], keepdim: bool, **more: Any) -> Tensor:
    """torch.prod takes one axis."""
    if len(axes) == 1:
        return torch.prod(x, axes[0], keepdim, **more)
    axes = axis_indices(axes, x.ndim)
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]
    return torch.prod(x.movedim(axes, tuple(range(len(axes)))).flatten(0, len(axes) - 1), 0, **more).reshape(kept)


def _cast(x: Tensor, dtype: DType, overflow: str) -> Tensor:
    return x.to(TORCH_DTYPES[dtype])


def _to_axis_1(x: Tensor, feature_axis: int) -> Tensor:
    return x.movedim(feature_axis, 1) if x.ndim > 1 else x.unsqueeze(0)


def _from_axis_1(y: Tensor, x: Tensor, feature_axis: int) -> Tensor:
    return y.movedim(1, feature_axis) if x.ndim > 1 else y.squeeze(0)


def _batch_norm_training(x: Tensor, scale: Tensor, offset: Tensor, epsilon: float, feature_axis: int) -> Any:
    moved = _to_axis_1(x, feature_axis)
    y = torch.native_batch_norm(moved, scale, offset, None, None, True, 0.0, epsilon)[0]
    # The op's own statistics hold the inverse standard deviation, and carry no gradient.
    variance, mean = torch.var_mean(moved, (0, *range(2, moved.ndim)), correction=0)
    return _from_axis_1(y, x, feature_axis), mean, variance


def _batch_norm_grad(x: Tensor, scale: Tensor, mean: Tensor, var: Tensor, grad: Tensor, **attributes: Any) -> Any:
    axis, epsilon = attributes["feature_axis"], attributes["epsilon"]
    if mean.requires_grad or var.requires_grad:
        raise Unsupported("torch lacks the gradient by a batch norm's statistics")
    # The statistics go in as the forward op would have saved them: in float32 on a GPU, else like the scale.
    saved = torch.promote_types(scale.dtype, torch.float32) if x.is_cuda else scale.dtype
    statistics = mean.to(saved), torch.rsqrt(var.to(saved) + epsilon)
    dx, dscale, doffset = torch.ops.aten.native_batch_norm_backward(
        _to_axis_1(grad, axis), _to_axis_1(x, axis), scale, None, None, *statistics, True, epsilon, [True] * 3
    )
    return _from_axis_1(dx, x, axis), dscale.to(x.dtype), doffset.to(x.dtype)


def _batch_norm_inference(x: Tensor, *parameters: Tensor, epsilon: float, feature_axis: int) -> Tensor:
    scale, offset, mean, var = parameters
    if mean.requires_grad or var.requires_grad:
        raise Unsupported("torch lacks the gradient by a batch norm's statistics")
    y = torch.batch_norm(_to_axis_1(x, feature_axis), scale, offset, mean, var, False, 0.0, epsilon, True)
    return _from_axis_1(y, x, feature_axis)


def _norm(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def norm(x: Tensor, *parameters: Tensor | None, epsilon: float, axis: int) -> Tensor:
        shape = x.shape[axis:]
        return function(x, shape, *(p if p is None else p.expand(shape) for p in parameters), epsilon)

    return norm


def _pad(x: Tensor, value: Tensor, widths: Any) -> Tensor:
    flat = [width for pair in reversed(pad_widths(widths, x.ndim)) for width in pair]
    # F.pad takes its value as a Python float, which holds neither every int64 nor a gradient.
    return torch.where(F.pad(torch.ones_like(x, dtype=torch.bool), flat), F.pad(x, flat), value)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **products.FUNCTIONS,
    **composed.FUNCTIONS,
    **indexing.FUNCTIONS,
    **layers.FUNCTIONS,
    "sign": lambda x: torch.sgn(x) if x.is_complex() else torch.sign(x),
    "equal": torch.eq,
    "silu": F.silu,
    # Above the threshold torch returns x itself; its default of 20 suits float32 only.
    "softplus": lambda x: (
        F.softplus(x, threshold=math.ceil(-math.log(torch.finfo(torch.float64).eps)))
        if x.dtype == torch.float64
        else F.softplus(x)
    ),
    "gelu": lambda x, approximate: F.gelu(x, approximate="tanh" if approximate else "none"),
    "clip": lambda x, low, high: x if low is None and high is None else torch.clamp(x, low, high),
    "cast": _cast,
    "bitcast": lambda x, dtype: x.view(TORCH_DTYPES[dtype]),
    "sum": _reduction(torch.sum, keeps_dtype=True),
    "prod": _reduction(_prod, keeps_dtype=True),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "logsumexp": _reduction(torch.logsumexp),
    "var": _reduction(torch.var),
    "any": _reduction(torch.any),
    "all": _reduction(torch.all),
    "argmax": lambda x, axis, keepdims: torch.argmax(x, axis, keepdims),
    "argmin": lambda x, axis, keepdims: torch.argmin(x, axis, keepdims),
    "cumsum": lambda x, axis: torch.cumsum(x, axis, dtype=x.dtype),
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "log_softmax": lambda x, axis: torch.log_softmax(x, axis),
    "batch_norm_training": _batch_norm_training,
    "batch_norm_grad": _batch_norm_grad,
    "batch_norm_inference": _batch_norm_inference,
    "layer_norm": _norm(torch.layer_norm),
    "rms_norm": _norm(torch.rms_norm),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.permute(permutation(axes, x.ndim) if axes is None else axes),
    "squeeze": lambda x, axis: x.squeeze() if axis is None else x.squeeze(axis),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "pad": _pad,
}
COMPOSED = frozenset({*composed.FUNCTIONS, "pad"})
