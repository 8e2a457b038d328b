"""torch's global precision and determinism switches, set for one case and then restored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from specrun.numerics.modes import Mode

_BACKENDS: Any = torch.backends
_CUBLAS, _CUDNN, _ONEDNN = _BACKENDS.cuda.matmul, _BACKENDS.cudnn, _BACKENDS.mkldnn
_FLAGS = (
    (_CUBLAS, "allow_bf16_reduced_precision_reduction"),
    (_CUBLAS, "allow_fp16_reduced_precision_reduction"),
    (_CUBLAS, "allow_fp16_accumulation"),
    *((_CUDNN, name) for name in ("enabled", "deterministic", "benchmark")),
    *((_ONEDNN, name) for name in ("enabled", "deterministic")),
)
_PRECISION_TREE = (_BACKENDS, _CUDNN, _CUBLAS, _CUDNN.conv, _CUDNN.rnn, _ONEDNN.matmul, _ONEDNN.conv, _ONEDNN.rnn)
"""The holders of `fp32_precision`, parents first. One that is "none" reads as its parent."""
_MATMUL_PRECISIONS = {"tf32": "high", "bf16": "medium"}


def _read(getter: Callable[[], Any], otherwise: Any) -> Any:
    """The older getters raise once a program has set one of the newer switches."""
    with suppress(RuntimeError):
        return getter()
    return otherwise


@contextmanager
def configured(mode: Mode) -> Iterator[None]:
    flags = [getattr(holder, name) for holder, name in _FLAGS]
    precisions = [holder.fp32_precision for holder in _PRECISION_TREE]
    matmul, convolution = _read(torch.get_float32_matmul_precision, "highest"), _read(lambda: _CUDNN.allow_tf32, True)
    determinism, dtype = torch.get_deterministic_debug_mode(), torch.get_default_dtype()
    grad = torch.is_grad_enabled()
    try:
        _set(mode)
        yield
    finally:
        for (holder, name), value in zip(_FLAGS, flags):
            if getattr(holder, name) != value:
                setattr(holder, name, value)
        torch.set_float32_matmul_precision(matmul)
        _CUDNN.allow_tf32 = convolution
        for holder, value in zip(_PRECISION_TREE, precisions):
            # Setting a value pins it, so first see whether following the parent gives it.
            for attempt in ("none", value):
                if holder.fp32_precision != value:
                    holder.fp32_precision = attempt
        torch.set_deterministic_debug_mode(determinism)
        if torch.get_default_dtype() is not dtype:
            torch.set_default_dtype(dtype)
        if torch.is_grad_enabled() != grad:
            torch.set_grad_enabled(grad)


def _set(mode: Mode) -> None:
    if mode.precision != "default":
        narrows = mode.precision in _MATMUL_PRECISIONS
        # These older setters write both views of the switches; Inductor still reads the older one.
        torch.set_float32_matmul_precision(_MATMUL_PRECISIONS.get(mode.precision, "highest"))
        _CUDNN.allow_tf32 = narrows
        for holder, wanted in ((_ONEDNN.conv, mode.precision), (_CUDNN.conv, "tf32")):
            wanted = wanted if narrows else "ieee"
            if holder.fp32_precision not in (wanted, wanted if narrows else "none"):
                holder.fp32_precision = wanted
        _CUBLAS.allow_bf16_reduced_precision_reduction = False
        _CUBLAS.allow_fp16_reduced_precision_reduction = False
        _CUBLAS.allow_fp16_accumulation = False
    # Unlike use_deterministic_algorithms, this does not import the compiler, which takes a second.
    torch.set_deterministic_debug_mode(2 if mode.deterministic else 0)
    _CUDNN.deterministic = mode.deterministic
    if mode.deterministic:
        _CUDNN.benchmark = False
    if mode.options:
        options = mode.options_for("torch")
        _ONEDNN.enabled = options.get("onednn", _ONEDNN.enabled)
        _CUDNN.enabled = options.get("cudnn", _CUDNN.enabled)
