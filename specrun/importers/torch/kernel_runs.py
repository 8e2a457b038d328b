"""Calling a kernel on fresh copies of its arguments, in a chosen layout, and seeing what it wrote to."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from specrun.backends.foreign import host_array
from specrun.backends.torch.transfer import upload
from specrun.errors import Unsupported
from specrun.importers.torch.arguments import Arguments, tensor_copy
from specrun.numerics.convert import same_bits
from specrun.numerics.environment import kernel_arithmetic
from specrun.numerics.formats import Array, dtype_of
from specrun.tensors.layouts import Storage, store, store_padded

LAYOUTS = ("contiguous", "padded", "transposed", "strided", "offset")
_WORDS_OF_REFUSAL = ("contiguous", "stride", "align", "layout")


class _Placed(NamedTuple):
    view: Any
    buffer: Any
    """All the memory that the view lies in."""


class Run(NamedTuple):
    """What one call of a kernel did."""

    result: Any
    arrays: dict[str, Any]
    """The arguments as the kernel left them."""
    changed: list[str]
    """The arguments whose elements it changed."""
    overrun: list[str]
    """The arguments between whose elements it wrote."""


def can_lay_out(array: Any, layout: str) -> bool:
    """Whether the layout differs from the array's own. Only torch and NumPy have layouts."""
    if not isinstance(array, torch.Tensor | np.ndarray) or not array.ndim or not all(array.shape):
        return False
    if layout == "contiguous":
        return not (array.is_contiguous() if isinstance(array, torch.Tensor) else array.flags.c_contiguous)
    return layout in ("strided", "offset") or array.ndim > 1


def is_refusal(error: Exception) -> bool:
    """Whether a kernel says by this error that it does not take a layout. One that says so gives no wrong result."""
    if isinstance(error, torch.AcceleratorError):
        return False
    is_check = isinstance(error, AssertionError | NotImplementedError | Unsupported)
    return is_check or any(word in str(error).lower() for word in _WORDS_OF_REFUSAL)


def run_kernel(kernel: Callable[..., Any], arguments: Arguments, layouts: Mapping[str, str]) -> Run:
    """`layouts` has those of the arguments that are not to lie in memory as they were given."""
    __tracebackhide__ = True
    placed = {name: _placed(array, layouts.get(name)) for name, array in arguments.arrays.items()}
    before = {name: host_array(x.buffer).copy() for name, x in placed.items()}
    with _buffers_kept(arguments), kernel_arithmetic():
        result = arguments.call(
            kernel, {name: _for_autograd(placed[name].view, x) for name, x in arguments.arrays.items()}
        )
    touched = [name for name, x in placed.items() if not same_bits(host_array(x.buffer), before[name])]
    changed = [name for name in touched if not same_bits(*map(host_array, (placed[name].view, arguments.arrays[name])))]
    overrun = [name for name in touched if _gaps_differ(placed[name], before[name])]
    return Run(result, {name: x.view for name, x in placed.items()}, changed, overrun)


def _placed(array: Any, layout: str | None) -> _Placed:
    if not isinstance(array, torch.Tensor | np.ndarray):
        return _Placed(array, array)
    if layout is None and isinstance(array, torch.Tensor):
        return _as_given(array.detach().resolve_conj().resolve_neg())
    values = host_array(array)
    storage = _stored(values, layout or tuple(np.argsort([-abs(stride) for stride in values.strides], stable=True)))
    if isinstance(array, np.ndarray):
        return _Placed(storage.view, storage.buffer)
    return _Placed(*upload(storage, array.device))


def _as_given(tensor: torch.Tensor) -> _Placed:
    """With the same strides and neighbours, and as far from a multiple of 256 elements into its storage."""
    if not tensor.numel():
        return _Placed(copy := tensor_copy(tensor), copy)
    start, offset = divmod(int(tensor.storage_offset()), 256)
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    buffer = tensor.as_strided((offset + span,), (1,), start * 256).clone()
    return _Placed(buffer.as_strided(tensor.shape, tensor.stride(), offset), buffer)


def _stored(values: Array, layout: Any) -> Storage:
    storage = store_padded(values) if layout == "padded" else store(values, layout)
    if not dtype_of(values).inexact and values.size:
        # Integers may be indices. A kernel that reads the gaps should be wrong without crashing the process.
        storage.buffer[...] = np.resize(values.ravel()[::-1], storage.buffer.shape)
        storage.view[...] = values
    return storage


def _for_autograd(view: Any, given: Any) -> Any:
    """A tensor on the same memory, which takes part in autograd as the given one does."""
    if not isinstance(given, torch.Tensor) or not given.requires_grad:
        return view
    return view.detach().requires_grad_() if given.is_leaf else writable(view.detach().requires_grad_())


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        return x.data

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> torch.Tensor:
        return grad


def writable(leaf: torch.Tensor) -> Any:
    """A tensor on the leaf's memory that autograd lets a kernel write to."""
    return _Alias.apply(leaf)


def _gaps_differ(placed: _Placed, before: Array) -> bool:
    view, after = placed.view, host_array(placed.buffer).copy()
    if isinstance(view, torch.Tensor):
        strides, offset = [stride * after.itemsize for stride in view.stride()], view.storage_offset() * after.itemsize
    else:
        strides, offset = view.strides, view.ctypes.data - placed.buffer.ctypes.data
    for buffer in (before, after):
        np.ndarray(tuple(view.shape), buffer.dtype, buffer.view(np.uint8), offset, strides)[...] = before[0]
    return not same_bits(before, after)


@contextmanager
def _buffers_kept(arguments: Arguments) -> Iterator[None]:
    """Every call of a module starts from the same running statistics and caches."""
    modules = (holder for holder in arguments.holders if isinstance(holder, torch.nn.Module))
    saved = [(buffer, buffer.clone()) for module in modules for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, values in saved:
            buffer.data.copy_(values)
