"""The results file and the HTML page, from pytest's reports, so that it works under xdist too."""

import json
import time
from pathlib import Path

import pytest

from specrun.errors import UsageError
from specrun.judging.result import Result
from specrun.pytest_support.status import is_whole_catalogue
from specrun.report.files import check_outputs
from specrun.report.jsonl import ResultsWriter
from specrun.report.run import Run
from specrun.report.text import printable


def _from_json(text: str) -> Result:
    record = json.loads(text)
    return Result(**record | {name: tuple(record[name]) for name in ("ops", "tags", "lines", "kernels", "composed")})


class Reporter:
    """Registered as a plugin if a report is asked for. A path that cannot take one is a usage error."""

    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        junit = getattr(option, "xmlpath", None)
        paths = {"--specrun-results": option.specrun_results, "--specrun-html": option.specrun_html}
        inputs = [*(argument.partition("::")[0] for argument in config.args), *(option.specrun_known_failures or ())]
        try:
            check_outputs({**paths, "--junitxml": Path(junit).expanduser() if junit else None}, inputs)
        except UsageError as error:
            raise pytest.UsageError(printable(str(error))) from None
        self._option, self._start = config.option, time.monotonic()
        self._run = Run.starting({}, seed=config.option.specrun_seed)
        if is_whole_catalogue(config):
            self._run.header["whole_catalogue"] = True
        self._writer: ResultsWriter | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, "specrun_result"):
            return
        self._run.backends.update(getattr(report, "specrun_backends", {}))
        self._run.results.append(result := _from_json(report.specrun_result))
        if self._option.specrun_results:
            try:
                self._writer = self._writer or ResultsWriter(self._option.specrun_results, self._run)
                self._writer.add(result)
            except UsageError as error:
                self._option.specrun_results = self._writer = None
                pytest.exit(printable(str(error)), returncode=2)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        run = self._run
        if not run.results and session.exitstatus not in (0, 5):
            return  # The run never began, so the files of an earlier one stay.
        run.seconds = time.monotonic() - self._start
        run.complete = session.exitstatus in (0, 1, 5) and not (session.shouldfail or session.shouldstop)
        try:
            if self._option.specrun_results:
                (self._writer or ResultsWriter(self._option.specrun_results, run)).finish(run)
            if self._option.specrun_html:
                from specrun.report.html import write_html

                write_html(self._option.specrun_html, run)
        except UsageError as error:
            pytest.exit(printable(str(error)), returncode=2)
