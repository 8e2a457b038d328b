"""Known failures: what an entry excuses, and how the file is brought up to date."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import cli, write_spec

import specrun
from specrun.engine.known import Index
from specrun.engine.known_file import Entry, read_entries
from specrun.spec.bundled import bundled
from specrun.spec.loader import load_file

SPEC = """
matrix: {op: [negative, abs, square], k: [1, 2]}
inputs: {x: {dtype: float32, values: [$k]}}
compute: $op(x)
expect: [{equal: {to: x}}]
"""
FAILING = ["negative-k1", "negative-k2", "square-k2"]
HEAD = "specrun_known_failures: 1\nfailures:\n"


@pytest.fixture
def known(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_spec(tmp_path, SPEC, name="specs/a.yaml")
    return tmp_path / "known.yaml"


def labels(known, outcome, path="specs"):
    results = specrun.run(path, known_failures=known, in_process=True)
    return [result.id.partition("[")[2][:-1] for result in results if result.outcome == outcome]


def update(known, *more):
    done = cli("--in-process", "--known-failures", known, "--update-known-failures", *more, cwd=known.parent)
    assert done.returncode in (0, 1), done.stderr
    return known.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("entry", "excused"),
    [
        ('ids: "specs/a.yaml::t[square-k2]"', ["square-k2"]),
        ("ids: [specs/a.yaml::t]", FAILING),
        ('ids: ["*[negative-k?]"]', FAILING[:2]),
        ('ids: ["*::t[*k2]", "*nothing*"]', FAILING[1:]),
        ('ids: ["specs/a.yaml::t[square]", "a.yaml::t", "specs/a.yaml"]', []),
        ('ids: "*", backend: [torch, numpy], versions: ">=2"', FAILING),
        ('ids: "*", backend: torch', []),
        ('ids: "*", versions: "<2"', []),
    ],
)
def test_what_an_entry_excuses(known, entry, excused):
    known.write_text(f"{HEAD}- {{{entry}, reason: why}}")
    assert labels(known, "xfailed") == excused


def test_an_entry_for_another_backend_or_version_is_named(known):
    known.write_text(f"{HEAD}- {{ids: specs/a.yaml::t, backend: Numpy, versions: ==1.0.*, reason: why}}")
    first, *_ = specrun.run(known_failures=known, in_process=True)
    assert first.outcome == "failed" and first.message.endswith("lists this case, but only for Numpy ==1.0.*")


def test_ids_hold_from_another_directory(known, monkeypatch):
    known.write_text(f"{HEAD}- {{ids: specs/a.yaml::t, reason: why}}")
    monkeypatch.chdir("specs")
    assert labels(known, "xfailed", "a.yaml") == FAILING


def test_an_entry_that_passes_is_reported(known):
    known.write_text(f"{HEAD}- {{ids: specs/a.yaml::t, reason: an old fault, link: https://example.org/1}}")
    done = cli("--in-process", "--known-failures", known, cwd=known.parent)
    assert done.returncode == 0
    assert "3 xfailed, 3 xpassed" in done.stdout and "an old fault https://example.org/1" in done.stdout


def test_a_pass_is_no_news_where_a_fault_is_intermittent(known):
    known.write_text(f"{HEAD}- {{ids: specs/a.yaml::t, reason: why, intermittent: true}}")
    assert (labels(known, "xfailed"), labels(known, "xpassed")) == (FAILING, [])


@pytest.mark.parametrize(
    ("name", "backend", "by_own", "by_bundled"),
    [("cuda", "cuda:1", True, True), ("jax", "jax:cuda", True, False), ("jax", "jaxite", False, False)],
)
def test_the_backends_that_a_name_covers(name, backend, by_own, by_bundled):
    info = specrun.BackendInfo(backend)
    assert [Entry(("*",), "why", (name,), folder=x).is_for(info) for x in (Path(), None)] == [by_own, by_bundled]


def test_a_bundled_entry_excuses_only_the_catalogue(tmp_path):
    index, copy = Index([Entry(("specs/bf16/*",), "why", folder=None)]), tmp_path / "specs/bf16/arithmetic.yaml"
    copy.parent.mkdir(parents=True)
    shutil.copy(bundled("specs") / "bf16/arithmetic.yaml", copy)
    assert index.listing(load_file(copy)[0])
    assert not index.listing(load_file(write_spec(tmp_path, SPEC, name="specs/bf16/mine.yaml"))[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("failures: []", "1:1: .*specrun_known_failures: 2"),
        ("specrun_known_failures: 3", "format 1 to 2"),
        (f"{HEAD}- {{id: a, reason: b}}", "3:4: .*did you mean 'ids'"),
        (f"{HEAD}- {{ids: a}}\n- {{reason: b}}", "3:3: .*'reason'.*\n.*4:3: .*'ids'"),
        (f"{HEAD}- {{ids: a, reason: b, versions: 2.9}}", "range"),
        (f"{HEAD}- {{ids: a, reason: b, intermittent: maybe}}", "true or false"),
        (f"{HEAD}- ids: *::t", "quotes"),
    ],
)
def test_a_bad_file(known, text, message):
    known.write_text(text)
    with pytest.raises(specrun.SpecError, match=message):
        read_entries(known)


def test_an_update_writes_narrow_entries(known):
    first = update(known)
    entries = read_entries(known)
    assert sorted(id_ for entry in entries for id_ in entry.ids) == [f"specs/a.yaml::t[{x}]" for x in FAILING]
    release = ".".join(np.__version__.split(".")[:2])
    assert {(entry.backends, entry.versions) for entry in entries} == {(("numpy",), f"=={release}.*")}
    assert (labels(known, "xfailed"), labels(known, "xpassed")) == (FAILING, [])
    assert update(known) == first


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_update_keeps_comments_and_what_it_did_not_run(known, encoding):
    text = f"""# größe: ask before editing
{HEAD}  # fixed soon
  - ids:
      - specs/a.yaml::t[abs-k1]  # seen once
      - specs/a.yaml::t[negative-k1]
    backend: numpy
    reason: mine
  - {{ids: "specs/a.yaml::t[abs-k2]", backend: numpy, reason: gone}}
  # for the GPU
  - {{ids: "specs/a.yaml::t[abs-k2]", backend: cuda, reason: elsewhere}}
  - {{ids: "specs/a.yaml::t[square-k1]", backend: numpy, reason: not run}}
"""
    known.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    after = update(known, "-k", "not square")
    assert all(comment in after for comment in ("# größe", "# fixed soon", "# seen once", "# for the GPU"))
    kept = [[id_.partition("::")[2] for id_ in entry.ids] for entry in read_entries(known)]
    assert kept == [["t[negative-k1]"], ["t[abs-k2]"], ["t[square-k1]"], ["t[negative-k2]"]]


def test_an_update_makes_no_pattern_of_a_label(known):
    test = "matrix: {op: [x*x, x*2*x]}\ninputs: {x: {dtype: f32, values: [1]}}\ncompute: $op\n"
    write_spec(Path.cwd(), f"{test}expect: [{{equal: {{to: {{fill: 2}}}}}}]", name="specs/a.yaml")
    known.write_text(f"{HEAD}  []")
    update(known)
    assert (labels(known, "xfailed"), labels(known, "passed")) == (["x*x"], ["x*2*x"])
