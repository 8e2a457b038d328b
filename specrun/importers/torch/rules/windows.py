"""Pooling and interpolation."""

import re
from typing import Any

from specrun.importers.torch.call import Call, rule
from specrun.numerics.formats import Shape
from specrun.ops.symbol import Symbol, ops

_AVERAGE_POOLS = ("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
_MAX_POOLS = ("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d")
_MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **{"upsample_linear1d": "linear", "upsample_bilinear2d": "bilinear", "upsample_trilinear3d": "trilinear"},
    "upsample_bicubic2d": "bicubic",
}


def _backward_names(*names: str) -> list[str]:
    return [f"{name}_backward" for name in names]


def _forward_name(call: Call) -> str:
    name: str = call.op.overloadpacket.__name__
    return name.removesuffix("_backward")


def _pool_name(call: Call) -> str:
    return _forward_name(call).removeprefix("_").removesuffix("_with_indices")


def _rank(call: Call) -> int:
    return int(re.findall(r"(\d)d", call.op.name())[0])


def _window(settings: tuple[Any, ...]) -> list[Any]:
    """torch writes no stride as an empty list, and one size for all axes as a list of one."""
    return [(size[0] if len(size) == 1 else size or None) if isinstance(size, tuple) else size for size in settings]


@rule(*_AVERAGE_POOLS)
def pool(call: Call, x: Symbol, *settings: Any) -> Any:
    return x.emit(_pool_name(call), x, *_window(settings))


@rule(*_backward_names(*_AVERAGE_POOLS))
def pool_backward(call: Call, grad: Symbol, x: Symbol, *settings: Any) -> list[Symbol]:
    settings = settings or (grad.shape[-_rank(call) :],)
    return call.writer.gradients(lambda x: pool(call, x, *settings), [x], grad)


@rule(*_MAX_POOLS)
def max_pool(call: Call, x: Symbol, *settings: Any) -> list[Symbol]:
    return [x.emit(name, x, *_window(settings)) for name in (_pool_name(call), f"{_pool_name(call)}_indices")]


@rule(*_backward_names(*_MAX_POOLS))
def max_pool_backward(call: Call, grad: Symbol, x: Symbol, *settings_and_indices: Any) -> list[Symbol]:
    return pool_backward(call, grad, x, *settings_and_indices[:-1])


@rule(*_MODES)
def interpolate(call: Call, x: Symbol, size: Shape, *settings: Any) -> Symbol:
    mode = _MODES[_forward_name(call)]
    align_corners, *scales = (False, *settings) if mode.startswith("nearest") else settings
    has_scales = len(scales) == len(size) and all(scales)
    return ops.interpolate(x, size, tuple(scales) if has_scales else None, mode, align_corners)


@rule(*_backward_names(*_MODES))
def interpolate_backward(call: Call, grad: Symbol, size: Shape, input_size: Shape, *settings: Any) -> list[Symbol]:
    primal = call.writer.filled(0, call.type)
    return call.writer.gradients(lambda x: interpolate(call, x, size, *settings), [primal], grad)
