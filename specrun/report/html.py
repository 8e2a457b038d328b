"""One offline page. The run goes in as JSON, from which the scripts in page/ build it, with all text as text."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from specrun.judging.result import OUTCOMES, Result
from specrun.judging.symptom import headline
from specrun.report.comparison import REGRESSIONS, Comparison, compare
from specrun.report.files import replacing
from specrun.report.grouping import Group, grouped
from specrun.report.jsonl import to_json
from specrun.report.run import Run
from specrun.report.text import printable, shortened, tally
from specrun.spec.collector import collector_paused

_SCRIPTS = "base.js", "figures.js", "detail.js", "cases.js", "sections.js"
_MOST_DETAILED = 3000
"""Further failures keep their first line and their command, so that the page stays small."""
_MOST_CHARACTERS = 20_000


class _Table(dict[Any, int]):
    """Numbers each value as it first occurs, so that the page holds it once."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


@collector_paused()
def write_html(path: Path, run: Run) -> None:
    def read(name: str) -> str:
        return (files("specrun.report") / "page" / name).read_text("utf-8")

    comparison = compare(run, run.baseline) if run.baseline else None
    script = "\n".join(map(read, _SCRIPTS))
    page = jinja2.Environment(autoescape=True).from_string(read("page.html"))
    text = page.render(
        summary=tally(run.results) if run.backends else "probe",
        style=read("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Nothing but a < can end a script element.
        data=to_json(_data(run, comparison)).replace("<", "\\u003c"),
    )
    with replacing(path) as stream:
        stream.write(text)


def _data(run: Run, comparison: Comparison | None) -> dict[str, Any]:
    results, texts, op_lists = run.results, _Table(), _Table()
    positions = {id(result): position for position, result in enumerate(results)}
    groups = grouped((result for result in results if result.failed), results)
    known = grouped((result for result in results if result.outcome == "xfailed"), results)
    detailed = _chosen_for_detail([*groups, *known])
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
        "dtype": [texts[result.dtype] for result in results],
        "message": [texts[message(result)] for result in results],
        "known": [texts[result.known_failure or ""] for result in results],
        "rerun": [texts[result.rerun or ""] for result in results],
        "mode": [texts[mode(result)] for result in results],
        "elements": [result.elements for result in results],
        "ulp": [_rounded(result.max_ulp) for result in results],
    }
    details = {
        positions[key]: {"source": texts[result.source or ""], "checks": _failed_checks(result)}
        for key, result in detailed.items()
    }
    return {
        "header": _printable({**run.header, "seconds": run.seconds, "caveats": run.caveats}),
        "backends": _printable([{**info, "label": run.label(name)} for name, info in run.backends.items()]),
        "outcomes": OUTCOMES,
        "columns": columns,
        "opLists": _printable(list(op_lists)),
        "details": details,
        "groups": [_group(group, backends, positions) for group in groups],
        "knownGroups": [_group(group, backends, positions) for group in known],
        "sweeps": _sweeps(results),
        "comparison": comparison and _comparison(run, comparison, positions),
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


def _rounded(ulp: float | None) -> float | None:
    return ulp and float(f"{min(ulp, 1e308):.4g}")


def _failed_checks(result: Result) -> list[dict[str, Any]]:
    """A cell of an error map is one digit: 0 where nothing is wrong, else the share in ninths, rounded up."""
    return [
        {
            **_printable({key: value for key, value in check.items() if key not in ("error_map", "sweep")}),
            "map": ["".join(str(math.ceil(9 * share)) for share in row) for row in check.get("error_map") or ()],
        }
        for check in result.checks
        if check["status"] == "failed"
    ]


def _group(group: Group, backends: dict[str, int], positions: dict[int, int]) -> dict[str, Any]:
    words = _printable({"subject": group.subject, "cause": shortened(group.cause, 400), "shared": group.shared})
    return {**words, "backend": backends[group.backend], "cases": [positions[id(x)] for x in group.results]}


def _sweeps(results: list[Result]) -> list[dict[str, Any]]:
    return [
        {
            **_printable({key: value for key, value in sweep.items() if key != "binades"}),
            "case": position,
            "check": printable(f"{check['check']} of {check['output']}"),
            "binades": [[x["sign"], x["exponent"], _rounded(x["max_ulp"]), x["wrong"]] for x in sweep["binades"]],
        }
        for position, result in enumerate(results)
        for check in result.checks
        if (sweep := check.get("sweep"))
    ]


def _comparison(run: Run, comparison: Comparison, positions: dict[int, int]) -> dict[str, Any]:
    """A case that is gone has no position, and is named instead."""
    kinds = [
        {
            "name": kind,
            "regression": kind in REGRESSIONS,
            "changes": [
                [positions.get(id(x), printable(f"{x.id} on {run.label(x.backend)}")), printable(what)]
                for x, what, _ in changes
            ],
        }
        for kind, changes in comparison.changes.items()
    ]
    words = {"summary": comparison.summary, "circumstances": _printable(comparison.circumstances)}
    return {**words, "regressed": comparison.regressed, "kinds": kinds}
