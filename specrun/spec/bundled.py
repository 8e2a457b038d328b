"""The folders that ship with the package."""

from collections.abc import Sequence
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def bundled(name: str) -> Path:
    """`specs` or `schema`: inside an installed package, and beside it in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


def covers_catalogue(targets: Sequence[str]) -> bool:
    """Whether these files, folders and ids take in all of the bundled catalogue."""
    catalogue = bundled("specs").resolve()
    # Where there is no ./specs, the catalogue goes by that name.
    paths = (catalogue if x == Path("specs") and not x.exists() else x for x in map(Path, targets or ["specs"]))
    return any(catalogue.is_relative_to(path.resolve()) for path in paths)
