"""Specs under pytest: the command line's ids and verdicts, with pytest's own selection and reports."""

import json
import re
from xml.etree import ElementTree

import pytest
from support import write_spec

import specrun

DEFAULTS = "defaults: {inputs: {x: {dtype: float32, values: [1, 2]}}, compute: -x}"
TESTS = """
- {name: good, matrix: {k: [1, 2]}, tags: [quick, skip]}
- {name: other_op, compute: abs(x)}
- {name: wrong, expect: [{equal: {to: x}}]}
- {name: gated, requires: {device: cuda}}
- {name: long, tags: [slow]}
"""
KNOWN = """specrun_known_failures: 1
failures:
  - {ids: ["specs/a.yaml::wrong", "specs/a.yaml::other_op"], reason: it is known}
"""
KERNELS = "import specrun\nbackend = specrun.Kernels()\nbackend.op('negative')(lambda x: -x)"


@pytest.fixture
def run(pytester):
    write_spec(pytester.path, TESTS, DEFAULTS, "specs/a.yaml")
    (pytester.path / "known.yaml").write_text(KNOWN)
    (pytester.path / "kernels.py").write_text(KERNELS)
    (pytester.path / "ci.yml").write_text("steps:\n  - specrun: 1")

    def run(*arguments):
        """A pytest of its own, since NumPy cannot be imported into one process twice."""
        options = ["--strict-markers", "-Werror", "-pno:hypothesispytest"]
        return pytester.runpytest_subprocess(*options, *arguments, "--specrun-jobs=1", timeout=300)

    return run


def verdicts(result):
    return dict(re.findall(r"(?m)^(specs/\S+) ([A-Z]+)", result.stdout.str()))


def test_ids_and_verdicts_are_those_of_the_command_line(run, pytester):
    result = run("-v", "--junitxml=j.xml", "--specrun-results=r.jsonl", "--specrun-html=r.html")
    own = {x.id: x.outcome for x in specrun.run(in_process=True)}
    assert verdicts(result) == {id_: outcome.upper() for id_, outcome in own.items()}
    assert result.ret == 1
    result.assert_outcomes(passed=3, failed=1, skipped=1, deselected=1)
    result.stdout.fnmatch_lines(["*2 of 2 elements differ*", "*specrun specs/a.yaml::wrong --backend numpy"])
    records = map(json.loads, (pytester.path / "r.jsonl").read_text().splitlines())
    assert {record["id"]: record["outcome"] for record in records if record["type"] == "case"} == own
    assert "elements differ" in (pytester.path / "r.html").read_text(encoding="utf-8")
    cases = ElementTree.parse(pytester.path / "j.xml").iter("testcase")
    tags = {case.get("name"): [child.tag for child in case if child.tag != "properties"] for case in cases}
    assert tags == {"good[k1]": [], "good[k2]": [], "other_op": [], "wrong": ["failure"], "gated": ["skipped"]}
    assert verdicts(run("-v", "--lf")) == {"specs/a.yaml::wrong": "FAILED"}


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["-k", "k2 or other"], ["good[k2]", "other_op"]),
        (["-m", "quick and tag_skip"], ["good[k1]", "good[k2]"]),
        (["-m", "slow"], ["long"]),
        (["--specrun-slow", "-k", "long"], ["long"]),
        (["specs/a.yaml::good[k2]", "specs/a.yaml::long"], ["good[k2]", "long"]),
        (["specs/a.yaml::good"], ["good[k1]", "good[k2]"]),
        (["--specrun-backend=kernels.py", "-k", "k1 or other"], ["good[k1]"]),
    ],
)
def test_selection(run, arguments, names):
    result = run("-v", *arguments)
    assert (result.ret, verdicts(result)) == (0, {f"specs/a.yaml::{name}": "PASSED" for name in names})


def test_several_backends(run):
    backends = "--specrun-backend=numpy", "--specrun-backend=sim:a100"
    result = run("-v", "specs/a.yaml::good[k1]", "specs/a.yaml::wrong[@numpy]", *backends)
    assert verdicts(result) == {
        "specs/a.yaml::good[k1@numpy]": "PASSED",
        "specs/a.yaml::good[k1@sim:a100]": "PASSED",
        "specs/a.yaml::wrong[@numpy]": "FAILED",
    }
    assert "sim:a100 is a simulated" in result.stdout.str()
    assert verdicts(run("-v", "--lf", *backends)) == {"specs/a.yaml::wrong[@numpy]": "FAILED"}


def test_known_failures(run):
    result = run("--specrun-known-failures=known.yaml", "-rxX", "--specrun-in-process")
    assert result.ret == 0
    result.assert_outcomes(passed=2, xfailed=1, xpassed=1, skipped=1)
    result.stdout.fnmatch_lines(["XFAIL specs/a.yaml::wrong*it is known"])


def test_a_conftest_can_mark_and_watch_items(run, pytester):
    pytester.makeconftest("""
    import pytest

    def pytest_collection_modifyitems(items):
        for item in items:
            if item.name in ("wrong", "other_op"):
                item.add_marker(pytest.mark.xfail if item.name == "wrong" else pytest.mark.skip)

    def pytest_runtest_setup(item):
        if item.name == "good[k1]":
            pytest.skip()
    """)
    run().assert_outcomes(passed=1, xfailed=1, skipped=3)


def test_xdist(run, pytester):
    result = run("-n2", "--specrun-results=r.jsonl", "--specrun-backend=numpy")
    result.assert_outcomes(passed=3, failed=1, skipped=1)
    assert (result.ret, (pytester.path / "r.jsonl").read_text().count('"type":"case"')) == (1, 5)


@pytest.mark.parametrize("spread", [[], ["-n1"]])
def test_never_green_without_checking(run, pytester, spread):
    assert run("-k", "gated", *spread).ret == 5
    for option, words in (
        ("--specrun-backend=absent", "unknown backend"),
        ("--specrun-known-failures=ci.yml", "ci.yml:1"),
    ):
        result = run(option, *spread)
        assert result.ret == 2 and words in f"{result.stdout}{result.stderr}"
    write_spec(pytester.path, "computes: x", name="specs/bad.yaml")
    result = run(*spread)
    assert result.ret == 2 and "specs/bad.yaml:5:3: unknown key 'computes'" in result.stdout.str()


def test_no_report_is_written_over_a_spec(run, pytester):
    before = (pytester.path / "specs/a.yaml").read_text()
    assert run("--specrun-html", "specs/a.yaml").ret == pytest.ExitCode.USAGE_ERROR
    assert (pytester.path / "specs/a.yaml").read_text() == before


def test_a_file_that_is_named_must_be_a_spec(run):
    result = run("ci.yml")
    assert result.ret == 2 and "'specrun' is missing" in result.stdout.str()


def test_a_project_without_specs_pays_nothing(pytester):
    pytester.makefile(".yaml", settings="key: value")
    pytester.makepyfile("""
    import sys

    def test_modules():
        loaded = {name for name in sys.modules if name.split(".")[0] in ("specrun", "numpy", "yaml", "click")}
        assert loaded == {"specrun", "specrun.version", "specrun.options", "specrun.pytest_plugin"}
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
