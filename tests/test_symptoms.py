"""A known failure excuses its own symptom, and no other or much worse one."""

import subprocess
import sys
import time

import numpy as np
import pytest
from results_support import run_of
from support import cli, kernels, load, run_one, write_spec

import specrun
from specrun.engine.known import KnownFailures
from specrun.engine.known_file import read_entries
from specrun.engine.known_update import updated
from specrun.judging.result import Result
from specrun.report.comparison import compare

SPEC = "inputs: {x: {dtype: float32, linspace: [0, 99, 100]}}\ncompute: negative(x)\nexpect: [equal]"
(CASE,) = load(SPEC)
INFO = specrun.BackendInfo("numpy", versions={"numpy": "2.6"})


def off_by(steps, where=slice(1, 2)):
    def kernel(x):
        result = -x
        result.view(np.int32)[where] += steps
        return result

    return kernel


def putting(value):
    return lambda x: np.where(x == 0, np.float32(value), -x)


FAULTS = {
    "sign": lambda x: 0 - x,
    "1e30": putting(1e30),
    "nan": putting(np.nan),
    "3 ulp": off_by(3),
    "7 ulp": off_by(7),
    "900 ulp": off_by(900),
    "3 ulp everywhere": off_by(3, slice(1, None)),
    "IndexError": lambda x: x[100],
    "NameError": lambda x: misspelt,  # noqa: F821
    "crash": Result(CASE.id, "numpy", "crashed", "the worker was killed by SIGSEGV"),
    "hang": Result(CASE.id, "numpy", "crashed", "no result after 3 s", timed_out=True),
}
ALSO_EXCUSED = {"3 ulp": {"7 ulp"}, "7 ulp": {"3 ulp"}, "900 ulp": {"3 ulp", "7 ulp"}}
ALSO_EXCUSED |= {"3 ulp everywhere": {"3 ulp", "7 ulp"}, "1e30": {"3 ulp", "7 ulp", "900 ulp"}}


def result_of(fault):
    found = FAULTS[fault]
    return found.__replace__() if isinstance(found, Result) else run_one(SPEC, kernels(negative=found))


def excused_by(file):
    known, results = KnownFailures.load([file], bundled_too=False), {fault: result_of(fault) for fault in FAULTS}
    for result in results.values():
        known.apply(CASE, result, INFO)
    assert all(x.outcome == "xfailed" or "not the known failure" in x.message for x in results.values())
    return {fault for fault, result in results.items() if result.outcome == "xfailed"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_recorded_symptom_and_a_comparison_excuse_the_same(tmp_path, fault):
    file, same = tmp_path / "known.yaml", {fault, *ALSO_EXCUSED.get(fault, ())}
    file.write_text(updated(file, [(CASE, result_of(fault))], {"numpy": INFO}).text)
    assert excused_by(file) == same
    KnownFailures.load([file], bundled_too=False).apply(CASE, before := result_of(fault), INFO)
    assert {x for x in FAULTS if not compare(run_of(result_of(x)), run_of(before)).regressed} == same


@pytest.mark.parametrize(
    ("version", "symptom", "excused"),
    [
        (1, "", FAULTS.keys() - {"crash", "hang"}),
        (2, "symptom: Sign of zero", {"sign"}),
        (2, "symptom: [crash, timeout]", {"crash", "hang"}),
        (2, "symptom: exception", {"IndexError", "NameError"}),
        (2, "symptom: {kind: [wrong values, unexpected NaN], ulp: 1}", {"3 ulp", "7 ulp", "3 ulp everywhere", "nan"}),
    ],
)
def test_a_symptom_that_is_written_by_hand(tmp_path, version, symptom, excused):
    file = tmp_path / "known.yaml"
    file.write_text(f"specrun_known_failures: {version}\nfailures:\n- ids: '*'\n  reason: why\n  {symptom}")
    assert excused_by(file) == excused


@pytest.mark.parametrize(
    ("symptom", "message"),
    [("crsh", "did you mean 'crash'"), ("{ulp: 3}", "'kind' is missing"), ("{kind: crash, ulp: nan}", "is a number")],
)
def test_a_bad_symptom(tmp_path, symptom, message):
    file = tmp_path / "known.yaml"
    file.write_text(f"specrun_known_failures: 2\nfailures:\n- {{ids: a, reason: b, symptom: {symptom}}}")
    with pytest.raises(specrun.SpecError, match=message):
        read_entries(file)


def test_a_listed_sign_that_becomes_a_crash_fails_every_way_in(tmp_path, pytester):
    write_spec(pytester.path, SPEC)
    head = "import os, specrun\nbackend = specrun.Kernels()\nbackend.op('negative')"
    (pytester.path / "k.py").write_text(f"{head}(lambda x: 0 - x)")
    arguments = "t.yaml", "--backend=k.py", "-j1", "--known-failures=known.yaml"
    assert "1 added" in cli(*arguments, "--update-known-failures", cwd=pytester.path).stdout
    assert cli(*arguments, "--results=old.jsonl", cwd=pytester.path).returncode == 0
    (pytester.path / "k.py").write_text(f"{head}(lambda x: os.abort())")
    assert cli(*arguments, "--results=new.jsonl", cwd=pytester.path).returncode == 1
    done = cli("report", "new.jsonl", "--against=old.jsonl", cwd=pytester.path)
    assert done.returncode == 1 and "sign of zero (1 element) → crash" in done.stdout
    options = "--specrun-backend=k.py", "--specrun-jobs=1", "--specrun-known-failures=known.yaml"
    pytester.runpytest_subprocess("t.yaml", *options).assert_outcomes(failed=1)
    assert specrun.run("t.yaml", backend="k.py", jobs=1, known_failures="known.yaml")[0].outcome == "crashed"


def test_updates_at_the_same_time_keep_each_others_entries(tmp_path):
    """Each takes a second between reading the file and replacing it."""
    write_spec(
        tmp_path, "matrix: {k: [1, 2]}\ninputs: {x: {dtype: f32, fill: $k}}\ncompute: -x\nexpect: [{equal: {to: x}}]"
    )
    script = """
import sys, time
from specrun.cli import main
from specrun.engine import known_update
plain = known_update.updated
known_update.updated = lambda *arguments: (plain(*arguments), time.sleep(1))[0]
main(["t.yaml", "--in-process", "--known-failures=known.yaml", "--update-known-failures", *sys.argv[1:]])
"""
    commands = ([sys.executable, "-c", script, "-k", word] for word in ("k1", "k2", "k2"))
    for process in [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) for command in commands]:
        process.wait(120)
    assert sorted(x for entry in read_entries(tmp_path / "known.yaml") for x in entry.ids) == [
        "t.yaml::t[k1]",
        "t.yaml::t[k2]",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["known.yaml", "t.yaml"]


@pytest.mark.parametrize("id_", ["t.yaml::t[k{}]", "*::t[k{}]"])
def test_matching_does_not_try_each_entry_on_each_case(tmp_path, id_):
    """Trying each took ten seconds."""
    entries = "".join(f"- {{ids: '{id_.format(k)}', reason: r{k}}}\n" for k in range(1000, 3000))
    (file := tmp_path / "known.yaml").write_text(f"specrun_known_failures: 1\nfailures:\n{entries}")
    cases = load("matrix: {k: range(1500)}\ninputs: {x: {dtype: f32, fill: $k}}\ncompute: -x")
    known, results = KnownFailures.load([file], bundled_too=False), [Result(x.id, "numpy", "failed") for x in cases]
    start = time.process_time()
    for case, result in zip(cases, results):
        known.apply(case, result, INFO)
    assert time.process_time() - start < 2
    assert [x.known_failure for x in results] == [None] * 1000 + [f"r{k}" for k in range(1000, 1500)]
