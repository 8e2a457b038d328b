"""torch's global switches. One list says what a mode sets: the backend applies it, and a script prints it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch

from specrun.numerics.modes import Mode


@dataclass(frozen=True, eq=False)
class Switch:
    read: Callable[[], Any]
    write: Callable[[Any], object]
    statement: str
    """The Python that sets it, with {} for the value."""
    default: Any
    device: str | None
    """The one kind of device on which it has an effect, if there is one."""

    def line(self, value: Any) -> str:
        return self.statement.format(repr(value))

    def matters(self, value: Any, device: str) -> bool:
        """Whether a script on this device needs the line."""
        return value != self.default and self.device in (None, device)


def _attribute(path: str, default: Any = None, device: str | None = None) -> Switch:
    """An attribute under `torch.backends`."""
    parent, _, name = f"backends.{path}".rpartition(".")
    holder = attrgetter(parent)(torch)
    read, write = partial(getattr, holder, name), partial(setattr, holder, name)
    return Switch(read, write, f"torch.backends.{path} = {{}}", default, device)


def _function(setter: str, read: Callable[[], Any], default: Any = None, device: str | None = None) -> Switch:
    return Switch(read, attrgetter(setter)(torch), f"torch.{setter}({{}})", default, device)


def _reduced_reduction(dtype: str) -> Switch:
    """Its value is a pair, since setting a bare bool would also turn split-K on."""
    name = f"allow_{dtype}_reduced_precision_reduction"
    plain, cublas = _attribute(f"cuda.matmul.{name}"), torch.backends.cuda.matmul
    read = partial(attrgetter(name, f"{name}_split_k"), cublas)
    return Switch(read, plain.write, plain.statement, (True, True), "cuda")


def _read_or(read: Callable[[], Any], otherwise: Any) -> Any:
    """The getters of the coarse precision switches raise once a program has set `fp32_precision` against them."""
    with suppress(RuntimeError):
        return read()
    return otherwise


def _flushes_denormals() -> bool:
    """torch has no getter, and the flag belongs to the processor, so Python's own arithmetic shows it."""
    return sys.float_info.min / 2 == 0


_CUDA: Any = torch.backends.cuda
_MATMUL_PRECISION = _function(
    "set_float32_matmul_precision", partial(_read_or, torch.get_float32_matmul_precision, "highest"), "highest"
)
_CUDNN_TF32 = _attribute("cudnn.allow_tf32", True, "cuda")
_CUDNN_CONVOLUTION = _attribute("cudnn.conv.fp32_precision", "tf32", "cuda")
_ONEDNN_CONVOLUTION = _attribute("mkldnn.conv.fp32_precision", "ieee", "cpu")
_REDUCED_REDUCTIONS = (_reduced_reduction("bf16"), _reduced_reduction("fp16"))
_FLOAT16_ACCUMULATION = _attribute("cuda.matmul.allow_fp16_accumulation", False, "cuda")
_REDUCED_ATTENTION = _function(
    "backends.cuda.allow_fp16_bf16_reduction_math_sdp", _CUDA.fp16_bf16_reduction_math_sdp_allowed, False
)
# Unlike use_deterministic_algorithms, this setter does not import the compiler, which takes a second.
_DETERMINISM = _function("set_deterministic_debug_mode", torch.get_deterministic_debug_mode, 0)
_CUDNN_DETERMINISM = _attribute("cudnn.deterministic", False, "cuda")
_CUDNN_BENCHMARK = _attribute("cudnn.benchmark", False, "cuda")
_LIBRARIES = {"onednn": _attribute("mkldnn.enabled", True), "cudnn": _attribute("cudnn.enabled", True)}
_ATTENTION_BACKENDS = {
    option: _function(f"backends.cuda.enable_{name}_sdp", getattr(_CUDA, f"{name}_sdp_enabled"), True)
    for option, name in {"flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn", "math": "math"}.items()
}

_RESTORED = (
    *_REDUCED_REDUCTIONS,
    _FLOAT16_ACCUMULATION,
    _REDUCED_ATTENTION,
    _DETERMINISM,
    _CUDNN_DETERMINISM,
    _CUDNN_BENCHMARK,
    *_LIBRARIES.values(),
    *_ATTENTION_BACKENDS.values(),
    # No mode sets these, but a kernel may.
    _attribute("mkldnn.deterministic"),
    _function("_C._set_sdp_priority_order", torch._C._get_sdp_priority_order),
    _function("set_default_dtype", torch.get_default_dtype),
    _function("set_grad_enabled", torch.is_grad_enabled),
    _function("set_flush_denormal", _flushes_denormals),
)
_PRECISION_TREE = (
    _attribute("fp32_precision"),
    _attribute("cudnn.fp32_precision"),
    _attribute("cuda.matmul.fp32_precision"),
    _CUDNN_CONVOLUTION,
    _attribute("cudnn.rnn.fp32_precision"),
    _attribute("mkldnn.matmul.fp32_precision"),
    _ONEDNN_CONVOLUTION,
    _attribute("mkldnn.rnn.fp32_precision"),
)
"""Parents come first. One that is "none" reads as its parent."""
_MATMUL_PRECISIONS = {"tf32": "high", "bf16": "medium"}
_RAISE_IF_NONDETERMINISTIC = 2


def settings_for(mode: Mode) -> list[tuple[Switch, Any]]:
    """Each switch that the mode sets, with its value, in the order in which they must be set."""
    settings: list[tuple[Switch, Any]] = []
    if mode.precision != "default":
        narrows = mode.precision in _MATMUL_PRECISIONS
        settings += [
            # The coarse setters write the fine switches too, and Inductor reads the coarse ones.
            (_MATMUL_PRECISION, _MATMUL_PRECISIONS.get(mode.precision, "highest")),
            (_CUDNN_TF32, narrows),
            (_CUDNN_CONVOLUTION, "tf32" if narrows else "ieee"),
            (_ONEDNN_CONVOLUTION, mode.precision if narrows else "ieee"),
            *((switch, False) for switch in _REDUCED_REDUCTIONS),
            (_FLOAT16_ACCUMULATION, False),
            (_REDUCED_ATTENTION, False),
        ]
    if mode.deterministic:
        settings += [(_DETERMINISM, _RAISE_IF_NONDETERMINISTIC), (_CUDNN_DETERMINISM, True), (_CUDNN_BENCHMARK, False)]
    options = mode.options_for("torch")
    settings += [(switch, options[name]) for name, switch in _LIBRARIES.items() if name in options]
    if "attention" in options:
        settings += [(switch, name == options["attention"]) for name, switch in _ATTENTION_BACKENDS.items()]
    return settings


@contextmanager
def configured(mode: Mode) -> Iterator[None]:
    """Set the mode's switches, and restore all switches afterwards, whatever a kernel did to them."""
    saved = [switch.read() for switch in _RESTORED]
    saved_tree = [switch.read() for switch in _PRECISION_TREE]
    matmul, convolution = _MATMUL_PRECISION.read(), _read_or(_CUDNN_TF32.read, True)
    try:
        for switch, value in settings_for(mode):
            if switch in _PRECISION_TREE:
                _set_precision(switch, value)
            else:
                switch.write(value)
        yield
    finally:
        for switch, value in zip(_RESTORED, saved):
            if switch.read() != value:
                switch.write(value)
        _MATMUL_PRECISION.write(matmul)
        _CUDNN_TF32.write(convolution)
        for switch, value in zip(_PRECISION_TREE, saved_tree):
            # Setting a value pins it, so first see whether following the parent gives it.
            if switch.read() != value:
                switch.write("none")
            if switch.read() != value:
                switch.write(value)


def _set_precision(switch: Switch, value: str) -> None:
    """A switch that already has the effect is left to follow its parent."""
    current = switch.read()
    if current != value and (current, value) != ("none", "ieee"):
        switch.write(value)
