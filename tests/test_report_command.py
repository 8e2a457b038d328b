"""`specrun report`: reading, merging and comparing results files."""

import json

import pytest
from results_support import result, run_of, saved
from support import ROOT, cli, write_spec

from specrun.cli import main
from specrun.errors import SpecError
from specrun.report.comparison import compare
from specrun.report.jsonl import read_results

FORMAT_1 = ROOT / "tests" / "data" / "format_1" / "whole.jsonl"


@pytest.fixture
def report(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(["report", *map(str, arguments)])
        return exit_.value.code, "".join(capsys.readouterr())

    return call


@pytest.fixture
def shard(tmp_path):
    def write(index, count=3, name=None, **keywords):
        path = tmp_path / f"{name or index}.jsonl"
        return saved(path, result(f"case{index}"), **{"shard": [index, count], "selection": "abc", **keywords})

    return write


def test_a_file_of_format_1_still_opens(report, tmp_path):
    status, text = report(FORMAT_1, "--html", tmp_path / "r.html", "--markdown", tmp_path / "r.md")
    assert status == 1 and "2 passed, 1 failed, 1 skipped" in text
    assert read_results(FORMAT_1).results[1].checks[0]["mismatches"][0]["got"]["hex"] == "0x40000000"
    assert report(FORMAT_1, "--against", FORMAT_1)[0] == 0


def test_all_shards_make_a_whole_run(report, shard):
    status, text = report(shard(3), shard(1), shard(2))
    assert status == 0 and "3 passed" in text


def test_a_missing_shard_is_never_green(report, shard, tmp_path):
    status, text = report(shard(1), shard(3), "--markdown", tmp_path / "r.md")
    assert status == 2 and "shard 2/3 is missing" in text
    assert "shard 2/3 is missing" in (tmp_path / "r.md").read_text()


@pytest.mark.parametrize(
    ("odd", "complaint"),
    [
        ({"index": 1, "name": "again"}, "shard 1/2 is given twice"),
        ({"index": 2, "selection": "other"}, "a shard of another run"),
        ({"index": 2, "version": "2.14"}, "use --against"),
        ({"index": 2, "shard": [2, 3]}, "does not go with"),
        ({"index": 2, "shard": None}, "does not go with"),
        ({"index": 2, "complete": False}, "(shard 2/2) is incomplete"),
        ({"index": 2, "planned": 5}, "holds 1 of 5 results"),
    ],
)
def test_a_shard_that_does_not_belong_or_did_not_finish(report, shard, odd, complaint):
    status, text = report(shard(1, 2), shard(count=2, **odd))
    assert status == 2 and complaint in text


def test_a_file_that_was_cut_off_is_read_and_is_incomplete(report, tmp_path):
    path = saved(tmp_path / "a.jsonl", result("a"), result("b"))
    text = path.read_text()
    path.write_text(text[: text.index("t.yaml::b")])
    status, text = report(path)
    assert status == 2 and "1 passed" in text and "incomplete" in text


def test_real_shards_with_a_split_sweep_merge_to_the_whole_run(report, tmp_path):
    tests = """
        - {name: small, matrix: {n: range(5)}, inputs: {x: {dtype: float32, values: $n}}, compute: x + x}
        - {name: sweep, inputs: {x: {dtype: float32, each: {step: 129}}}, compute: abs(x)}
    """
    spec, parts = write_spec(tmp_path, tests), [tmp_path / f"{index}.jsonl" for index in (1, 2)]
    for index, part in enumerate(parts, 1):
        assert cli(spec, "--in-process", "--shard", f"{index}/2", "--results", part).returncode == 0
    assert all(read_results(part).results[-1].part for part in parts)
    status, text = report(*parts)
    assert status == 0 and "6 passed in" in text
    status, text = report(parts[0])
    assert status == 2 and "incomplete sweep" in text and "shard 2/2 is missing" in text


def test_runs_on_other_backends_merge_and_the_same_run_twice_does_not(report, tmp_path):
    first, second = (saved(tmp_path / f"{name}.jsonl", result("a", backend=name)) for name in ("torch", "jax"))
    assert report(first, second)[0] == 0
    status, text = report(first, first)
    assert status == 2 and "given twice" in text


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format":2', '"format":3', ":1:1: this is no line of a results file: this release reads up to format 2"),
        ('"outcome":"passed"', '"outcome":"fine"', ":3:1:"),
        ('"id":"t.yaml::a"', '"id":7', "id cannot be 7"),
        ('"versions"', '"other"', "the key 'versions' is missing"),
        ('{"type":"case"', "garbage", ":3:1:"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(report, tmp_path, old, new, complaint):
    path = saved(tmp_path / "a.jsonl", result("a"))
    path.write_text(path.read_text().replace(old, new))
    status, text = report(path)
    assert status == 2 and complaint in text


def test_a_file_that_another_tool_has_rewritten(tmp_path):
    path = saved(tmp_path / "r.jsonl", result("a", elements=2))
    path.write_text(text := path.read_text().replace('"elements":2', '"elements":2.0'))
    assert repr(read_results(path).results[0].elements) == "2"
    path.write_text(text.removesuffix("\n") + ",\n")
    with pytest.raises(SpecError, match=r"r.jsonl:4:1: .*extra data"):
        read_results(path)


def test_no_report_is_written_over_its_input(report, tmp_path):
    before = (path := saved(tmp_path / "a.jsonl", result("a"))).read_text()
    assert report(path, "--html", path)[0] == 2
    assert path.read_text() == before


def test_a_probe_is_shown_beside_results_or_alone(report, tmp_path):
    finding = {"topic": "sums", "subject": "float16", "value": 25, "text": "keeps 25 bits"}
    record = {"type": "probe", "format": 1, "backend": "torch", "title": "torch (card)", "findings": [finding]}
    (probe := tmp_path / "probe.json").write_text(json.dumps(record) + "\n")
    for files in ([probe], [probe, saved(tmp_path / "a.jsonl", result("a"))]):
        status, text = report(*files, "--html", tmp_path / "r.html")
        assert status == 0 and "keeps 25 bits" in text and "keeps 25 bits" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("before", "now", "kind", "status"),
    [
        ({"outcome": "passed"}, {"outcome": "failed"}, "new failures", 1),
        (None, {"outcome": "crashed"}, "new failures", 1),
        ({"outcome": "skipped"}, {"outcome": "failed"}, "new failures", 1),
        ({"outcome": "failed"}, {"outcome": "crashed"}, "new failures", 1),
        ({"outcome": "passed"}, None, "vanished", 1),
        ({"outcome": "passed"}, {"outcome": "skipped"}, "vanished", 1),
        ({"outcome": "failed"}, None, "vanished", 1),
        ({"outcome": "failed"}, {"outcome": "failed"}, "still failing", 0),
        ({"outcome": "failed"}, {"outcome": "passed"}, "fixed", 0),
        ({"outcome": "xfailed"}, {"outcome": "xpassed"}, "fixed", 0),
        ({"outcome": "passed"}, {"outcome": "xfailed"}, "newly listed as known failures", 0),
        (None, {"outcome": "passed"}, "added", 0),
        ({"max_ulp": 0.5}, {"max_ulp": 2.0}, "less accurate", 0),
        ({"max_ulp": 3.0}, {"max_ulp": 0.5}, "more accurate", 0),
        ({"max_ulp": 0.5}, {"max_ulp": 0.6}, None, 0),
        ({"max_ulp": 0.5}, {"max_ulp": 2.0, "seed": 1}, None, 0),
        ({"outcome": "skipped"}, None, None, 0),
    ],
)
def test_each_change_and_its_exit_status(report, tmp_path, before, now, kind, status):
    old, new = (
        saved(tmp_path / f"{name}.jsonl", result("same"), *([result("odd", **fields)] if fields else []))
        for name, fields in (("old", before), ("new", now))
    )
    assert list(compare(read_results(new), read_results(old)).changes) == ([kind] if kind else [])
    found, text = report(new, "--against", old)
    assert found == status
    assert ("t.yaml::odd" in text) == (kind not in (None, "still failing", "added"))


def test_two_devices_are_compared_though_their_names_differ():
    old = run_of(result("a"), result("b"), version="2.12")
    new = run_of(result("a", "failed", "cuda"), result("b", "skipped", "cuda"))
    comparison = compare(new, old)
    assert list(comparison.changes) == ["new failures", "skipped on this backend only"]
    assert comparison.circumstances == ["torch (card, torch 2.12) → cuda (card, torch 2.13)"]


def test_a_comparison_that_checked_nothing_or_lacks_a_shard_is_not_green(report, shard, tmp_path):
    skipped = saved(tmp_path / "a.jsonl", result("a", "skipped"))
    assert report(skipped, "--against", skipped)[0] == 5
    status, text = report(shard(1, 2), shard(2, 2), "--against", shard(1, 2))
    assert status == 2 and "in the baseline, shard 2/2 is missing" in text
