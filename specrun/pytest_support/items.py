"""A spec file and its cases, as pytest's nodes."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from specrun.errors import UsageError
from specrun.judging.result import Result
from specrun.report.text import account, printable, properties

if TYPE_CHECKING:
    from specrun.spec.case import Case

_PYTEST_OWN_MARKS = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout"}
_CAPTURING_PLUGINS = ("capturemanager", "logging-plugin")
_PHASES = ("pytest_runtest_setup", "pytest_runtest_call", "pytest_runtest_teardown")


def on_backend(name: str, backend: str) -> str:
    """An item's name where there are several backends. pytest needs the bracket to come last."""
    return f"{name[:-1] if name.endswith(']') else f'{name}['}@{backend}]"


def item_ids(argument: str, backends: list[str]) -> list[str]:
    """On the command line, a case's id stands for its item on each of several backends."""
    is_case = re.search(r"(?i)\.ya?ml::.*\]$", argument) and not argument.endswith(tuple(f"@{x}]" for x in backends))
    return [on_backend(argument, backend) for backend in backends] if is_case else [argument]


class Runner(Protocol):
    """What the nodes need of `SpecRunner`."""

    backends: list[str]

    def cases_of(self, file: Path) -> list[Case]: ...

    def result_of(self, item: SpecItem) -> Result: ...


class SpecFile(pytest.File):
    """It has an item for each case and backend."""

    def __init__(self, *, runner: Runner, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.runner = runner
        self._marks: dict[str, pytest.MarkDecorator] = {}

    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = self.runner.cases_of(self.path)
        except UsageError as error:
            raise self.CollectError(printable(str(error))) from None
        backends = self.runner.backends
        for backend in backends:
            for case in cases:
                name = printable(case.name if len(backends) == 1 else on_backend(case.name, backend))
                # An id that pytest 9.2 makes itself from a name with brackets is not found again by --lf.
                id_ = f"{self.nodeid}::{name}"
                item = SpecItem.from_parent(self, name=name, nodeid=id_, case=case, backend=backend, file=self)
                for tag in case.tags:
                    item.add_marker(self._mark(tag))
                yield item

    def _mark(self, tag: str) -> pytest.MarkDecorator:
        """A tag that pytest would act on, or cannot take, is marked under another name."""
        if tag not in self._marks:
            name = re.sub(r"[^\w.+-]", "_", tag)
            name = f"tag_{name}" if name in _PYTEST_OWN_MARKS or not name[:1].isalnum() else name
            if (line := f"{name}: a tag of a spec") not in self.config.getini("markers"):
                self.config.addinivalue_line("markers", line)
            self._marks[tag] = getattr(pytest.mark, name)
        return self._marks[tag]

    @cached_property
    def item_hooks(self) -> Any:
        return self.ihook if self.config.option.specrun_in_process else _HooksWithoutCapture(self)


class _HooksWithoutCapture:
    """A worker captures its own output, and capturing it here as well would be half of what an item costs."""

    def __init__(self, file: SpecFile) -> None:
        self._hooks, self._plugins = file.ihook, file.config.pluginmanager

    def __getattr__(self, name: str) -> Any:
        caller = getattr(self._hooks, name)
        if name in _PHASES:
            wanted = [hook.plugin for hook in caller.get_hookimpls() if hook.plugin_name not in _CAPTURING_PLUGINS]
            others = [plugin for plugin in self._plugins.get_plugins() if plugin not in wanted]
            caller = self._plugins.subset_hook_caller(name, others)
        setattr(self, name, caller)
        return caller


class SpecItem(pytest.Item):
    """One case on one backend."""

    def __init__(self, *, case: Case, backend: str, file: SpecFile, **arguments: Any) -> None:
        self.case, self.backend, self._file = case, backend, file
        super().__init__(**arguments)
        self.result: Result | None = None

    @property
    def ihook(self) -> Any:
        return self._file.item_hooks

    def runtest(self) -> None:
        self.result = self._file.runner.result_of(self)
        self.user_properties += properties(self.result).items()
        if self.result.failed:
            pytest.fail(account(self.result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.case.test.line - 1, self.name

    def report_on(self, report: pytest.TestReport) -> None:
        """Skips are written into the report directly, which spares raising an exception for each of thousands."""
        if (result := self.result) is None:
            return
        report.duration = result.duration
        if result.outcome in ("skipped", "xfailed"):
            reason = printable(result.known_failure or result.message)
            report.outcome, report.longrepr = "skipped", (str(self.path), self.case.test.line, f"Skipped: {reason}")
        if result.known_failure:
            report.wasxfail = printable(result.known_failure)
