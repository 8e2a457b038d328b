"""`specrun.run`."""

import os
from collections.abc import Sequence
from pathlib import Path

from specrun.engine.session import DEFAULT_TIMEOUT, Session, Settings
from specrun.errors import UsageError
from specrun.judging.result import Result
from specrun.spec.selection import Selection

PathLike = str | os.PathLike[str]


def run(
    *paths: PathLike | Sequence[PathLike],
    backend: PathLike | Sequence[PathLike] = "numpy",
    keyword: str | None = None,
    tags: str | Sequence[str] = (),
    slow: bool = False,
    sample: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    in_process: bool = False,
    known_failures: PathLike | Sequence[PathLike] | bool = True,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
) -> list[Result]:
    """Run files, folders or ids as the command line does, and return the results in the order of the cases.

    `known_failures` names files to use besides the bundled ones; False uses none. It raises `UsageError` for a bad
    spec, for a backend that is not available, and if no case is selected, since an empty list would look like a pass.
    """
    for name, value, least in (("jobs", jobs, 1), ("sample", sample, 1), ("seed", seed, 0), ("timeout", timeout, 1e-3)):
        if value is not None and not value >= least:
            raise UsageError(f"{name} must be at least {least}, not {value}")
    if not _texts(backend):
        raise UsageError("name at least one backend")
    files = [] if isinstance(known_failures, bool) else list(map(Path, _texts(known_failures)))
    settings = Settings(
        _texts(backend),
        jobs,
        timeout=timeout,
        in_process=in_process,
        known_failures=files,
        bundled_known_failures=known_failures is not False,
        seed=seed,
        shard=shard,
        scheduler=scheduler,
    )
    with Session(settings) as session:
        targets = [target for path in paths for target in _texts(path)]
        plan = session.plan(Selection(targets, keyword, _texts(tags), slow, sample, seed).cases())
        if not any(plan.values()):
            raise UsageError("no case is selected")
        results = {(result.backend, case.id): result for case, result in session.run(plan)}
    return [results[name, case.id] for name, cases in plan.items() for case in cases]


def _texts(given: PathLike | Sequence[PathLike]) -> list[str]:
    items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise UsageError('expected a name or a path; workers load kernels from their file, so give backend="FILE.py"')
    return [os.fspath(item) for item in items]
