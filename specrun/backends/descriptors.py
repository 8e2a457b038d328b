"""From a backend's name to its descriptor. This module imports no framework, and nothing numerical."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from specrun.backends.descriptor import BackendDescriptor
from specrun.backends.iree import IREE
from specrun.backends.jax import JAX
from specrun.backends.mlx import MLX
from specrun.backends.onnx import ONNXRUNTIME
from specrun.backends.openvino import OPENVINO
from specrun.backends.sim import SIM
from specrun.backends.torch import CUDA, INDUCTOR, TORCH
from specrun.errors import BackendUnavailableError, InvalidValueError, Unsupported, did_you_mean

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

BACKEND_GROUP = "specrun.backends"
"""These entry points name a backend itself. Loading one imports its framework, which only a worker may do."""
DESCRIPTOR_GROUP = "specrun.descriptors"

NUMPY = BackendDescriptor("specrun.backends.numpy:NumpyBackend", "the reference: each op's exact value, rounded once")
BUILTINS = {
    "numpy": NUMPY,
    "torch": TORCH,
    "cuda": CUDA,
    "inductor": INDUCTOR,
    "jax": JAX,
    "onnxruntime": ONNXRUNTIME,
    "openvino": OPENVINO,
    "iree": IREE,
    "mlx": MLX,
    "sim": SIM,
}


@cache
def _entry_points(group: str) -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group=group)


def plugin_names() -> list[str]:
    return sorted(_entry_points(BACKEND_GROUP).names | _entry_points(DESCRIPTOR_GROUP).names)


def descriptor_of(name: str) -> BackendDescriptor | None:
    """The descriptor for `NAME` or `NAME:VARIANT`. None for a file of kernels, and for an unknown name."""
    family = name.partition(":")[0]
    if family in BUILTINS:
        return BUILTINS[family]
    if family in _entry_points(DESCRIPTOR_GROUP).names:
        return _plugin_descriptor(family)
    if family in _entry_points(BACKEND_GROUP).names:
        entry_point = _entry_points(BACKEND_GROUP)[family]
        return BackendDescriptor(f"{entry_point.module}:{entry_point.attr or ''}", variants=".*")
    return None


def _plugin_descriptor(family: str) -> BackendDescriptor:
    try:
        found = _entry_points(DESCRIPTOR_GROUP)[family].load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise BackendUnavailableError(f"the descriptor of the backend {family} failed to load: {cause}") from error
    if not isinstance(found, BackendDescriptor):
        kind = type(found).__name__
        raise BackendUnavailableError(f"the descriptor of {family} is a {kind}, not a specrun.BackendDescriptor")
    return found


def all_descriptors() -> Iterator[BackendDescriptor]:
    """The built-in ones first, so that a search which ends among them loads no plugin."""
    yield from BUILTINS.values()
    yield from filter(None, map(descriptor_of, plugin_names()))


def listed_names() -> list[str]:
    """The names that `specrun backends` shows."""
    names = []
    for family in dict.fromkeys((*BUILTINS, *plugin_names())):
        try:
            descriptor = descriptor_of(family)
        except BackendUnavailableError:
            # A broken plugin is still listed, and its error is shown when it is loaded.
            descriptor = None
        variants = descriptor.listed() if descriptor else ("",)
        names += [f"{family}:{variant}" if variant else family for variant in variants]
    return names


def runs_on_gpu(name: str) -> bool:
    """Whether the name alone says that the backend takes a GPU."""
    descriptor = descriptor_of(name)
    if descriptor is None or descriptor.gpu_variants is None:
        return False
    return re.fullmatch(descriptor.gpu_variants, name.partition(":")[2]) is not None


def dialect_of(backend: str, wanted: str | None) -> str | None:
    """The dialect to ask a backend for. One that declares none is asked for whatever the spec names.

    Another compiler's dialect leaves the check unapplied. A misspelt one must not, or it would never be checked.
    """
    descriptor = descriptor_of(backend)
    if descriptor is None or not descriptor.dialects:
        return wanted
    if wanted is None or wanted in descriptor.dialects:
        return wanted or descriptor.dialects[0]
    known = dict.fromkeys(dialect for other in all_descriptors() for dialect in other.dialects)
    if wanted in known:
        raise Unsupported(f"{backend} has no dialect {wanted}")
    raise InvalidValueError(f"unknown dialect {wanted!r}{did_you_mean(wanted, known)}")
