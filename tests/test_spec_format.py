"""Every spelling of the rest of the spec format: matrices, gates, `compute` and checks."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator
from support import ROOT, load, run_all, run_one

from specrun.backends.requirements import Requirement
from specrun.checks import CHECKS
from specrun.tensors.tensor import build

X = "inputs: {x: {dtype: float32, values: [1, 2]}}\ncompute: -x\n"


def names(matrix, more=""):
    return [case.name for case in load(f"matrix: {matrix}\n{X}{more}")]


@pytest.mark.parametrize(
    ("matrix", "want"),
    [
        ('{d: [float32], k: "range(1, 4, 2)"}', ["t[float32-k1]", "t[float32-k3]"]),
        ("{form: {plain: {ta: false}, transposed: {ta: true}}}", ["t[plain]", "t[transposed]"]),
        ("{causal: [true, False]}", ["t[causal]", "t[no_causal]"]),
        ("{shape: [[2, 3], [5]]}", ["t[2x3]", "t[5]"]),
        ("{e: [1e-5, -1, 2**3, 0.5]}", ["t[e1e-5]", "t[e-1]", "t[e8]", "t[e0.5]"]),
        ("{m: [{a: 1}, none, []]}", ["t[m0]", "t[m1]", "t[m2]"]),
        ("{axis: [none, 0, 1]}", ["t[axis_0]", "t[axis0]", "t[axis1]"]),
        ("{w: [SAME, in, x + y, sim:a100, größe]}", ["t[SAME]", "t[in]", "t[x + y]", "t[sim:a100]", "t[größe]"]),
        ('{w: "[a, b] + [c]"}', ["t[a]", "t[b]", "t[c]"]),
    ],
)
def test_ids(matrix, want):
    assert names(matrix) == want


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("$d == float16 and $k == 1", ["fp16-k2", "int8-k1", "int8-k2"]),
        ("$d in [half, bf16] or not $k > 1", ["int8-k2"]),
        ("$d not in [int8]", ["int8-k1", "int8-k2"]),
        ("[$k == 1, $d != int8]", ["int8-k2"]),
        ("1 < $k <= 2 or $k is none", ["fp16-k1", "int8-k1"]),
        ("$d == zebra or $k % 2 == 0", ["fp16-k1", "int8-k1"]),
    ],
)
def test_exclude(exclude, left):
    assert names("{d: [fp16, int8], k: [1, 2]}", f"exclude: {exclude}") == [f"t[{label}]" for label in left]


@pytest.mark.parametrize("exclude", ["$v == nan", "$v in [inf, nan]", "$v != $v"])
def test_asking_for_nan(exclude):
    assert names("{v: [nan, 1]}", f"exclude: {exclude}") == ["t[v1]"]


def test_any_letter_can_name_an_input():
    assert run_one("inputs: {\u00b5: {dtype: f32, fill: 1}}\ncompute: -\u00b5").outcome == "passed"


def test_an_axis_stands_for_any_whole_value():
    test = """
    matrix:
      i: [1]
      op: [negative]
      all: {one: {x: {dtype: float32, values: [1, 2], put: {$i: 5}}}}
      mode: [{precision: tf32, insert: none}]
      check: [{equal: {to: {values: [-1, -5]}}}]
      needs: [{device: cpu}]
    requires: $needs
    seed: $i
    tags: [$op]
    inputs: $all
    mode: $mode
    compute: $op(x)
    expect: [$check]
    """
    result = run_one(test)
    assert (result.outcome, result.mode["precision"], result.seed, result.tags) == ("passed", "tf32", 1, ("negative",))


def test_defaults_merge_entry_by_entry():
    top = """
    defaults:
      tags: [a]
      matrix: {k: [1, 2], op: [sin]}
      exclude: $op == sin
      requires: {device: cpu, arch: x86_64}
      mode: {precision: tf32, deterministic: false}
      inputs: {x: {dtype: f32, fill: 1}, y: {dtype: f32, fill: 2}}
      compute: x + y
    """
    own = """
    tags: [b]
    matrix: {k: [3], op: [sinh]}
    requires: {device: [cuda, rocm]}
    mode: {precision: bf16}
    inputs: {y: {dtype: f32, values: [5]}}
    """
    (case,) = load(own, top)
    assert (case.name, case.tags, case.mode[:2]) == ("t[k3-sinh]", ("b",), ("bf16", False))
    assert case.requires == Requirement(device=("cuda", "rocm"), arch=("x86_64",))
    assert [build(spec, 0).values.tolist() for spec in case.inputs] == [1, [5]]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        *[("device: cpu", True), ("device: [cuda, rocm]", False), ('compute_capability: ">=8.0,<9"', False)],
        *[("backend: [jax, numpy]", True), ("backend: torch", False), ("arch: [x86_64, aarch64]", True)],
        *[("features: autodiff", True), ("features: [autodiff, compiler]", False), ("memory: 1 MiB", True)],
        *[("memory: 8000 GiB", False), ("if: 1 < 2", True), ("if: false", False), ("device: cpu, if: false", False)],
    ],
)
def test_gates(condition, holds):
    met, unmet = ("passed", "skipped") if holds else ("skipped", "passed")
    assert run_one(f"{X}requires: {{{condition}}}").outcome == met
    assert run_one(f"{X}unless: {{{condition}}}").outcome == unmet
    assert run_one(f"{X}expect: [{{equal: {{}}, when: {{{condition}}}}}]").outcome == met
    assert run_one(f"{X}expect: [{{equal: , unless: {{{condition}}}}}]").outcome == unmet


def test_a_combination_that_its_condition_skips_need_not_make_sense():
    test = "matrix: {d: [float32, int8]}\ninputs: {x: {dtype: $d, values: [1]}}\n"
    for rest in (
        "compute: exp(x)\nrequires: {if: $d != int8}",
        "compute: exp(x)\nunless: {if: $d == int8}",
        "compute: -x\nexpect: [{close: {to: {values: [-1.1]}, atol: 1}, when: {if: $d != int8}}]",
    ):
        results = run_all(test + rest)
        assert [result.outcome for result in results] == ["passed", "skipped"]
        assert "int8" in results[1].message


@pytest.mark.parametrize(
    ("compute", "want"),
    [
        ("(x + 1) * x - x / 2", "[[1.5, 5], [10.5, 18]]"),
        ("2 ** x", "[[2, 4], [8, 16]]"),
        ("x @ x", "[[7, 10], [15, 22]]"),
        ("x >= 3", "[[false, false], [true, true]]"),
        ("x[1:3, ::2]", "[[3]]"),
        ("x[-1, ...]", "[3, 4]"),
        ("where(x == 2, -x, 0)", "[[0, -2], [0, 0]]"),
        ("max(x, axis=0, keepdims=True)", "[[3, 4]]"),
        ("sum(x, axis=None)", "10"),
        ("cast(x, torch.int8)", "[[1, 2], [3, 4]]"),
        ("concat([x[0], x[1]])", "[1, 2, 3, 4]"),
        ("reshape(x, [1] * 2 + [4])", "[[[1, 2, 3, 4]]]"),
        ("|\n  x = x + 1  # again\n\n  x = x * 2", "[[4, 6], [8, 10]]"),
        ("|\n  y, h = both(x, x)\n  dx = vjp(y, [x], h)", "[[16, 64], [144, 256]]"),
    ],
)
def test_compute(compute, want):
    top = "define:\n  both(a, b): |\n    h = a + b\n    y = h * h\n    return y, h"
    test = f"inputs: {{x: {{dtype: f32, values: [[1, 2], [3, 4]]}}}}\ncompute: {compute}\n"
    assert run_one(f"{test}expect: [{{equal: {{to: {{values: {want}}}}}}}]", top=top).outcome == "passed"


def test_all_values_of_the_last_line_are_outputs_and_a_check_may_name_any_value():
    test = "inputs: {x: {dtype: f32, values: [1]}}\ncompute: |\n  h = -x\n  a, b = abs(h), h + h\n"
    assert [check["output"] for check in run_one(test).checks] == ["a", "b"]
    assert [check["output"] for check in run_one(f"{test}expect: [{{equal: , output: [h, a]}}]").checks] == ["h", "a"]


@pytest.mark.parametrize(
    ("passing", "failing"),
    [
        ("equal", "{equal: {to: {values: [-1, 2]}}}"),
        ("{equal: {to: reference, nan: exact}}", "{equal: {to: x}}"),
        ("{equal: {to: {any_of: [x, {arange: [-1, -3, -1]}]}}}", "{equal: {to: {any_of: [x, {fill: -1}]}}}"),
        ("{close: {to: {fill: -1.5}, atol: 0.5}}", "{close: {to: {fill: -1.5}, rtol: 0.3}}"),
        (
            "{close: {to: {fill: -1.5}, atol: 0.3, rtol: 0.2, rule: sum}}",
            "{close: {to: {fill: -1.5}, atol: 0.3, rtol: 0.2, rule: either}}",
        ),
        ("{close: {to: {bits: [0xbf800001, 0xc0000000]}, ulp: 1}}", "{close: {to: {fill: -1}, ulp: 1}}"),
        ("{close: {preset: torch}}, {close: {preset: tensorflow}}", "{close: {to: x, preset: xla}}"),
        ("{not_close: {to: x, atol: 1}}", "{not_close: {rtol: 1e-5}}"),
        ("{shape: [2]}", "{shape: [3]}"),
        ("accurate, {gradient: {wrt: [x]}}, {invariant: [rerun, layout, {batch: [x]}]}", "{raises: {kind: shape}}"),
    ],
)
def test_checks(passing, failing):
    assert run_one(f"{X}expect: [{passing}]").outcome == "passed"
    assert run_one(f"{X}expect: [{failing}]").outcome == "failed"


def test_options_are_kept_under_their_backends():
    mode = "mode: {options: {torch: {onednn: false}, inductor: {emulate_precision_casts: true}, mine: {tile: 8}}}"
    (case,) = load(X + mode)
    assert case.mode.options == (
        ("torch", "onednn", False),
        ("inductor", "emulate_precision_casts", True),
        ("mine", "tile", 8),
    )
    assert run_one(X + mode).outcome == "passed"


@pytest.mark.parametrize(
    ("place", "ops", "steps"),
    [
        ("op_inputs", "[negative]", "abs R negative sum"),
        ("op_inputs", "[fusion]", "R abs negative sum"),
        ("op_outputs", "[abs]", "abs R negative sum"),
        ("op_outputs", "[abs, sum]", "abs R negative sum R"),
        ("unfused_op_outputs", "[abs, sum]", "abs negative sum R"),
        ("unfused_op_outputs", "[fusion]", "abs negative R sum"),
        ("fusion_inputs_by_content", "[negative]", "R abs negative sum"),
        ("fusion_outputs_by_content", "[abs]", "abs negative R sum"),
        ("fusion_outputs_by_content", "[sum]", "abs negative sum"),
    ],
)
def test_insertion(place, ops, steps):
    test = f"""
    inputs: {{x: {{dtype: float32, values: [1 + 2**-20]}}}}
    compute: sum(-abs(x))
    mode: {{insert: {{exponent_bits: 5, mantissa_bits: 10, at: {place}, ops: {ops}}}}}
    expect: [{{equal: {{to: {{values: {"-1" if "R" in steps else "-1 - 2**-20"}}}}}}}]
    """
    (case,) = load(test)
    assert " ".join(step.op for step in case.program.steps).replace("reduce_precision", "R") == steps
    assert run_one(test).outcome == "passed"


def test_the_schema_serves_an_editor():
    """An editor reads YAML's own numbers and booleans, where the loader reads text."""
    schema = json.loads((ROOT / "schema" / "spec.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    assert schema["$defs"]["check"]["properties"].keys() - {"output", "when", "unless"} == CHECKS.keys()
    validator = Draft202012Validator(schema)
    for file in (ROOT / "specs").glob("*/*.yaml"):
        document = yaml.load(file.read_bytes(), yaml.CSafeLoader)
        if "specrun" in document:
            assert [error.message for error in validator.iter_errors(document)] == [], file
    assert not validator.is_valid({"specrun": 1, "tests": [{"name": "t", "computes": "x"}]})
