"""The account of a failed comparison: how many elements are wrong, where, and the worst few in full."""

from collections.abc import Callable
from typing import Any

import numpy as np

from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.convert import narrow, show_bits, show_hex, show_value, widen
from specrun.numerics.formats import Array, dtype_of
from specrun.numerics.ulp import ulp_error

SHOWN = 4
MAP_CELLS = 32
_LISTED_INPUTS, _LISTED_INPUT_ELEMENTS = 8, 12
Index = tuple[int, ...]


def mismatch(
    trial: Trial,
    output: str,
    wrong: Array,
    want: Array,
    headline: str,
    *,
    note: Callable[[Index], str] | None = None,
    cause: str | None = None,
    severity: Array | None = None,
    **details: Any,
) -> Verdict:
    """`headline` completes "N of M elements ...". `want` is wide, and `note` adds a line for one element.

    The elements with the highest `severity` are shown, by default those that are most ULPs off.
    """
    got = trial.outputs[output]
    errors = ulp_error(widen(got), want, dtype_of(got))
    places = np.flatnonzero(wrong)
    worst = places[np.argsort(-(errors if severity is None else severity).reshape(-1)[places], kind="stable")[:SHOWN]]
    shown: list[dict[str, Any]] = []
    for place in worst:
        index = tuple(map(int, np.unravel_index(place, got.shape)))
        entry = {
            "index": [own + span.start for own, span in zip(index, trial.place)] if trial.place else list(index),
            "row": _row(trial, got, int(place)),
            "inputs": _inputs_at(trial, got, index),
            "got": describe(got[index]),
            "want": describe(narrow(np.array(want[index]), dtype_of(got)) if _same_kind(got, want) else want[index]),
            "ulp": float(errors[index]),
            "note": note and note(index),
        }
        shown.append({key: value for key, value in entry.items() if value is not None})
    part = ", ".join(f"{span.start}:{span.stop}" for span in trial.place or ())
    counted = f"{places.size:,} of {got.size:,} elements" + (f" in the part [{part}]" if part else "")
    lines = [f"{counted} {headline}", *([f"likely cause: {cause}"] if cause else [])]
    for entry in shown:
        lines += lines_of(entry)
    if not shown[0]["inputs"]:
        lines += [f"input {x.name} = {_summary(x.values)}" for x in trial.call.inputs[:_LISTED_INPUTS]]
    if trial.place:
        lines.append("a large output is judged by parts, up to the first that fails; others may be wrong too")
        details["part"] = [[span.start, span.stop] for span in trial.place]
    details |= {"mismatches": shown, "shape": list(got.shape), "error_map": error_map(wrong), "cause": cause}
    return Verdict("failed", "\n".join(lines), got.size, places.size, float(errors.max()), details, headline=headline)


def describe(element: Array) -> dict[str, str]:
    return {"value": show_value(element), "bits": show_bits(element), "hex": show_hex(element)}


def lines_of(entry: dict[str, Any]) -> list[str]:
    row = f" (row {entry['row']})" if "row" in entry else ""
    parts = {
        **{f"input {name}": value for name, value in entry["inputs"].items()},
        "got": entry["got"],
        "want": entry["want"],
    }
    label_width, value_width = max(map(len, parts)), max(len(part["value"]) for part in parts.values())
    return [
        f"at {entry['index']}{row}: {entry['ulp']:.4g} ULP off",
        *(
            f"  {label:<{label_width}}  {part['value']:<{value_width}}  {part['bits']}"
            + ("" if part["hex"] == part["bits"] else f"  {part['hex']}")
            for label, part in parts.items()
        ),
        *([f"  {entry['note']}"] if "note" in entry else []),
    ]


def error_map(wrong: Array) -> list[list[float]]:
    """The share of wrong elements in each cell of a grid: columns follow the last axis, rows all the others."""
    grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    starts = [np.linspace(0, size, min(size, MAP_CELLS), endpoint=False).astype(int) for size in grid.shape]
    counts = np.add.reduceat(np.add.reduceat(grid, starts[1], 1, np.int64), starts[0], 0)
    cells = np.outer(*(np.diff(edges, append=size) for edges, size in zip(starts, grid.shape)))
    return [[float(f"{share:.2g}") for share in row] for row in counts / cells]


def _same_kind(got: Array, want: Array) -> bool:
    return bool(dtype_of(got).wide == want.dtype)


def _row(trial: Trial, got: Array, place: int) -> str | None:
    count = len(trial.rows)
    if not count or got.size not in (count, 2 * count):
        return None
    return repr(trial.rows[place % count]) + (", sign flipped" if place >= count else "")


def _inputs_at(trial: Trial, got: Array, index: Index) -> dict[str, Any]:
    """The elements that led to one result, where there are just a few."""
    if not trial.call.program.elementwise:
        return {}
    fitting = (x for x in trial.call.inputs if x.values.ndim <= got.ndim and _broadcasts(x.values, got))
    return {x.name: describe(np.broadcast_to(x.values, got.shape)[index]) for x in fitting}


def _broadcasts(x: Array, to: Array) -> bool:
    return all(n in (1, m) for n, m in zip(x.shape[::-1], to.shape[::-1]))


def _summary(values: Array) -> str:
    listed = ", ".join(map(show_value, values.flat[:_LISTED_INPUT_ELEMENTS]))
    return f"{dtype_of(values)}{list(values.shape)}: {listed}{', ...' if values.size > _LISTED_INPUT_ELEMENTS else ''}"
