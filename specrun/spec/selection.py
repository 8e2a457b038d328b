"""Finding spec files, and choosing among their cases."""

import ast
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from specrun.errors import NothingSelectedError, Problem, SpecError, UsageError, did_you_mean
from specrun.options import SELECTING
from specrun.spec.bare_model import load_model
from specrun.spec.bundled import bundled, covers_catalogue
from specrun.spec.case import Case
from specrun.spec.loader import load_file
from specrun.spec.nodes import is_lfs_pointer, is_model, is_spec

SUFFIXES = (".yaml", ".yml")


@dataclass
class Selection:
    """Some files, folders and ids, and the filters on their cases."""

    targets: Sequence[str] = ()
    keyword: str | None = None
    tags: Sequence[str] = ()
    slow: bool = False
    sample: int | None = None
    seed: int | None = None
    sizes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    """These two are for models that are named in place of a spec."""
    unreached: list[str] = field(default_factory=list, init=False)
    """Filled by `cases`: a sentence for each tag or word that was asked for and selects nothing."""

    @classmethod
    def from_options(cls, targets: Sequence[str], options: Mapping[str, Any]) -> Self:
        """From the options of `specrun.options`, by their names."""
        return cls(targets, **{name: options[name] for name in SELECTING if options.get(name) is not None})

    @property
    def is_whole_catalogue(self) -> bool:
        """Such a run is expected to reach every one of a user's kernels."""
        return not (self.keyword or self.tags or self.sample) and covers_catalogue(self.targets)

    def cases(self) -> list[Case]:
        """Raises `SpecError` with the faults of all files, and `UsageError` for a tag that no case has."""
        matches = keyword_matcher(self.keyword) if self.keyword else None
        if (self.sizes or self.inputs) and not any(is_model(Path(x.partition("::")[0])) for x in self.targets):
            raise UsageError("--size and --input are for a .onnx file; a spec states its own inputs")
        loaded = _load(self.targets or ["specs"], self._load_file)
        chosen = [
            case if self.seed is None else case._replace(seed=self.seed)
            for case, named in loaded
            if (self.slow or named or "slow" in self.tags or "slow" not in case.tags)
            and (not self.tags or any(tag in case.tags for tag in self.tags))
            and (matches is None or matches(case))
        ]
        if self.tags:
            _require_tags(self.tags, [case for case, _ in loaded], chosen)
        self.unreached = list(self._unreached(chosen)) if chosen else []
        return chosen if self.sample is None else sampled(chosen, self.sample)

    def _load_file(self, file: Path, shown: str) -> list[Case]:
        return load_model(file, shown, self.sizes, self.inputs) if is_model(file) else load_file(file, shown)

    def _unreached(self, chosen: Sequence[Case]) -> Iterator[str]:
        for tag in self.tags:
            if not any(tag in case.tags for case in chosen):
                yield f"the other filters leave no case with the tag {tag!r}"
        for word in wanted_words(self.keyword or ""):
            if not any(word.lower() in _searched(case) for case in chosen):
                yield f"no case that is selected matches {word!r}"


def _require_tags(tags: Sequence[str], loaded: Sequence[Case], chosen: Sequence[Case]) -> None:
    known = sorted({tag for case in loaded for tag in case.tags})
    if unknown := [tag for tag in tags if tag not in known]:
        error = UsageError if chosen else NothingSelectedError
        raise error("\n".join(f"no case has the tag {tag!r}{did_you_mean(tag, known)}" for tag in unknown))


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
    """As it stands in ids: from the working directory, if it lies within."""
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
        # What a pointer stands for cannot be told, so it is reported and not passed over.
        if entry.suffix.lower() in SUFFIXES and entry.is_file() and (is_spec(entry) or is_lfs_pointer(entry)):
            yield entry
    for entry in entries:
        if entry.is_dir() and entry.name not in ("node_modules", "site-packages"):
            yield from _specs_in(entry, (*above, real))


def _load(targets: Sequence[str], load: Callable[[Path, str], list[Case]]) -> list[tuple[Case, bool]]:
    """Each case once, and whether an id named it."""
    loaded: dict[Path, list[Case]] = {}
    chosen: dict[int, tuple[Case, bool]] = {}
    problems: list[Problem] = []
    empty: list[str] = []
    for target in targets:
        path, _, name = target.partition("::")
        if not (files := list(_files(path))):
            empty.append(path)
        for file, shown in files:
            if (key := file.resolve()) not in loaded:
                try:
                    loaded[key] = load(file, shown)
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
    if empty and chosen:
        raise UsageError(f"there is no spec in {', '.join(empty)}")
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
    return lambda case: holds(tree, _searched(case))


def _searched(case: Case) -> str:
    return " ".join((case.id, *case.tags)).lower()


def wanted_words(expression: str) -> list[str]:
    """The words of an expression for -k or -m that it asks for, as opposed to those that it excludes."""
    words, negated, enclosing = [], False, [False]
    for token in re.findall(r"[()]|[^\s()]+", expression):
        match token:
            case "not":
                negated = not negated
            case "(":
                enclosing.append(negated)
            case ")":
                enclosing = enclosing[:-1] or [False]
            case "and" | "or":
                negated = enclosing[-1]
            case word if not negated:
                words.append(word)
    return list(dict.fromkeys(words))
