"""Indexing, ordering and logic as torch's own functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.numerics.formats import DType
from specrun.ops.base import axis_indices, broadcasts_to
from specrun.ops.gathering import arange_of

_SAME_NAME = """logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
bitwise_left_shift bitwise_right_shift floor_divide isnan isinf isfinite signbit masked_fill tril triu"""


def arange(dtype: DType, device: torch.device = torch.device("cpu"), **limits: Any) -> Tensor:  # noqa: B008
    numbers = arange_of(**limits) or range(0)
    return torch.arange(numbers.start, numbers.stop, numbers.step, dtype=TORCH_DTYPES[dtype], device=device)


def _scatter(function: Callable[..., Tensor], x: Tensor, index: Tensor, src: Tensor, axis: int, **more: Any) -> Tensor:
    is_smaller = src.shape != index.shape and broadcasts_to(tuple(src.shape), tuple(index.shape))
    return function(x, axis, index, src.expand(index.shape) if is_smaller else src, **more)


def _write_slices(function: Callable[..., Tensor], x: Tensor, index: Tensor, src: Tensor, axis: int) -> Tensor:
    """torch takes a vector of int64 indices that are not negative."""
    axis %= x.ndim
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    src = src.expand((*before, *index.shape, *after)).reshape((*before, index.numel(), *after))
    return function(x, axis, index.reshape(-1).long() % max(x.shape[axis], 1), src)


def _slice_scatter(x: Tensor, src: Tensor, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = len(range(x.shape[axis])[start:stop:step])
    return torch.slice_scatter(x, src.expand(shape), axis, start, stop, step)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "trunc_divide": partial(torch.div, rounding_mode="trunc"),
    "arange": arange,
    "stop_gradient": lambda x: x.detach(),
    "gather": lambda x, index, axis: torch.gather(x, axis, index),
    "take": lambda x, index, axis: x[(*[slice(None)] * (axis % x.ndim), index)],
    "embedding": lambda table, index, padding_index: F.embedding(index, table, padding_index),
    "one_hot": lambda index, classes, dtype: F.one_hot(index.long(), classes).to(TORCH_DTYPES[dtype]),
    "scatter": partial(_scatter, torch.scatter),
    "scatter_add": partial(_scatter, torch.scatter_add),
    "scatter_reduce": partial(_scatter, torch.scatter_reduce),
    "index_copy": partial(_write_slices, torch.index_copy),
    "index_add": partial(_write_slices, torch.index_add),
    "index_put": lambda x, index, values, accumulate: torch.index_put(
        x, tuple(index.select(-1, axis) for axis in range(index.shape[-1])), values, accumulate
    ),
    "slice_scatter": _slice_scatter,
    "sort": lambda x, axis, descending: torch.sort(x, axis, descending)[0],
    "argsort": lambda x, axis, descending, stable: torch.argsort(x, dim=axis, descending=descending, stable=stable),
    "topk": lambda x, k, axis, largest: tuple(torch.topk(x, k, axis, largest)),
    "stack": lambda *tensors, axis: torch.stack(tensors, axis),
    "flip": lambda x, axis: torch.flip(x, axis_indices(axis, x.ndim)),
    "roll": lambda x, shift, axis: torch.roll(x, shift, axis),
    "tile": lambda x, repeats: torch.tile(x, repeats),
    "repeat": lambda x, repeats, axis: torch.repeat_interleave(x, repeats, axis),
}
