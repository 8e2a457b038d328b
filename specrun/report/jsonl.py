"""The results file: one JSON object to a line, each written as soon as it is known."""

import json
import math
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from specrun.engine.result import OUTCOMES, Result
from specrun.errors import Problem, SpecError, UsageError
from specrun.report.files import replacing, writing_to
from specrun.report.run import Run

FORMAT_VERSION = 1
_FIELDS = tuple(field.name for field in fields(Result))
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def _finite(value: Any) -> Any:
    """JSON has no infinity, so the largest float stands for it."""
    if isinstance(value, float) and not math.isfinite(value):
        return sys.float_info.max
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return list(map(_finite, value)) if isinstance(value, list | tuple) else value


def _line(record: dict[str, Any]) -> str:
    try:
        return _encode(record) + "\n"
    except ValueError:
        return _encode(_finite(record)) + "\n"


class ResultsWriter:
    """After an interruption or a full disk, the file holds whole lines only."""

    def __init__(self, path: Path, run: Run) -> None:
        self._path = path
        with replacing(path) as stream:
            stream.write(_line({"type": "run", "format": FORMAT_VERSION, **run.header}))
            stream.writelines(_line({"type": "backend", **info}) for info in run.backends.values())
        with writing_to(path):
            self._stream = path.open("ab", buffering=0)

    def add(self, result: Result) -> None:
        values = {name: value for name in _FIELDS if (value := getattr(result, name)) is not None}
        self._write({"type": "case", **values, "duration": round(result.duration, 6)})

    def finish(self, run: Run) -> None:
        with self._stream:
            self._write({"type": "end", "seconds": round(run.seconds, 3), "complete": run.complete})

    def _write(self, record: dict[str, Any]) -> None:
        line, written = _line(record).encode(), 0
        with writing_to(self._path):
            try:
                while written < len(line):
                    written += self._stream.write(line[written:])
            except OSError:
                if written:
                    self._stream.truncate(self._stream.tell() - written)
                raise


def write_results(path: Path, run: Run) -> None:
    writer = ResultsWriter(path, run)
    for result in run.results:
        writer.add(result)
    writer.finish(run)


def read_results(path: Path) -> Run:
    """A file that was cut off is read up to its last whole line, as a run that is not complete."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    run = Run({}, {})
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                _take(run, json.loads(line))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError) and number == len(lines) and run.header:
                break
            raise SpecError([Problem(str(path), number, 1, f"this is no line of a results file: {error}")]) from None
    if not run.header:
        raise UsageError(f"{path} holds no results")
    return run


def _take(run: Run, record: dict[str, Any]) -> None:
    kind = record.pop("type")
    if kind == "run":
        if run.header:
            raise ValueError("a second run starts here; give each run's file by itself")
        if record["format"] != FORMAT_VERSION:
            raise ValueError(f"this release reads format {FORMAT_VERSION}, not {record['format']}")
        run.header = record
    elif not run.header:
        raise ValueError("the file must start with the line of its run")
    elif kind == "backend":
        run.backends[record["name"]] = record
    elif kind == "case":
        result = Result(**{name: record[name] for name in _FIELDS if name in record})
        if result.outcome not in OUTCOMES or result.backend not in run.backends:
            raise ValueError("its outcome or backend is unknown")
        result.ops, result.tags, result.lines = (
            tuple(result.ops),
            tuple(result.tags),
            (result.lines[0], result.lines[1]),
        )
        run.results.append(result)
    elif kind == "end":
        run.seconds, run.complete = record["seconds"], record["complete"]
