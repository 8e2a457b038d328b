"""JUnit XML, with a suite for each backend."""

from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from specrun.report.files import replacing
from specrun.report.run import Run
from specrun.report.text import account, printable, properties
from specrun.spec.collector import collector_paused

_ELEMENTS = {
    "failed": "failure",
    "crashed": "error",
    "inconclusive": "failure",
    "skipped": "skipped",
    "xfailed": "skipped",
}


@collector_paused()
def write_junit(path: Path, run: Run) -> None:
    """An inconclusive case is a failure of the type `inconclusive`, and a known failure is skipped."""
    root = ElementTree.Element("testsuites", name="specrun", time=f"{run.seconds:.3f}")
    caveats = "; ".join(run.caveats)
    for backend in run.backends:
        results = [result for result in run.results if result.backend == backend]
        counts = Counter(_ELEMENTS.get(result.outcome) for result in results)
        totals = {
            "tests": len(results),
            "failures": counts["failure"],
            "errors": counts["error"],
            "skipped": counts["skipped"],
        }
        suite = ElementTree.SubElement(root, "testsuite", {key: str(count) for key, count in totals.items()})
        suite.set("name", printable(run.title(backend)))
        suite.set("time", f"{sum(result.duration for result in results):.3f}")
        _add_properties(suite, {"declared": ", ".join(run.backends[backend].get("declared", ())), "caveats": caveats})
        for result in results:
            file, _, name = printable(result.id).partition("::")
            name += f"@{printable(backend)}" if len(run.backends) > 1 else ""
            case = ElementTree.SubElement(suite, "testcase", classname=file, name=name, time=f"{result.duration:.4f}")
            _add_properties(case, properties(result))
            if tag := _ELEMENTS.get(result.outcome):
                headline = f"known failure: {result.known_failure}" if result.known_failure else result.message
                element = ElementTree.SubElement(case, tag, message=printable(headline.partition("\n")[0]))
                element.set("type", result.outcome)
                element.text = None if result.outcome == "skipped" else account(result)
    with replacing(path) as stream:
        stream.write('<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n")


def _add_properties(element: ElementTree.Element, values: dict[str, str]) -> None:
    if values := {name: value for name, value in values.items() if value}:
        holder = ElementTree.SubElement(element, "properties")
        for name, value in values.items():
            ElementTree.SubElement(holder, "property", name=name, value=printable(value))
