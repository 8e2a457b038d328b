"""From a backend's name to the backend. Importing this imports no framework."""

import importlib.util
import re
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from specrun.backends.arrays import ArrayBackend
from specrun.backends.base import Backend, BackendInfo
from specrun.backends.declaring import declared_traits
from specrun.backends.descriptors import BUILTINS, descriptor_of, listed_names
from specrun.backends.kernels import Kernels
from specrun.errors import BackendUnavailableError, UsageError, did_you_mean
from specrun.ops import PUBLIC_OPS

_FILE = re.compile(r"(?P<path>.+\.py)(?::(?P<name>\w+))?")


def kernel_file(name: str) -> tuple[Path, str] | None:
    """The path and the variable of a backend that is named `FILE.py` or `FILE.py:NAME`."""
    match = _FILE.fullmatch(name)
    return (Path(match["path"]), match["name"] or "backend") if match else None


def load_backend(name: str) -> Backend:
    """Raises `BackendUnavailableError` with the cause. Nothing ever falls back to another backend."""
    try:
        backend = _as_backend(_find(name), name)
        declared_traits(backend.info.traits)
    except BackendUnavailableError:
        raise
    except UsageError as error:
        raise BackendUnavailableError(f"the backend {name} cannot be loaded: {error}") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "<frozen" not in frame.filename]
        place = "" if isinstance(error, SyntaxError) else f" ({frames[-1].filename}, line {frames[-1].lineno})"
        cause = f"{type(error).__name__}: {error}{place}"
        raise BackendUnavailableError(f"the backend {name} failed to load: {cause}") from error
    backend.info = _completed(backend, name)
    return backend


def _completed(backend: Backend, name: str) -> BackendInfo:
    """The backend's info, with what follows from its methods."""
    info = backend.described()
    absent = [op for op in PUBLIC_OPS.values() if not backend.has_op(op.name)]
    composed = info.composed | {op.name for op in absent if op.decomposes}
    lacks = info.lacks
    if (missing := [op.name for op in absent if not op.decomposes]) and info.kernels is None:
        lacks = (f"the ops {', '.join(missing)}", *lacks)
    has_vjp = isinstance(backend, ArrayBackend) and type(backend).vjp is not ArrayBackend.vjp
    features = info.features | {"autodiff"} if has_vjp else info.features
    is_built_in = name.partition(":")[0] in BUILTINS
    declared = info.declared if is_built_in or info.kernels else tuple(info.traits.as_keywords())
    return replace(
        info, name=name, composed=composed, lacks=lacks, features=features, is_built_in=is_built_in, declared=declared
    )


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
    descriptor, variant = descriptor_of(name), name.partition(":")[2]
    if descriptor is None or not re.fullmatch(descriptor.variants, variant):
        raise BackendUnavailableError(f"unknown backend {name!r}{did_you_mean(name, listed_names())}")
    try:
        found = resolve_name(descriptor.factory)
    except ModuleNotFoundError as error:
        if descriptor.install is None or not error.name or "." in error.name:
            raise
        missing = f"the backend {name} needs the package {error.name}"
        raise BackendUnavailableError(f"{missing}: {descriptor.install}") from None
    return found(variant) if variant else found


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
