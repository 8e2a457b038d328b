"""A run: the backends' workers from their start to their end, and the results that come of the cases.

This module imports nothing numerical, so that workers can be starting while the specs are read.
"""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Self

from specrun.backends.descriptors import runs_on_gpu
from specrun.engine.pool import run_on
from specrun.engine.settings import Settings
from specrun.engine.worker import InProcess, Runner, Worker
from specrun.errors import UsageError
from specrun.judging.result import Result

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo
    from specrun.engine.cluster.client import Cluster
    from specrun.engine.judge import Task
    from specrun.engine.known import KnownFailures
    from specrun.engine.locating import Budget, Locating
    from specrun.spec.case import Case

_EARLY_WORKERS = 2
_CASES_PER_WORKER = 4
type Finished = tuple[Case, Result]
type Watcher = Callable[[float, int], None]
"""Is told of each part of a sweep: by how many results' worth the run has advanced, and by how many inputs."""


class Session:
    """Entering it starts the workers. `plan` then chooses each backend's cases, and `run` runs them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends = list(dict.fromkeys(settings.backends))
        self._runners: dict[str, list[Runner]] = {name: [] for name in self.backends}
        self._cluster: Cluster | None = None
        self.selection: str | None = None
        """In a sharded run, a digest of all that is selected, this shard's or not."""
        self.uncalled: dict[str, list[str]] = {}
        """In a sharded run, each backend's kernels that no case of any shard calls."""

    def __enter__(self) -> Self:
        try:
            if self.settings.scheduler is not None:
                self._cluster = _connect(self.settings.scheduler, self.settings.timeout)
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
        """End all workers at once."""
        for runners in self._runners.values():
            while runners:
                runners.pop().close()
        if (cluster := self._cluster) is not None:
            self._cluster = None
            cluster.close()

    def workers(self, name: str) -> int:
        """How many cases of this backend can run at once."""
        return self._jobs(name, self.infos[name])

    def _jobs(self, name: str, info: BackendInfo | None = None) -> int:
        if self.settings.in_process or self.settings.peers:
            return 1
        if self.settings.jobs:
            return self.settings.jobs
        if self._cluster is not None:
            return self._cluster.threads()
        if info is not None:
            return self._cores if info.device == "cpu" else info.devices
        return 1 if runs_on_gpu(name) else self._cores

    @cached_property
    def _cores(self) -> int:
        return max((os.process_cpu_count() or 1) // (self.settings.peers or 1), 1)

    def _grow(self, name: str, count: int, info: BackendInfo | None = None) -> list[Runner]:
        runners = self._runners[name]
        while len(runners) < count:
            runners.append(self._new_runner(name, len(runners), info))
        return runners

    def _new_runner(self, name: str, position: int, info: BackendInfo | None) -> Runner:
        if self.settings.in_process:
            return InProcess(name)
        if self._cluster is not None:
            from specrun.engine.cluster.client import ClusterRunner

            return ClusterRunner(self._cluster, name)
        environment = {}
        if info is not None and info.devices > 1:
            # The first worker sees all GPUs and takes the first; each other sees only its own.
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(info.devices)))).split(",")
            environment["CUDA_VISIBLE_DEVICES"] = visible[position % info.devices].strip()
        return Worker(name, max(self._cores // self._jobs(name, info), 1), self.settings.timeout, environment)

    @cached_property
    def infos(self) -> dict[str, BackendInfo]:
        """Waits for all backends, so that one which is not available stops the run before it begins."""
        return {name: self._runners[name][0].info() for name in self.backends}

    @cached_property
    def known(self) -> KnownFailures:
        """Raises `SpecError` for a bad file."""
        from specrun.engine.known import KnownFailures

        return KnownFailures.load(self.settings.known_failures, bundled_too=self.settings.bundled_known_failures)

    def plan(self, cases: Sequence[Case]) -> dict[str, list[Case]]:
        """The cases of each backend. A user's kernels take only those that call them."""
        _ = self.known
        plan = {name: [case for case in cases if info.selects(case.program)] for name, info in self.infos.items()}
        if self.settings.shard is None:
            return plan
        from specrun.engine.shards import selection_digest, share_of

        self.selection = selection_digest(plan)
        for name, info in self.infos.items():
            called = {label for case in plan[name] for label in info.kernels_called(case.program)}
            self.uncalled[name] = [label for label in info.kernel_labels if label not in called]
        return {name: share_of(chosen, *self.settings.shard) for name, chosen in plan.items()}

    def run(
        self, plan: dict[str, list[Case]], watch: Watcher = lambda share, inputs: None, *, locates: bool = False
    ) -> Iterator[Finished]:
        """Results as they finish: one backend after another, and then the sweeps that they share.

        With `locates`, a failure names its first wrong step, and the setting `each_step` applies.
        """
        from specrun.sweep.plan import is_streamed

        # Backends on the host can work in one process. A user's code stays apart, as it may alter that process.
        sharing = [name for name in plan if self.infos[name].device == "cpu" and self.infos[name].is_built_in]
        sweeps = [{id(case) for case in plan[name] if is_streamed(case)} for name in sharing]
        shared = set.intersection(*sweeps) if len(sharing) > 1 else set()
        for name, cases in plan.items():
            yield from self._run(
                [name], [x for x in cases if id(x) not in shared or name not in sharing], watch, locates
            )
        if shared:
            crashed = yield from self._run(sharing, [x for x in plan[sharing[0]] if id(x) in shared], watch, locates)
            for name in sharing:
                yield from self._run([name], crashed, watch, locates)

    def _run(
        self, names: list[str], cases: list[Case], watch: Watcher, locates: bool
    ) -> Generator[Finished, None, list[Case]]:
        """On the first backend's workers. The answer is the shared sweeps that crashed, for which none is blamed."""
        from specrun.sweep.plan import Part, is_streamed
        from specrun.sweep.sweeping import Sweep

        if "compiler" in self.infos[names[0]].features:
            cases = _by_program(cases)
        sweeps = {id(case): Sweep(case, names, self.settings.shard) for case in cases if is_streamed(case)}
        tasks: list[Case | Part] = [
            x for case in cases for x in (sweeps[id(case)].parts if id(case) in sweeps else (case,))
        ]
        crashed: list[Case] = []
        to_search: list[Finished] = []
        for task, result in self._finished(names[0], tasks, all_workers=bool(sweeps), locates=locates):
            if not isinstance(task, Part):
                yield task, self._completed(task, result, self.infos[names[0]])
            elif not (sweep := sweeps[id(task.case)]).is_over:
                sweep.add(task, result)
                watch(len(names) / len(sweep.parts), (task.stop - task.start) * len(names))
                if not sweep.is_over:
                    continue
                watch(-len(names) * sweep.share_done, 0)
                if sweep.has_crashed and len(names) > 1:
                    crashed.append(task.case)
                    continue
                for name, whole in zip(names, sweep.results()):
                    whole.composed = _composed_ops(task.case, self.infos[name])
                    if locates and whole.part is None and self._locating(name).is_due(task.case, whole):
                        to_search.append((task.case, whole))
                    else:
                        yield task.case, self._completed(task.case, whole, self.infos[name])
        # A sweep's result is put together here, and no worker is free for its search until all parts have run.
        for case, whole in to_search:
            searched = self._locating(whole.backend).searched(case, whole)
            yield case, self._completed(case, searched, self.infos[whole.backend])
        return crashed

    def _locating(self, name: str, position: int = 0) -> Locating:
        from specrun.engine.locating import Locating

        def is_known(case: Case, result: Result) -> bool:
            return self.known.excuses(case, result.describe(case), self.infos[name])

        return Locating(self._runners[name][position], self.settings, self._budget, is_known)

    @cached_property
    def _budget(self) -> Budget:
        from specrun.engine.locating import Budget

        return Budget()

    def isolate(self, case: Case, result: Result) -> Result:
        """Search a failed case's steps again. If one is wrong, the answer is an `Isolated`. No run may be going on."""
        from specrun.engine.locating import search_for

        search = search_for(case, result, self.settings)._replace(every_step=False, returns_call=True)
        return next(self._runners[result.backend][0].run([search]), result)

    def _finished[T: Task](
        self, name: str, tasks: list[T], *, all_workers: bool, locates: bool
    ) -> Iterator[tuple[T, Result]]:
        if not tasks:
            return
        info, wanted = self.infos[name], len(tasks) if all_workers else max(len(tasks) // _CASES_PER_WORKER, 1)
        runners = self._grow(name, min(self._jobs(name, info), wanted), info)
        working = [self._locating(name, position) for position in range(len(runners))] if locates else runners
        if self.settings.in_process:
            yield from zip(tasks, working[0].run(tasks))
            return
        # Which cases apply, and what is known to fail, was decided for the first GPU's kind.
        yield from run_on(working, tasks, info.hardware if info.devices > 1 and self._cluster is None else None)
        while len(self.backends) > 1 and len(runners) > 1 and len(tasks) > 1:
            runners.pop().close()

    def _completed(self, case: Case, result: Result, info: BackendInfo) -> Result:
        result.describe(case)
        result.kernels = info.kernels_called(case.program)
        has_failed = result.failed
        self.known.apply(case, result, info)
        if has_failed:
            from specrun.spec.nodes import source_lines

            naming = self.settings.naming
            selector = naming(case) if naming else [case.id]
            result.rerun = self.settings.rerun(selector, result.backend, is_known=result.outcome == "xfailed")
            result.source = None if naming else source_lines(case.test.file, *result.lines)
        return result


def own_arithmetic() -> AbstractContextManager[None]:
    """That of `numerics.environment`, for callers that start their workers before they import NumPy."""
    from specrun.numerics import environment

    return environment.own_arithmetic()


def _composed_ops(case: Case, info: BackendInfo) -> tuple[str, ...]:
    """For a sweep, whose result is put together outside the workers."""
    return tuple(op for op in case.program.op_names if op in info.composed and op not in (info.kernels or ()))


def _by_program(cases: list[Case]) -> list[Case]:
    """Cases of a file that share a program, side by side, so that one worker compiles it and still has it."""
    groups: dict[object, list[Case]] = {}
    for case in cases:
        groups.setdefault((case.test.file, case.program), []).append(case)
    return [case for group in groups.values() for case in group]


def _connect(address: str, timeout: float) -> Cluster:
    try:
        from specrun.engine.cluster.client import Cluster
    except ModuleNotFoundError as error:
        advice = 'install it, for example with pip install ".[dask]" in a checkout of specrun'
        raise UsageError(f"--scheduler needs the package {error.name}: {advice}") from None
    return Cluster(address, timeout)
