"""The pytest plugin's entry point. A project without specs pays for these few lines and nothing more."""

from pathlib import Path

import pytest

_COLLECTOR = "specrun-items"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("specrun", "specs of tensor arithmetic").addoption
    add(
        "--specrun-backend",
        action="append",
        metavar="NAME",
        help="a backend to run specs on; repeatable (default: numpy)",
    )
    add("--specrun-slow", action="store_true", help="include cases tagged slow")
    add("--specrun-sample", type=int, metavar="N", help="a repeatable choice of N cases from each test")
    add("--specrun-seed", type=int, metavar="N", help="the seed of all random inputs")
    add("--specrun-jobs", type=int, metavar="N", help="workers (default: one to a core or GPU)")
    add("--specrun-timeout", type=float, metavar="SECONDS", help="the limit for one case")
    add("--specrun-in-process", action="store_true", help="no workers, for a debugger")
    add("--specrun-known-failures", action="append", type=Path, metavar="FILE", help="failures to expect")
    add("--specrun-no-known-failures", action="store_true", help="expect no failure, not even the bundled ones")
    add("--specrun-results", type=Path, metavar="FILE", help="write the results as JSON lines")
    add("--specrun-html", type=Path, metavar="FILE", help="write a report as one offline page")


def pytest_configure(config: pytest.Config) -> None:
    option = config.option
    if (option.specrun_results or option.specrun_html) and not hasattr(config, "workerinput"):
        from specrun.pytest_support.reporting import Reporter

        config.pluginmanager.register(Reporter(config))
    if option.specrun_backend and getattr(option, "numprocesses", None) and not hasattr(config, "workerinput"):
        from specrun.pytest_support.running import require_backends

        require_backends(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() not in (".yaml", ".yml"):
        return None
    named = parent.session.isinitpath(file_path)
    if not named and b"specrun" not in file_path.read_bytes().replace(b"\0", b""):
        return None
    from specrun.pytest_support.running import SpecRunner

    plugins = parent.config.pluginmanager
    if (runner := plugins.get_plugin(_COLLECTOR)) is None:
        plugins.register(runner := SpecRunner(parent.config), _COLLECTOR)
    assert isinstance(runner, SpecRunner)
    return runner.collector(file_path, parent, named=named)
