"""Pooling, resizing, padding modes, activations and losses as ONNX nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from specrun.backends.onnx.graph import Graph, Value
from specrun.ops import PUBLIC_OPS
from specrun.ops.interpolation import Interpolate
from specrun.ops.pooling import FixedPool
from specrun.ops.shape import pad_widths
from specrun.program.graph import Step

_PAD_MODES = {"reflection_pad": "reflect", "replication_pad": "edge", "circular_pad": "wrap"}
_POOLS = {name: op for name, op in PUBLIC_OPS.items() if isinstance(op, FixedPool)}
_NEAREST = {"nearest": ("asymmetric", "floor"), "nearest-exact": ("half_pixel", "round_prefer_ceil")}


def _pool(op: FixedPool, g: Graph, x: Value, **attributes: Any) -> Value:
    _, kernel, stride, padding, dilation = zip(*op.windows(x.shape[-op.rank :], **attributes), strict=True)
    settings = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2, "ceil_mode": attributes["ceil_mode"]}
    if op.statistic == "max":
        return g("MaxPool", x, dilations=dilation, **settings)
    return g("AveragePool", x, count_include_pad=attributes["count_include_pad"], **settings)


def _lacks_pool(step: Step) -> bool:
    is_unbatched = step.operand_types[0].rank == _POOLS[step.op].rank + 1
    return is_unbatched or dict(step.attributes).get("divisor_override") is not None


def _resize(g: Graph, x: Value, **attributes: Any) -> Value:
    mode, counts = attributes["mode"], [grid.outputs for grid in Interpolate.grids(x.shape, **attributes)]
    coordinates, rounding = _NEAREST.get(mode, ("align_corners" if attributes["align_corners"] else "half_pixel", None))
    settings: dict[str, Any] = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    kind = "nearest" if rounding else "cubic" if mode == "bicubic" else "linear"
    return g("Resize", x, None, None, g.integers([*x.shape[:2], *counts]), mode=kind, **settings)


def _pad(mode: str, g: Graph, x: Value, widths: Any) -> Value:
    pairs = pad_widths(widths, len(x.shape))
    return g("Pad", x, g.integers([pair[side] for side in (0, 1) for pair in pairs]), mode=mode)


def _norm(op: str, g: Graph, x: Value, scale: Any, offset: Any, epsilon: float, groups: int | None = None) -> Value:
    scale, offset = scale or g.full(x.shape[1:2], 1, x.dtype), offset or g.full(x.shape[1:2], 0, x.dtype)
    return g(op, x, scale, offset, epsilon=epsilon, num_groups=groups)


def _loss(op: str, g: Graph, *operands: Value | None, reduction: str, ignore_index: int, **_: float) -> Value:
    return g(op, *operands, reduction=reduction, ignore_index=ignore_index)


def _is_float64(step: Step) -> bool:
    """The constants in the definitions of these nodes are float32, as all float attributes are."""
    return bool(step.operand_types[0].dtype.name == "float64")


def _lacks_norm(step: Step) -> bool:
    return _is_float64(step) or step.operand_types[0].rank < 3 or len({x.dtype for x in step.operand_types if x}) > 1


def _has_wide_attribute(step: Step) -> bool:
    is_rounded = (isinstance(value, float) and float(np.float32(value)) != value for _, value in step.attributes)
    return _is_float64(step) and any(is_rounded)


def _lacks_layer_norm(step: Step) -> bool:
    return _has_wide_attribute(step) or len({x.dtype for x in step.operand_types if x}) > 1


def _lacks_einsum(step: Step) -> bool:
    """In ONNX, every ellipsis stands for the same number of axes."""
    terms = dict(step.attributes)["equation"].replace(" ", "").partition("->")[0].split(",")
    return len({x.rank - len(term) for x, term in zip(step.operand_types, terms) if "..." in term}) > 1


def _lacks_loss(step: Step) -> bool:
    return step.operand_types[0].rank < 2 or bool(dict(step.attributes).get("label_smoothing"))


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "leaky_relu": lambda g, x, negative_slope: g("LeakyRelu", x, alpha=negative_slope),
    "elu": lambda g, x, alpha: g("Elu", x, alpha=alpha),
    "celu": lambda g, x, alpha: g("Celu", x, alpha=alpha),
    "selu": lambda g, x: g("Selu", x),
    "hardsigmoid": lambda g, x: g("HardSigmoid", x, alpha=1 / 6),
    "hardswish": lambda g, x: g("HardSwish", x),
    "mish": lambda g, x: g("Mish", x),
    "softsign": lambda g, x: g("Softsign", x),
}
NODES: dict[str, Callable[..., Any]] = {
    **_ACTIVATIONS,
    **{name: partial(_pool, op) for name, op in _POOLS.items()},
    **{name: partial(_pad, mode) for name, mode in _PAD_MODES.items()},
    "prelu": lambda g, x, weight: g("PRelu", x, weight),
    "interpolate": _resize,
    "group_norm": partial(_norm, "GroupNormalization"),
    "instance_norm": partial(_norm, "InstanceNormalization"),
    "nll_loss": partial(_loss, "NegativeLogLikelihoodLoss"),
    "cross_entropy": partial(_loss, "SoftmaxCrossEntropyLoss"),
    "einsum": lambda g, *tensors, equation: g("Einsum", *tensors, equation=equation),
}
LACKS_FORM: dict[str, Callable[[Step], bool]] = {
    **dict.fromkeys(_ACTIVATIONS, _is_float64),
    **dict.fromkeys(_POOLS, _lacks_pool),
    **dict.fromkeys(("group_norm", "instance_norm"), _lacks_norm),
    **dict.fromkeys(("nll_loss", "cross_entropy"), _lacks_loss),
    **dict.fromkeys(("layer_norm", "rms_norm"), _lacks_layer_norm),
    **dict.fromkeys(("attention", "batch_norm_training", "batch_norm_inference"), _has_wide_attribute),
    "einsum": _lacks_einsum,
    "prelu": lambda step: step.operand_types[0].shape != step.result_types[0].shape,
    # Resize holds its scales in float32, and does not leave an axis alone whose size they do not change.
    "interpolate": lambda step: dict(step.attributes)["scale_factor"] is not None or _is_float64(step),
}
