"""The pytest plugin's entry point. A project without specs pays for these few lines and nothing more."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from specrun.options import OPTIONS, Option

_RUNNER, _STATUS = "specrun-runner", "specrun-status"
_MOST_BYTES = 16 << 20


def _reader(option: Option) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            return option.read(text)
        except ValueError as error:
            raise ArgumentTypeError(error) from None

    return read


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("specrun", "specs of tensor arithmetic")
    for name, option in OPTIONS.items():
        if option.in_pytest:
            action = "append" if option.repeatable else "store" if option.metavar else "store_true"
            value = {"type": _reader(option), "metavar": option.metavar} if option.metavar else {}
            group.addoption(f"--specrun-{name.replace('_', '-')}", action=action, help=option.help, **value)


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
    # A model is a test only if it is named.
    if file_path.suffix.lower() not in (".yaml", ".yml", *([".onnx"] if parent.session.isinitpath(file_path) else [])):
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
    """A look at its words comes first, so that other YAML files cost no import."""
    try:
        with file.open("rb") as stream:
            words = stream.read(_MOST_BYTES).replace(b"\0", b"").lower()
    except OSError:
        return False
    if b"specrun" not in words and not (b"compute" in words and b"inputs" in words):
        return False
    from specrun.spec.nodes import is_spec

    return is_spec(file)


def _status(config: pytest.Config) -> Any:
    from specrun.pytest_support.status import Status

    return _plugin(config, _STATUS, Status)


def _plugin(config: pytest.Config, name: str, make: Callable[[], object]) -> Any:
    if not config.pluginmanager.has_plugin(name):
        config.pluginmanager.register(make(), name)
    return config.pluginmanager.get_plugin(name)
