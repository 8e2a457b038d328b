"""The results file: one JSON object to a line, each written as soon as it is known."""

import json
import math
import re
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from specrun.errors import LFS_CAUSE, LFS_POINTER, Problem, SpecError, UsageError
from specrun.judging.result import OUTCOMES, Result
from specrun.report.files import replacing, writing_to
from specrun.report.run import Run

FORMAT_VERSION = 2
"""Format 2 adds the outcome `inconclusive`, which a reader of format 1 would not count as a failure."""
PROBE_FORMAT_VERSION = 1
_FIELDS = tuple(field.name for field in fields(Result))
_CASE_TYPES: dict[str, Any] = {
    **{"elements": int | None, "max_ulp": int | float | None, "duration": int | float, "dtype": str},
    **{"checks": list, "ops": list, "parameters": dict, "known_failure": str | None, "rerun": str | None},
    **{"detects": int | float | None, "excused": str | None, "error": str},
    **{"first_wrong_step": str | None, "steps": dict | None},
}
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def _finite(value: Any) -> Any:
    """JSON has no infinity, so the largest float stands for it."""
    if isinstance(value, float) and not math.isfinite(value):
        return sys.float_info.max
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return list(map(_finite, value)) if isinstance(value, list | tuple) else value


def to_json(value: Any) -> str:
    """In ASCII, on one line."""
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


def _line(record: dict[str, Any]) -> str:
    return to_json(record) + "\n"


class ResultsWriter:
    """After an interruption or a full disk, the file holds whole lines only."""

    def __init__(self, path: Path, run: Run) -> None:
        self._path = path
        with replacing(path) as stream:
            stream.write(_line({"type": "run", **run.header, "format": FORMAT_VERSION}))
            stream.writelines(_line({"type": "backend", **info}) for info in run.backends.values())
        with writing_to(path):
            self._stream = path.open("ab", buffering=0)

    def add(self, result: Result) -> None:
        """Write its line at once."""
        values = {name: value for name in _FIELDS if (value := getattr(result, name)) is not None}
        for name in ("error", "timed_out", "kernels", "composed"):
            if not values[name]:
                del values[name]
        self._write({"type": "case", **values, "duration": round(result.duration, 6)})

    def finish(self, run: Run) -> None:
        """Write the last lines, and close the file."""
        with self._stream:
            for hunt in run.hunts:
                self._write({"type": "hunt", **hunt})
            ending = {"seconds": round(run.seconds, 3), "complete": run.complete, "unreached": run.unreached}
            self._write({"type": "end", **ending})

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
    """A whole run at once."""
    writer = ResultsWriter(path, run)
    for result in run.results:
        writer.add(result)
    writer.finish(run)


def read_results(path: Path) -> Run:
    """A file that was cut off is read up to its last whole line, as a run that is not complete.

    The file of `specrun probe` gives a run with nothing but its probes.
    """
    try:
        lines = path.read_bytes().splitlines(keepends=True)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if lines and lines[0].startswith(LFS_POINTER):
        raise UsageError(f"cannot read {path}: {LFS_CAUSE}")
    run = Run({}, {})
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                _take(run, json.loads(line.rstrip()))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            is_cut_off = number == len(lines) and not line.endswith(b"\n")
            if isinstance(error, json.JSONDecodeError | UnicodeError) and is_cut_off and run.header:
                break
            cause = f"this is no line of a results file: {_cause(error)}"
            raise SpecError([Problem(str(path), number, 1, cause)]) from None
    if not (run.header or run.probes):
        raise UsageError(f"{path} holds no results")
    return run


def _cause(error: Exception) -> str:
    match error:
        case KeyError():
            return f"the key {error} is missing"
        case json.JSONDecodeError():
            return f"each line is one JSON object, and this one is not ({error.msg.lower()} in column {error.colno})"
        case _:
            return str(error)


def _take(run: Run, record: dict[str, Any]) -> None:
    kind = record.pop("type")
    latest = {"run": FORMAT_VERSION, "probe": PROBE_FORMAT_VERSION}.get(kind)
    if latest and record["format"] not in range(1, latest + 1):
        raise ValueError(f"this release reads up to format {latest}, not {json.dumps(record['format'])[:40]}")
    if kind == "probe":
        for finding in _checked(record, backend=str, title=str, findings=list)["findings"]:
            _checked(finding, topic=str, subject=str, text=str)
        run.probes.append(record)
    elif kind == "run":
        if run.header:
            raise ValueError("a second run starts here; give each run's file by itself")
        run.header = record
    elif not run.header:
        raise ValueError("the file must start with the line of its run")
    elif kind == "backend":
        _checked(record, name=str, hardware=str, simulated=bool, versions=dict, compute_capability=list | None)
        run.backends[record["name"]] = record
    elif kind == "case":
        run.results.append(result := _result(record))
        if result.outcome not in OUTCOMES or result.backend not in run.backends:
            raise ValueError("its outcome or backend is unknown")
        if run.header["format"] == 1:
            _migrate_from_format_1(result)
    elif kind == "hunt":
        _checked(record, backend=str, ops=list, dtypes=list, never_judged=list, kinds=dict, judged=int, findings=list)
        for finding in record["findings"]:
            _checked(finding, heading=str, message=str, cases=int, dtypes=list, rerun=str | None)
        if record["backend"] not in run.backends:
            raise ValueError("its backend is unknown")
        run.hunts.append(record)
    elif kind == "end":
        run.seconds, run.complete = float(record["seconds"]), record["complete"]
        run.unreached = list(map(str, record.get("unreached", ())))


def _checked(record: dict[str, Any], **types: Any) -> dict[str, Any]:
    for key, expected in types.items():
        if not isinstance(record[key], expected):
            raise TypeError(f"{key} cannot be {json.dumps(record[key])[:40]}")
    return record


def _result(record: dict[str, Any]) -> Result:
    """Keys that a later release has added are passed over."""
    # A tool that holds numbers as floats writes 2.0 for 2.
    record |= {
        key: int(x) for key in ("elements", "seed") if isinstance(x := record.get(key), float) and x.is_integer()
    }
    _checked(record, id=str, message=str, **{key: kind for key, kind in _CASE_TYPES.items() if key in record})
    result = Result(**{name: record[name] for name in _FIELDS if name in record})
    if result.first_wrong_step:
        _checked(record["steps"], count=int, ops=list, listing=list, wrong=list, evidence=str)
    first, last = result.lines
    result.ops, result.tags, result.lines = tuple(result.ops), tuple(result.tags), (first, last)
    result.kernels, result.composed = tuple(result.kernels), tuple(result.composed)
    return result


def _migrate_from_format_1(result: Result) -> None:
    """How a case ended is only in its message there."""
    result.timed_out = result.message.startswith("no result after")
    if result.outcome == "xfailed":
        has_died = re.match("the worker (was killed|exited)|each Dask worker", result.message)
        result.excused = "crashed" if has_died or result.timed_out else "failed"
    if not result.checks and (raised := re.match(r"(\w+(?:Error|Exception|Exit)): ", result.message)):
        result.error = raised[1]
