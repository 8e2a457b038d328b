"""A run, as the page's scripts take it: a column for each fact of the cases, which go by their positions."""

import math
import sys
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from specrun.checks.error_statistics import outer_binades
from specrun.checks.mismatches import lines_of
from specrun.judging.result import OUTCOMES, Result
from specrun.judging.symptom import headline
from specrun.numerics.formats import DTYPES
from specrun.report.blame import rows_of
from specrun.report.comparison import REGRESSIONS, WARNINGS, Comparison, compare
from specrun.report.grouping import Group, cause_of, grouped
from specrun.report.run import Run
from specrun.report.text import printable, shortened

_MOST_DETAILED = 3000
"""Further failures keep their first line and their command, so that the page stays small."""
_MOST_CHARACTERS, _MOST_IN_A_CAUSE = 20_000, 400
_SECTIONS = {"failures": ("failed", "crashed"), "inconclusive": ("inconclusive",), "known": ("xfailed",)}


class _Table(dict[Any, int]):
    """Numbers each value as it first occurs, so that the page holds it once."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


def page_data(run: Run) -> dict[str, Any]:
    """Plain data, with all text made printable."""
    results, texts, op_lists = run.results, _Table(), _Table()
    positions = {id(result): position for position, result in enumerate(results)}
    groups = {name: grouped((x for x in results if x.outcome in kinds), results) for name, kinds in _SECTIONS.items()}
    detailed = _chosen_for_detail([group for section in groups.values() for group in section])
    backends = {name: position for position, name in enumerate(run.backends)}

    def message(result: Result) -> str:
        whole = result.rerun is None or id(result) in detailed
        return shortened(result.message, _MOST_CHARACTERS) if whole else shortened(headline(result), 200)

    def mode(result: Result) -> str:
        return ", ".join(f"{key} {value}".lower() for key, value in (*result.mode.items(), ("seed", result.seed)))

    columns = {
        "id": [printable(result.id) for result in results],
        "backend": [backends[result.backend] for result in results],
        "outcome": [OUTCOMES.index(result.outcome) for result in results],
        "ops": [op_lists[result.ops] for result in results],
        "rows": [op_lists[rows] for rows in rows_of(results)],
        "composed": [op_lists[result.composed] for result in results],
        "dtype": [texts[result.dtype] for result in results],
        "message": [texts[message(result)] for result in results],
        "cause": [texts[shortened(cause_of(x), _MOST_IN_A_CAUSE) if x.is_wrong else ""] for x in results],
        "step": [texts[shortened(x.first_wrong_step or "", _MOST_IN_A_CAUSE)] for x in results],
        "known": [texts[result.known_failure or ""] for result in results],
        "note": [texts["; ".join(result.notes)] for result in results],
        "rerun": [texts[result.rerun or ""] for result in results],
        "mode": [texts[mode(result)] for result in results],
        "elements": [result.elements for result in results],
        "ulp": [_rounded(result.max_ulp) for result in results],
        "detects": [_rounded(result.detects) for result in results],
    }
    details = {
        positions[key]: {"source": texts[x.source or ""], "gist": texts[_gist(x)], "checks": _compared_checks(x)}
        | ({"steps": _steps(x.steps)} if x.first_wrong_step and x.steps else {})
        for key, x in detailed.items()
    }
    return {
        "header": _printable({**run.header, "seconds": run.seconds, "caveats": run.caveats}),
        "backends": _printable([{**info, "label": run.label(name)} for name, info in run.backends.items()]),
        "outcomes": OUTCOMES,
        "columns": columns,
        "opLists": _printable(list(op_lists)),
        "details": details,
        "groups": {name: [_group(x, backends, positions) for x in section] for name, section in groups.items()},
        "sweeps": _sweeps(results),
        "comparison": run.baseline and _comparison(run, compare(run, run.baseline), positions),
        "hunts": _printable(run.hunts),
        "probes": _printable(run.probes),
        "texts": list(map(printable, texts)),
    }


def _chosen_for_detail(groups: list[Group]) -> dict[int, Result]:
    """The simplest of each group, then the next of each, and so on."""
    by_rank = defaultdict(list)
    for group in groups:
        for rank, result in enumerate(group.results[:_MOST_DETAILED]):
            by_rank[rank].append(result)
    return {id(result): result for result in [x for rank in by_rank.values() for x in rank][:_MOST_DETAILED]}


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return printable(value) if isinstance(value, str) else value


def _rounded(number: float | None) -> float | None:
    return number and float(f"{min(number, 1e308):.4g}")


def _gist(result: Result) -> str:
    """The message without the elements that the page draws."""
    entries = [entry for check in result.checks for entry in check.get("mismatches") or ()]
    # The page has a part of its own for the first wrong step.
    message = result.message.partition("first wrong step: ")[0] if result.first_wrong_step else result.message
    return _without_lines_of(entries, message)


def _without_lines_of(entries: list[dict[str, Any]], message: str) -> str:
    # In a results file the largest float stands for infinity.
    entries = [entry | {"ulp": math.inf} if entry["ulp"] == sys.float_info.max else entry for entry in entries]
    drawn = {line for entry in entries for line in lines_of(entry)}
    return shortened("\n".join(line for line in message.split("\n") if line not in drawn).strip(), _MOST_CHARACTERS)


def _steps(steps: dict[str, Any]) -> Any:
    worst = [steps["worst"]] if steps.get("worst") else []
    return _printable(steps | {"evidence": _without_lines_of(worst, steps["evidence"])})


def _compared_checks(result: Result) -> list[dict[str, Any]]:
    """A cell of an error map is one digit: 0 where nothing is wrong, else the share in ninths, rounded up."""
    return [
        {
            **_printable({key: check.get(key) for key in ("check", "output", "elements", "shape", "mismatches")}),
            "map": ["".join(str(math.ceil(9 * share)) for share in row) for row in check.get("error_map") or ()],
        }
        for check in result.checks
        if check["status"] == "failed" and check.get("mismatches")
    ]


def _group(group: Group, backends: dict[str, int], positions: dict[int, int]) -> dict[str, Any]:
    words = {"subject": group.subject, "cause": shortened(group.cause, _MOST_IN_A_CAUSE), "shared": group.shared}
    return {**_printable(words), "backend": backends[group.backend], "cases": [positions[id(x)] for x in group.results]}


def _sweeps(results: list[Result]) -> list[dict[str, Any]]:
    return [
        {
            **_printable({key: value for key, value in sweep.items() if key != "binades"}),
            **_chart(sweep, result),
            "case": position,
            "check": printable(f"{check['check']} of {check['output']}"),
        }
        for position, result in enumerate(results)
        for check in result.checks
        if (sweep := check.get("sweep"))
    ]


def _chart(sweep: dict[str, Any], result: Result) -> dict[str, Any]:
    """A sweep counts infinity and NaN in a binade above all others. The chart shows them apart, as `special`."""
    inputs = sweep["worst_input"]
    swept = sweep.get("swept") or {"name": next(iter(inputs), "x"), "dtype": result.dtype}  # Format 1 does not say.
    dtype = DTYPES.get(swept["dtype"], DTYPES["float64"])
    least, beyond = outer_binades(dtype)
    special = [x for x in sweep["binades"] if x["exponent"] >= beyond]
    worst = None
    if value := inputs.get(swept["name"], {}).get("value"):
        number = float(value == "true") if dtype.kind == "bool" else complex(value).real
        if dtype.kind == "float":
            with np.errstate(all="ignore"):
                number = float(np.array(number).astype(dtype.numpy))  # The text is only the shortest that reads back.
        exponent = max(math.frexp(number)[1] - 1, least) if number else least
        worst = [-1 if value.startswith("-") else 1, exponent] if math.isfinite(number) else "special"
    return {
        "input": printable(swept["name"]),
        "binades": [
            [x["sign"], x["exponent"], _rounded(x["max_ulp"]), x["wrong"]]
            for x in sweep["binades"]
            if x["exponent"] < beyond
        ],
        "special": [_rounded(max(x["max_ulp"] for x in special)), sum(x["wrong"] for x in special)]
        if special
        else None,
        "zeroExponent": least,
        "worst": worst,
    }


def _comparison(run: Run, comparison: Comparison, positions: dict[int, int]) -> dict[str, Any]:
    """A case that is gone has no position, and is named instead."""
    kinds = [
        {
            "name": kind,
            "tone": "failed" if kind in REGRESSIONS else "xfailed" if kind in WARNINGS else "skipped",
            "changes": [
                [positions.get(id(x), printable(f"{x.id} on {run.label(x.backend)}")), printable(what)]
                for x, what, _ in changes
            ],
        }
        for kind, changes in comparison.changes.items()
    ]
    words = {"summary": comparison.summary, "circumstances": _printable(comparison.circumstances)}
    return {**words, "regressed": comparison.regressed, "warns": comparison.warns, "kinds": kinds}
