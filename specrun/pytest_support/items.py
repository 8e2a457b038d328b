"""A spec file and its cases, as pytest's nodes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from specrun.engine.result import Result
from specrun.errors import SpecError
from specrun.report.text import account, printable

if TYPE_CHECKING:
    from specrun.spec.case import Case

_PYTEST_OWN_MARKS = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout"}


class Runner(Protocol):
    backends: list[str]

    def cases_of(self, file: Path) -> list["Case"]: ...

    def result_of(self, item: "SpecItem") -> Result: ...


class SpecFile(pytest.File):
    def __init__(self, *, runner: Runner, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.runner = runner

    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = self.runner.cases_of(self.path)
        except SpecError as error:
            raise self.CollectError(printable(str(error))) from None
        marks = {tag: self._mark(tag) for tag in {tag for case in cases for tag in case.tags}}
        backends = self.runner.backends
        for backend in backends:
            for case in cases:
                name = printable(case.name if len(backends) == 1 else f"{case.name}@{backend}")
                item = SpecItem.from_parent(self, name=name, case=case, backend=backend)
                for tag in case.tags:
                    item.add_marker(marks[tag])
                yield item

    def _mark(self, tag: str) -> pytest.MarkDecorator:
        """A tag that pytest would act on, or cannot take, is marked under another name."""
        name = re.sub(r"[^\w.+-]", "_", tag)
        name = f"tag_{name}" if name in _PYTEST_OWN_MARKS or not name[:1].isalnum() else name
        if (line := f"{name}: a tag of a spec") not in self.config.getini("markers"):
            self.config.addinivalue_line("markers", line)
        return getattr(pytest.mark, name)  # type: ignore[no-any-return]


class SpecItem(pytest.Item):
    def __init__(self, *, case: "Case", backend: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case, self.backend = case, backend
        # pytest matches this when a test is named without its brackets.
        self.originalname = case.test.name
        self.result: Result | None = None

    def runtest(self) -> None:
        assert isinstance(self.parent, SpecFile)
        self.result = self.parent.runner.result_of(self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.case.test.line - 1, self.name

    def report_on(self, report: pytest.TestReport) -> None:
        """The verdict is written into the report directly, which spares raising and formatting an exception."""
        if (result := self.result) is None:
            return
        if result.outcome != "passed":
            report.duration = result.duration
        if result.failed:
            report.outcome, report.longrepr = "failed", account(result)
        elif result.outcome in ("skipped", "xfailed"):
            reason = printable(result.known_failure or result.message)
            report.outcome, report.longrepr = "skipped", (str(self.path), self.case.test.line, f"Skipped: {reason}")
        if result.known_failure:
            report.wasxfail = printable(result.known_failure)
