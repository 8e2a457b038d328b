"""An inconclusive case is not green anywhere, and a pass says how sharp it was."""

import json
from xml.etree import ElementTree

import pytest
from results_support import result, run_of, saved
from support import cli, write_spec

import specrun
from specrun.checks.base import Verdict
from specrun.judging.result import Result
from specrun.judging.verdicts import conclude
from specrun.report.comparison import compare

UNDECIDED = "inputs: {x: {dtype: float32, values: 1}}\ncompute: -x\nexpect: [{invariant: [position]}]"


def concluded(*verdicts, name="t.yaml::t"):
    conclude(made := Result(name, "torch", "skipped"), verdicts)
    return made


def test_it_is_red_in_every_report(pytester):
    write_spec(pytester.path, UNDECIDED)
    outputs = "--junit-xml=r.xml", "--markdown=r.md", "--html=r.html"
    for arguments in (["t.yaml", "--in-process", "--shard=1/1", "--results=r.jsonl"], ["report", "r.jsonl"]):
        done = cli(*arguments, *outputs, cwd=pytester.path)
        assert done.returncode == 1 and "INCONCLUSIVE t.yaml::t" in done.stdout and "1 inconclusive in" in done.stdout
        assert ElementTree.parse("r.xml").find(".//failure").get("type") == "inconclusive"
        assert (pytester.path / "r.md").read_text().startswith("## ❌ specrun: 1 inconclusive")
    done = pytester.runpytest_subprocess("t.yaml", "--specrun-in-process")
    done.assert_outcomes(failed=1)
    assert "is inconclusive" in done.stdout.str()
    (found,) = specrun.run("t.yaml", in_process=True)
    assert (found.outcome, found.failed, found.is_wrong) == ("inconclusive", True, False)
    assert issubclass(specrun.InconclusiveError, AssertionError)


def test_a_known_failure_can_accept_it_without_accepting_a_failure(tmp_path):
    write_spec(tmp_path, UNDECIDED)
    arguments = "t.yaml", "--in-process", "--known-failures=known.yaml"
    cli(*arguments, "--update-known-failures", cwd=tmp_path)
    assert "symptom: {kind: inconclusive}" in (tmp_path / "known.yaml").read_text()
    assert cli(*arguments, cwd=tmp_path).returncode == 0
    write_spec(tmp_path, UNDECIDED.replace("}]", "}, {equal: {to: x}}]"))
    assert cli(*arguments, cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("before", "now", "kind"),
    [
        ("passed", "inconclusive", "new failures"),
        ("inconclusive", "failed", "new failures"),
        ("inconclusive", "inconclusive", "still failing"),
        ("inconclusive", "passed", "fixed"),
    ],
)
def test_a_comparison(before, now, kind):
    assert list(compare(run_of(result("a", now)), run_of(result("a", before))).changes) == [kind]


def test_a_baseline_of_format_1_has_it_as_skipped():
    now, before = (concluded(("accurate", "y", Verdict("inconclusive", "too wide"))) for _ in range(2))
    before.outcome = "skipped"
    assert list(compare(run_of(now), run_of(before)).changes) == ["still failing"]


def test_a_case_is_as_sharp_as_its_bluntest_output():
    checks = [("accurate", "a", 1e-3), ("close", "a", 0.5), ("accurate", "b", 2e-3), ("equal", "c", None)]
    made = concluded(*((key, output, Verdict("passed", detects=detects)) for key, output, detects in checks))
    assert made.detects == 2e-3 and [check.get("detects") for check in made.checks] == [x for *_, x in checks]


def test_sharpness_and_notes_reach_every_report(tmp_path):
    note = "the expected result is one constant"
    blunt = concluded(("accurate", "y", Verdict("passed", note, detects=0.031)), name="t.yaml::blunt")
    saved(tmp_path / "r.jsonl", concluded(("accurate", "y", Verdict("passed", detects=1e-7))), blunt)
    assert json.loads((tmp_path / "r.jsonl").read_text().splitlines()[3])["detects"] == 0.031 and note in blunt.message
    done = cli("report", "r.jsonl", "--junit-xml=r.xml", "--markdown=r.md", "--html=r.html", cwd=tmp_path)
    for text in (done.stdout, *((tmp_path / name).read_text() for name in ("r.xml", "r.md"))):
        assert "0.031" in text and note in text
    assert "0.031: t.yaml::blunt" in done.stdout
