"""The command line's exit status, `specrun.run`, and backends from entry points."""

import os
import subprocess
import sys

import pytest
from support import cli, write_spec

import specrun

X = "inputs: {x: {dtype: float32, values: [1, 2]}}\ncompute: -x\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_spec(tmp_path, f"matrix: {{k: [1, 2, 3]}}\n{X}", name="specs/good.yaml")
    write_spec(tmp_path, f"{X}expect: [{{equal: {{to: x}}}}]", name="wrong.yaml")
    write_spec(tmp_path, f"{X}requires: {{device: cuda}}", name="skipped.yaml")
    write_spec(tmp_path, f"{X}seeds: 1", name="bad.yaml")
    (tmp_path / "empty").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("", 0, "3 passed"),
        ("specs/good.yaml::t[k2] skipped.yaml", 0, "1 passed, 1 skipped"),
        ("wrong.yaml", 1, "specrun wrong.yaml::t --backend numpy"),
        ("specs bad.yaml", 2, "bad.yaml:7:3: unknown key 'seeds'; did you mean 'seed'?"),
        ("--backend nmupy", 2, "did you mean 'numpy'?"),
        ("--jobs 0", 2, "--jobs"),
        ("chekc", 2, "did you mean 'check'?"),
        ("-k (", 2, "-k"),
        ("skipped.yaml", 5, "needs the device cuda"),
        ("-k nothing", 5, "no case"),
        ("check specs wrong.yaml", 0, "4 case"),
        ("check bad.yaml", 2, "bad.yaml:7:3"),
        ("check empty", 5, "no spec"),
        ("list -k k2", 0, "specs/good.yaml::t[k2]"),
        ("list --tag absent", 5, "no case"),
    ],
)
def test_exit_status(project, arguments, status, words):
    done = cli(*arguments.split(), cwd=project)
    assert done.returncode == status and words in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
def test_output_that_cannot_be_written(project):
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "specrun", "list"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "No space" in done.stderr and "Traceback" not in done.stderr


def test_without_specs_the_catalogue_is_used(project):
    done = cli("list", "specs/bf16", cwd=project / "empty")
    assert done.returncode == 0 and done.stdout.startswith("specs/bf16/")


def test_run_gives_results_in_the_order_of_the_cases(project):
    results = specrun.run("specs", project / "wrong.yaml", keyword="not k2", jobs=2)
    assert [(result.id, result.outcome) for result in results] == [
        ("specs/good.yaml::t[k1]", "passed"),
        ("specs/good.yaml::t[k3]", "passed"),
        ("wrong.yaml::t", "failed"),
    ]


@pytest.mark.parametrize(
    "options",
    [{"keyword": "nothing"}, {"jobs": 0}, {"timeout": -1}, {"shard": (0, 2)}, {"backend": []}, {"backend": len}],
)
def test_run_refuses_what_could_check_nothing(project, options):
    with pytest.raises(specrun.UsageError):
        specrun.run(**{"in_process": True, **options})


def test_a_failure_holds_its_test_and_the_defaults(project):
    tests = "- {name: right}\n- {name: wrong, expect: [{equal: {to: x}}]}\n- {name: also_right}"
    write_spec(project, tests, "defaults: {inputs: {x: {dtype: f32, fill: 1}}, compute: -x}")
    (result,) = specrun.run("t.yaml::wrong", in_process=True)
    assert "compute: -x" in result.source and "name: wrong" in result.source and "right" not in result.source


def test_run_from_a_script_without_a_main_guard(project):
    (project / "script.py").write_text("import specrun\nprint(len(specrun.run(jobs=1)))")
    done = subprocess.run([sys.executable, "-W", "error", "script.py"], capture_output=True, text=True, timeout=300)
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_workers_need_posix(project, monkeypatch):
    monkeypatch.setattr("specrun.engine.process._IS_POSIX", False)
    with pytest.raises(specrun.UsageError, match="--in-process"):
        specrun.run()
    assert len(specrun.run(in_process=True)) == 3


def test_a_backend_from_an_entry_point(project, monkeypatch):
    metadata = project / "site" / "acme-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1")
    (metadata / "entry_points.txt").write_text("[specrun.backends]\nacme = acme:make")
    (project / "site" / "acme.py").write_text("""
import specrun

def make(variant=None):
    backend = specrun.Kernels()
    backend.op("negative")(lambda x: x if variant == "broken" else -x)
    return backend
""")
    monkeypatch.syspath_prepend(project / "site")
    results = specrun.run(backend=["acme", "acme:broken"], keyword="k1", jobs=1)
    assert [(x.backend, x.outcome) for x in results] == [("acme", "passed"), ("acme:broken", "failed")]
