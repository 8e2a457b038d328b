"""Runs that once were green, or lost data, though they had checked less than they seemed to."""

import os
import re
import resource
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import ROOT, cli, write_spec

import specrun
from specrun.cli import main
from specrun.report.jsonl import read_results
from specrun.report.text import printable
from specrun.spec.selection import wanted_words

X = "inputs: {x: {dtype: float32, values: [$k]}}\ncompute: -x"
TAGGED = """
- {name: quick, tags: [exact]}
- {name: rough, tags: [approx]}
- {name: long, tags: [slow, big]}
"""


@pytest.fixture
def project(pytester):
    write_spec(pytester.path, TAGGED, "defaults: {inputs: {x: {dtype: f32, fill: 1}}, compute: -x}", "specs/a.yaml")
    return pytester.path


def write_kernel(folder, body, top=""):
    write_spec(folder, f'matrix: {{k: "range(1, 5)"}}\n{X}')
    head = f"import ctypes, os, sys, time, specrun\n{top}\nbackend = specrun.Kernels()\n@backend.op('negative')"
    (folder / "k.py").write_text(f"{head}\ndef negative(x):\n    {body}\n")


@pytest.mark.parametrize(
    ("top", "fork"),
    [
        ("", "os.fork() and os.wait()"),
        ("", "os.wait() if ctypes.PyDLL(None).fork() else None"),
        ("", "os.wait() if os.fork() else sys.exit(0)"),
        ("os.fork() and os.wait()", "pass"),
    ],
)
def test_a_child_of_a_kernel_answers_for_nobody(tmp_path, top, fork):
    write_kernel(tmp_path, f"{fork}; return x if x[0] == 4 else -x", top)
    results = specrun.run(tmp_path / "t.yaml", backend=tmp_path / "k.py", jobs=1)
    assert [(x.id[-3:-1], x.outcome) for x in results] == [*((f"k{k}", "passed") for k in (1, 2, 3)), ("k4", "failed")]
    done = cli("t.yaml", "--backend=k.py", "--in-process", cwd=tmp_path)
    assert re.findall(r"\d passed.*failed", done.stdout) == ["3 passed, 1 failed"]


def test_what_a_kernel_prints_takes_no_room_on_the_disk(tmp_path):
    flood = "[os.write(1, b'x' * 2**20) for _ in range(30)]; print('case', x[0])"
    write_kernel(tmp_path, f"{flood}; x[0] == 3 and os.abort(); return x if x[0] == 2 else -x")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))  # noqa: E731
    done = cli("t.yaml", "--backend=k.py", "-j1", cwd=tmp_path, preexec_fn=limit)
    assert "2 passed, 1 failed, 1 crashed" in done.stdout and len(done.stdout) < 10_000
    assert "xcase 2.0" in done.stdout and "case 1.0" not in done.stdout and "in negative" in done.stdout


def test_a_kernel_that_prints_for_ever_times_out(tmp_path):
    write_kernel(tmp_path, "while True: print('again')")
    (result,) = specrun.run(f"{tmp_path}/t.yaml::t[k1]", backend=tmp_path / "k.py", jobs=1, timeout=0.5)
    assert result.timed_out and "in negative" in result.message


def test_an_unknown_tag_is_refused(project, pytester):
    for command in ([], ["list"]):
        done = cli(*command, "--tag=exact", "--tag=aprox", cwd=project)
        assert done.returncode == 2 and "no case has the tag 'aprox'; did you mean 'approx'?" in done.stderr
    with pytest.raises(specrun.UsageError, match="aprox"):
        specrun.run(tags=["exact", "aprox"], in_process=True)
    done = pytester.runpytest_subprocess("-m", "exact or aprox", "--specrun-in-process")
    assert done.ret == 2 and "no case has the tag 'aprox'; did you mean 'approx'?" in done.stdout.str()


def test_the_summary_names_what_a_filter_did_not_reach(project):
    arguments = "--tag=exact", "--tag=big", "-k", "quick or ruogh and not other", "--results=r.jsonl", "--in-process"
    for done in (cli(*arguments, cwd=project), cli("report", "r.jsonl", cwd=project)):
        summary = done.stdout.splitlines()[-1]
        assert "the tag 'big'" in summary and "matches 'ruogh'" in summary and "'other'" not in summary


def test_a_folder_without_specs_is_refused_beside_others(project):
    (project / "empty").mkdir()
    with pytest.raises(specrun.UsageError, match="no spec in empty"):
        specrun.run("specs", "empty", in_process=True)


@pytest.mark.parametrize(
    ("expression", "words"),
    [("not slow_network", []), ("a or not b and c", ["a", "c"]), ("not (a or not b) or c", ["b", "c"])],
)
def test_the_words_that_an_expression_asks_for(expression, words):
    assert wanted_words(expression) == words


def test_pytest_leaves_slow_cases_off_and_the_collector_alone(project, pytester):
    pytester.makeconftest("import gc\ndef pytest_terminal_summary():\n    print('frozen:', gc.get_freeze_count())")
    done = pytester.runpytest_subprocess("-m", "not slow_network", "--specrun-in-process")
    done.assert_outcomes(passed=2, deselected=1)
    assert done.ret == 0 and "frozen: 0" in done.stdout.str()


@pytest.mark.parametrize("head", ["Specrun: 1\ntests:", "SPECRUN: 1\nTests:", "tests:"])
def test_pytest_refuses_the_specs_that_the_command_line_refuses(project, pytester, head):
    test = "- {name: t, inputs: {x: {dtype: f32, fill: 1}}, compute: -x}"
    (project / "specs/b.yaml").write_text(f"{head}\n{test}")
    done = pytester.runpytest_subprocess("specs", "--specrun-in-process")
    assert done.ret == 2 and "specs/b.yaml:1:1" in done.stdout.str()
    with pytest.raises(specrun.SpecError, match=r"specs/b\.yaml:1:1"):
        specrun.run("specs", in_process=True)


@pytest.fixture
def refused(project, capsys):
    """The arguments must end the command before it loads its backend, and leave every file as it was."""
    np.save("data.npy", [1.0])
    Path("data.bin").write_bytes(Path("data.npy").read_bytes())
    Path("link.html").symlink_to("data.npy")
    Path("spec.txt").write_text(Path("specs/a.yaml").read_text())
    Path("known.txt").write_text("")

    def check(arguments):
        before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
        with pytest.raises(SystemExit) as exit_:
            main([*arguments.split(), "--backend=absent"])
        assert exit_.value.code == 2
        assert {path: path.read_bytes() for path in project.rglob("*") if path.is_file()} == before
        return capsys.readouterr().err

    return check


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--html data.npy", "looks like a tensor"),
        ("--results data.bin", "looks like a tensor"),
        ("--html model.onnx", "looks like a model"),
        ("--html link.html", "looks like a tensor"),
        ("probe --json data.npy", "looks like a tensor"),
        ("spec.txt::quick --markdown spec.txt", "is being read"),
        ("--known-failures known.txt --junit-xml ./known.txt", "is being read"),
        ("--html out --markdown specs/../out", "--html and --markdown both name"),
        ("sweep exp --dtype f16 --results out --html out", "both name"),
        ("--html out --shrink out", "both name"),
        ("--html out --results out/r.jsonl", "a path inside it"),
        ("--html specs", "it is a folder"),
        ("--html data.npy/r.html", "cannot write"),
        (f"--html {'x' * 300}", "cannot write"),
        ("--shrink data.npy/small", "cannot write"),
        ("--known-failures data.npy/known.yaml --update-known-failures", "cannot write"),
    ],
)
def test_a_report_that_would_destroy_or_lose_something(refused, arguments, cause):
    assert cause in refused(arguments)


@pytest.mark.parametrize(
    "arguments",
    ["--specrun-html=data.npy", "--specrun-html=r --specrun-results=r", "--specrun-results=r --junitxml=r"],
)
def test_pytest_refuses_such_a_report_too(project, pytester, arguments):
    np.save("data.npy", [1.0])
    assert pytester.runpytest_subprocess(*arguments.split()).ret == pytest.ExitCode.USAGE_ERROR
    assert np.load("data.npy") == [1.0] and not Path("r").exists()


def test_no_line_of_the_output_is_a_command_for_ci(tmp_path):
    skip = r"raise specrun.Unsupported('no\n::error::skip')"
    write_kernel(tmp_path, f"print('\\n::add-mask::x ##[error]y')\n    if x[0] == 1: {skip}\n    return x")
    plugin = [sys.executable, "-m", "pytest", "t.yaml", "--specrun-backend=k.py", "--specrun-jobs=1", "-rA"]
    for done in (
        cli("t.yaml", "--backend=k.py", "-j1", cwd=tmp_path),
        subprocess.run(plugin, cwd=tmp_path, capture_output=True, text=True),
    ):
        assert ":error::skip" in done.stdout and "add-mask" in done.stdout
        assert not re.search(r"(?m)^\s*::|##\[", done.stdout)
    assert printable("a.yaml::t # ## b") == "a.yaml::t # ## b"


def commands_of(output):
    return re.findall(r"(?m)^ *(?:rerun: )?(specrun .*--backend.*)", output)


def shell(command, folder):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=os.environ | path, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "body", "words"),
    [
        ("t.yaml::t[k1] --timeout 0.3 -j1", "time.sleep(3); return -x", "no result after 0.3 s"),
        ("t.yaml::t[k1] --in-process", "return x if sys.argv[1:] else -x", "1 failed"),
        ("t.yaml::t[k1] -j99 --shrink=-small", "return x", "1 failed"),
        ("-j1 -- -t.yaml::t[k1]", "return x", "1 failed"),
        ("-j1 odd\x1b.yaml::t[k1]", "return x", "1 failed"),
        ("sweep --dtype f16 --from=-2 --to=-1 -j1 -- -x", "return x", "1,025 of 1,025"),
    ],
)
def test_a_printed_command_shows_the_same_failure(tmp_path, arguments, body, words):
    write_kernel(tmp_path, body)
    for name in ("-t.yaml", "odd\x1b.yaml"):
        (tmp_path / name).write_text((tmp_path / "t.yaml").read_text())
    first, *rest = arguments.split()
    done = cli(*([first, "--backend=k.py"] if first == "sweep" else ["--backend=k.py", first]), *rest, cwd=tmp_path)
    assert words in done.stdout and len(commands_of(done.stdout)) == 1 + ("shrink" in arguments)
    for command in commands_of(done.stdout):
        again = shell(command, tmp_path)
        assert again.returncode == 1 and words in again.stdout, command
        assert "-j99" not in arguments or "--jobs 99" in command


def test_every_report_gives_a_command_that_shows_the_same_failure(tmp_path):
    """It takes the seed, --each-step and --no-known-failures to repeat. The page shows the results file's command."""
    write_spec(tmp_path, "inputs: {x: {dtype: float32, shape: [4], random: {normal: [0, 1]}}}\ncompute: 1 + -x * 1e-9")
    kernel = "import specrun\nbackend = specrun.Kernels()\nbackend.op('negative')(lambda x: x)"
    (tmp_path / "my k.py").write_text(kernel)
    options = ["backend=my k.py", "seed=7", "each-step", "no-known-failures", "in-process"]
    reports = "--results=r.jsonl", "--markdown=r.md", "--junit-xml=r.xml"
    terminal = cli("t.yaml", *(f"--{option}" for option in options), *reports, cwd=tmp_path).stdout
    plugin = [sys.executable, "-m", "pytest", "t.yaml", "--junitxml=p.xml", *(f"--specrun-{x}" for x in options)]
    texts = [
        terminal,
        cli("report", "r.jsonl", cwd=tmp_path).stdout,
        (tmp_path / "r.md").read_text(),
        subprocess.run(plugin, cwd=tmp_path, capture_output=True, text=True).stdout,
        *(ElementTree.parse(tmp_path / name).findtext(".//failure") for name in ("r.xml", "p.xml")),
    ]
    (result,) = read_results(tmp_path / "r.jsonl").results
    assert [commands_of(text)[0] for text in texts] == [result.rerun] * len(texts)
    again = shell(result.rerun, tmp_path)
    assert again.returncode == 1 and textwrap.indent(result.message, "  ") in again.stdout


def test_the_command_of_a_known_failure_shows_the_failure(tmp_path):
    write_spec(tmp_path, f"matrix: {{k: [1]}}\n{X}\nexpect: [{{equal: {{to: x}}}}]")
    (known := tmp_path / "known.yaml").write_text("specrun_known_failures: 1\nfailures: [{ids: '*', reason: why}]")
    for setting in (False, known):
        (result,) = specrun.run(tmp_path / "t.yaml", known_failures=setting, seed=5, in_process=True)
        assert result.rerun.endswith("--seed 5 --in-process --no-known-failures")
    assert shell(result.rerun, tmp_path).returncode == 1


@pytest.fixture
def misspelt(pytester):
    """Kernels of which the catalogue reaches one."""
    (pytester.path / "k.py").write_text("""
import numpy as np, specrun
backend = specrun.Kernels(traits=specrun.Traits(flushes={"float32"}))
backend.op("floor", ["float32"])(np.floor)
backend.op("rmsnorm")(lambda x: x)
""")
    return "the kernel for rmsnorm was not run: no case calls it, and no op has that name; did you mean 'rms_norm'?"


def test_a_kernel_that_the_whole_catalogue_does_not_reach_is_not_green(pytester, misspelt, monkeypatch, capsys):
    """A small catalogue stands for the real one."""
    write_spec(pytester.path, "inputs: {x: {dtype: float32, fill: 1.5}}\ncompute: floor(x)", name="specs/t.yaml")
    (pytester.path / "schema").symlink_to(ROOT / "schema")
    monkeypatch.setattr("specrun.spec.bundled._PACKAGE", pytester.path)
    pytester.makeconftest("import pathlib, specrun.spec.bundled as module\nmodule._PACKAGE = pathlib.Path.cwd()")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for arguments, status in (("--shard=1/2", 5), ("specs --results=r.jsonl", 5), ("-k t", 0)):
        with pytest.raises(SystemExit) as exit_:
            main(["--backend=k.py", "--in-process", *arguments.split()])
        assert exit_.value.code == status and misspelt in capsys.readouterr().out
    assert read_results(Path("r.jsonl")).exit_status == 5
    with pytest.raises(specrun.UsageError, match="rmsnorm"):
        specrun.run(backend="k.py", in_process=True)
    done = pytester.runpytest_subprocess("specs", "--specrun-backend=k.py", "--specrun-in-process")
    assert done.ret == 5 and misspelt in done.stdout.str()


def test_other_runs_name_such_a_kernel_and_what_is_declared(pytester, misspelt):
    write_spec(pytester.path, "inputs: {x: {dtype: float32, fill: 1.5}}\ncompute: floor(x)")
    done = cli("t.yaml", "--backend=k.py", "-j1", "--markdown=r.md", "--junit-xml=r.xml", cwd=pytester.path)
    in_pytest = pytester.runpytest_subprocess("t.yaml", "--specrun-backend=k.py", "-n1")
    assert (done.returncode, in_pytest.ret) == (0, 0)
    for text in (done.stdout, in_pytest.stdout.str(), Path("r.md").read_text(), Path("r.xml").read_text()):
        assert misspelt in text and "flushes=['float32']" in text
