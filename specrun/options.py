"""The options of a run, declared once for the command line, pytest and `specrun.run`.

pytest imports this module in every project, so it imports only from the standard library.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_type_hints

DEFAULT_TIMEOUT = 300.0
type Name = str | PathLike[str]
"""A name or a path."""


@dataclass(frozen=True)
class Option:
    """How an option is written. Its keyword in Python is the name of the field that it annotates."""

    flags: str
    """On the command line, with spaces between them. In pytest it is `--specrun-` and its keyword."""
    help: str
    metavar: str = ""
    """Empty for a switch."""
    parse: Callable[[str], Any] = str
    least: float | None = None
    repeatable: bool = False
    in_pytest: bool = True

    def checked(self, value: Any) -> Any:
        """The value. Raises `ValueError` if it is out of range."""
        if value is not None and self.least is not None and not value >= self.least:
            raise ValueError(f"must be at least {self.least:g}, not {value:g}")
        return value

    def read(self, text: str) -> Any:
        """The value that a command line's text stands for. Raises `ValueError`."""
        try:
            value = self.parse(text)
        except ValueError:
            if self.parse not in (int, float):
                raise
            raise ValueError(f"must be a {'whole number' if self.parse is int else 'number'}, not {text!r}") from None
        return self.checked(value)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("must be I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


class Selecting(TypedDict, total=False):
    """Which cases run. pytest has its own -k, and -m for tags."""

    keyword: Annotated[
        str | None, Option("-k", "Only cases whose id or tags match, as in pytest.", "EXPR", in_pytest=False)
    ]
    tags: Annotated[
        str | Sequence[str],
        Option("--tag", "Only cases with one of these tags.", "TAG", repeatable=True, in_pytest=False),
    ]
    slow: Annotated[bool, Option("--slow", "Include cases tagged slow.")]
    sample: Annotated[int | None, Option("--sample", "A repeatable N cases from each test.", "N", int, least=1)]
    seed: Annotated[int | None, Option("--seed", "The seed of all random inputs.", "N", int, least=0)]
    sizes: Annotated[
        str | Sequence[str],
        Option("--size", "A free size of a .onnx file. Repeatable.", "NAME=N", repeatable=True),
    ]
    inputs: Annotated[
        Name | Sequence[Name],
        Option("--input", "Data for the inputs of a .onnx file. Repeatable.", "[NAME=]FILE", repeatable=True),
    ]


class Running(TypedDict, total=False):
    """Where and how they run."""

    backend: Annotated[
        Name | Sequence[Name],
        Option(
            "--backend",
            "A backend's name, or FILE.py[:NAME] for your own kernels. Repeatable. [default: numpy]",
            "NAME",
            repeatable=True,
        ),
    ]
    jobs: Annotated[int | None, Option("-j --jobs", "Workers. [default: one to a core or GPU]", "N", int, least=1)]
    timeout: Annotated[
        float,
        Option(
            "--timeout",
            f"The limit for one case, or one part of a sweep. [default: {DEFAULT_TIMEOUT:g}]",
            "SECONDS",
            float,
            least=0.001,
        ),
    ]
    in_process: Annotated[bool, Option("--in-process", "No workers, for a debugger. A crash ends the run.")]
    shard: Annotated[
        tuple[int, int] | None, Option("--shard", "Run the I-th of N equal shares.", "I/N", _shard, in_pytest=False)
    ]
    scheduler: Annotated[str | None, Option("--scheduler", "Run on a Dask cluster.", "ADDRESS", in_pytest=False)]
    known_failures: Annotated[
        Name | Sequence[Name] | bool,
        Option("--known-failures", "Failures to expect, besides the bundled ones.", "FILE", Path, repeatable=True),
    ]
    no_known_failures: Annotated[bool, Option("--no-known-failures", "Expect no failure, not even the bundled ones.")]


class Judging(TypedDict, total=False):
    """What is judged besides the checks of the spec."""

    each_step: Annotated[bool, Option("--each-step", "Judge every step of a program, even if its end result passes.")]


class RunOptions(Selecting, Running, Judging, total=False):
    """The keywords of `specrun.run`."""


class Reporting(TypedDict, total=False):
    """The files that are written. pytest has its own --junitxml."""

    results: Annotated[Path, Option("--results", "Write the results as JSON lines.", "FILE", Path)]
    junit_xml: Annotated[Path, Option("--junit-xml", "Write JUnit XML.", "FILE", Path, in_pytest=False)]
    html: Annotated[Path, Option("--html", "Write a report as one offline page.", "FILE", Path)]
    markdown: Annotated[
        Path, Option("--markdown", "Write a summary for a pull request.", "FILE", Path, in_pytest=False)
    ]


def _declared(group: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(group, include_extras=True).items()}


SELECTING, RUNNING, JUDGING, REPORTING = map(_declared, (Selecting, Running, Judging, Reporting))
OPTIONS = SELECTING | RUNNING | JUDGING | REPORTING
