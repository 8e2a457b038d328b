"""Writing a user's files without ever leaving half of one, or destroying one that a run needs."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from specrun.errors import UsageError

_INPUT_SUFFIXES = {
    **dict.fromkeys((".yaml", ".yml"), "a spec"),
    **dict.fromkeys((".npy", ".npz", ".safetensors"), "a tensor"),
    ".onnx": "a model",
    ".py": "a program",
}
_TELLING_BYTES = 1024
_LOCK_SECONDS = 120


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns an `OSError` into a `UsageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """The old file stays until the new one is whole."""
    with writing_to(path):
        if _is_device(path):
            with path.open("w", encoding="utf-8") as device:
                yield device
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name[:40]}.{os.getpid()}.{threading.get_native_id()}.tmp")
        try:
            with draft.open("w", encoding="utf-8") as stream:
                yield stream
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other runs from reading and replacing the file meanwhile."""
    from filelock import SoftFileLock

    target = path.resolve()
    with writing_to(path), SoftFileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_SECONDS):
        yield


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[str | Path] = ()) -> None:
    """Before a run, refuse reports that would be lost or would destroy something. They come by their options."""
    read = {_identity(Path(path)) for path in inputs}
    written: dict[object, str] = {}
    files = {option: path for option, path in outputs.items() if path is not None and not _is_device(path)}
    for option, path in files.items():
        check_writable(path)
        if (identity := _identity(path)) in read:
            raise UsageError(f"{path} is being read, so no report is written over it")
        if what := _input_like(path):
            raise UsageError(f"{path} looks like {what}, so no report is written over it")
        if (other := written.setdefault(identity, option)) != option:
            raise UsageError(f"{other} and {option} both name {path}; give each its own file")
    for option, path in files.items():
        for folder in path.resolve().parents:
            if folder in written:
                raise UsageError(f"{written[folder]} names a file, and {option} a path inside it")


def check_writable(path: Path, *, is_folder: bool = False) -> None:
    """It makes a file there, since permissions do not tell of read-only mounts, or of anything to root."""
    with writing_to(path):
        target = path.resolve()
        existing = next(place for place in (target, *target.parents) if _exists(place))
        if existing == target and existing.is_dir() != is_folder:
            raise UsageError(f"cannot write {path}: it is {'not ' if is_folder else ''}a folder")
        if existing == target and not os.access(target, os.W_OK):
            raise UsageError(f"cannot write {path}: it is read-only")
        tempfile.TemporaryFile(dir=existing if existing.is_dir() else existing.parent).close()


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, it raises for a name that could never be written."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def _identity(path: Path) -> object:
    """The same for all names of one file."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def _input_like(path: Path) -> str | None:
    for name in (path, path.resolve()):
        if what := _INPUT_SUFFIXES.get(name.suffix.lower()):
            return what
    if path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as stream:
            # Tensors and a model's weights go by any name, and no report starts as they do.
            start = stream.read(_TELLING_BYTES)
            if b"\0" in start or "\ufffd" in start.decode(errors="replace")[:-1]:
                return "a tensor or other binary data"
    return None
