"""A whole run, as the reports see it."""

import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from specrun.judging.result import Result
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
    gaps: list[str] = field(default_factory=list)
    """What is missing from a run that was put together from files."""
    unreached: list[str] = field(default_factory=list)
    """A sentence for each thing that was asked for or offered, and that no case reached."""
    probes: list[dict[str, Any]] = field(default_factory=list)
    baseline: Run | None = None
    """The run to compare this one with."""

    @classmethod
    def starting(cls, infos: Mapping[str, BackendInfo], **header: Any) -> Self:
        """A run that begins now, on these backends."""
        started = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"specrun": __version__, "python": platform.python_version(), "started": started, **header}
        return cls(header, {name: plain(asdict(info)) for name, info in infos.items()})

    @property
    def exit_status(self) -> int:
        """A run in which some backend checked nothing is not green."""
        if any(result.failed for result in self.results):
            return 1
        return 0 if self.results and not self.unchecked else 5

    @property
    def unchecked(self) -> list[str]:
        """The backends on which no case ran."""
        ran = {result.backend for result in self.results if result.outcome != "skipped"}
        return [name for name in self.backends if name not in ran]

    @property
    def caveats(self) -> list[str]:
        """Why the counts alone would mislead."""
        gaps = self.gaps or (["the run is incomplete"] if self.backends and not self.complete else [])
        return [*gaps, *(f"nothing was checked on {self.label(name)}" for name in self.unchecked), *self.unreached]

    def label(self, backend: str) -> str:
        """The backend's name. A simulation must never be taken for the real card."""
        info = self.backends.get(backend) or (self.baseline.backends.get(backend) if self.baseline else None)
        return f"{backend} (simulated)" if info and info["simulated"] else backend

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
