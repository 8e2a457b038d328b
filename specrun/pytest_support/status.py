"""What holds for the whole run: the command line's exit status, and which backends were simulated."""

from typing import Any

import pytest

from specrun.report.text import printable


class Status:
    """Under xdist each worker has one, and the controller's merges theirs."""

    def __init__(self) -> None:
        self.selected: set[str] = set()
        """The backends of the selected cases."""
        self.checked: set[str] = set()
        """The backends on which some case was not skipped."""
        self.simulated: set[str] = set()
        self.errors: set[str] = set()
        """Why the run is bad usage, though its cases ran."""
        self.has_other_tests = False
        self.has_bad_spec = False

    def merge(self, output: dict[str, Any]) -> None:
        """Take in what a worker of xdist has found."""
        for name, value in output.items():
            setattr(self, name, getattr(self, name) | value)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in sorted(self.simulated):
            terminalreporter.write_line(line, yellow=True)
        for line in sorted(self.errors):
            terminalreporter.write_line(f"error: {printable(line)}", red=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config: Any = session.config
        if hasattr(config, "workeroutput"):
            config.workeroutput["specrun"] = vars(self)
            return
        is_green = session.exitstatus == pytest.ExitCode.OK
        if (self.has_bad_spec and not config.option.continue_on_collection_errors) or (is_green and self.errors):
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        elif is_green and self.selected - self.checked and not self.has_other_tests:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
