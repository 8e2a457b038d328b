"""Every example in the README and the manual runs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import HAS_ONNXRUNTIME, ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(command, folder, status=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")} | {"PATH": path}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == status, f"{command}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path):
    """A block whose first line is a comment with a file's name is saved for the commands that follow it."""
    exports = ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if named := language != "sh" and re.match(r"# ([\w/]+\.(?:yaml|py))\n", text):
            (tmp_path / named[1]).parent.mkdir(exist_ok=True)
            (tmp_path / named[1]).write_text(text)
            if "specrun: 1" in text and page.name != "extending.md":
                run(f"specrun check {named[1]}", tmp_path)
        elif language == "python" or text.startswith("specrun: 1"):
            name = "unnamed.py" if language == "python" else "unnamed.yaml"
            (tmp_path / name).write_text(text)
            run(f"{'python' if language == 'python' else 'specrun'} {name}", tmp_path)
        elif language == "sh":
            for line in text.splitlines():
                can_run = "# not run: " not in line and (HAS_ONNXRUNTIME or "onnxruntime" not in line)
                if line.startswith("export "):
                    exports += f"{line}\n"
                elif line.startswith(("specrun", "pytest")) and can_run:
                    run(exports + line, tmp_path, int((re.search(r"# exits (\d+)", line) or "00")[1]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_page_of_ops_is_current():
    assert (ROOT / "docs/ops.md").read_text().endswith(cli("ops", "--markdown").stdout)


def test_every_key_of_the_schema_is_in_the_manual():
    def keys(part):
        if isinstance(part, dict):
            yield from part.get("properties", ())
            yield from map(str, part.get("enum", ()))
        for child in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
            yield from keys(child)

    words = set(re.findall(r"[\w.]+", " ".join(page.read_text() for page in PAGES)))
    words |= {word.strip(".") for word in words}
    assert set(keys(json.loads((ROOT / "schema/spec.schema.json").read_text()))) - words - {"1.0"} == set()
