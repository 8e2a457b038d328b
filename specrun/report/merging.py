"""One run from several files: the shards of a run, runs on different backends, and probes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from specrun.errors import UsageError
from specrun.report.jsonl import read_results
from specrun.report.run import Run
from specrun.spec.collector import collector_paused
from specrun.sweep import merge_parts

type _File = tuple[Path, Run]


@collector_paused()
def read_merged(paths: Sequence[Path]) -> Run:
    """Files that do not belong together are an error. What is merely missing is noted in the run's `gaps`."""
    every = [(path, read_results(path)) for path in paths]
    files = [(path, run) for path, run in every if run.header]
    merged = Run({}, {}, probes=[probe for _, run in every for probe in run.probes])
    for _, run in files:
        merged.backends = merged.backends | {k: v for k, v in run.backends.items() if k not in merged.backends}
        merged.results += run.results
        merged.hunts += run.hunts
    gaps = [gap for path, run in files for gap in _unfinished(path, run)]
    for backend in merged.backends:
        sharing = [(path, run) for path, run in files if backend in run.backends]
        _require_same_versions(backend, sharing)
        gaps += _missing_shards(sharing)
    merged.results = merge_parts(merged.results)
    _require_distinct(merged, files)
    if files:
        first, *others = (run.header for _, run in files)
        merged.header = {key: value for key, value in first.items() if all(x.get(key) == value for x in others)}
        merged.header["started"] = min(str(run.header.get("started", "")) for _, run in files)
    merged.unreached = list(dict.fromkeys(sentence for _, run in files for sentence in run.unreached))
    merged.seconds = sum(run.seconds for _, run in files)
    merged.gaps, merged.complete = list(dict.fromkeys(gaps)), not gaps
    return merged


def _unfinished(path: Path, run: Run) -> Iterator[str]:
    planned = run.header.get("planned", len(run.results))
    if not run.complete or len(run.results) != planned:
        count = f": it holds {len(run.results):,} of {planned} results" if len(run.results) != planned else ""
        yield f"{path} ({_share(run)}) is incomplete{count}"


def _share(run: Run) -> str:
    return "shard {}/{}".format(*shard) if (shard := run.header.get("shard")) else "a whole run"


def _require_same_versions(backend: str, files: list[_File]) -> None:
    (first_path, first), *others = files
    for path, run in others:
        if run.backends[backend]["versions"] != first.backends[backend]["versions"]:
            raise UsageError(
                f"{first_path} is from {first.title(backend)} and {path} from {run.title(backend)}; "
                "to compare them, use --against"
            )


def _missing_shards(files: list[_File]) -> Iterator[str]:
    """Of the files of one backend."""
    if not (shards := [(path, run) for path, run in files if run.header.get("shard")]):
        return
    first_path, first = shards[0]
    count, found = first.header["shard"][1], dict[int, Path]()
    for path, run in files:
        index, own_count = run.header.get("shard") or (1, None)
        if own_count != count:
            raise UsageError(f"{path} is {_share(run)}, which does not go with {first_path}, {_share(first)}")
        if any(run.header.get(key) != first.header.get(key) for key in ("selection", "specrun")):
            raise UsageError(
                f"{path} is a shard of another run than {first_path}: "
                "their cases, seeds, backends or releases of specrun differ"
            )
        if index in found:
            raise UsageError(f"{_share(run)} is given twice: as {found[index]} and as {path}")
        found[index] = path
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in found]:
        yield f"shard {missing[0]} is missing" if len(missing) == 1 else f"shards {', '.join(missing)} are missing"


def _require_distinct(merged: Run, files: list[_File]) -> None:
    for (case, backend), count in Counter((result.id, result.backend) for result in merged.results).items():
        if count > 1:
            places = [str(path) for path, run in files for x in run.results if (x.id, x.backend) == (case, backend)]
            raise UsageError(
                f"{case} on {backend} is given twice, in {' and '.join(places)}; to compare runs, use --against"
            )
