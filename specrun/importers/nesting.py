"""Arrays within tuples, mappings and dataclasses, and names for them that a spec can use."""

import dataclasses
import keyword
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from specrun.program.expression import CONSTANTS

type Path = tuple[str | int, ...]


def is_array(value: Any) -> bool:
    """Of any framework. A NumPy scalar counts."""
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def results_in(value: Any, path: Path = ()) -> dict[Path, Any]:
    """The arrays and numbers in what a function returned, by where they stand. Anything else is left out."""
    items: Iterable[tuple[Any, Any]] = ()
    if is_array(value) or isinstance(value, int | float | complex):
        return {path: value}
    if isinstance(value, Mapping):
        items = ((str(key), item) for key, item in value.items())
    elif isinstance(value, tuple | list):
        items = enumerate(value)
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {inner: leaf for key, item in items for inner, leaf in results_in(item, (*path, key)).items()}


def in_order_of(paths: Collection[Path], got: Any) -> list[Any]:
    """The arrays of `got` that stand for results at these places: by key where both sides have keys, else in order."""
    __tracebackhide__ = True
    found = {path: x if is_array(x) else np.asarray(x) for path, x in results_in(got).items()}
    if found.keys() == set(paths):
        return [found[path] for path in paths]
    keys = [{key for path in side for key in path if isinstance(key, str)} for side in (found, paths)]
    if len(found) != len(paths) or all(keys):
        raise AssertionError(f"got {_described(found)}, but the reference gives {_described(paths)}")
    return list(found.values())


def _described(paths: Collection[Path]) -> str:
    places = ", ".join("".join(f"[{key!r}]" for key in path) for path in paths)
    return f"{len(paths)} array(s)" + (f", at {places}" if places else "")


def new_name(parts: Iterable[object], taken: Collection[str]) -> str:
    """An identifier made of the parts, which is none of those that are taken."""
    stem = re.sub(r"\W+", "_", "_".join(map(str, parts)), flags=re.ASCII).strip("_") or "x"
    if stem[0].isdigit() or keyword.iskeyword(stem) or stem.lower() in CONSTANTS:
        stem = f"x_{stem}"
    name, number = stem, 1
    while name in taken:
        name = f"{stem}_{(number := number + 1)}"
    return name
