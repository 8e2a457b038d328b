"""The pytest plugin's entry point. A project without specs pays for these few lines and nothing more."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

_RUNNER, _STATUS = "specrun-runner", "specrun-status"


def _at_least(least: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) >= least:
            raise ArgumentTypeError(f"expected at least {least}")
        return kind(text)

    return number


def _report_file(text: str) -> Path:
    """If the report's name is forgotten, the argument that comes next must not be written over."""
    if text.lower().endswith((".yaml", ".yml", ".py")) or Path(text).is_dir():
        raise ArgumentTypeError(f"{text} looks like something to test, so no report is written over it")
    return Path(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add, count = parser.getgroup("specrun", "specs of tensor arithmetic").addoption, _at_least(1, int)
    add("--specrun-backend", action="append", metavar="NAME", help="a backend; repeatable (default: numpy)")
    add("--specrun-slow", action="store_true", help="include cases tagged slow")
    add("--specrun-sample", type=count, metavar="N", help="a repeatable choice of N cases from each test")
    add("--specrun-seed", type=_at_least(0, int), metavar="N", help="the seed of all random inputs")
    add("--specrun-jobs", type=count, metavar="N", help="workers (default: one to a core or GPU)")
    add("--specrun-timeout", type=_at_least(0.001, float), metavar="SECONDS", help="the limit for one case")
    add("--specrun-in-process", action="store_true", help="no workers, for a debugger")
    add("--specrun-known-failures", action="append", type=Path, metavar="FILE", help="failures to expect")
    add("--specrun-no-known-failures", action="store_true", help="expect no failure, not even the bundled ones")
    add("--specrun-results", type=_report_file, metavar="FILE", help="write the results as JSON lines")
    add("--specrun-html", type=_report_file, metavar="FILE", help="write a report as one offline page")


def pytest_sessionstart(session: pytest.Session) -> None:
    config, option = session.config, session.config.option
    if len(backends := list(dict.fromkeys(option.specrun_backend or ()))) > 1:
        from specrun.pytest_support.items import item_ids

        config.args[:] = [id_ for argument in config.args for id_ in item_ids(argument, backends)]
    if hasattr(config, "workerinput"):
        return
    if (option.specrun_results or option.specrun_html) and not option.collectonly:
        from specrun.pytest_support.reporting import Reporter

        config.pluginmanager.register(Reporter(config))
    if (option.specrun_backend or option.specrun_known_failures) and config.pluginmanager.has_plugin("dsession"):
        from specrun.pytest_support.running import require_backends

        require_backends(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() not in (".yaml", ".yml"):
        return None
    if not parent.session.isinitpath(file_path) and not _is_spec(file_path):
        return None
    from specrun.pytest_support.items import SpecFile
    from specrun.pytest_support.running import SpecRunner

    runner = _plugin(parent.config, _RUNNER, lambda: SpecRunner(parent.config, _status(parent.config)))
    return SpecFile.from_parent(parent, path=file_path, runner=runner)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """xdist's controller collects nothing, and learns of specs from its workers."""
    if output := getattr(node, "workeroutput", {}).get("specrun"):
        _status(node.config).merge(output)


def _is_spec(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            if b"specrun" not in stream.read(16 << 20).replace(b"\0", b""):
                return False
    except OSError:
        return False
    from specrun.spec.nodes import top_level_keys

    return "specrun" in top_level_keys(file)


def _status(config: pytest.Config) -> Any:
    from specrun.pytest_support.status import Status

    return _plugin(config, _STATUS, Status)


def _plugin(config: pytest.Config, name: str, make: Callable[[], object]) -> Any:
    if not config.pluginmanager.has_plugin(name):
        config.pluginmanager.register(make(), name)
    return config.pluginmanager.get_plugin(name)
