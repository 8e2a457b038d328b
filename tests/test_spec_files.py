"""Files as people save them, finding them, and the limits on them."""

import json
import resource
import subprocess
import sys

import pytest
from support import ROOT, cli, spec_text, write_spec

import specrun
from specrun.spec.loader import load_bytes
from specrun.spec.selection import Selection

X = "inputs: {x: {dtype: float32, values: [1, 2]}}\ncompute: -x\n"
CLEAN = """specrun: 1
tests:
  - name: größe
    inputs:
      x: {dtype: float32, values: [0.00001, 1000], constant: true}
    compute: |
      y = -x
      z = abs(y)
"""
ANCHORED = """specrun: 1
defaults:
  inputs:
    unused: &base {dtype: float32, values: 0, constant: true}
tests:
  - name: größe
    inputs:
      x: {<<: *base, values: [0.00001, 1000]}
    compute: "y = -x\\nz = abs(y)"
"""
AS_JSON = {
    "specrun": 1,
    "tests": [
        {
            "name": "größe",
            "inputs": {"x": {"dtype": "float32", "values": [1e-5, 1000.0], "constant": True}},
            "compute": "y = -x\nz = abs(y)",
        }
    ],
}
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "markers": f"%YAML 1.2\n---\n{CLEAN}...\n---\n".encode(),
    "comments": f"# a title\n\n{CLEAN}\n\n# the end".encode(),
    "spaces": CLEAN.replace("\n", "  \n").rstrip().encode(),
    "spellings": CLEAN.replace("0.00001, 1000", "1E-5, 1_000").replace("true", "True").encode(),
    "anchors": ANCHORED.encode(),
    "json": json.dumps(AS_JSON).encode(),
}


def essence(cases):
    return [(case.name, case.inputs, case.program, case.expectations) for case in cases]


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(tmp_path, form):
    (tmp_path / "prüfung 1.YML").write_bytes(SAVED[form])
    found = Selection([str(tmp_path)]).cases()
    assert essence(found) == essence(load_bytes(CLEAN.encode(), ROOT / "t.yaml", "t.yaml"))


def test_several_documents_have_their_own_defaults():
    first = spec_text(X, "defaults: {seed: 5}")
    cases = load_bytes(f"{first}---\n{CLEAN}".encode(), ROOT / "t.yaml", "t.yaml")
    assert [(case.name, case.seed) for case in cases] == [("t", 5), ("größe", 0)]


def test_names_beyond_ascii_reach_a_terminal_that_lacks_them(tmp_path, monkeypatch):
    (tmp_path / "prüfung.yaml").write_text(CLEAN, encoding="utf-8")
    assert cli("list", "prüfung.yaml::größe", cwd=tmp_path).stdout == "prüfung.yaml::größe\n"
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert cli("list", ".", cwd=tmp_path).returncode == 0


def test_selection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_spec(tmp_path, f"matrix: {{k: [1, 2], d: [f16, f32]}}\ntags: [quick]\n{X}", name="specs/a.yaml")
    write_spec(tmp_path, f"tags: [slow]\n{X}", name="specs/deep/b.yml")
    (tmp_path / "specs/recipe.yaml").write_text("about: we compute things\ntests: [a]")
    (tmp_path / "specs/deep").rename(tmp_path / "elsewhere")
    (tmp_path / "specs/deep").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "specs/circle").symlink_to(tmp_path / "specs")
    (tmp_path / "specs/template.yaml").write_text("{{ no: yaml")

    def ids(*targets, **options):
        return [case.id.removeprefix("specs/") for case in Selection(targets, **options).cases()]

    assert len(ids()) == len(ids("specs", "./specs/a.yaml")) == len(ids(tags=["quick"])) == 4
    assert ids(slow=True)[4:] == ids(tags=["slow"]) == ids("specs/deep/b.yml::t") == ["deep/b.yml::t"]
    assert ids("specs/a.yaml::t[k2-f16]") == ids(keyword="K2 and not (f32 or slow)") == ["a.yaml::t[k2-f16]"]
    assert len(ids(sample=3)) == 3
    for target, hint in (("spec", "'specs'"), ("specs/a.yaml::t[k2-f61]", "k2-f16")):
        with pytest.raises(specrun.UsageError, match=f"did you mean .*{hint}"):
            ids(target)
    (tmp_path / "specs/unversioned.yaml").write_text(spec_text(X).removeprefix("specrun: 1"))
    with pytest.raises(specrun.SpecError, match="'specrun' is missing"):
        ids()


def one_input(source, compute="-x"):
    return spec_text(f"inputs: {{x: {{dtype: f32, {source}}}}}\ncompute: {compute}")


LEVELS = "".join(f"  a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
DOUBLING = "".join(f"  f{i + 1}(x): f{i}(f{i}(x))\n" for i in range(40))
PAST_A_LIMIT = {
    "size": (lambda: spec_text(X) + "#" * (17 << 20), "16 MiB"),
    "nesting": (lambda: one_input(f"values: {'[' * 100_000}{']' * 100_000}"), "nest"),
    "aliases": (lambda: f"specrun: 1\nx:\n  a0: &a0 [1]\n{LEVELS}", "aliases"),
    "cycle": (lambda: "specrun: 1\ntests: &a [*a]", "anchor"),
    "expression": (lambda: one_input(f"fill: {'1+' * 60_000}1"), "100,000 characters"),
    "brackets": (lambda: one_input(f"fill: {'(' * 5000}1{')' * 5000}"), "nested"),
    "power": (lambda: one_input("fill: 9**9**9**9"), "bits"),
    "exponent": (lambda: one_input("fill: 1e999999999"), "bits"),
    "list": (lambda: one_input('values: "[[0] * 10**5] * 10**5"'), "list elements"),
    "range": (lambda: one_input("values: range(10**12)"), "list elements"),
    "lists": (lambda: one_input("fill: 1", '"a = [1, 1]' + "\\na = [a, a]" * 99 + '\\nx"'), "list elements"),
    "steps": (lambda: spec_text(X.replace("-x", "f40(x)"), f"define:\n  f0(x): -x\n{DOUBLING}"), "steps"),
    "cases": (lambda: spec_text(f"{X}matrix:\n" + "".join(f"  a{i}: range(10**6)\n" for i in range(99))), "cases"),
    "tensor": (lambda: one_input("shape: [10**6, 10**6], fill: 1"), "GiB"),
    "result": (lambda: one_input("fill: 1", "broadcast_to(x, [10**9, 10**9])"), "GiB"),
    "sweep": (lambda: one_input("each: all").replace("f32", "f64"), "2**40"),
}


def test_past_a_limit_check_refuses_in_little_time_and_memory(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    for name, (text, _) in PAST_A_LIMIT.items():
        (tmp_path / f"{name}.yaml").write_text(text())
    done = cli("check", ".", cwd=tmp_path, preexec_fn=cap)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    causes = dict(line.split(".yaml:", 1) for line in done.stderr.splitlines())
    assert {name: cause for name, (_, cause) in PAST_A_LIMIT.items() if cause not in causes[name]} == {}


def test_a_case_too_big_for_this_machine_is_skipped(tmp_path):
    (tmp_path / "big.yaml").write_text(one_input("shape: [200_000, 200_000], random: bits", "x @ x"))
    (result,) = specrun.run(tmp_path, in_process=True)
    assert result.outcome == "skipped" and "too large" in result.message


WATCHED = """
import sys
from specrun.cli import main
try:
    main(sys.argv[1:])
finally:
    print(*{"torch", "jax", "onnx", "onnxruntime", "distributed", "scipy"} & sys.modules.keys(), file=sys.stderr)
"""


@pytest.mark.parametrize("arguments", [["--help"], ["check", "specs/matmul", "specs/bf16"]])
def test_no_framework_is_imported(arguments):
    done = subprocess.run([sys.executable, "-c", WATCHED, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (0, "")


def test_listing_builds_no_tensor(tmp_path):
    """Each of these tensors would be 40 GB."""
    matrix = "matrix: {a: range(100), b: range(100), c: range(10)}\nseed: $a\n"
    write_spec(tmp_path, matrix + "inputs: {x: {dtype: f32, shape: [10**10 + $b], fill: $c}}\ncompute: -x")
    ids = cli("list", "t.yaml", cwd=tmp_path).stdout.split()
    assert (len(ids), ids[-1]) == (100_000, "t.yaml::t[a99-b99-c9]")
