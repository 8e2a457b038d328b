"""A whole run, as the reports see it."""

import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from specrun.judging.result import Result
from specrun.report.reach import unreached_kernels
from specrun.report.text import counted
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
    """A sentence for each tag or word that was asked for, and that selected no case."""
    probes: list[dict[str, Any]] = field(default_factory=list)
    hunts: list[dict[str, Any]] = field(default_factory=list)
    """The findings and the coverage of `specrun hunt`, for each backend and shard."""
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
        """1 if a case failed; else 5 if the run fell short; else 0."""
        if any(result.failed for result in self.results):
            return 1
        return 5 if self.falls_short else 0

    @property
    def falls_short(self) -> bool:
        """Whether some backend checked nothing, or the whole catalogue left one of a user's kernels untested."""
        misses_a_kernel = self.header.get("whole_catalogue") and self.unreached_kernels
        return bool(not self.results or self.unchecked or misses_a_kernel)

    @property
    def unreached_kernels(self) -> list[str]:
        """A sentence for each. A single shard can speak only of those that no shard calls."""
        is_one_share = (self.header.get("shard") or (1, 1))[1] > 1
        sentences = []
        for name, info in self.backends.items() if self.complete else ():
            if labels := (self.header.get("uncalled", {}).get(name) if is_one_share else info.get("kernel_labels")):
                found = unreached_kernels(labels, (result for result in self.results if result.backend == name))
                sentences += [f"on {name}, {sentence}" if len(self.backends) > 1 else sentence for sentence in found]
        return sentences

    @property
    def remarks(self) -> list[str]:
        """What the backends declare of themselves, and which ops they do not have."""
        remarks = []
        for name, info in self.backends.items():
            if declared := info.get("declared"):
                remarks.append(f"{name} declares {', '.join(declared)}")
            ran = (x for x in self.results if x.composed and x.backend == name and x.outcome != "skipped")
            if composed := [result.composed for result in ran]:
                ops = ", ".join(sorted(set().union(*composed)))
                remarks.append(f"{counted(len(composed), 'case')} on {name} ran ops composed from others: {ops}")
        return remarks

    @property
    def unchecked(self) -> list[str]:
        """The backends on which no case ran."""
        ran = {result.backend for result in self.results if result.outcome != "skipped"}
        return [name for name in self.backends if name not in ran]

    @property
    def caveats(self) -> list[str]:
        """Why the counts alone would mislead."""
        gaps = self.gaps or (["the run is incomplete"] if self.backends and not self.complete else [])
        unchecked = (f"nothing was checked on {self.label(name)}" for name in self.unchecked)
        return [*gaps, *unchecked, *self.unreached, *self.unreached_kernels]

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
