"""A whole run, as the reports see it."""

import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from specrun.engine.result import Result
from specrun.version import __version__

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo


@dataclass
class Run:
    """All plain data, so that it is the same whether it has just happened or was read from a file."""

    header: dict[str, Any]
    backends: dict[str, dict[str, Any]]
    results: list[Result] = field(default_factory=list)
    seconds: float = 0.0
    complete: bool = False
    """Every planned case has its result."""

    @classmethod
    def starting(cls, infos: Mapping[str, "BackendInfo"], **header: Any) -> Self:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"specrun": __version__, "python": platform.python_version(), "started": started, **header}
        return cls(header, {name: plain(asdict(info)) for name, info in infos.items()})

    @property
    def exit_status(self) -> int:
        """A run in which some backend checked nothing is not green."""
        if any(result.failed for result in self.results):
            return 1
        ran = {result.backend for result in self.results if result.outcome != "skipped"}
        return 0 if ran and ran >= self.backends.keys() else 5

    def title(self, backend: str) -> str:
        """The backend's name, with what it ran on."""
        info = self.backends[backend]
        versions = [f"{package} {version}" for package, version in info["versions"].items()]
        hardware = f"simulated {info['hardware']}" if info["simulated"] else info["hardware"]
        capability = info["compute_capability"] and "compute capability {}.{}".format(*info["compute_capability"])
        details = ", ".join(filter(None, [hardware, capability, *versions]))
        return f"{backend} ({details})" if details else backend


def plain(value: Any) -> Any:
    """As JSON would give it back."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, frozenset | set | tuple | list):
        return list(map(plain, value if isinstance(value, tuple | list) else sorted(value)))
    return value
