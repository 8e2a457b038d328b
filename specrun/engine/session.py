"""A run: the backends' workers from their start to their end, and the results that come of the cases.

This module imports nothing numerical, so that workers can be starting while the specs are read.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from specrun.engine.pool import core_count, run_on
from specrun.engine.result import Result
from specrun.engine.worker import InProcess, Runner, Worker

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo
    from specrun.engine.known import KnownFailures
    from specrun.spec.case import Case

DEFAULT_TIMEOUT = 300.0
_EARLY_WORKERS = 2
_CASES_PER_WORKER = 4


@dataclass(frozen=True)
class Settings:
    backends: Sequence[str] = ("numpy",)
    jobs: int | None = None
    """Workers for each backend. By default one to a core, or one to a GPU."""
    cores: int | None = None
    """The cores that the workers share; by default all."""
    timeout: float = DEFAULT_TIMEOUT
    in_process: bool = False
    known_failures: Sequence[Path] = ()
    bundled_known_failures: bool = True
    seed: int | None = None
    """Only for the command that reruns a case: the cases come with their seeds."""
    shard: tuple[int, int] | None = None
    scheduler: str | None = None


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends = list(dict.fromkeys(settings.backends))
        self._runners: dict[str, list[Runner]] = {name: [] for name in self.backends}

    def __enter__(self) -> Self:
        try:
            for name in self.backends:
                # Only its first worker can tell whether a user's file takes a GPU.
                is_first = name == self.backends[0] and ".py" not in name
                self._grow(name, min(self._jobs(name), _EARLY_WORKERS if is_first else 1))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for runners in self._runners.values():
            while runners:
                runners.pop().close()

    def _jobs(self, name: str, info: "BackendInfo | None" = None) -> int:
        on_gpu = info.device != "cpu" if info else re.search(r"^cuda|:cuda|:(CUDA|Tensorrt|ROCM)", name)
        return 1 if self.settings.in_process else self.settings.jobs or (1 if on_gpu else self._cores)

    @cached_property
    def _cores(self) -> int:
        return self.settings.cores or core_count()

    def _grow(self, name: str, count: int) -> list[Runner]:
        runners, settings = self._runners[name], self.settings
        threads = max(self._cores // self._jobs(name), 1)
        while len(runners) < count:
            runners.append(InProcess(name) if settings.in_process else Worker(name, threads, settings.timeout))
        return runners

    @cached_property
    def infos(self) -> dict[str, "BackendInfo"]:
        """Waits for all backends, so that one which is not available stops the run before it begins."""
        return {name: self._runners[name][0].info() for name in self.backends}

    @cached_property
    def known(self) -> "KnownFailures":
        from specrun.engine.known import KnownFailures

        return KnownFailures.load(self.settings.known_failures, bundled_too=self.settings.bundled_known_failures)

    def plan(self, cases: Sequence["Case"]) -> dict[str, list["Case"]]:
        """The cases of each backend. A user's kernels take only those that call them."""
        _ = self.known
        return {name: [case for case in cases if info.selects(case.program)] for name, info in self.infos.items()}

    def run(self, plan: dict[str, list["Case"]]) -> Iterator[tuple["Case", Result]]:
        """Results as they finish, one backend after another."""
        for name, cases in plan.items():
            info = self.infos[name]
            runners = self._grow(name, min(self._jobs(name, info), max(len(cases) // _CASES_PER_WORKER, 1)))
            pairs = zip(cases, runners[0].run(cases)) if self.settings.in_process else run_on(runners, cases)
            for case, result in pairs:
                yield case, self._completed(case, result, info)
            while len(plan) > 1 and len(runners) > 1:
                runners.pop().close()

    def _completed(self, case: "Case", result: Result, info: "BackendInfo") -> Result:
        result.describe(case)
        if result.failed:
            from specrun.spec.nodes import source_lines

            seed = [] if self.settings.seed is None else ["--seed", str(self.settings.seed)]
            result.rerun = shlex.join(["specrun", case.id, "--backend", result.backend, *seed])
            result.source = source_lines(case.test.file, *result.lines)
        self.known.apply(case, result, info)
        return result
