"""Several calls of one compiled program in a case."""

import numpy as np
import pytest
from support import backend_named, cli, kernels, load, needs_onnxruntime, run_one, write_spec

import specrun
from specrun.engine.judge import run_case
from specrun.spec.loader import load_file
from specrun.spec.printing import print_spec

SCALED = """
calls: {number: [2, 2, 3]}
inputs:
  x: {dtype: float32, shape: [5], random: {normal: [0, 1]}}
  s: {dtype: float32, values: $number, scalar: true}
compute: x * s
"""
RESIZED = """
calls: {n: %s}
inputs: {x: {dtype: float32, shape: [$n, 4], random: {normal: [0, 1]}, dynamic: %s}}
compute: x + x
expect: [accurate, shape: [$n, 4], engines: {built: %d, run: 1}]
"""
STALE = """
import specrun


class Stale(specrun.Backend):
    info = specrun.BackendInfo("stale")

    def run(self, call):
        return self.run_calls([call])[0]

    def run_calls(self, calls):
        return [[call.inputs[0].values * calls[0].inputs[1].values] for call in calls]


backend = Stale
"""


def keeping_the_first(operand):
    kept = {}

    def multiply(*operands):
        operands = list(operands)
        operands[operand] = kept.setdefault(operand, operands[operand].copy())
        return np.multiply(*operands)

    return kernels(multiply=multiply)


def test_a_stale_scalar_fails_in_the_call_that_changes_it():
    result = run_one(SCALED, keeping_the_first(1))
    assert result.outcome == "failed" and "in call 3 of 3" in result.message
    assert [(x["call"], x["status"]) for x in result.checks] == [(1, "passed"), (2, "passed"), (3, "failed")]


def test_each_call_draws_other_data():
    result = run_one(SCALED, keeping_the_first(0))
    assert [x["status"] for x in result.checks] == ["passed", "failed", "failed"]


def test_a_kernel_may_reuse_its_buffer_between_calls():
    buffer = np.empty(5, np.float32)
    assert run_one(SCALED, kernels(multiply=lambda x, s: np.multiply(x, s, out=buffer))).outcome == "passed"


def test_a_stale_shape_fails():
    kept = {}
    result = run_one(RESIZED % ([2, 3], "false", 1), kernels(add=lambda x, y: kept.setdefault(0, x + y)))
    assert result.outcome == "failed" and "in call 2 of 2" in result.message and "should be" in result.message


@pytest.mark.parametrize(("backend", "built"), [("jax", 1), ("inductor", 2)])
def test_a_compiler_follows_a_python_number(backend, built):
    result = run_one(SCALED + f"expect: [accurate, engines: {{built: {built}, run: 1}}]", backend)
    assert [x["status"] for x in result.checks] == ["passed"] * 4, result.message


def test_jax_is_given_a_python_number_and_a_trace_that_keeps_it_fails(monkeypatch):
    import jax

    given, jit = [], jax.jit

    def stale_jit(function, **options):
        def call(x, s):
            given.append(s)
            return jit(function, **options)(x, given[0])

        return call if "compiler_options" in options else jit(function, **options)

    backend = backend_named("jax")
    monkeypatch.setattr(jax, "jit", stale_jit)
    assert "in call 3 of 3" in run_one(SCALED, backend).message
    assert [type(x) for x in given] == [float] * 3


@pytest.mark.parametrize(
    ("backend", "dynamic", "built"),
    [("jax", "false", 3), ("jax", "[0]", 3), ("inductor", "false", 2), ("inductor", "[0]", 1)],
)
def test_engines_are_counted_over_the_calls(backend, dynamic, built):
    result = run_one(RESIZED % ([2, 3, 5, 2], dynamic, built), backend)
    assert result.outcome == "passed" and [x["check"] for x in result.checks].count("engines") == 1, result.message


def test_a_wrong_count_fails():
    assert "built 2 engine(s), not 1" in run_one(RESIZED % ([2, 3], "false", 1), "jax").message


@needs_onnxruntime
@pytest.mark.parametrize(("dynamic", "sessions"), [("false", 2), ("[0]", 1)])
def test_a_model_with_a_free_size_is_loaded_once(monkeypatch, dynamic, sessions):
    backend, paths = backend_named("onnxruntime"), []
    compile_ = backend.compile
    monkeypatch.setattr(backend, "compile", lambda path, mode: paths.append(path) or compile_(path, mode))
    result = run_one((RESIZED % ([2, 3, 2], dynamic, 0)).replace("run: 1", "run: 0"), backend)
    assert (result.outcome, len(paths)) == ("passed", sessions)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("x * s", "x * $number", "a number that changes is an input with `scalar: true`"),
        ("scalar: true", "constant: true", "the constant s changes"),
        ("[2, 2, 3]", "[2]", "lists of one length"),
        ("[2, 2, 3]", "[2, 3], other: [1, 2, 3]", "lists of one length"),
        ("[2, 2, 3]", "{a: 2, b: 3}", "list"),
        ("[5]", '"[5] * $number"', "the number of axes of x changes"),
        ("values: $number", "values: [$number]", "a scalar is one number"),
        ("compute:", "seed: $number\ncompute:", "its seed changes"),
        ("compute:", "matrix: {number: [1]}\ncompute:", "number is an axis of the matrix"),
        ("compute:", "exclude: $number == 3\ncompute:", "exclude drops whole cases"),
        ("compute:", "expect: [raises]\ncompute:", "raises"),
        ("$number", "$numbr", "did you mean '$number'"),
    ],
)
def test_what_cannot_change_is_an_error(old, new, cause):
    with pytest.raises(specrun.SpecError) as raised:
        load(SCALED.replace(old, new))
    assert cause in str(raised.value)


def test_a_printed_case_makes_the_same_calls(tmp_path):
    (case,) = load(SCALED)
    (again,) = load_file(print_spec(case, "t").save(tmp_path / "t.yaml"))
    assert [x.inputs for x in (again, *again.later_calls)] == [x.inputs for x in (case, *case.later_calls)]
    assert run_case(again, keeping_the_first(1)).outcome == "failed"


def test_shrinking_keeps_the_calls_that_the_fault_needs(tmp_path):
    (tmp_path / "stale.py").write_text(STALE)
    write_spec(tmp_path, SCALED)
    done = cli("t.yaml", "--backend", "stale.py", "-j", 1, "--shrink", "found", cwd=tmp_path)
    assert done.returncode == 1
    ((case,),) = map(load_file, (tmp_path / "found").glob("*.yaml"))
    assert len(case.later_calls) == 1
