"""What travels to a cluster: batches of cases, the data files that they name, and kernel files."""

import ast
import hashlib
import io
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from specrun.backends.registry import kernel_file
from specrun.engine.judge import Task
from specrun.errors import BackendUnavailableError
from specrun.tensors.files import File


def _shipped_name(path: str) -> str:
    return f"data/{hashlib.sha256(path.encode(errors='surrogateescape')).hexdigest()[:16]}/{Path(path).name}"


def pack(batch: Sequence[Task]) -> tuple[bytes, dict[str, Path]]:
    """The batch, and its data files by the names that they go by on a host."""
    stream, files = io.BytesIO(), {}

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if not isinstance(value, File):
                return None
            files[_shipped_name(value.path)] = Path(value.path)
            return pickle.dumps(value)

    Packer(stream).dump(list(batch))
    return stream.getvalue(), files


def unpack(packed: bytes, folder: Path) -> list[Task]:
    """With its data files pointing into the folder."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, token: Any) -> File:
            file: File = pickle.loads(token)
            return replace(file, path=str(folder / _shipped_name(file.path)))

    return list(Unpacker(io.BytesIO(packed)).load())


def kernel_sources(backend: str) -> dict[str, bytes]:
    """For a backend that is a file: that file, and the modules and packages beside it that it imports."""
    if (named := kernel_file(backend)) is None:
        return {}
    if not named[0].is_file():
        raise BackendUnavailableError(f"the backend's file {named[0]} does not exist")
    main = named[0].resolve()
    sources, waiting = dict[Path, bytes](), [main]
    while waiting:
        if (file := waiting.pop()) not in sources and file.is_file():
            sources[file] = file.read_bytes()
            for module in _imported(sources[file]):
                waiting += [main.with_name(f"{module}.py"), *main.with_name(module).glob("**/*.py")]
    return {f"{_kernel_folder(backend)}/{file.relative_to(main.parent)}": data for file, data in sources.items()}


def shipped_backend(backend: str) -> str:
    """The name of a kernel file's backend, relative to a host's folder."""
    named = kernel_file(backend)
    assert named is not None
    return f"{_kernel_folder(backend)}/{named[0].resolve().name}:{named[1]}"


def _kernel_folder(backend: str) -> str:
    return f"kernels/{hashlib.sha256(backend.encode(errors='surrogateescape')).hexdigest()[:16]}"


def _imported(source: bytes) -> set[str]:
    names: list[str] = []
    # The host reports a file that does not parse, when it loads it.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names} - {"specrun"}
