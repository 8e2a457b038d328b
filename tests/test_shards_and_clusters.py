"""Sweeps and cases over workers, shards, GPUs and a Dask cluster on loopback: all come to the same results."""

import copy
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from support import cli, load, write_spec

import specrun
from specrun.engine.session import Session
from specrun.engine.settings import Settings
from specrun.engine.shards import selection_digest, share_of
from specrun.errors import UsageError
from specrun.report.jsonl import read_results
from specrun.report.progress import Progress
from specrun.sweep import merge_parts

KERNELS = """
import os, time
import numpy as np
import specrun
from flaws import WRONG_AT

backend = specrun.Kernels()
backend.op("negative")(np.negative)

@backend.op("abs")
def wrong_once(x):
    return np.where(x.view(np.uint32) == WRONG_AT, np.float32(7), np.abs(x))

@backend.op("floor")
def crashing(x):
    os.abort()

@backend.op("ceil")
def hanging(x):
    time.sleep(600)

@backend.op("trunc")
def slow(x):
    time.sleep(0.1)
    return np.trunc(x)

@backend.op("round")
def killing_its_dask_worker_once(x):
    if "KILL_MARK" in os.environ and not os.path.exists(os.environ["KILL_MARK"]):
        open(os.environ["KILL_MARK"], "w").close()
        os.kill(os.getppid(), 9)
    return np.rint(x)
"""
THREE_PARTS = "{dtype: float32, each: {from: 1, to: 2.25}}"
INPUTS = 2**23 + 2**20 + 1
TESTS = f"""
- {{name: rare, inputs: {{x: {THREE_PARTS}}}, compute: abs(x)}}
- {{name: sound, inputs: {{x: {THREE_PARTS}}}, compute: round(x)}}
- {{name: apart, inputs: {{x: {THREE_PARTS}}}, compute: abs(x), expect: [not_close: {{to: x, ulp: 1}}]}}
- {{name: crash, inputs: {{x: {{dtype: float32, values: 1}}}}, compute: floor(x)}}
- name: data
  inputs: {{x: {{dtype: float32, file: x.npy}}}}
  compute: negative(x)
  expect: [equal: {{to: {{file: y.npy}}}}]
- {{name: small, matrix: {{n: range(9)}}, inputs: {{x: {{dtype: float32, values: $n}}}}, compute: negative(x)}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "flaws.py").write_text("WRONG_AT = 0x3FC12345\n")
    np.save(folder / "x.npy", np.float32([1, 2]))
    np.save(folder / "y.npy", np.float32([-1, -2]))
    write_spec(folder, TESTS)
    return folder


def run(project, name, *arguments):
    done = cli("t.yaml", "--backend", "kernels.py", "--results", name, *arguments, cwd=project)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return read_results(project / name)


def finite(checks):
    return json.dumps(checks).replace("Infinity", repr(sys.float_info.max))


def verdicts(results):
    """A crash's message holds addresses and paths, and a results file has no infinity."""
    return {
        x.id: (
            x.backend,
            x.outcome,
            x.elements,
            x.max_ulp,
            finite(x.checks),
            x.part,
            x.outcome == "crashed" or x.message,
        )
        for x in results
    }


@pytest.fixture(scope="module")
def local(project):
    return run(project, "local.jsonl", "-j2").results


@pytest.fixture(scope="module")
def shards(project):
    return [run(project, f"{i}.jsonl", "-j1", "--shard", f"{i}/3") for i in (1, 2, 3)]


def test_a_local_run(local):
    outcomes = {x.id.partition("::")[2]: x.outcome for x in local if x.outcome != "passed"}
    assert (outcomes, len(local)) == ({"rare": "failed", "crash": "crashed"}, 14)
    (rare,) = (x for x in local if x.outcome == "failed")
    assert f"1 of {INPUTS:,} elements" in rare.message
    assert "0x3fc12345" in rare.message


def test_shards_merge_to_the_local_results(project, local, shards):
    merged = merge_parts([result for shard in shards for result in shard.results])
    assert verdicts(merged) == verdicts(local)
    assert len(merged) == len(local)
    assert len({shard.header["selection"] for shard in shards}) == 1
    assert "12 passed, 1 failed, 1 crashed" in cli("report", "1.jsonl", "2.jsonl", "3.jsonl", cwd=project).stdout


def parts_named(name, shards):
    return [result for shard in shards for result in shard.results if result.id.endswith(name)]


def test_a_sweep_with_a_part_missing_never_passes(shards):
    first, faulty, third = parts_named("rare", shards)
    for parts in ([first], [first, third], [first, third, first]):
        (merged,) = merge_parts(parts)
        assert (merged.outcome, merged.part is None) == ("skipped", False)
        assert "incomplete sweep" in merged.message
    assert merge_parts([faulty])[0].outcome == "failed"
    assert merge_parts([*merge_parts([first, third]), faulty])[0].elements == INPUTS


def test_an_infinite_error_survives_the_results_file(shards):
    faulty = copy.deepcopy(parts_named("rare", shards)[1])
    faulty.part["tallies"][0]["mismatches"][0]["ulp"] = sys.float_info.max
    assert "inf ULP off" in merge_parts([faulty])[0].message


def test_known_failures_survive_the_merge(shards):
    def listed(parts):
        return [replace(x, outcome="xfailed" if x.failed else "xpassed", known_failure="why") for x in parts]

    assert merge_parts(listed(parts_named("rare", shards)))[0].outcome == "xfailed"
    assert merge_parts(listed(parts_named("sound", shards)))[0].outcome == "xpassed"


def test_parts_of_other_runs_and_damaged_parts_are_refused(shards):
    first, second, _ = parts_named("sound", shards)
    with pytest.raises(UsageError, match="one run"):
        merge_parts([first, replace(second, part={**second.part, "total": 5})])
    with pytest.raises(UsageError, match="damaged"):
        merge_parts([replace(first, part={"total": 5})])


@pytest.mark.parametrize("count", [1, 2, 7, 48])
def test_shards_are_balanced_and_do_not_depend_on_order(count):
    cases = load(
        "matrix: {n: [1, 100000], i: range(48)}\ninputs: {x: {dtype: f32, shape: [$n], fill: $i}}\ncompute: -x"
    )
    shares = [share_of(cases, index, count) for index in range(1, count + 1)]
    assert sorted(case.id for share in shares for case in share) == sorted(case.id for case in cases)
    for sizes in ([len(share) for share in shares], [sum("n100000" in x.id for x in share) for share in shares]):
        assert max(sizes) - min(sizes) <= 1
    assert share_of(cases[::-1], 1, count) == shares[0][::-1]
    assert selection_digest({"a": cases}) == selection_digest({"a": cases[::-1]}) != selection_digest({"a": cases[1:]})


def test_the_timeout_applies_to_each_part(project, tmp_path):
    tests = """
    - {name: hang, inputs: {x: {dtype: float32, each: all}}, compute: ceil(x)}
    - {name: long, inputs: {x: {dtype: float32, each: {step: 50}}}, compute: trunc(x)}
    """
    hang, long = specrun.run(write_spec(tmp_path, tests), backend=project / "kernels.py", jobs=1, timeout=3)
    assert hang.outcome == "crashed"
    assert "x from 0x00000000 to 0x003fffff" in hang.message
    assert (long.outcome, long.duration > 3) == ("passed", True)


def test_backends_that_share_a_sweep_get_their_own_results(tmp_path):
    path = write_spec(tmp_path, f"inputs: {{x: {THREE_PARTS}}}\ncompute: sqrt(x)\nrequires: {{backend: sim}}")
    results = specrun.run(path, backend=["numpy", "sim:a100"], jobs=1)
    assert [(x.backend, x.outcome, x.elements) for x in results] == [
        ("numpy", "skipped", None),
        ("sim:a100", "passed", INPUTS),
    ]


def test_a_crash_in_a_shared_sweep_is_charged_to_the_backend_that_crashed(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom specrun.backends.sim.backend import SimulatedBackend as B\nB.run = lambda *_: os.abort()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    path = write_spec(tmp_path, "inputs: {x: {dtype: float32, each: {step: 9001}}}\ncompute: sqrt(x)")
    results = specrun.run(path, backend=["numpy", "sim:a100"], jobs=1)
    assert [x.outcome for x in results] == ["passed", "crashed"]


def test_pytest_streams_a_sweep(project, pytester):
    arguments = f"{project / 't.yaml'}::rare", "--specrun-backend", project / "kernels.py", "-p", "no:cacheprovider"
    outcome = pytester.runpytest_subprocess(*arguments)
    outcome.assert_outcomes(failed=1)
    assert "0x3fc12345" in outcome.stdout.str()


GPUS = """
import os, time
from dataclasses import replace
from specrun.backends.numpy import NumpyBackend

class backend(NumpyBackend):
    def __init__(self):
        super().__init__()
        self.visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        card = "old" if self.visible[0] == "GPU-c" else "new"
        self.info = replace(self.info, device="cuda", hardware=card, devices=len(self.visible))

    def run(self, call):
        time.sleep(0.05)
        raise ValueError(f"on {self.visible[0]}.")
"""


def test_each_gpu_of_the_first_kind_gets_a_worker(tmp_path, monkeypatch):
    (tmp_path / "gpus.py").write_text(GPUS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b,GPU-c")
    path = write_spec(tmp_path, "matrix: {i: range(24)}\ninputs: {x: {dtype: f32, values: $i}}\ncompute: -x")
    results = specrun.run(path, backend=tmp_path / "gpus.py")
    assert {x.message.splitlines()[0] for x in results} == {"ValueError: on GPU-a.", "ValueError: on GPU-b."}


def test_progress_tells_the_rate_and_the_time_left(monkeypatch):
    clock, shown = iter([0.0, 10.0]), []
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    Progress(2, lambda state: shown.append(str(state)), 1).advance(0.25, 10**9)
    monkeypatch.undo()
    assert shown == ["0.25 of 2 cases, 0 failed, 100.0 M inputs/s, 0:01:10 left"]


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers, which have none of the project's files in their folder."""
    distributed = pytest.importorskip("distributed")
    file, environment = tmp_path / "scheduler.json", {**os.environ, "KILL_MARK": str(tmp_path / "killed")}
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    worker = ["dask_worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.{program}", *arguments, *shared],
            cwd=tmp_path,
            env=environment,
            stderr=subprocess.DEVNULL,
        )
        for program, *arguments in (["dask_scheduler", "--port", "0"], worker, worker)
    ]
    try:
        with distributed.Client(scheduler_file=str(file), timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads(file.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_dask_gives_the_local_results_though_a_worker_is_killed(project, local, cluster, tmp_path):
    address, (_, *workers) = cluster
    assert verdicts(run(project, "dask.jsonl", "--scheduler", address).results) == verdicts(local)
    (survivor,) = (worker for worker in workers if worker.poll() is None)
    assert not [child for child in psutil.Process(survivor.pid).children() if "specrun" in str(child.cmdline())]
    assert len(list(tmp_path.glob("**/flaws.py"))) == 1, "only the killed worker leaves its copy behind"
    done = cli("t.yaml", "--backend", "nonesuch", "--scheduler", address, cwd=project)
    assert (done.returncode, "unknown backend" in done.stderr) == (2, True)


def test_a_lost_scheduler_ends_the_run(cluster, monkeypatch):
    address, (scheduler, *_) = cluster
    monkeypatch.setattr("specrun.engine.cluster.client._CONNECT_SECONDS", 2)
    cases = load("inputs: {x: {dtype: float32, values: 1}}\ncompute: abs(x)")
    with pytest.raises(UsageError, match=r"Dask cluster at .* failed"), Session(Settings(scheduler=address)) as session:
        plan = session.plan(cases)
        scheduler.kill()
        list(session.run(plan))


def test_a_scheduler_that_shuts_down_gets_one_line(cluster, tmp_path):
    address, (scheduler, *_) = cluster
    stop = f"lambda x: os.kill({scheduler.pid}, signal.SIGTERM) or time.sleep(60)"
    (tmp_path / "k.py").write_text(
        f"import os, signal, specrun, time\nbackend = specrun.Kernels()\nbackend.op('abs')({stop})"
    )
    write_spec(tmp_path, "inputs: {x: {dtype: float32, values: 1}}\ncompute: abs(x)")
    done = cli("t.yaml", "--backend=k.py", "--scheduler", address, cwd=tmp_path)
    message = f"error: the Dask cluster at {address} failed: the connection to its scheduler was lost\n"
    assert (done.returncode, done.stderr) == (2, message)


def test_a_scheduler_that_does_not_answer_is_bad_usage(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("specrun.engine.cluster.client._CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        settings = Settings(scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(UsageError, match="cannot reach the Dask scheduler"), Session(settings):
            pass
