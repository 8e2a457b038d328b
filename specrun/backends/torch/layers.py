"""Pooling, padding modes, activations and losses as the functions of `torch.nn.functional`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from specrun.backends.torch import products
from specrun.errors import Unsupported
from specrun.ops import PUBLIC_OPS
from specrun.ops.pooling import Pool, per_axis
from specrun.ops.shape import pad_widths
from specrun.program.graph import Step

_SAME_NAME = """relu6 leaky_relu elu celu selu hardsigmoid hardswish mish softsign mse_loss l1_loss huber_loss
smooth_l1_loss"""
_WEIGHTED_LOSSES = "nll_loss", "cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits"
_PAD_MODES = {"reflection_pad": "reflect", "replication_pad": "replicate", "circular_pad": "circular"}


def _pool(op: Pool, x: Tensor, **attributes: Any) -> Any:
    if op.rank == 1:
        attributes.pop("divisor_override", None)
    given = {name: value for name, value in attributes.items() if value is not None}
    return getattr(F, op.name)(x, **given)


def _interpolate(x: Tensor, size: Any, scale_factor: Any, mode: str, align_corners: bool) -> Any:
    size, factor = (None if value is None else per_axis(value, x.ndim - 2, "") for value in (size, scale_factor))
    return F.interpolate(x, size, factor, mode, None if mode.startswith("nearest") else align_corners)


def _padded_axes(widths: Any, rank: int) -> int | None:
    """torch pads the last one to three axes, after one or two others."""
    leading = [any(pair) for pair in pad_widths(widths, rank)]
    return next((rank - kept for kept in (2, 1) if 1 <= rank - kept <= 3 and not any(leading[:kept])), None)


def _pad(mode: str, x: Tensor, widths: Any) -> Tensor:
    pairs = pad_widths(widths, x.ndim)[::-1][: _padded_axes(widths, x.ndim)]
    return F.pad(x, [width for pair in pairs for width in pair], mode)


def _lacks_padding(step: Step) -> bool:
    x = step.operand_types[0]
    return not x.size or not _padded_axes(dict(step.attributes)["widths"], x.rank)


def _weighted_loss(name: str, x: Tensor, target: Tensor, *weights: Tensor | None, **attributes: Any) -> Any:
    if any(weight is not None and weight.requires_grad for weight in weights):
        raise Unsupported("torch lacks the gradient by a loss's weights")
    return getattr(F, name)(x, target, **dict(zip(("weight", "pos_weight"), weights, strict=False)), **attributes)


def _kl_div(x: Tensor, target: Tensor, reduction: str, log_target: bool) -> Tensor:
    if reduction == "mean":
        # F.kl_div makes this call, after a warning that `batchmean` may have been meant.
        return torch.kl_div(x, target, 1, log_target=log_target)
    return F.kl_div(x, target, reduction=reduction, log_target=log_target)


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    return F.prelu(x, weight.reshape(-1))


def _lacks_prelu(step: Step) -> bool:
    """torch takes one weight, or one for each place along axis 1."""
    x, weight = step.operand_types
    per_channel = x.rank > 1 and weight.shape == (x.shape[1], *[1] * (x.rank - 2))
    return not (weight.size == 1 and weight.rank <= x.rank) and not per_channel


def _flash_attention(q: Tensor, k: Tensor, v: Tensor, mask: Any, bias: Any, *_: None, **attributes: Any) -> Any:
    added = mask if bias is None else bias if mask is None else bias.masked_fill(~mask, -math.inf)
    return products.FUNCTIONS["attention"](q, k, v, added, attributes["causal"], attributes["scale"])


def _lacks_attention(step: Step) -> bool:
    (q, _, _, mask, bias, *lengths), attributes = step.operand_types, dict(step.attributes)
    lacks_bias = bias and (attributes["causal"] or bias.dtype is not q.dtype or (mask and mask.shape != bias.shape))
    return bool(lacks_bias or any(lengths) or attributes["window"] or attributes["softcap"])


def _lacks_instance_norm(step: Step) -> bool:
    x = step.operand_types[0]
    return _lacks_mixed_parameters(step) or not x.size or math.prod(x.shape[2:]) < 2


def _lacks_mixed_parameters(step: Step) -> bool:
    return len({x.dtype for x in step.operand_types if x}) > 1


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(F, name) for name in _SAME_NAME.split()},
    **{name: partial(_pool, op) for name, op in PUBLIC_OPS.items() if isinstance(op, Pool)},
    **{name: partial(_pad, mode) for name, mode in _PAD_MODES.items()},
    **{name: partial(_weighted_loss, name) for name in _WEIGHTED_LOSSES},
    "kl_div": _kl_div,
    "log_sigmoid": F.logsigmoid,
    "prelu": _prelu,
    "glu": lambda x, axis: F.glu(x, axis),
    "lerp": torch.lerp,
    "interpolate": _interpolate,
    "group_norm": lambda x, scale, offset, groups, epsilon: torch.group_norm(x, groups, scale, offset, epsilon),
    "instance_norm": lambda x, scale, offset, epsilon: F.instance_norm(x, weight=scale, bias=offset, eps=epsilon),
    "cumprod": lambda x, axis: torch.cumprod(x, axis, dtype=x.dtype),
    "einsum": lambda *tensors, equation: torch.einsum(equation, *tensors),
    "flash_attention": _flash_attention,
}
LACKS_FORM: dict[str, Callable[[Step], bool]] = {
    **dict.fromkeys(_PAD_MODES, _lacks_padding),
    **dict.fromkeys(("nll_loss", "cross_entropy"), lambda step: step.operand_types[1].dtype.name != "int64"),
    "avg_pool1d": lambda step: dict(step.attributes)["divisor_override"] is not None,
    "interpolate": lambda step: None not in map(dict(step.attributes).get, ("size", "scale_factor")),
    "instance_norm": _lacks_instance_norm,
    "group_norm": _lacks_mixed_parameters,
    "einsum": lambda step: not step.result_types[0].dtype.inexact,
    "prelu": _lacks_prelu,
    "flash_attention": _lacks_attention,
}
