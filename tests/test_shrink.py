"""Shrinking, and the specs and scripts that it writes."""

import runpy
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from support import SHARED, backend_named, cli, kernels, load, needs_shared, write_spec

from specrun.backends.base import Call
from specrun.engine.judge import run_case
from specrun.shrink.assertions import as_values, ending
from specrun.shrink.deliverables import checked_spec
from specrun.shrink.editing import holding
from specrun.shrink.order import is_simpler
from specrun.shrink.reduction import shrink
from specrun.shrink.script import script_for
from specrun.shrink.search import NotShrunkError
from specrun.spec.loader import load_file
from specrun.spec.printing import Printed, print_spec
from specrun.tensors.tensor import build


def normal(shape, dtype="float32", more=""):
    return f"{{dtype: {dtype}, shape: {shape}, random: {{normal: [0, 1]}}{more}}}"


def spec(compute, expect="accurate", **inputs):
    listed = ", ".join(f"{name}: {tensor}" for name, tensor in inputs.items())
    return f'inputs: {{{listed}}}\ncompute: "{compute}"\nexpect: [{expect}]'


def tf32(x):
    return (np.array(x).view(np.uint32) + 0x1000 >> 13 << 13).view(np.float32)


@pytest.fixture
def shrunk(tmp_path):
    """The case that is read back from the written spec. It fails on the backend, and fares as told on numpy."""

    def call(tests, backend, top="", on_numpy="passed", seconds=600):
        (case,) = load(tests, top)
        result = run_case(case, backend)
        assert result.failed
        search = shrink(case, result, backend.info, lambda x: run_case(x, backend), seconds)
        (small,) = load_file(checked_spec(search, "small", "from a test").save(tmp_path / "small.yaml"))
        assert run_case(small, backend).failed
        assert run_case(small, backend_named("numpy")).outcome == on_numpy
        return small

    return call


def shapes(case):
    return [x.type.shape for x in case.inputs]


PRODUCT = spec("matmul(a, b)", a=normal([96, 200]), b=normal([200, 80]))


def test_narrowed_operands_shrink_to_one_product(shrunk):
    assert shapes(shrunk(PRODUCT, kernels(matmul=lambda a, b: tf32(a) @ tf32(b)))) == [(1, 1), (1, 1)]


@needs_shared
def test_the_zoo_kernel_shrinks_from_the_command_line(tmp_path):
    backend = f"{SHARED}/zoo/kernels.py:bad_tf32_operands"
    assert (
        cli(write_spec(tmp_path, PRODUCT), "--backend", backend, "-j", 1, "--shrink", tmp_path / "out").returncode == 1
    )
    (path,) = (tmp_path / "out").iterdir()
    assert load_file(path)[0].program.output_types[0].size <= 4
    assert [cli(path, "--in-process", "--backend", name).returncode for name in (backend, "numpy")] == [1, 0]


def test_a_fault_that_needs_a_length_keeps_just_that_length(shrunk):
    def drops_tail(a, b):
        k = a.shape[1] if a.shape[1] <= 70 else a.shape[1] // 16 * 16
        return a[:, :k] @ b[:k]

    assert shapes(shrunk(PRODUCT, kernels(matmul=drops_tail))) == [(1, 71), (71, 1)]


def test_a_fault_that_only_statistics_show_still_shrinks(shrunk):
    backend = kernels(matmul=lambda a, b: tf32(a) @ tf32(b) if len(b) >= 4096 else a @ b)
    small = shrunk(spec("a @ b", a=normal([16, 5000]), b=normal([5000, 16])), backend)
    assert small.inputs[1].type.shape[0] == 4096 and small.program.output_types[0].size <= 16


def test_a_program_shrinks_to_its_faulty_step_in_plain_layout(shrunk):
    top = "define:\n  block(x, w): tanh(x @ w) * 2"
    tests = spec("sum(exp(block(x + 1, w)), axis=0)", x=normal([9, 7], more=", layout: transposed"), w=normal([7, 5]))
    small = shrunk(tests, kernels(tanh=lambda x: np.tanh(x) * np.float32(1.01)), top)
    assert small.program.op_names == ("tanh",)
    assert [(x.type.size, x.layout) for x in small.inputs] == [(1, "contiguous")]


def test_every_case_that_is_taken_is_simpler_than_the_last():
    backend = kernels(tanh=lambda x: np.tanh(x) * np.float32(1.01))
    (case,) = load(spec("sum(tanh(x @ w) + 1)", x=normal([9, 7], more=", layout: transposed"), w=normal([7, 5])))
    history = shrink(case, run_case(case, backend), backend.info, lambda x: run_case(x, backend), 600).history
    assert len(history) > 4
    assert all(is_simpler(new, old) and not is_simpler(old, new) for old, new in pairwise(history))


def test_a_fused_kernel_keeps_its_definition(shrunk):
    backend = kernels(fused=lambda x, y: x * y)
    small = shrunk(spec("fused(x, y)", x=normal([9]), y=normal([9])), backend, "define:\n  fused(x, y): x * y + 1")
    assert small.program.steps[0].op == "fused" and shapes(small) == [(1,), (1,)]


def test_a_layout_that_matters_is_kept(shrunk):
    backend = kernels(abs=lambda x: np.abs(x.ravel("K").reshape(x.shape)))
    (x,) = shrunk(spec("abs(x)", x=normal([9, 7], more=", layout: transposed")), backend).inputs
    assert (x.type.shape, x.layout) == ((2, 2), "transposed")


def test_shapes_in_attributes_shrink_with_their_axes(shrunk):
    backend = kernels(conv2d_backprop_input=lambda w, grad, input_shape: np.full(input_shape, 9, np.float32))
    tests = spec("conv2d_backprop_input(w, g, [2, 12, 11, 4])", w=normal([3, 3, 4, 5]), g=normal([2, 10, 9, 5]))
    assert shapes(shrunk(tests, backend)) == [(1, 1, 1, 1)] * 2


def test_it_does_not_slide_to_another_fault(shrunk):
    backend = kernels(sqrt=lambda x: np.full_like(x, np.inf) if x.size > 20 else x + np.float32(9))
    assert shapes(shrunk(spec("sqrt(x)", x="{dtype: float32, shape: [90], fill: 3}"), backend)) == [(21,)]


def test_stated_values_that_the_oracle_disputes_are_cut_but_never_changed(shrunk):
    tests = spec("x + x", "{equal: {to: {values: [2, 4, 7, 8]}}}", x="{dtype: float32, values: [1, 2, 3, 4]}")
    small = shrunk(tests, backend_named("numpy"), on_numpy="failed")
    assert build(small.inputs[0], 0).values.tolist() == [3]


def test_a_sweep_shrinks_to_its_one_wrong_input(shrunk):
    backend = kernels(abs=lambda x: np.where(x == np.float32(1.7), 0, np.abs(x)))
    small = shrunk(spec("abs(x)", x="{dtype: float32, each: {from: 1, to: 2}}"), backend)
    assert build(small.inputs[0], 0).values.tolist() == [np.float32(1.7)]


def test_a_failure_that_does_not_recur_is_not_written(shrunk):
    answers = iter([1])
    with pytest.raises(NotShrunkError, match="runs again"):
        shrunk(spec("abs(x)", x=normal([4])), kernels(abs=lambda x: np.abs(x) + next(answers, 0)))


def test_when_time_is_up_the_smallest_case_so_far_is_written(shrunk, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr("specrun.shrink.search.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    small = shrunk(
        spec("abs(x)", x=normal([300, 300])), kernels(abs=lambda x: x if x.size > 8e4 else np.abs(x)), seconds=9
    )
    assert small.inputs[0].type.size > 80_001


@pytest.mark.parametrize("fault", ["os.abort()", "time.sleep(600)"])
def test_crashes_and_hangs_shrink_and_nothing_is_written_over(tmp_path, fault):
    (tmp_path / "k.py").write_text(
        "import os, time, specrun\nbackend = specrun.Kernels()\n"
        f"backend.op('abs')(lambda x: {fault} if (x == 7).any() and x.size > 2 else abs(x))\n"
    )
    write_spec(tmp_path, spec("abs(x)", x="{dtype: float32, shape: [8], fill: 1, put: {1: 7}}"))
    (tmp_path / "t-k_py.yaml").write_text("mine")
    done = cli("t.yaml", "--backend", "k.py", "-j", 1, "--timeout", 2, "--shrink", ".", cwd=tmp_path)
    assert done.returncode == 1 and (tmp_path / "t-k_py.yaml").read_text() == "mine"
    values = build(load_file(tmp_path / "t-k_py-2.yaml")[0].inputs[0], 0).values
    assert values.size == 3 and 7 in values


def test_the_sinh_of_torch_shrinks_to_its_shortest_length_and_its_script_shows_it(tmp_path):
    torch = pytest.importorskip("torch")
    lengths = [n for n in range(1, 200) if torch.sinh(torch.full([n], 89.0)).isinf().any()]
    if not lengths:
        pytest.skip("this torch has no such fault")
    tests = spec("sinh(x)", x="{dtype: float32, shape: [10, 100], random: {uniform: [0, 5]}, put: {617: 89}}")
    cli(write_spec(tmp_path, tests), "--backend", "torch", "-j", 1, "--shrink", tmp_path)
    assert shapes(load_file(tmp_path / "t-torch.yaml")[0]) == [(lengths[0],)]
    text = (tmp_path / "t-torch.py").read_text()
    assert "specrun" not in text and len(text.splitlines()) < 20
    done = subprocess.run([sys.executable, tmp_path / "t-torch.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "got inf, want 2.24" in done.stdout


X, IMAGE = normal([3, 4]), normal([1, 5, 4, 2])
PROGRAMS = [
    spec("(-x * -2 + 1)[1:, ::2] ** 2", x=normal([3, 4], "bfloat16", ", layout: transposed")),
    spec("bitcast(x, int32)", x="{dtype: float32, bits: [0xffc00001, 0x80000000, 0x00000001]}"),
    spec("max(x, axis=0, keepdims=true)", x="{dtype: float16, shape: [2, 20], fill: -inf, put: {3: nan}}"),
    spec("cumsum(concat([x, x], axis=1))", "equal", x="{dtype: int32, values: [[1, -2], [3, 4]], constant: true}"),
    spec("gelu(x) + where(x > 0, x, 0)", "{close: {rtol: 1e-4, atol: 1e-5}}", x=X),
    spec("x * conj(x)", "{close: {ulp: 8}}", x="{dtype: complex64, values: [1+2j, -3-0.5j]}"),
    spec("matmul(x, x, transpose_b=true)", "{accurate: {accumulator: float16}}", x=X),
    spec("conv2d(x, w, strides=2, padding='SAME')", x=IMAGE, w=normal([3, 3, 2, 2])),
    spec("attention(x, x, x, causal=true)", x=IMAGE),
    spec("layer_norm(x)", x=X),
    spec("vjp(tanh(x) * dy, [x], dy)", x=X, dy=X),
]


def outputs_of(case, backend):
    with backend.configured(case.mode):
        return backend.run(Call(case.program, tuple(build(x, case.seed) for x in case.inputs), case.mode))


def script_text(case, backend, **details):
    """As if the case had failed at its first element."""
    result = run_case(case, backend)
    index = [0] * case.program.output_types[0].rank
    result.checks[0] |= {"status": "failed", "mismatches": [{"index": index}], **details}
    script = script_for(case, backend.info, "t")
    # The settings would outlast the test; the backend's own are in force.
    script.settings = list
    return script.text("comment", ending(script, result)), script.calling()


@pytest.mark.parametrize("name", ["torch", "jax"])
@pytest.mark.parametrize("tests", PROGRAMS)
def test_a_script_computes_what_the_backend_does_and_accepts_a_right_result(tests, name):
    pytest.importorskip(name)
    (case,), backend, names = load(tests), backend_named(name), {}
    text, call = script_text(case, backend)
    with backend.configured(case.mode):
        exec(text, names)
        assert backend.download(eval(call, names)).tobytes() == outputs_of(case, backend)[0].tobytes()
    with pytest.raises(AssertionError):
        exec(text.splitlines()[-1], {**names, "got": 12345.0})


@pytest.mark.parametrize(
    ("kind", "variation", "line"),
    [
        ("rerun", {"kind": "rerun"}, "want = f(x)[0, 0]"),
        ("layout", {"kind": "layout", "input": "x", "layout": "strided"}, "as_strided((3, 4), (8, 2), 0)"),
        ("position", {"kind": "position", "shift": 1, "inputs": ["x"], "along_rows": True}, "f(x.roll(1, 0))[1, 0]"),
        ("{batch: [x]}", {"kind": "batch"}, "want = f(x[0:1])[0, 0]"),
    ],
)
def test_the_script_of_an_invariant_makes_the_second_call(kind, variation, line):
    pytest.importorskip("torch")
    (case,) = load(spec("cumsum(x)", f"{{invariant: [{kind}]}}", x=X))
    text, _ = script_text(case, backend_named("torch"), variation=variation)
    assert line in text
    with backend_named("torch").configured(case.mode):
        exec(text, {})


def test_a_wrong_gradient_becomes_a_value_that_a_script_can_show():
    torch = pytest.importorskip("torch")
    backend = kernels("torch", sin=lambda x: torch.sin(x).detach() + x - x.detach())
    (case,) = load(spec("sin(x)", "gradient", x=X))
    assert run_case(case, backend).failed and run_case(next(as_values(case)), backend).failed
    assert not run_case(next(as_values(case)), backend_named("torch")).failed


def test_the_sweep_command_shrinks_too(tmp_path):
    (tmp_path / "k.py").write_text("import specrun\nbackend = specrun.Kernels()\nbackend.op('abs')(lambda x: x)\n")
    done = cli(
        "sweep", "abs", "--dtype", "float16", "--backend", "k.py", "--in-process", "--shrink", "out", cwd=tmp_path
    )
    (path,) = (tmp_path / "out").iterdir()
    assert done.returncode == 1 and shapes(load_file(path)[0]) == [(1,)]


def test_an_input_too_large_to_list_lies_beside_the_spec_and_the_script(tmp_path):
    pytest.importorskip("torch")
    (case,) = load(spec("-x", x=normal([150, 150], "bfloat16")))
    values = build(case.inputs[0], 0).values
    case = case._replace(inputs=(holding(case.inputs[0], values),))
    written, script = print_spec(case, "t", "large"), script_for(case, backend_named("torch").info, "t")
    (again,) = load_file(written.save(tmp_path / "t.yaml"))
    assert build(again.inputs[0], 0).values.tobytes() == values.tobytes()
    names = runpy.run_path(Printed(script.text("large", []), script.files).save(tmp_path / "t-torch.py"))
    assert backend_named("torch").download(names["x"]).tobytes() == values.tobytes()
    assert len(written.text) < 500
