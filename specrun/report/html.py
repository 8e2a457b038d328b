"""One offline page. The run goes in as JSON, from which the scripts in page/ build it, with all text as text."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path

import jinja2

from specrun.report.files import replacing
from specrun.report.jsonl import to_json
from specrun.report.page_data import page_data
from specrun.report.run import Run
from specrun.report.text import tally
from specrun.spec.collector import collector_paused

_SCRIPTS = "base", "address", "figures", "chart", "detail", "cases", "matrix", "hunt", "summary", "sections"


@collector_paused()
def write_html(path: Path, run: Run) -> None:
    """The page can load nothing, and run no script but its own."""
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    page = jinja2.Environment(autoescape=True).from_string(_read("page.html"))
    text = page.render(
        summary=tally(run.results) if run.backends else "probe",
        style=_read("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Nothing but a < can end a script element.
        data=to_json(page_data(run)).replace("<", "\\u003c"),
    )
    with replacing(path) as stream:
        stream.write(text)


def _read(name: str) -> str:
    return (files("specrun.report") / "page" / name).read_text("utf-8")
