"""An op, a check and a backend from outside the package, taken from the manual's page on them."""

import json
import os
import re

import numpy as np
import pytest
from support import ROOT, cli, write_spec

PAGE = (ROOT / "docs/extending.md").read_text()
X = "inputs: {x: {dtype: float32, values: [1, -8]}}\n"


@pytest.fixture
def specrun(tmp_path):
    """The command line, in a folder that has the page's files."""
    for name, text in re.findall(r"^```\w+\n# (\S+\.(?:py|yaml))\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        (tmp_path / os.path.basename(name)).write_text(text)

    def run(*arguments, extensions="my_extension"):
        variables = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "SPECRUN_EXTENSIONS": extensions}
        return cli(*arguments, cwd=tmp_path, env=os.environ | variables)

    return run


def test_they_run_sweep_and_shrink_in_workers(specrun, tmp_path):
    backends = "--backend", "numpy", "--backend", "my_backend.py"
    done = specrun("mine.yaml", *backends, "-j", 1, "--shrink", "found", "--results", "r.jsonl")
    records = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    results = {(x["id"].partition("::")[2], x["backend"]): x for x in records if "outcome" in x}
    assert [key for key, x in results.items() if x["outcome"] != "passed"] == [("signs", "my_backend.py")], done.stdout
    assert [x["check"] for x in results["rows", "my_backend.py"]["checks"]] == ["accurate", "same_sign"]
    with np.errstate(invalid="ignore"):
        large = np.count_nonzero(np.arange(0, 2**32, 8191).astype(np.uint32).view(np.float32) < -1000)
    assert f"{large:,} of 524,353 elements have the wrong sign" in results["signs", "my_backend.py"]["message"]
    (small,) = (tmp_path / "found").iterdir()
    assert "shape: [1]" in small.read_text() and "same_sign" in small.read_text()
    statuses = [specrun(small, "--in-process", "--backend", name).returncode for name in ("my_backend.py", "numpy")]
    assert statuses == [1, 0]


def test_an_installed_extension_is_found_by_its_entry_point(specrun, tmp_path):
    (folder := tmp_path / "mine-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[specrun.extensions]\nmine = my_extension\n")
    assert "cube_root(x)" in specrun("ops", extensions="").stdout
    done = specrun("sweep", "cube_root", "--dtype", "float16", "--in-process", extensions="")
    assert done.returncode == 0 and "65,536" in done.stdout


def test_a_misspelt_argument_of_an_added_check_is_refused(specrun, tmp_path):
    done = specrun("check", write_spec(tmp_path, X + "compute: -x\nexpect: [same_sign: {abov: 1}]"))
    assert done.returncode == 2 and "did you mean 'above'" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 / 0", "failed to load: ZeroDivisionError"),
        ("ops = []", "no list named OPS or CHECKS"),
        ("from my_extension import *\nOPS = [UnitRows]", "not an instance of Op"),
        ("from my_extension import *\nOPS = [Elementwise('exp', '', np.exp)]", "defines exp, and that name is taken"),
    ],
)
def test_a_broken_extension_is_named(specrun, tmp_path, text, cause):
    (tmp_path / "broken.py").write_text(text)
    done = specrun("check", write_spec(tmp_path, X + "compute: cube_root(x)"), extensions="broken")
    assert done.returncode == 2 and "broken" in done.stderr and cause in done.stderr
