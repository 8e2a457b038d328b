"""Running pytest's items in the command line's workers, ahead of pytest's own loop."""

import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from specrun.engine.session import Session, own_arithmetic
from specrun.engine.settings import Settings
from specrun.errors import UsageError, did_you_mean
from specrun.judging.result import Result
from specrun.options import OPTIONS
from specrun.pytest_support.items import SpecItem
from specrun.pytest_support.status import Status
from specrun.report.jsonl import to_json
from specrun.report.run import Run
from specrun.report.text import printable

if TYPE_CHECKING:
    from specrun.spec.case import Case


def _options(config: pytest.Config) -> dict[str, Any]:
    return {name: getattr(config.option, f"specrun_{name}") for name, option in OPTIONS.items() if option.in_pytest}


def _settings(config: pytest.Config) -> Settings:
    with _ending_on_bad_usage():
        peers = getattr(config, "workerinput", {}).get("workercount")
        return Settings.from_options({**_options(config), "peers": peers})


@contextmanager
def _ending_on_bad_usage() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        pytest.exit(printable(str(error)), returncode=2)


def require_backends(config: pytest.Config) -> None:
    """For xdist's controller, which runs nothing itself and cannot end cleanly on a worker's word."""
    with _ending_on_bad_usage(), Session(replace(_settings(config), jobs=1)) as session, own_arithmetic():
        session.plan([])


class SpecRunner:
    """Registered as a plugin when the first spec is found."""

    def __init__(self, config: pytest.Config, status: Status) -> None:
        self._config, self._status, self._session = config, status, Session(_settings(config))
        self.backends = self._session.backends
        self._runs_cases = not (config.option.collectonly or config.option.setuponly or config.option.setupplan)
        self._started = self._described = False
        self._ahead: set[SpecItem] = set()
        """The items whose results will come from the stream."""
        self._stream: Iterator[tuple[Case, Result]] | None = None
        self._finished: dict[tuple[int, str], Result] = {}

    def _start(self) -> Session:
        if not self._started:
            self._started = True
            self._config.add_cleanup(self._session.close)
            self._session.__enter__()
        return self._session

    def cases_of(self, file: Path) -> list[Case]:
        """All its cases, the slow ones too. Raises `UsageError`."""
        try:
            # The workers load their framework while the specs are read.
            if self._runs_cases:
                self._start()
            with own_arithmetic():
                from specrun.spec.nodes import is_model
                from specrun.spec.selection import Selection

                path = os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)
                for_models = {} if is_model(file) else {"sizes": None, "inputs": None}
                return Selection.from_options([path], {**_options(self._config), "slow": True, **for_models}).cases()
        except UsageError:
            self._status.has_bad_spec = True
            raise

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        from specrun.spec.selection import wanted_words

        marks = wanted_words(config.option.markexpr)
        self._require_marks(marks, items)
        slow = config.option.specrun_slow or "slow" in marks
        named = {argument.split("::")[1] for argument in config.args if "::" in argument}

        def is_wanted(item: pytest.Item) -> bool:
            if not isinstance(item, SpecItem):
                return True
            case = item.case
            if "slow" in case.tags and not slow and named.isdisjoint((item.name, case.test.name)):
                return False
            needs_info = self._runs_cases or ".py" in item.backend
            return not needs_info or self._start().infos[item.backend].selects(case.program)

        with _ending_on_bad_usage(), own_arithmetic():
            if self._started:
                self._session.plan([])
                for info in self._session.infos.values() if self._runs_cases else ():
                    self._status.note_backend(info)
            wanted = list(map(is_wanted, items))
        if not all(wanted):
            config.hook.pytest_deselected(items=[item for item, keep in zip(items, wanted) if not keep])
            items[:] = [item for item, keep in zip(items, wanted) if keep]

    def _require_marks(self, wanted: list[str], items: list[pytest.Item]) -> None:
        """pytest lets a misspelt mark in -m select nothing. Beside other tests, a mark may be meant for those."""
        if wanted and all(isinstance(item, SpecItem) for item in items):
            known = {mark.name for item in items for mark in item.iter_markers()}
            known.update(re.split(r"[:(]", line)[0].strip() for line in self._config.getini("markers"))
            unknown = (name for name in wanted if name not in known and "=" not in name)
            hints = {name: did_you_mean(name, sorted(known)) for name in unknown}
            self._status.errors.update(
                f"no case has the tag {name!r}{hint if hint.endswith('?') else ''}" for name, hint in hints.items()
            )

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        backends = {item.backend if isinstance(item, SpecItem) else "" for item in session.items}
        self._status.selected = backends - {""} if self._runs_cases else set()
        self._status.has_other_tests = "" in backends

    def result_of(self, item: SpecItem) -> Result:
        """Under xdist nobody knows which item comes next, and a plugin may ask for one again: those run singly."""
        if (info := self._session.infos[item.backend]).simulated:
            item.user_properties.append(("simulated", info.hardware))
        if self._stream is None and not hasattr(self._config, "workerinput"):
            ours = [other for other in item.session.items if isinstance(other, SpecItem)]
            ours = [other for other in ours if not other.get_closest_marker("skip")]
            self._ahead = set(ours)
            self._stream = self._session.run(
                {name: [x.case for x in ours if x.backend == name] for name in self.backends}, locates=True
            )
        key = id(item.case), item.backend
        with _ending_on_bad_usage(), own_arithmetic():
            if item in self._ahead:
                self._ahead.remove(item)
                self._take(self._stream or (), until=key)
            else:
                self._take(self._stream or ())
                self._take(self._session.run({item.backend: [item.case]}, locates=True))
        return self._finished.pop(key)

    def _take(self, results: Iterable[tuple[Case, Result]], until: tuple[int, str] | None = None) -> None:
        pairs = iter(results)
        while until not in self._finished and (pair := next(pairs, None)):
            self._finished[id(pair[0]), pair[1].backend] = pair[1]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "call" and isinstance(item, SpecItem) and item.result is not None:
            item.report_on(report)
            self._status.note_result(item.result)
            if self._config.option.specrun_results or self._config.option.specrun_html:
                report.specrun_result = to_json(asdict(item.result))
                if not self._described:
                    self._described, report.specrun_backends = True, Run.starting(self._session.infos).backends
        return report

    def pytest_sessionfinish(self) -> None:
        self._session.close()
