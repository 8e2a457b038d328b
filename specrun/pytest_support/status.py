"""What holds for the whole run: the command line's exit status, and what its summary says besides the counts."""

from typing import TYPE_CHECKING, Any

import pytest

from specrun.judging.result import Result
from specrun.report.reach import unreached_kernels
from specrun.report.text import printable
from specrun.spec.bundled import covers_catalogue

if TYPE_CHECKING:
    from specrun.backends.base import BackendInfo

_FILTERS = "keyword", "markexpr", "specrun_sample", "deselect", "ignore", "ignore_glob", "lf", "stepwise"


def is_whole_catalogue(config: pytest.Config) -> bool:
    """Such a run is expected to reach every one of a user's kernels."""
    return not any(getattr(config.option, name, None) for name in _FILTERS) and covers_catalogue(config.args)


class Status:
    """Under xdist each worker has one, and the controller's merges theirs, so it holds only sets and flags."""

    def __init__(self) -> None:
        self.selected: set[str] = set()
        """The backends of the selected cases."""
        self.checked: set[str] = set()
        """The backends on which some case was not skipped."""
        self.remarks: set[str] = set()
        self.errors: set[str] = set()
        """Why the run is bad usage, though its cases ran."""
        self.kernels: set[tuple[str, str]] = set()
        """The backend and the label of each of the user's kernels."""
        self.calls: set[tuple[str, tuple[str, ...], str]] = set()
        """A backend, the kernels that some case calls, and the reason if that case was skipped."""
        self.has_other_tests = False
        self.has_bad_spec = False

    def note_backend(self, info: BackendInfo) -> None:
        """For each backend, once its cases are about to run."""
        self.kernels.update((info.name, label) for label in info.kernel_labels)
        if info.simulated:
            self.remarks.add(f"{info.name} is a simulated {info.hardware}")
        if info.declared:
            self.remarks.add(f"{info.name} declares {', '.join(info.declared)}")

    def note_result(self, result: Result) -> None:
        """For each case that has run."""
        if result.outcome != "skipped":
            self.checked.add(result.backend)
        if result.kernels:
            self.calls.add((result.backend, result.kernels, result.message if result.outcome == "skipped" else ""))

    def merge(self, output: dict[str, Any]) -> None:
        """Take in what a worker of xdist has found."""
        for name, value in output.items():
            setattr(self, name, getattr(self, name) | value)

    def _unreached(self) -> list[str]:
        results = [Result("", x, "skipped" if why else "passed", why, kernels=called) for x, called, why in self.calls]
        return [
            sentence
            for backend, label in sorted(self.kernels)
            for sentence in unreached_kernels([label], (result for result in results if result.backend == backend))
        ]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in (*sorted(self.remarks), *self._unreached()):
            terminalreporter.write_line(printable(line), yellow=True)
        for line in sorted(self.errors):
            terminalreporter.write_line(f"error: {printable(line)}", red=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config: Any = session.config
        if session.shouldfail or session.shouldstop or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self.kernels = set()  # The cases that are left might have reached them.
        if hasattr(config, "workeroutput"):
            config.workeroutput["specrun"] = vars(self)
            return
        is_green = session.exitstatus == pytest.ExitCode.OK
        has_idle_backend = bool(self.selected - self.checked) and not self.has_other_tests
        if (self.has_bad_spec and not config.option.continue_on_collection_errors) or (is_green and self.errors):
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        elif is_green and (has_idle_backend or (self._unreached() and is_whole_catalogue(config))):
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
