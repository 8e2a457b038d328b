"""Running pytest's items in the command line's workers, ahead of pytest's own loop."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from specrun.engine.pool import core_count
from specrun.engine.result import Result
from specrun.engine.session import DEFAULT_TIMEOUT, Session, Settings
from specrun.errors import UsageError
from specrun.pytest_support.items import SpecFile, SpecItem
from specrun.report.run import Run, plain
from specrun.report.text import printable

if TYPE_CHECKING:
    from specrun.spec.case import Case


def _settings(config: pytest.Config) -> Settings:
    option, shares = config.option, getattr(config, "workerinput", {}).get("workercount")
    return Settings(
        option.specrun_backend or ["numpy"],
        jobs=1 if shares else option.specrun_jobs,
        cores=max(core_count() // shares, 1) if shares else None,
        timeout=option.specrun_timeout or DEFAULT_TIMEOUT,
        in_process=option.specrun_in_process,
        known_failures=option.specrun_known_failures or (),
        bundled_known_failures=not option.specrun_no_known_failures,
        seed=option.specrun_seed,
    )


@contextmanager
def _ending_on_bad_usage() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        pytest.exit(printable(str(error)), returncode=2)


def require_backends(config: pytest.Config) -> None:
    """For xdist's controller, which runs nothing itself and cannot end cleanly on a worker's word."""
    with _ending_on_bad_usage(), Session(Settings(**{**vars(_settings(config)), "jobs": 1})) as session:
        session.plan([])


class SpecRunner:
    """Registered as a plugin when the first spec is found."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._session = config, Session(_settings(config))
        self.backends = self._session.backends
        self._started = False
        self._stream: Iterator[tuple[Case, Result]] | None = None
        self._finished: dict[tuple[int, str], Result] = {}
        self._outcomes: set[str] = set()
        self._ahead: set[SpecItem] = set()
        self._reports = bool(config.option.specrun_results or config.option.specrun_html)
        self._described = False

    def collector(self, file: Path, parent: pytest.Collector, *, named: bool) -> SpecFile | None:
        if not self._config.option.collectonly:
            self._start()
        from specrun.spec.selection import keys_of

        return SpecFile.from_parent(parent, path=file, runner=self) if named or "specrun" in keys_of(file) else None

    def _start(self) -> Session:
        if not self._started:
            self._started = True
            self._config.add_cleanup(self._session.close)
            with _ending_on_bad_usage():
                self._session.__enter__()
        return self._session

    def cases_of(self, file: Path) -> list["Case"]:
        from specrun.spec.selection import Selection

        option = self._config.option
        path = os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)
        return Selection([path], slow=True, sample=option.specrun_sample, seed=option.specrun_seed).cases()

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        slow = config.option.specrun_slow or "slow" in config.option.markexpr
        named = {argument.partition("::")[2] for argument in config.args}
        needs_info = not config.option.collectonly or any(".py" in name for name in self.backends)

        def is_wanted(item: pytest.Item) -> bool:
            if not isinstance(item, SpecItem):
                return True
            if "slow" in item.case.tags and not slow and named.isdisjoint((item.name, item.originalname)):
                return False
            return not needs_info or self._start().infos[item.backend].selects(item.case.program)

        with _ending_on_bad_usage():
            wanted = list(map(is_wanted, items))
        if not all(wanted):
            config.hook.pytest_deselected(items=[item for item, keep in zip(items, wanted) if not keep])
            items[:] = [item for item, keep in zip(items, wanted) if keep]

    def result_of(self, item: SpecItem) -> Result:
        """Under xdist nobody knows which item comes next, and a plugin may ask for one again: those run singly."""
        if self._stream is None and not hasattr(self._config, "workerinput"):
            ours = [other for other in item.session.items if isinstance(other, SpecItem)]
            self._ahead = set(ours)
            self._stream = self._session.run(
                {name: [x.case for x in ours if x.backend == name] for name in self.backends}
            )
        if item not in self._ahead:
            self._drain()
        key = id(item.case), item.backend
        stream = self._stream if item in self._ahead else self._session.run({item.backend: [item.case]})
        self._ahead.discard(item)
        with _ending_on_bad_usage():
            while key not in self._finished:
                self._take(*next(stream))  # type: ignore[arg-type]
        return self._finished.pop(key)

    def _take(self, case: "Case", result: Result) -> None:
        self._finished[id(case), result.backend] = result

    def _drain(self) -> None:
        for pair in self._stream or ():
            self._take(*pair)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "call" and isinstance(item, SpecItem) and item.result is not None:
            item.report_on(report)
            self._outcomes.add(item.result.outcome)
            if self._reports:
                report.specrun_result = plain(asdict(item.result))
                if not self._described:
                    self._described, report.specrun_backends = True, Run.starting(self._session.infos).backends
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._session.close()
        only_specs = all(isinstance(item, SpecItem) for item in getattr(session, "items", ()))
        if (
            session.exitstatus == 0
            and only_specs
            and self._outcomes == {"skipped"}
            and not hasattr(self._config, "workerinput")
        ):
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
