"""From a backend's name to the backend. Importing this imports no framework."""

import importlib.util
import re
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from specrun.backends.base import Backend
from specrun.backends.kernels import Kernels
from specrun.errors import BackendUnavailableError, UsageError, did_you_mean

ENTRY_POINT_GROUP = "specrun.backends"
_FILE = re.compile(r"(?P<path>.+\.py)(?::(?P<name>\w+))?")


@dataclass(frozen=True)
class Builtin:
    factory: str
    """`module:name` of a callable, which is given the text after the colon of the backend's name, or None."""
    summary: str
    variants: str = ""
    """A pattern for that text. If it matches the empty string, the text is optional."""
    listed: tuple[str, ...] = ("",)
    """The variants that `specrun backends` shows."""
    extra: str | None = None
    options: Mapping[str, type] = field(default_factory=dict)
    """The switches that `mode.options` may set under this name."""


BUILTINS = {
    "numpy": Builtin("numpy:NumpyBackend", "the reference: each op's exact value, rounded once"),
    "torch": Builtin(
        "torch.eager:on_cpu", "PyTorch, eager, on the CPU", extra="torch", options={"onednn": bool, "cudnn": bool}
    ),
    "cuda": Builtin("torch.eager:on_gpu", "PyTorch, eager, on a GPU", r"\d*", extra="torch"),
    "inductor": Builtin(
        "torch.inductor:on_device",
        "PyTorch under torch.compile",
        r"(cuda(:\d+)?)?",
        listed=("", "cuda"),
        extra="torch",
        options={
            **{"emulate_precision_casts": bool, "max_autotune": bool, "epilogue_fusion": bool},
            **{"pattern_matcher": bool, "split_reductions": bool, "cpp.simdlen": int},
        },
    ),
    "jax": Builtin(
        "jax.backend:on_device",
        "XLA: the whole program under one jit",
        "(cuda)?",
        listed=("", "cuda"),
        extra="jax",
        options={
            **{"xla_allow_excess_precision": bool, "xla_backend_optimization_level": int},
            **{"xla_cpu_enable_fast_math": bool, "xla_cpu_enable_fast_min_max": bool},
            **{"xla_gpu_enable_triton_gemm": bool, "xla_gpu_autotune_level": int},
        },
    ),
    "onnxruntime": Builtin(
        "onnx.backend:OnnxRuntimeBackend",
        "the program as an ONNX model, on the CPU or the execution provider that is named after a colon",
        r"\w*",
        extra="onnxruntime",
        options={"graph_optimization": bool, "prepacking": bool},
    ),
    "sim": Builtin(
        "sim:SimulatedBackend",
        "the reference, with products going through a model of the card's tensor cores",
        "v100|a100|l40s|h100|b200",
        listed=("v100", "a100", "l40s", "h100", "b200"),
    ),
}


def kernel_file(name: str) -> tuple[Path, str] | None:
    """The path and the variable of a backend that is named `FILE.py` or `FILE.py:NAME`."""
    match = _FILE.fullmatch(name)
    return (Path(match["path"]), match["name"] or "backend") if match else None


def plugin_names() -> list[str]:
    from importlib.metadata import entry_points

    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_backend(name: str) -> Backend:
    """Raises `BackendUnavailableError` with the cause. Nothing ever falls back to another backend."""
    try:
        backend = _as_backend(_find(name), name)
    except BackendUnavailableError:
        raise
    except UsageError as error:
        raise BackendUnavailableError(f"the backend {name} cannot be loaded: {error}") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "<frozen" not in frame.filename]
        place = "" if isinstance(error, SyntaxError) else f" ({frames[-1].filename}, line {frames[-1].lineno})"
        cause = f"{type(error).__name__}: {error}{place}"
        raise BackendUnavailableError(f"the backend {name} failed to load: {cause}") from error
    backend.info = replace(backend.info, name=name)
    return backend


def _as_backend(found: Any, name: str) -> Backend:
    if not isinstance(found, Backend | Kernels) and callable(found):
        found = found()
    if isinstance(found, Kernels):
        return found.bound_to(load_backend(found.base))
    if not isinstance(found, Backend):
        raise BackendUnavailableError(f"{name} is a {type(found).__name__}, not a specrun.Kernels or specrun.Backend")
    return found


def _find(name: str) -> Any:
    if file := kernel_file(name):
        return _from_file(*file)
    family, _, variant = name.partition(":")
    if (builtin := BUILTINS.get(family)) and re.fullmatch(builtin.variants, variant):
        module, _, attribute = builtin.factory.partition(":")
        try:
            factory = getattr(import_module(f"specrun.backends.{module}"), attribute)
        except ModuleNotFoundError as error:
            if builtin.extra is None or not error.name or "." in error.name:
                raise
            advice = f'install it, for example with pip install ".[{builtin.extra}]" in a checkout of specrun'
            raise BackendUnavailableError(f"the backend {name} needs the package {error.name}: {advice}") from None
        return factory(variant or None)
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=family):
        found = entry_point.load()
        return found(variant) if variant else found
    raise BackendUnavailableError(f"unknown backend {name!r}{did_you_mean(name, [*listed_names(), *plugin_names()])}")


def listed_names() -> list[str]:
    return [f"{name}:{variant}".rstrip(":") for name, builtin in BUILTINS.items() for variant in builtin.listed]


def _from_file(path: Path, variable: str) -> Any:
    if not path.is_file():
        raise BackendUnavailableError(f"the backend's file {path} does not exist")
    spec = importlib.util.spec_from_file_location(f"specrun_kernels_{path.stem}", path.resolve())
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As for a script, the file can import its neighbours.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    spec.loader.exec_module(module)
    if not hasattr(module, variable):
        names = [name for name, value in vars(module).items() if isinstance(value, Backend | Kernels)]
        raise BackendUnavailableError(f"{path} has no {variable!r}{did_you_mean(variable, names)}")
    return getattr(module, variable)
