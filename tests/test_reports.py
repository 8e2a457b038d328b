"""Grouping, and the reports for the terminal, JUnit and Markdown."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from results_support import HOSTILE, SPELT_OUT, hostile_run, result, run_of
from support import cli, write_spec

from specrun.report.grouping import grouped
from specrun.report.junit import write_junit
from specrun.report.markdown import write_markdown
from specrun.report.terminal import say_report


def groups_of(results):
    return grouped([x for x in results if x.failed], results)


def matrix(fails):
    return [
        result(
            "size",
            "failed" if fails(dtype, k) else "passed",
            cause="narrow sums" if fails(dtype, k) else None,
            parameters={"dtype": dtype, "k": f"k{k}", "n": f"n{n}"},
        )
        for dtype in ("bfloat16", "float32")
        for k in (1, 64, 512, 1024, 4096, 16384)
        for n in range(100)
    ]


@pytest.mark.parametrize(
    ("fails", "shared"),
    [
        (lambda dtype, k: dtype == "bfloat16" and k >= 512, ["only bfloat16", "only k ≥ 512"]),
        (lambda dtype, k: k <= 64, ["only k ≤ 64"]),
        (lambda dtype, k: 64 <= k <= 1024, ["only 64 ≤ k ≤ 1024"]),
        (lambda dtype, k: k in (1, 512), ["only k = 1 or 512"]),
        (lambda dtype, k: k != 512, ["never k = 512"]),
        (lambda dtype, k: True, []),
    ],
)
def test_a_group_names_what_sets_its_cases_apart(fails, shared):
    (group,) = groups_of(matrix(fails))
    assert group.shared == shared


def test_a_skipped_case_is_no_evidence_of_where_a_fault_ends():
    results = matrix(lambda dtype, k: dtype == "bfloat16")
    for other in (x for x in results if not x.failed):
        other.outcome = "skipped"
    assert groups_of(results)[0].shared == []


def test_causes_ops_and_backends_keep_groups_apart_and_sizes_do_not():
    results = [
        result("a", "failed", cause="overflow"),
        result("fused", "failed", cause="overflow", ops=("matmul", "relu")),
        result("b", "failed", cause="overflow", ops=("sinh",)),
        result("c", "failed", cause="a NaN was lost"),
        result("a", "failed", "jax", cause="overflow"),
        result("d", "failed", message="ValueError: no shape [3, 4] at 0x1f", ops=("sum",)),
        result("e", "failed", message="ValueError: no shape [5] at 0x2e", ops=("max",)),
    ]
    names = [[x.id.removeprefix("t.yaml::") for x in group.results] for group in groups_of(results)]
    assert names == [["a", "fused"], ["d", "e"], ["b"], ["c"], ["a"]]


def test_400_failures_read_as_one_and_each_id_is_printed(capsys):
    results = matrix(lambda dtype, k: dtype == "bfloat16" and k >= 512)
    say_report(run_of(*results))
    text = capsys.readouterr().out
    assert text.count("rerun: ") == 1
    assert all(f"FAILED {x.id} on torch" in text for x in results if x.failed)
    last_screen = "\n".join(text.splitlines()[-10:])
    assert "400 cases of matmul on torch: narrow sums (only bfloat16, only k ≥ 512)" in last_screen
    assert "800 passed, 400 failed" in last_screen


def test_only_unapplied_checks_that_are_news_are_shown(capsys):
    reasons = "needs $k > 1", "needs the backend jax", "the backend counts no FLOPs"
    checks = [{"check": "flops", "output": "y", "status": "not applied", "reason": reason} for reason in reasons]
    say_report(run_of(result("a", message="; ".join(reasons), checks=checks)))
    text = capsys.readouterr().out
    assert [reason in text for reason in reasons] == [False, False, True]


def test_hostile_text_stays_text_in_the_terminal(capsys):
    say_report(hostile_run())
    text = capsys.readouterr().out
    assert f"FAILED t.yaml::{SPELT_OUT}" in text
    assert "\x1b" not in text and "\x00" not in text


def test_hostile_text_stays_text_in_junit(tmp_path):
    write_junit(tmp_path / "r.xml", hostile_run())
    root = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert {element.tag for element in root.iter()} - {"properties", "property"} == {
        "testsuites",
        "testsuite",
        "testcase",
        "failure",
        "skipped",
    }
    assert root.find(".//failure").get("message") == SPELT_OUT


def test_hostile_text_stays_text_in_markdown(tmp_path):
    run = hostile_run()
    run.results[0].message += "\n```\n# heading\n</details>"
    run.baseline = run_of(result(HOSTILE + "gone"), version=HOSTILE)
    write_markdown(tmp_path / "r.md", run)
    text = (tmp_path / "r.md").read_text()
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert "\x1b" not in text and "&lt;script&gt;window.hacked" in html
    assert not any(tag in html for tag in ("<script", "<img", "<em>", "<h1>"))
    assert html.count("</details>") == 1
    assert html.count("<td><code>&lt;/script") == 4


def test_markdown_fits_a_comment_whatever_fails(tmp_path):
    failures = [
        result(f"t{n}" * 90, "failed", cause="x" * 900, ops=(f"op{n}",), message="y" * 9000) for n in range(500)
    ]
    write_markdown(tmp_path / "r.md", run_of(*failures))
    text = (tmp_path / "r.md").read_text()
    assert len(text) < 65_536 and "490 more groups" in text and "rerun: specrun" in text


def test_a_simulation_is_labelled_in_every_report(tmp_path, capsys):
    run = run_of(result("a", "failed", "sim:h100"))
    say_report(run)
    write_junit(tmp_path / "r.xml", run)
    write_markdown(tmp_path / "r.md", run)
    assert "on sim:h100 (simulated)" in capsys.readouterr().out
    assert "simulated card" in (tmp_path / "r.xml").read_text()
    assert "sim:h100 (simulated)" in (tmp_path / "r.md").read_text()


def test_a_run_writes_its_results_and_junit(tmp_path):
    tests = """
        - {name: right, inputs: {x: {dtype: float32, values: [1, 2]}}, compute: x + x}
        - {name: wrong, inputs: {x: {dtype: float32, values: 1}}, compute: x + x, expect: [{equal: {to: {fill: 3}}}]}
        - {name: gated, inputs: {x: {dtype: float32, values: 1}}, compute: x + x, requires: {device: cuda}}
    """
    outputs = "--results", "r.jsonl", "--junit-xml", "r.xml", "--html", "r.html", "--markdown", "r.md"
    done = cli(write_spec(tmp_path, tests).name, "-j", 1, "--seed", 7, *outputs, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    header, backend, *cases, end = map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines())
    assert (header["format"], header["seed"], end["complete"]) == (2, 7, True)
    assert backend["versions"]["numpy"] and backend["device"] == "cpu" and backend["threads"] >= 1
    assert [(x["type"], x["id"], x["outcome"]) for x in cases] == [
        ("case", "t.yaml::right", "passed"),
        ("case", "t.yaml::wrong", "failed"),
        ("case", "t.yaml::gated", "skipped"),
    ]
    assert (cases[0]["elements"], cases[0]["max_ulp"], cases[0]["mode"]["precision"]) == (2, 0, "ieee")
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["3", "1", "0", "1"]
    assert "rerun: specrun t.yaml::wrong --backend numpy --seed 7" in suite.find("testcase/failure").text
    assert all("t.yaml::wrong" in (tmp_path / name).read_text() for name in ("r.html", "r.md"))
