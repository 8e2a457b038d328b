"""Finding spec files, and choosing among their cases."""

import ast
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from specrun.errors import Problem, SpecError, UsageError, did_you_mean
from specrun.spec.bundled import bundled
from specrun.spec.case import Case
from specrun.spec.loader import load_file
from specrun.spec.nodes import top_level_keys

SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Selection:
    targets: Sequence[str] = ()
    """Files, folders and ids."""
    keyword: str | None = None
    tags: Sequence[str] = ()
    slow: bool = False
    sample: int | None = None
    seed: int | None = None

    def cases(self) -> list[Case]:
        """Raises `SpecError` with the faults of all files."""
        matches = keyword_matcher(self.keyword) if self.keyword else None
        chosen = [
            case if self.seed is None else case._replace(seed=self.seed)
            for case, named in _load(self.targets or ["specs"])
            if (self.slow or named or "slow" in self.tags or "slow" not in case.tags)
            and (not self.tags or any(tag in case.tags for tag in self.tags))
            and (matches is None or matches(case))
        ]
        return chosen if self.sample is None else sampled(chosen, self.sample)


def sampled(cases: Iterable[Case], count: int) -> list[Case]:
    """The same few cases of each test every time, wherever the file lies."""
    chosen = []
    for _, group in itertools.groupby(cases, lambda case: (case.test.path, case.test.line)):
        members = list(group)
        kept = set(
            sorted((case.name for case in members), key=lambda name: hashlib.sha256(name.encode()).digest())[:count]
        )
        chosen += [case for case in members if case.name in kept]
    return chosen


def shown_path(file: Path) -> str:
    absolute = Path(os.path.abspath(file))
    return (absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else file).as_posix()


def _files(target: str) -> Iterator[tuple[Path, str]]:
    path, shown = Path(target), shown_path
    # Where there is no ./specs, the bundled catalogue goes by that name, so that its ids can be rerun.
    if path.parts[:1] == ("specs",) and not Path("specs").exists():
        root = bundled("specs").parent
        path, shown = root / path, lambda file: file.relative_to(root).as_posix()
    if not path.exists():
        names = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        commands = ["check", "list", "ops", "backends", "sweep", "probe", "report"] * (len(path.parts) == 1)
        hint = did_you_mean(path.name, [*names, *commands])
        raise UsageError(f"there is no file or folder {target!r}{hint if hint.endswith('?') else ''}")
    for file in _specs_in(path, ()) if path.is_dir() else [path]:
        yield file, shown(file)


def _specs_in(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Its own files, and then its folders'. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    for entry in entries:
        # A file with tests and no version is a spec with a fault, not something to pass over.
        if entry.suffix.lower() in SUFFIXES and entry.is_file() and top_level_keys(entry) & {"specrun", "tests"}:
            yield entry
    for entry in entries:
        if entry.is_dir() and entry.name not in ("node_modules", "site-packages"):
            yield from _specs_in(entry, (*above, real))


def _load(targets: Sequence[str]) -> list[tuple[Case, bool]]:
    """Each case once, and whether an id named it."""
    loaded: dict[Path, list[Case]] = {}
    chosen: dict[int, tuple[Case, bool]] = {}
    problems: list[Problem] = []
    for target in targets:
        path, _, name = target.partition("::")
        for file, shown in _files(path):
            if (key := file.resolve()) not in loaded:
                try:
                    loaded[key] = load_file(file, shown)
                except SpecError as error:
                    loaded[key] = []
                    problems += error.problems
            cases = [case for case in loaded[key] if not name or name in (case.name, case.test.name)]
            if loaded[key] and not cases:
                names = dict.fromkeys(case.name if "[" in name else case.test.name for case in loaded[key][:5000])
                raise UsageError(f"{shown} has no case {name!r}{did_you_mean(name, names)}")
            chosen.update((id(case), (case, bool(name))) for case in cases if name or id(case) not in chosen)
    if problems:
        raise SpecError(problems)
    return list(chosen.values())


def keyword_matcher(expression: str) -> Callable[[Case], bool]:
    """As pytest's -k: words joined by and, or and not, each found in the id or a tag in any case."""
    words: list[str] = []

    def placeholder(match: re.Match[str]) -> str:
        words.append(match[0].lower())
        return match[0] if match[0] in ("and", "or", "not") else str(len(words) - 1)

    def holds(node: ast.expr, text: str) -> bool:
        if isinstance(node, ast.BoolOp):
            return (all if isinstance(node.op, ast.And) else any)(holds(value, text) for value in node.values)
        if isinstance(node, ast.UnaryOp):
            return not holds(node.operand, text)
        return isinstance(node, ast.Constant) and words[int(str(node.value))] in text

    try:
        tree = ast.parse(re.sub(r"[^\s()]+", placeholder, expression).strip(), mode="eval").body
        if any(isinstance(node, ast.Call | ast.Tuple) for node in ast.walk(tree)):
            raise SyntaxError
    except SyntaxError:
        raise UsageError(f"cannot read -k {expression!r}; join its words with and, or and not") from None
    return lambda case: holds(tree, " ".join((case.id, *case.tags)).lower())
