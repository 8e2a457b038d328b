"""Bad specs: each error has its place and its cause, and all of a file's come together."""

import pickle

import numpy as np
import pytest
from support import ROOT, load, run_one

from specrun.errors import SpecError
from specrun.spec.loader import load_bytes

INPUTS = "inputs: {x: {dtype: float32, values: [1, 2]}}\n"
X = f"{INPUTS}compute: -x\n"


def problems(tests, **keywords):
    with pytest.raises(SpecError) as caught:
        load(tests, **keywords)
    return caught.value.problems


def problems_of_file(data):
    with pytest.raises(SpecError) as caught:
        load_bytes(data, ROOT / "t.yaml", "t.yaml")
    return caught.value.problems


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ("{dtype: flaot32, fill: 1}", "did you mean 'float32'?"),
        ("{dtype: float, fill: 1}", "write float32 or float64"),
        ("{dtype: f32, fil: 1}", "did you mean 'fill'?"),
        ("{fill: 1}", "'dtype' is missing"),
        ("{dtype: f32, fill: 1, values: 2}", "one source"),
        ("{dtype: f32, fill:1}", "put a space after the colon"),
        ("{dtype: f32, fill: 1,5}", "needs quotes"),
        ("{dtype: f32, fill: 1, shape: (2, 3)}", "put quotes around"),
        ("{dtype: f32, fill: 1, shape: [2] if true else [3]}", "put quotes around"),
        ("{dtype: f32, fill: 1, shape: [2.5]}", "whole number"),
        ("{dtype: f32, values: [[1], [1, 2]]}", "rows differ"),
        ("{dtype: f32, values: [1, 2, 3], shape: [2]}", "does not fit"),
        ("{dtype: f32, fill: 2^3}", "**, which is the power"),
        ("{dtype: f32, fill: 1/0}", "division by zero"),
        ("{dtype: f32, fill: (-8)**(1/3)}", "no fractional power"),
        ("{dtype: int8, fill: 300}", "outside the range"),
        ("{dtype: float8_e4m3fn, fill: inf}", "cannot hold inf"),
        ("{dtype: f32, bits: 0101}", "4 binary digits, and float32 has 32"),
        ("{dtype: f16, bits: 0x3f800000}", "wider"),
        ("{dtype: f32, shape: [2], random: normal}", "{normal: [0, 1]}"),
        ("{dtype: f32, random: {normal: [0, 1]}}", "needs a shape"),
        ("{dtype: f32, each: {from: 2, to: 1}}", "empty"),
        ("{dtype: f32, column: a}", "table"),
        ("{dtype: f32, file: absent.npy}", "No such file"),
        ("{dtype: f32, fill: 1, layout: transpose}", "did you mean 'transposed'?"),
        ("{dtype: f32, fill: 1, constant: yes}", "true or false"),
        ("{dtype: f32, fill: 1, put: {3: 1}}", "outside"),
        ("{dtype: uint8, fill: 1, both_signs: true}", "no sign"),
        ("{dtype: f32, fill: $k}", "no axis"),
    ],
)
def test_a_bad_tensor(tensor, cause):
    (problem,) = problems(f"inputs:\n  x: {tensor}\ncompute: x")
    assert problem.line == 6 and cause in problem.cause


@pytest.mark.parametrize(
    ("compute", "cause"),
    [
        ("exq(x)", "did you mean 'exp'?"),
        ("exp(xx)", "did you mean 'x'?"),
        ("sum(x, axes=0)", "did you mean 'axis'?"),
        ("sum(x, axis=0, axis=0)", "twice"),
        ("torch.exp(x)", "bare name"),
        ("x +", "cannot read"),
        ("1 + 1", "expected a tensor"),
        ("x + cast(x, f16)", "no promotion"),
        ("y = x\n  z = y", "start several lines with |"),
    ],
)
def test_a_bad_program(compute, cause):
    (problem,) = problems(f"{INPUTS}compute: {compute}")
    assert problem[1:3] == (6, 12) and cause in problem.cause


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("expects: [equal]", "did you mean 'expect'?"),
        ("compute: x", "repeated"),
        ("expect: [clsoe]", "did you mean 'close'?"),
        ("expect:\n- close:\n  rtol: 1", "under close"),
        ("expect: []", "empty"),
        ("expect: [{equal: {to: 2.1}}]", "{values: 2.1}"),
        ("expect: [{equal: {to: {any_of: [x], fill: 1}}}]", "stands alone"),
        ("expect: {equal: {}, close: {}}", "one check"),
        ("requires: {compute_capability: 8.0}", '">=8.0"'),
        ("requires:\n  compute_capability: >=8.0", "put quotes around"),
        ("requires: {device: gpu}", "[cuda, rocm]"),
        ("requires: {backend: troch}", "did you mean 'torch'?"),
        ("requires: {backend: PyTorch}", "did you mean 'torch'?"),
        ("requires: {memory: 8}", "unit"),
        ("mode: {precision: TF32}", "did you mean 'tf32'?"),
        ("mode: {options: {torch: {onedn: false}}}", "did you mean 'onednn'?"),
        ("mode: {options: {cuda: {cudnn: false}}}", "those that have are torch"),
        ("tags: a, b", "[a, b]"),
        ("matrix: {k: []}", "no values"),
        ("matrix: {k: [1, 1]}", "both be called"),
        ("matrix: {k: [1], i: range($k)}", "cannot depend"),
        ("matrix: {k: [1]}\nexclude: k == 1", "did you mean '$k'?"),
        ("matrix: {k: [1]}\nseed: k", "did you mean '$k'?"),
        ("matrix: {k: [1]}\nexclude: $k == 1", "every case"),
        ("matrix: {form: [plain]}\nexclude: $form == plian", "did you mean 'plain'?"),
        ("matrix: {form: [plain]}\nexclude: from_ == plain", "unknown name"),
        ("matrix: {k: [$k]}\nseed: $k", "refers to itself"),
        ("matrix: {k: [[$k]]}\nexpect: [{shape: $k}]", "holds itself"),
        ("matrix: {m: [{precison: tf32}]}\nmode: $m", "did you mean 'precision'?"),
        ("matrix: {m: [{a: 1}]}\nseed: $m.b", "no key 'b'"),
        ("\tseed: 1", "tab"),
    ],
)
def test_a_bad_setting(rest, cause):
    (problem,) = problems(X + rest)
    assert cause in problem.cause


def test_a_plugin_may_have_a_name_like_that_of_a_builtin():
    assert run_one(f"{X}requires: {{backend: [cupy, numba, torch_xla, mine.py]}}").outcome == "skipped"


def test_inputs_from_the_matrix_are_checked_too():
    (problem,) = problems("matrix: {all: [{x: {dtype: f32, fill: 1, layuot: strided}}]}\ninputs: $all\ncompute: x")
    assert "did you mean 'layout'?" in problem.cause


def test_all_errors_come_together_and_each_once():
    found = problems("""
    - name: a
      matrix: {k: range(50)}
      seed: -1
      tag: [x]
      inputs:
        x: {dtype: flaot32, fill: $k}
        y: {dtype: f32, fill: nna}
      compute: |

        z = x + y
        exq(z)
    - name: b
      inputs: {x: {dtype: f32, fill: 1}}
      compute: -x
      expect:
        - close: {rtol: -1}
        - shape: [a]
    """)
    assert [problem[1:3] for problem in found] == [(6, 9), (7, 3), (9, 16), (10, 27), (14, 5), (19, 21), (20, 15)]
    assert str(found[0]) == "t.yaml:6:9: expected at least 0, not -1"


def test_a_definition_is_checked_though_no_test_calls_it():
    (problem,) = problems(X, top="define:\n  f(x): |\n    y = -x\n    return exq(y)")
    assert problem[1:3] == (5, 5) and "exq" in problem.cause


def test_two_tests_cannot_share_an_id():
    test = "- {name: a, inputs: {x: {dtype: f32, fill: 1}}, compute: -x}\n"
    assert "line 4" in problems(test * 2)[0].cause


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"```yaml\nspecrun: 1\n```", "Markdown"),
        ("specrun:\xa01\ntests: []".encode(), "no-break space"),
        (b"- 1", "expected a mapping"),
        (b"specrun: 2\ntests: []", "format 1"),
        (b"tests: [{name: a}]", "'specrun' is missing"),
        (b"specrun: 1", "'tests' is missing"),
        (b"specrun: 1\ntests: [{name: a, compute: x}]", "'inputs' is missing"),
        ("specrun: 1\ndescription: größe".encode("cp1252"), "UTF-8"),
        (b"\x93NUMPY\x01\x00", "UTF-8"),
    ],
)
def test_a_bad_file(data, cause):
    assert any(cause in problem.cause for problem in problems_of_file(data))


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_spec_runs_no_code_and_unpickles_nothing(tmp_path):
    sprung = tmp_path / "sprung"
    trap = np.array([_Trap(sprung)], object)
    np.save(tmp_path / "a.npy", trap)
    np.savez(tmp_path / "a.npz", x=trap)
    (tmp_path / "b.npy").write_bytes(pickle.dumps(_Trap(sprung)))
    for source in (
        *(f"file: {name}" for name in ("a.npy", "a.npz:x", "b.npy")),
        f"fill: \"open('{sprung}', 'w')\"",
        f"fill: !!python/object/apply:open ['{sprung}', w]",
    ):
        assert problems(f"inputs: {{x: {{dtype: f32, {source}}}}}\ncompute: x", folder=tmp_path)
    assert problems(f"{INPUTS}compute: open('{sprung}', 'w')")
    assert not sprung.exists()


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_a_data_file_that_is_cut_short(tmp_path, name):
    from safetensors.numpy import save_file

    data = np.arange(100, dtype=np.float32)
    np.save(tmp_path / "a.npy", data)
    np.savez(tmp_path / "a.npz", x=data)
    save_file({"x": data}, tmp_path / "a.safetensors")
    test, whole = f"inputs: {{x: {{dtype: f32, file: {name}}}}}\ncompute: -x", (tmp_path / name).read_bytes()
    assert run_one(test, folder=tmp_path).elements == 100
    for length in (0, 5, 40, len(whole) - 30):
        (tmp_path / name).write_bytes(whole[:length])
        assert "cannot read" in problems(test, folder=tmp_path)[0].cause
