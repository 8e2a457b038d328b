"""`specrun hunt`: the cases that it draws, what it learns, and what it makes of a failure."""

import itertools
import json
import signal
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
from support import backend_named, cli, load, write_spec

from specrun.backends.base import BackendInfo
from specrun.cli import main
from specrun.hunt.cases import Generator, Scope
from specrun.hunt.data import lies_in
from specrun.hunt.guide import Guide, features_of
from specrun.hunt.sizes import PROFILES, Profile
from specrun.hunt.work import CHEAP, Allowance
from specrun.judging.result import Result
from specrun.numerics.witnesses import Panel
from specrun.spec.loader import load_file
from specrun.spec.printing import print_spec
from specrun.tensors.tensor import build

COMPILER = BackendInfo("some compiler", features=frozenset({"compiler", "autodiff"}))
KERNELS = """
import os
import numpy as np, specrun

def bound(op, function, dtypes=("float32", "float16")):
    backend = specrun.Kernels()
    backend.op(op, dtypes=dtypes)(function)
    return backend

def rounded_once(x):
    return np.tanh(x.astype(np.float64)).astype(x.dtype)

def long_rows_are_cut(x):
    y = np.array(rounded_once(x))
    if x.ndim:
        y[..., 1024:] = 0
    return y

def rows_only(x, axis=-1):
    if x.ndim != 2 or axis not in (1, -1):
        raise specrun.Unsupported("rows of a matrix only")
    e = np.exp(x.astype(np.float64) - x.max(1, keepdims=True, initial=-np.inf))
    return (e / e.sum(1, keepdims=True)).astype(x.dtype)

def refuse(x):
    raise specrun.Unsupported("nothing will do")

def wrong_the_first_time(x, chances=iter([True])):
    return np.zeros_like(x) if x.size > 9 and next(chances, False) else rounded_once(x)

sound = bound("tanh", rounded_once)
cut = bound("tanh", long_rows_are_cut)
once = bound("tanh", wrong_the_first_time)
crashing = bound("tanh", lambda x: os.abort() if x.size > 99 else rounded_once(x))
choosy = bound("softmax", rows_only)
no_empties = bound("tanh", lambda x: rounded_once(x) * (x.size // x.size))
flat_empties = bound("tanh", lambda x: rounded_once(x) if x.size else np.zeros((), x.dtype))
refusing = bound("tanh", refuse)
fused = bound("gated", lambda x, w: rounded_once(x) * (w if x.flags.c_contiguous else w[::-1]))
"""
GATED = """
    inputs:
      x: {dtype: float32, shape: [4, 6], random: {normal: [0, 1]}}
      w: {dtype: float32, shape: [6], random: {uniform: [1, 2]}}
    compute: gated(x, w)"""


@pytest.fixture
def hunt(tmp_path, monkeypatch, capsys):
    """In this process and in a folder with the kernels. The answer is the status and the output."""
    (tmp_path / "k.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["hunt", "--in-process", "--seed", "1", *map(str, arguments)])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def results_in(path):
    return [x for x in map(json.loads, path.read_text().splitlines()) if x["type"] == "case"]


def drawn(count, seed=0, info=COMPILER, **scope):
    return list(itertools.islice(Generator(seed, info, Scope(most_work=1 << 18, **scope)), count))


@pytest.fixture(scope="module")
def cases():
    return drawn(400)


def test_a_seed_gives_the_same_cases(cases):
    assert drawn(40) == cases[:40] != drawn(40, seed=1)


def test_drawn_cases_reach_where_faults_live(cases):
    inputs = [x for case in cases for x in case.inputs]
    assert len({op for case in cases for op in case.program.op_names}) > 100
    assert max(len(case.program.steps) for case in cases) >= 10
    assert any("vjp" in case.program.op_names for case in cases)
    assert {"float32", "bfloat16", "float16", "float64", "int8", "complex64"} <= {x.dtype.name for x in inputs}
    assert {"transposed", "strided", "offset"} <= {x.layout for x in inputs}
    assert any(x.constant for x in inputs) and any(x.dynamic for x in inputs)
    assert any(x.source.extreme == "special at places" for x in inputs)
    assert {size % 1024 for x in inputs for size in x.type.shape if size > 1000} >= {0, 1, 1023}


def test_drawn_data_is_valid_and_each_case_can_be_written_as_a_spec(cases, tmp_path):
    for case in cases:
        with np.errstate(all="ignore"):
            assert all(lies_in(build(x, 0).wide, x.source.domain) for x in case.inputs), case
        (again,) = load_file(print_spec(case, "t", most_listed=8).save(tmp_path / "t.yaml"))
        assert (again.program.op_names, again.program.output_types) == (
            case.program.op_names,
            case.program.output_types,
        )


def test_moderate_data_is_finite():
    with np.errstate(all="ignore"):
        assert all(np.isfinite(build(x, 0).wide).all() for case in drawn(100, moderate=True) for x in case.inputs)


def test_a_compiled_program_gets_many_inputs_and_keeps_its_constants():
    generator = Generator(0, COMPILER, Scope(["add"]))
    groups = [[x.case for x in generator.draw(8)] for _ in range(30)]
    assert sum(map(len, groups)) > 200 and any(x.constant for group in groups for x in group[0].inputs)
    for first, *others in groups:
        for case in others:
            assert case.program == first.program
            assert [x == y for x, y in zip(case.inputs, first.inputs, strict=True)] == [
                x.constant for x in first.inputs
            ]


def test_variations_keep_the_program_and_what_is_positive():
    originals = load(GATED, "define:\n  gated(x, w): tanh(x) * w")
    cases = drawn(60, info=backend_named("numpy").info, originals=originals)
    assert {case.program.op_names for case in cases} == {originals[0].program.op_names}
    assert len({case.inputs[0].type.shape for case in cases}) > 30
    assert all(((w := build(case.inputs[1], 0).values) >= 1).all() and (w <= 2).all() for case in cases)


@pytest.mark.parametrize("backend", ["numpy", "sim:h100"])
def test_a_short_hunt_finds_nothing_on_a_sound_backend(hunt, backend, tmp_path):
    status, text = hunt("--backend", backend, "--cases", 400, "--results", "r.jsonl", "--out", "found")
    outcomes = Counter(x["outcome"] for x in results_in(tmp_path / "r.jsonl"))
    assert status == 0 and "set aside" not in text, text
    assert outcomes.total() == 400 and outcomes["passed"] > 320


def test_a_fault_is_found_once_shrunk_and_written(hunt, tmp_path):
    status, text = hunt(
        "--backend", "k.py:cut", "--cases", 200, "--out", "found", "--results", "r.jsonl", "--html", "r.html"
    )
    (path,) = (tmp_path / "found").iterdir()
    assert status == 1 and "1 finding on" in text
    assert [x.type.size for x in load_file(path)[0].inputs] == [1025]
    assert [cli(path, "--in-process", "--backend", x, cwd=tmp_path).returncode for x in ("k.py:cut", "numpy")] == [1, 0]
    failures = [x for x in results_in(tmp_path / "r.jsonl") if x["outcome"] == "failed"]
    assert len(failures) > 1 and all(path.name in x["rerun"] for x in failures)
    assert path.name in (tmp_path / "r.html").read_text()


def test_a_known_fault_is_no_news_and_another_kind_of_failure_is(hunt, tmp_path):
    hunt("--backend", "k.py:cut", "-x", "--out", "found")
    entry = "{reason: Long rows are cut., ids: ['found/*.yaml::*']}"
    (tmp_path / "known.yaml").write_text(f"specrun_known_failures: 1\nfailures: [{entry}]")
    status, text = hunt("--backend", "k.py:cut", "--cases", 100, "--known-failures", "known.yaml", "--op", "tanh")
    assert status == 0 and "Long rows are cut." in text, text
    assert hunt("--backend", "k.py:sound", "--cases", 20, "--known-failures", "known.yaml")[0] == 0
    (tmp_path / "k2.py").write_text(f"{KERNELS}\nbackend = bound('tanh', lambda x: long_rows_are_cut(x) * 1 // 0)")
    assert hunt("--backend", "k2.py", "-x", "--known-failures", "known.yaml")[0] == 1


def test_a_failure_that_does_not_recur_is_no_finding(hunt):
    status, text = hunt("--backend", "k.py:once", "--cases", 20)
    assert status == 0 and "not when it ran again" in text, text


def test_cases_that_the_witnesses_misjudge_are_counted(hunt, monkeypatch):
    monkeypatch.setattr(Panel, "rounded", lambda self, x, *_, **__: np.repeat(x[:1], self.size, 0))
    assert "would fail a correct run of it too" in hunt("--op", "softmax", "--cases", 20)[1]


def test_refusing_an_empty_tensor_is_no_finding_and_a_wrong_shape_for_one_is(hunt, monkeypatch):
    monkeypatch.setitem(PROFILES, Profile.EMPTY, 100)
    status, text = hunt("--backend", "k.py:no_empties", "--cases", 30)
    assert status == 0 and "for an empty tensor" in text
    assert hunt("--backend", "k.py:flat_empties", "--cases", 30)[0] == 1


def test_costly_cases_come_later_and_take_a_bounded_share():
    allowance, taken = Allowance(share=1), []
    for work in [CHEAP, 64 * CHEAP] * 200:
        if allowance.allows(work):
            allowance.spend(work)
            taken.append(work)
    assert taken.index(64 * CHEAP) == 64 and taken.count(64 * CHEAP) == 200 // 64


def test_a_test_without_a_cheap_variation_is_still_run():
    allowance = Allowance(share=1)
    assert any(allowance.allows(1000 * CHEAP) for _ in range(1000))


def test_it_learns_what_a_kernel_takes(hunt, tmp_path):
    assert hunt("--backend", "k.py:choosy", "--cases", 400, "--results", "r.jsonl")[0] == 0
    is_judged = [x["outcome"] == "passed" for x in results_in(tmp_path / "r.jsonl")]
    assert np.mean(is_judged[-100:]) > 0.6 > 2 * np.mean(is_judged[:20])


def test_a_users_tests_are_varied(hunt, tmp_path):
    write_spec(tmp_path, GATED, "define:\n  gated(x, w): tanh(x) * w")
    assert cli("t.yaml", "--backend", "k.py:fused", "--in-process", cwd=tmp_path).returncode == 0
    status, text = hunt("t.yaml", "--backend", "k.py:fused", "-x")
    assert status == 1 and "layout: " in text and "gated(x, w)" in text


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--backend", "k.py:refusing", "--cases", 30], 5, "nothing could be judged"),
        (["--backend", "k.py:sound", "--op", "*_norm"], 5, "has kernels for tanh"),
        (["--backend", "k.py:fused"], 5, "name a spec"),
        (["--op", "sofmax"], 2, "did you mean 'softmax'"),
        (["--time", "0"], 2, "--time"),
        (["--out", "k.py"], 2, "k.py"),
    ],
)
def test_a_hunt_that_judges_nothing_is_not_green(hunt, arguments, status, words):
    found, text = hunt(*arguments)
    assert found == status and words in text, text


def test_workers_and_shards_give_the_same_cases_as_one_process(hunt, tmp_path):
    common = "--backend", "k.py:sound", "--cases", 60
    hunt(*common, "--shard", "1/2", "--results", "a.jsonl")
    hunt(*common, "--shard", "2/2", "--results", "b.jsonl")
    cli("hunt", *common, "--seed", 1, "--shard", "2/2", "-j", 2, "--results", "c.jsonl", cwd=tmp_path)
    a, b, c = ([(x["id"], x.get("elements")) for x in results_in(tmp_path / f"{name}.jsonl")] for name in "abc")
    assert b == c and [size for _, size in a] != [size for _, size in b]
    merged = cli("report", "a.jsonl", "b.jsonl", cwd=tmp_path)
    assert merged.returncode == 0 and "incomplete" not in merged.stdout, merged.stdout + merged.stderr


def test_a_crash_is_a_finding_and_an_interruption_keeps_it(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    arguments = "hunt --backend k.py:crashing -j 1 --time 500 --seed 1 --out found --results r.jsonl"
    command = [sys.executable, "-u", "-m", "specrun", *arguments.split()]
    # A shell starts a background job with SIGINT ignored, and its children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        assert any(line.startswith("finding 1") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert "1 finding on" in process.stdout.read()
    assert process.returncode == 130
    assert load_file(next((tmp_path / "found").glob("*.yaml")))[0].inputs[0].type.size > 99
    assert json.loads((tmp_path / "r.jsonl").read_text().splitlines()[-1])["complete"] is False


def test_the_more_cases_are_inconclusive_the_harder_the_guide_steers():
    (case,) = load("inputs: {x: {dtype: float32, values: 1}}\ncompute: -x")
    plain, risky = (features_of(case, ("small", "normal", scale, "ordinary")) for scale in ("scale 1", "scale 256"))

    def relative_worth(others):
        guide = Guide()
        for features, outcome, count in ((risky, "inconclusive", 10), (risky, "passed", 30), (plain, "passed", others)):
            for _ in range(count):
                guide.learn(features, Result("t", "numpy", outcome))
        return guide.worth(risky) / guide.worth(plain)

    assert relative_worth(160) < relative_worth(2000) / 2 < 0.25


def test_a_hunt_that_writes_a_torch_script_ends_with_its_summary(tmp_path):
    pytest.importorskip("torch")
    arguments = "--backend", "torch", "--op", "sign", "--no-known-failures", "-x", "--seed", 1, "--out", "found"
    done = cli("hunt", *arguments, "--in-process", cwd=tmp_path)
    assert done.returncode == 1 and list(tmp_path.glob("found/*.py")) and "leaked" not in done.stderr


def test_a_choosy_filter_does_not_exhaust_the_generator(monkeypatch):
    monkeypatch.setattr("specrun.hunt.cases._MOST_TRIES", 50)
    generator, asked = Generator(0, backend_named("numpy").info, Scope(["tanh"])), itertools.count()
    assert generator.draw(1, lambda *_: next(asked) >= 100) and next(asked) > 100
