"""How a run is carried out, and the command that repeats one of its cases in the same way."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from specrun.errors import UsageError
from specrun.options import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from specrun.spec.case import Case


@dataclass(frozen=True)
class Settings:
    """What a `Session` needs to know of the options."""

    backends: Sequence[str] = ("numpy",)
    jobs: int | None = None
    """Workers for each backend. By default one to a core, or one to a GPU."""
    timeout: float = DEFAULT_TIMEOUT
    in_process: bool = False
    each_step: bool = False
    known_failures: Sequence[Path] = ()
    bundled_known_failures: bool = True
    seed: int | None = None
    """Only for the command that reruns a case: the cases come with their seeds."""
    sizes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    """As the seed: `--size` and `--input`, for the command that reruns a model."""
    naming: Callable[[Case], list[str]] | None = None
    """For cases that come from no file: the arguments that select one, in the command that reruns it."""
    shard: tuple[int, int] | None = None
    """Which of how many, counted from 1."""
    scheduler: str | None = None
    """The address of a Dask scheduler."""
    peers: int | None = None
    """Under xdist, how many processes share the cores, each with one worker."""

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.in_process:
            raise UsageError("--scheduler and --in-process contradict each other")
        if self.shard is not None and not 1 <= self.shard[0] <= self.shard[1]:
            raise UsageError("a shard is I of N, with I from 1 to N")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """From the options of `specrun.options`, by their names. Any may be absent or None."""
        files = [Path(file) for file in options.get("known_failures") or ()]
        if files and options.get("no_known_failures"):
            raise UsageError("--no-known-failures and --known-failures contradict each other")
        names = (
            *("jobs", "timeout", "in_process", "each_step", "seed", "sizes", "inputs"),
            *("naming", "shard", "scheduler", "peers"),
        )
        return cls(
            options.get("backend") or cls.backends,
            known_failures=files,
            bundled_known_failures=not options.get("no_known_failures"),
            **{name: options[name] for name in names if options.get(name) is not None},
        )

    def rerun(self, selector: Sequence[str], backend: str, *, is_known: bool = False) -> str:
        """The command that shows a failure again, with every option that may have decided it.

        `selector` is an id or a path, or a command with its arguments. The number of workers is among the options
        because it sets each one's threads, and with them the order of a sum; the reference alone does not depend on it.
        """
        jobs = self.peers or self.jobs
        options = {
            "--backend": backend,
            "--seed": self.seed,
            "--timeout": None if self.timeout == DEFAULT_TIMEOUT else repr(self.timeout).removesuffix(".0"),
            "--jobs": None if self.in_process or backend == "numpy" else jobs,
            "--scheduler": self.scheduler,
        }
        words = [word for flag, value in options.items() if value is not None for word in (flag, str(value))]
        if selector[0].partition("::")[0].lower().endswith(".onnx"):
            words += [word for size in self.sizes for word in ("--size", size)]
            words += [word for data in self.inputs for word in ("--input", data)]
        if self.in_process:
            words.append("--in-process")
        if self.each_step:
            words.append("--each-step")
        if is_known or not self.bundled_known_failures:
            words.append("--no-known-failures")
        first, *rest = selector
        end = rest.index("--") if "--" in rest else len(rest)
        return " ".join(map(_quoted, ["specrun", as_argument(first), *rest[:end], *words, *rest[end:]]))


def as_argument(path: str) -> str:
    """A path that no program takes for an option."""
    return f"./{path}" if path.startswith("-") else path


def _quoted(word: str) -> str:
    """For a shell. Reports spell control characters out, so a word that has one is written as $'...'."""
    if word.isprintable() and "##" not in word:
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(x) if 32 <= x < 127 and chr(x) not in "\\'#" else f"\\x{x:02x}" for x in data) + "'"
