"""Kernels and workers that misbehave: each costs at most the case in hand, and leaves no process behind."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support import cli, write_spec

import specrun

SPEC = """
matrix: {k: "range(1, 10)"}
inputs: {x: {dtype: float32, values: [$k]}}
compute: -x
"""
KERNELS = """
import ctypes, os, resource, signal, subprocess, sys, time
from pathlib import Path
import numpy as np
import specrun

def note(pid):
    with open(Path(__file__).parent / "pids", "a") as pids:
        print(pid, file=pids)

def hang():
    note(subprocess.Popen(["sleep", "600"]).pid)
    (Path(__file__).parent / "hanging").touch()
    ctypes.PyDLL(None).sleep(600)  # It holds the GIL, as a native kernel may.

def exhaust_memory():
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, hard))
    try:
        np.ones(8 << 30, np.uint8)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))

note(os.getpid())
backend = specrun.Kernels()

@backend.op("negative")
def negative(x):
    print("chatter")
    {faults}.get(int(x[0]), lambda: None)()
    return -x
"""
FAULTS = """{
        2: os.abort,
        3: lambda: ctypes.string_at(0),
        4: lambda: os.kill(os.getpid(), signal.SIGKILL),
        5: exhaust_memory,
        6: lambda: x.fill(0),
        7: sys.exit,
        8: hang,
    }"""
DOORS = {
    "cli": ["specrun", "t.yaml", "--backend=k.py", "-j1", "--results=r.jsonl"],
    "pytest": ["pytest", "t.yaml", "--specrun-backend=k.py", "--specrun-jobs=1", "--specrun-results=r.jsonl"],
}
TIMEOUT = {"cli": "--timeout=2", "pytest": "--specrun-timeout=2"}


def start(folder, door, faults, *more, **keywords):
    write_spec(folder, SPEC)
    (folder / "k.py").write_text(KERNELS.replace("{faults}", faults))
    command = [sys.executable, "-m", *DOORS[door], *more]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes, **keywords)


def results(folder):
    records = map(json.loads, (folder / "r.jsonl").read_text().splitlines())
    return {int(record["id"][-2]): record for record in records if record["type"] == "case"}


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def no_process_is_left(folder):
    for pid in (folder / "pids").read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@pytest.mark.parametrize("door", DOORS)
def test_each_fault_costs_one_case(tmp_path, door):
    process = start(tmp_path, door, FAULTS, TIMEOUT[door])
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 1, output
    wanted = {
        1: ("passed", ""),
        2: ("crashed", "SIGABRT"),
        3: ("crashed", "SIGSEGV"),
        4: ("crashed", "SIGKILL"),
        5: ("failed", "MemoryError"),
        6: ("failed", "input"),
        7: ("failed", "SystemExit"),
        8: ("crashed", "no result after 2 s"),
        9: ("passed", ""),
    }
    found = results(tmp_path)
    for k, (outcome, words) in wanted.items():
        assert found[k]["outcome"] == outcome and words in found[k]["message"], found[k]
    assert "in hang" in found[8]["message"]
    assert (found[1]["message"], found[5]["message"].count("chatter")) == ("", 1)
    eventually(lambda: no_process_is_left(tmp_path))


@pytest.mark.parametrize(
    ("door", "number", "status"),
    [
        ("cli", signal.SIGINT, 130),
        ("cli", signal.SIGTERM, 130),
        ("cli", signal.SIGKILL, -signal.SIGKILL),
        ("pytest", signal.SIGINT, 2),
        ("pytest", signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_an_interruption_keeps_finished_results(tmp_path, door, number, status):
    process = start(tmp_path, door, "{3: hang}", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    eventually(lambda: (tmp_path / "hanging").exists() and (tmp_path / "r.jsonl").exists())
    eventually(lambda: (tmp_path / "r.jsonl").read_text().count('"case"') == 2)
    os.killpg(process.pid, number)
    output, _ = process.communicate(timeout=120)
    assert process.returncode == status and "Traceback" not in output
    assert {k: record["outcome"] for k, record in results(tmp_path).items()} == {1: "passed", 2: "passed"}
    eventually(lambda: no_process_is_left(tmp_path))


@pytest.mark.parametrize("door", DOORS)
def test_a_full_disk_leaves_whole_results(tmp_path, door):
    process = start(tmp_path, door, "{}", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500)))
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 2 and "cannot write r.jsonl" in output and "Traceback" not in output
    assert 0 < len(results(tmp_path)) < 9
    eventually(lambda: no_process_is_left(tmp_path))


def test_a_full_disk_leaves_the_old_file(tmp_path):
    write_spec(tmp_path, f"{SPEC}expect: [{{equal: {{to: x}}}}]")
    (tmp_path / "known.yaml").write_text(old := "# mine\nspecrun_known_failures: 1\n")
    arguments = "t.yaml", "--in-process", "--known-failures=known.yaml", "--update-known-failures"
    done = cli(*arguments, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)))
    assert done.returncode == 2 and "cannot write known.yaml" in done.stderr
    assert (tmp_path / "known.yaml").read_text() == old
    assert sorted(path.name for path in tmp_path.iterdir()) == ["known.yaml", "t.yaml"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [("import absent_module", "absent_module"), ("import os; os.abort()", "SIGABRT"), ("def", "SyntaxError")],
)
def test_a_backend_that_fails_on_import(tmp_path, code, cause):
    (tmp_path / "k.py").write_text(code)
    with pytest.raises(specrun.BackendUnavailableError, match=cause):
        specrun.run(write_spec(tmp_path, SPEC), backend=tmp_path / "k.py")


def test_a_worker_that_is_killed_as_it_starts_costs_nothing(tmp_path):
    once = "if not (mark := Path(__file__).with_name('killed')).exists(): mark.touch(); os.kill(os.getpid(), 9)"
    (tmp_path / "k.py").write_text(KERNELS.replace("{faults}", "{}") + once)
    found = specrun.run(write_spec(tmp_path, SPEC), backend=tmp_path / "k.py", jobs=1)
    assert [result.outcome for result in found] == ["passed"] * 9
    assert no_process_is_left(tmp_path)


def test_a_worker_with_a_broken_device_is_replaced(tmp_path):
    (tmp_path / "k.py").write_text("""
from specrun.backends.numpy import NumpyBackend

class backend(NumpyBackend):
    broken = False

    def run(self, call):
        self.broken |= call.inputs[0].values[0] == 2
        if self.broken:
            raise RuntimeError("illegal memory access")
        return super().run(call)

    def is_healthy(self):
        return not self.broken
""")
    found = specrun.run(write_spec(tmp_path, SPEC), backend=tmp_path / "k.py", jobs=1)
    assert [result.outcome for result in found] == ["passed", "failed", *["passed"] * 7]
