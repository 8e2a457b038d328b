"""Judging by parts: a part has the whole's values, and the screen passes nothing that the full method fails."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from scipy.special import expit, log_softmax, softmax
from support import backend_named, load

import specrun
from specrun.checks import accurate, by_parts
from specrun.hunt.cases import Generator, Scope
from specrun.judging.memory import host_bytes
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.modes import Rules
from specrun.program import oracle
from specrun.program.parts import elements_touched, part_of
from specrun.program.quick import QuickValues
from specrun.tensors.tensor import build

f16, f32 = np.float16, np.float32


def assert_parts_agree(case, rng, *, must_shrink=False):
    tensors, rules = [build(spec, case.seed) for spec in case.inputs], Rules(precise=False)
    wholes = oracle.reference(case.program, [x.wide for x in tensors], rules)
    for name, whole in zip(case.program.output_names, wholes):
        starts = [int(rng.integers(length)) if length else 0 for length in whole.shape]
        place = tuple(slice(a, int(rng.integers(a, n)) + 1 if n else 0) for a, n in zip(starts, whole.shape))
        place = tuple(slice(n // 2, n) for n in whole.shape) if must_shrink else place
        program, sources = part_of(case.program, name, place, rules)
        blocks = [tensors[position].holding(tensors[position].values[*at, ...]) for position, at in sources]
        quick = QuickValues(rules, 1 << 30, in_float32=False).of(program, [x.values for x in blocks]).value
        largest = np.abs(whole[np.isfinite(whole)].astype(complex)).max(initial=0)
        single = QuickValues(rules, 0, in_float32=True).of(program, [x.values for x in blocks]).value
        assert single.shape == quick.shape
        for found in (oracle.reference(program, [x.wide for x in blocks], rules)[0], quick):
            np.testing.assert_allclose(found, whole[place], 1e-6, 1e-9 * largest + 1e-12, err_msg=case.name)
        assert not must_shrink or elements_touched(program) < 0.6 * elements_touched(case.program)


@own_arithmetic()
def test_a_part_of_any_program_has_the_values_of_the_whole():
    rng = np.random.default_rng(0)
    for case in itertools.islice(Generator(3, backend_named("numpy").info, Scope(moderate=True, most_work=2048)), 200):
        assert_parts_agree(case, rng)


@pytest.mark.parametrize(
    "compute",
    [
        "attention(q, k, k, causal=true)",
        "attention(q, k, k, causal=bottom_right)",
        "reshape(transpose(layer_norm(q), [0, 2, 1, 3]), [2, 8, 64])",
        "concat([-q[..., 8:], q[..., :8]], axis=-1) * q",
        "matmul(q, q, transpose_b=true)",
        "vjp(rms_norm(q), [q], q)",
        "quantize(q, 0.1, 0, int8)",
    ],
)
@own_arithmetic()
def test_usual_programs_can_be_cut(compute):
    (case,) = load(f"""
        inputs:
          q: {{dtype: float16, shape: [2, 4, 8, 16], random: {{normal: [0, 1]}}}}
          {"k: {dtype: float16, shape: [2, 2, 12, 16], random: {normal: [0, 1]}}" if ", k" in compute else ""}
        compute: "{compute}" """)
    assert_parts_agree(case, np.random.default_rng(0), must_shrink=True)


def rms_norm(x, w):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + f32(1e-5)) * w


JOBS = {
    "a @ b": (np.matmul, {"a": (384, 64), "b": (64, 384)}),
    "rms_norm(a, b)": (rms_norm, {"a": (192, 256), "b": (256,)}),
    "softmax(a)": (lambda a: softmax(a, -1), {"a": (128, 512)}),
    "silu(a) * b": (lambda a, b: a * expit(a) * b, {"a": (256, 256), "b": (256, 256)}),
    "exp(a)": (np.exp, {"a": (512, 512)}),
    "sum(a, axis=1)": (lambda a: a.sum(1), {"a": (512, 512)}),
    "a * b - b * c": (lambda a, b, c: a * b - b * c, dict.fromkeys("abc", (256, 256))),
    "log_softmax(a)": (lambda a: log_softmax(a, -1), {"a": (128, 512)}),
}


def job(compute, dtype, seed=0):
    """The rows of the first operand differ in size, as real ones do."""
    function, shapes = JOBS[compute]
    rng = np.random.default_rng(seed)
    inputs = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    inputs["a"] *= 2.0 ** rng.uniform(-4, 1, (len(inputs["a"]), 1))
    inputs = {name: x.astype(dtype) for name, x in inputs.items()}
    return inputs, function(*(x.astype(f32) for x in inputs.values()))


def verdict(got, compute, inputs, *, whole=False):
    with pytest.MonkeyPatch.context() as patch:
        if whole:
            patch.setattr(accurate, "is_large", lambda *_: False)
        else:
            # Small enough to test, and yet judged as the largest are.
            patch.setattr(by_parts, "_LARGE", 1 << 15)
            patch.setattr(by_parts, "_SAMPLE", by_parts._SAMPLE._replace(limit=1 << 14))
            patch.setattr(by_parts, "_WIDE", by_parts._WIDE._replace(goal=1 << 15))
            patch.setattr(by_parts, "_DOUBTFUL", by_parts._DOUBTFUL._replace(goal=1 << 15))
            patch.setattr(by_parts, "_COMPARED", 1 << 13)
        try:
            return specrun.assert_accurate(got, compute, **inputs)
        except AssertionError as error:
            return str(error)


@pytest.mark.parametrize("dtype", [bfloat16, f32])
@pytest.mark.parametrize("compute", JOBS)
def test_a_right_result_passes_and_detects_is_true(compute, dtype):
    inputs, right = job(compute, dtype)
    accuracy = verdict(right.astype(dtype), compute, inputs)
    assert accuracy.elements == right.size
    exact = JOBS[compute][0](*(x.astype(float) for x in inputs.values()))
    scaled = (exact * (1 + 1.2 * accuracy.detects)).astype(dtype)
    assert "in the part [" in verdict(scaled, compute, inputs)


FAULTS = {
    "element": lambda x, i, j: (i, j),
    "row": lambda x, i, j: (i, slice(None)),
    "column": lambda x, i, j: (slice(None), j),
    "tile": lambda x, i, j: (slice(i, i + 16), slice(j, j + 16)),
    "smallest": lambda x, i, j: np.unravel_index(np.argsort(np.abs(x), None)[x.size // 200], x.shape),
}


@pytest.mark.parametrize(("compute", "dtype"), list(zip(JOBS, [f32, bfloat16, f32, f16, f32, bfloat16, bfloat16, f16])))
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(FAULTS)), st.integers(0, 127), st.integers(0, 255), st.sampled_from([1, 4, 30, 300]))
def test_the_screen_passes_nothing_that_the_whole_method_clearly_fails(compute, dtype, fault, i, j, ulps):
    inputs, right = job(compute, dtype)
    size = ulps * {bfloat16: 2.0**-8, f16: 2.0**-11, f32: 2.0**-20}[dtype]

    def planted(size):
        wrong = right.astype(float).reshape(len(right), -1)
        wrong[FAULTS[fault](wrong, i, j % wrong.shape[1])] *= 1 + size
        return wrong.reshape(right.shape).astype(dtype)

    # The two draw other witnesses, and a part has fewer elements, so their limits are near and not equal.
    if isinstance(verdict(planted(size), compute, inputs, whole=True), str):
        assert isinstance(verdict(planted(2 * size), compute, inputs), str)
    else:
        assert not isinstance(verdict(planted(size / 2), compute, inputs), str)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("compute", ["rms_norm(a, b)", "exp(a)"])
def test_a_stray_special_value_is_found_and_placed(compute, special):
    inputs, right = job(compute, bfloat16)
    right[100, 77] = special
    assert "at [100, 77]" in verdict(right.astype(bfloat16), compute, inputs)


def test_special_values_that_are_right_pass():
    inputs, _ = job("softmax(a)", f32)
    inputs["a"][60, 3], inputs["a"][70, :100] = np.nan, -np.inf
    assert verdict(softmax(inputs["a"], -1), "softmax(a)", inputs).elements == inputs["a"].size


def test_memory_does_not_grow_with_the_output():
    x = np.tile(np.random.default_rng(0).standard_normal((1024, 256)).astype(bfloat16), (64, 1))
    got = np.tile(rms_norm(x[:1024].astype(f32), 1).astype(bfloat16), (64, 1))
    got[-1] = got[-2]
    tracemalloc.start()
    with pytest.raises(AssertionError, match=r"at \[65535, "):
        specrun.assert_accurate(got, "rms_norm(x)", x=x, intermediates="float32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.size


def test_the_memory_that_a_large_case_needs_is_little_more_than_its_tensors():
    (case,) = load("inputs:\n  x: {dtype: bfloat16, shape: [8388609, 256], fill: 1}\ncompute: rms_norm(x)")
    assert 12 < host_bytes(case) / 2**30 < 13


@pytest.mark.parametrize("compute", ["a * b - b * c", "a + b"])
def test_a_sum_that_is_rounded_at_every_step_is_settled_by_the_screen(compute, monkeypatch):
    inputs = {name: x for name, x in job("a * b - b * c", bfloat16)[0].items() if name in compute}
    doubts, parts_of = [], by_parts.ByParts._doubtful_parts
    monkeypatch.setattr(by_parts.ByParts, "_doubtful_parts", lambda self, x: doubts.extend(x) or parts_of(self, x))
    assert verdict(eval(compute, dict(inputs)), compute, inputs).elements == 256 * 256
    assert doubts == []


@pytest.mark.parametrize("dtype", [bfloat16, f16])
@pytest.mark.parametrize("compute", ["a @ b", "sum(a, axis=1)"])
def test_one_sum_that_is_rounded_to_the_wrong_neighbour_is_found(compute, dtype):
    inputs, right = job(compute, dtype)
    got, at = right.astype(dtype), 200 + np.abs(right.flat[200:210]).argmax()
    away = 1 if abs(got.flat[at]) >= abs(right.flat[at]) else -1
    got.view(np.int16).flat[at] += away
    assert "1 of " in verdict(got, compute, inputs)


def test_a_fused_multiply_add_has_quick_values_in_float32():
    inputs, _ = job("a * b - b * c", bfloat16)
    a, b, c = (x.astype(float) for x in inputs.values())
    assert verdict(((a * b + c) * a).astype(bfloat16), "fma(a, b, c) * a", inputs).elements == a.size


def test_a_tie_must_go_to_the_even_side():
    inputs = {"a": np.ones((256, 256), bfloat16), "b": np.full((256, 256), 2.0**-8, bfloat16)}
    inputs["a"][::2] = 2
    got = inputs["a"].copy()
    assert verdict(got, "a + b", inputs).elements == got.size
    got[101, 7] += bfloat16(2.0**-7)
    assert "at [101, 7]" in verdict(got, "a + b", inputs)
