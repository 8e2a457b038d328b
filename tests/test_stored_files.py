"""A spec, kernels, known failures and results of the first release, which wrote the last two: all still open whole."""

import json
import shutil

import pytest
from support import ROOT, cli

import specrun
from specrun.engine.known_file import read_entries
from specrun.report.comparison import compare
from specrun.report.jsonl import read_results, write_results
from specrun.report.merging import read_merged

STORED = ROOT / "tests" / "data" / "format_1"
SHARDS = [STORED / "1.jsonl", STORED / "2.jsonl"]


@pytest.mark.parametrize("path", [*SHARDS, STORED / "whole.jsonl"], ids=lambda path: path.name)
def test_nothing_of_a_results_file_is_lost(path, tmp_path):
    write_results(tmp_path / "again.jsonl", read_results(path))
    before, after = (map(json.loads, file.read_text().splitlines()) for file in (path, tmp_path / "again.jsonl"))
    for old, new in zip(before, after, strict=True):
        assert {key: new[key] for key in old} == old | ({"format": 2} if "format" in old else {})


def test_its_shards_merge():
    run = read_merged(SHARDS)
    by_name = {result.id.partition("::")[2]: result for result in run.results}
    assert run.complete and run.exit_status == 0
    assert {name: (x.outcome, x.excused) for name, x in by_name.items()} == {
        "right": ("passed", None),
        "sign": ("xfailed", "failed"),
        "raises": ("xfailed", "failed"),
        "aborts": ("xfailed", "crashed"),
        "gated": ("skipped", None),
        "sweep": ("xfailed", "failed"),
    }
    assert (by_name["sweep"].elements, by_name["sweep"].checks[0]["wrong"]) == (2**32 // 129 + 1, 16)


def test_its_known_failures_excuse_all_but_the_crash_and_its_results_are_a_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    arguments = "spec.yaml", "--backend=kernels.py", "-j1", "--known-failures=known.yaml"
    # The entries are for the version of NumPy that they were written with.
    text = "".join(x for x in (STORED / "known.yaml").read_text().splitlines(True) if "versions:" not in x)
    (known := tmp_path / "project" / "known.yaml").write_text(text)
    entries = read_entries(known)
    done = cli(*arguments, "--update-known-failures", "--results=new.jsonl", cwd=known.parent)
    assert done.returncode == 1 and "1 passed, 1 crashed, 1 skipped, 3 xfailed" in done.stdout
    assert list(compare(read_results(known.with_name("new.jsonl")), read_merged(SHARDS)).changes) == ["still failing"]
    assert read_entries(known)[:-1] == entries and known.read_text().startswith("specrun_known_failures: 2\n")
    (aborts,) = specrun.run("spec.yaml::aborts", backend="kernels.py", known_failures=known, jobs=1)
    assert aborts.outcome == "xfailed"
