"""The `sim:` backends."""

from collections import Counter

import numpy as np
import pytest
from support import ROOT, SHARED, backend_named, kernels, load, needs_shared, run_all, run_one

from specrun.backends.base import Call
from specrun.engine.judge import run_case
from specrun.numerics.cards import CARDS
from specrun.report.run import Run
from specrun.spec.loader import load_bytes
from specrun.tensors.tensor import build

NORMAL = "random: {normal: [0, 1]}"


def outputs(test, backend):
    (case,), backend = load(test), backend_named(backend)
    with np.errstate(all="ignore"), backend.configured(case.mode):
        return backend.run(Call(case.program, tuple(build(spec, 0) for spec in case.inputs), case.mode))


def run_text(text, path, backend):
    return [run_case(case, backend_named(backend)) for case in load_bytes(text.encode(), path, path.name)]


def assert_all_pass(results):
    assert results
    assert [(result.id, result.message) for result in results if result.outcome != "passed"] == []


@needs_shared
@pytest.mark.parametrize("card", CARDS)
def test_recorded_results_are_reproduced_and_accurate(card):
    path = SHARED / "exams" / "tensor_cores" / f"{card}.yaml"
    results = run_text(
        path.read_text().replace("    expect:\n", "    expect:\n      - accurate\n"), path, f"sim:{card}"
    )
    assert_all_pass(results)
    assert {result.elements for result in results} == {2 * 5000}


@needs_shared
def test_another_cards_recordings_are_not_reproduced():
    path = SHARED / "exams" / "tensor_cores" / "h100.yaml"
    assert Counter(result.outcome for result in run_text(path.read_text(), path, "sim:l40s"))["failed"] >= 5


@pytest.mark.parametrize("family", ["matmul", "conv"])
def test_the_not_close_halves_run_from_compute_capability_8(family):
    path = ROOT / "specs" / family / "tf32.yaml"
    cases = [case for case in load_bytes(path.read_bytes(), path, path.name) if "is_not_close" in case.name]
    assert_all_pass([run_case(case, backend_named("sim:a100")) for case in cases])
    for result in (run_case(case, backend_named("sim:v100")) for case in cases):
        assert result.outcome == "skipped"
        assert "7.0" in result.message


@pytest.mark.parametrize("card", CARDS)
def test_a_card_says_what_it_is(card):
    info = backend_named(f"sim:{card}").info
    assert (info.device, info.compute_capability) == ("cpu", CARDS[card].capability)
    assert ("tf32" in info.features) == (card != "v100")
    assert f"simulated {CARDS[card].name}" in Run.starting({info.name: info}).title(info.name)


@pytest.mark.parametrize(
    ("card", "precision", "by_matmul", "by_convolution"),
    [
        ("a100", "ieee", 2**-8 + 2**-12, 2**-8 + 2**-12),
        ("a100", "tf32", 2**-8, 2**-8),
        ("a100", "bf16", 2**-7, 2**-7),
        ("a100", "default", 2**-8 + 2**-12, 2**-8),
        ("v100", "tf32", 2**-8 + 2**-12, 2**-8 + 2**-12),
        ("v100", "default", 2**-8 + 2**-12, 2**-8 + 2**-12),
        ("v100", "fp16", 2**-8, 2**-8),
    ],
)
def test_float32_is_narrowed_as_the_mode_and_the_card_allow(card, precision, by_matmul, by_convolution):
    test = f"""
        inputs:
          x: {{dtype: float32, shape: [1, 1, 1], fill: 1 + 2**-8 + 2**-12}}
          w: {{dtype: float32, shape: [1, 1, 1], fill: 1}}
        compute: |
          p, c = matmul(x, w), conv1d(x, w)
        mode: {{precision: {precision}}}
    """
    assert [x.item() - 1 for x in outputs(test, f"sim:{card}")] == [by_matmul, by_convolution]


def test_float8_is_skipped_on_a_card_without_it():
    test = "inputs: {a: {dtype: float8_e4m3fn, values: [[1]]}}\ncompute: matmul(a, a, out_dtype=float32)"
    assert run_one(test, "sim:h100").outcome == "passed"
    result = run_one(test, "sim:a100")
    assert result.outcome == "skipped"
    assert "8 bits" in result.message


@pytest.mark.parametrize(
    ("shapes", "call", "same"),
    [
        ([[400], [400]], "matmul(a, b)", "reshape(matmul(reshape(a, [1, 400]), reshape(b, [400, 1])), [])"),
        ([[40], [2, 40, 9]], "matmul(a, b, initial=1)", "matmul(reshape(a, [1, 40]), b, initial=1)[:, 0]"),
        ([[9, 40], [40]], "matmul(a, b, initial=a[:, 0])", "matmul(a, reshape(b, [40, 1]), initial=a[:, :1])[:, 0]"),
        ([[40, 5], [9, 40]], "matmul(a, b, transpose_a=true, transpose_b=true)", "matmul(transpose(a), transpose(b))"),
        ([[5, 40], [40, 9]], "scaled_matmul(a, b, 2, 4, out_dtype=float32)", "matmul(a, b) * 8"),
        (
            [[5, 40], [40, 9]],
            "scaled_matmul(a, b, 1, 1, block=32, out_dtype=float32)",
            "matmul(a[:, :32], b[:32]) + matmul(a[:, 32:], b[32:])",
        ),
        (
            [[9, 3, 3, 5], [3, 3, 5, 7]],
            "conv2d(a, b)",
            "reshape(matmul(reshape(a, [9, 45]), reshape(b, [45, 7])), [9, 1, 1, 7])",
        ),
        (
            [[1, 9, 40], [2, 5, 40]],
            "conv1d_backprop_input(a, b, [2, 5, 9])",
            "matmul(b, a, transpose_b=true)",
        ),
        (
            [[4, 10, 5], [4, 10, 7]],
            "conv1d_backprop_filter(a, b, [1, 5, 7])",
            "matmul(reshape(a, [1, 40, 5]), reshape(b, [40, 7]), transpose_a=true)",
        ),
        ([[40, 9], [9, 40]], "vjp(matmul(a, b), [b], a @ b)", "matmul(a, a @ b, transpose_a=true)"),
    ],
)
def test_every_form_of_product_is_the_same_chain(shapes, call, same):
    test = f"""
        inputs:
          a: {{dtype: float32, shape: {shapes[0]}, {NORMAL}}}
          b: {{dtype: float32, shape: {shapes[1]}, {NORMAL}}}
        compute: |
          y = {call}
          z = {same}
          return y, z
        mode: {{precision: tf32}}
    """
    got, expected = outputs(test, "sim:a100")
    assert got.tobytes() == expected.tobytes()
    assert got.tobytes() != outputs(test, "numpy")[0].tobytes()


def test_convolutions_and_their_gradients_are_accurate_in_every_geometry():
    test = f"""
        matrix:
          dtype: [float16, float32]
          padding: [SAME, VALID, "[[2, 0], [1, 3]]"]
          strides: [1, [2, 3]]
          dilations: [1, [2, 1]]
          form:
            plain: {{x: [2, 7, 8, 4], w: [3, 2, 4, 6], groups: 1, data: NHWC, filter: HWIO}}
            grouped: {{x: [2, 4, 7, 8], w: [6, 2, 3, 2], groups: 2, data: NCHW, filter: OIHW}}
        inputs:
          x: {{dtype: $dtype, shape: $form.x, {NORMAL}}}
          w: {{dtype: $dtype, shape: $form.w, {NORMAL}}}
        compute: |
          y = conv2d(x, w, $strides, $padding, $dilations, $form.groups, $form.data, $form.filter)
          dx, dw = vjp(y, [x, w], y)
          return y, dx, dw
        mode: {{precision: tf32}}
    """
    assert_all_pass(run_all(test, "sim:h100"))


def test_scales_by_row_column_and_block_are_accurate():
    test = f"""
        matrix:
          form:
            tensor: {{block: none, a: [], b: []}}
            lines: {{block: none, a: [5], b: [7]}}
            blocks: {{block: 16, a: [5, 3], b: [3, 7]}}
        inputs:
          a: {{dtype: float8_e4m3fn, shape: [2, 5, 40], {NORMAL}}}
          b: {{dtype: float8_e5m2, shape: [40, 7], {NORMAL}}}
          s: {{dtype: float32, shape: $form.a, random: {{log_uniform: [0.01, 100]}}}}
          t: {{dtype: float32, shape: $form.b, random: {{log_uniform: [0.01, 100]}}}}
        compute: scaled_matmul(a, b, s, t, block=$form.block, out_dtype=bfloat16)
    """
    assert_all_pass(run_all(test, "sim:h100"))


def test_a_long_float16_product_is_summed_in_float32():
    test = f"""
        inputs:
          a: {{dtype: float16, shape: [8, 512], {NORMAL}}}
          b: {{dtype: float16, shape: [512, 8], {NORMAL}}}
        compute: matmul(a, b, initial=1)
    """
    assert run_one(test, "sim:v100").outcome == "passed"


def test_a_short_float8_accumulator_is_a_fault_on_a_card_that_does_not_declare_it():
    test = f"""
        inputs:
          a: {{dtype: float8_e4m3fn, shape: [16, 64], {NORMAL}}}
          b: {{dtype: float8_e4m3fn, shape: [64, 16], {NORMAL}}}
        compute: matmul(a, b, out_dtype=float32)
    """
    (hopper,) = outputs(test, "sim:h100")
    for card, outcome in (("h100", "passed"), ("b200", "failed")):
        assert run_one(test, kernels(f"sim:{card}", matmul=lambda a, b, out_dtype: hopper)).outcome == outcome


@pytest.mark.parametrize("card", ["l40s", "h100"])
def test_extreme_operands_raise_no_false_alarm(card):
    test = """
        matrix:
          k: [2, 8, 33]
          data:
            float16: {dtype: float16, a: {log_uniform: [6e-8, 1e-6]}, b: {log_uniform: [1e-3, 1000]}}
            bfloat16: {dtype: bfloat16, a: {log_uniform: [1e-41, 1e-38]}, b: {log_uniform: [1e10, 1e15]}}
            float8: {dtype: float8_e4m3fn, a: {log_uniform: [1e-3, 1e-2]}, b: {log_uniform: [1e-2, 400]}}
        inputs:
          a: {dtype: $data.dtype, shape: [24, $k], random: $data.a}
          b: {dtype: $data.dtype, shape: [$k, 24], random: $data.b}
        compute: |
          y, z = matmul(a, b, out_dtype=float32), scaled_matmul(a, b, 37.3, 1, out_dtype=float32)
    """
    assert_all_pass(run_all(test, f"sim:{card}"))


@pytest.mark.parametrize(
    "test",
    [
        """
        inputs:
          a: {dtype: bfloat16, values: [[1e20, 0, 0, 0, 0, 0, 0, 0, -1e35]]}
        compute: matmul(a, abs(a), transpose_b=true, out_dtype=float32)
        """,
        """
        inputs:
          w: {dtype: float16, shape: [2, 1, 1], values: [inf, 1]}
          grad: {dtype: float16, shape: [1, 2, 1], fill: 1}
        compute: conv1d_backprop_input(w, grad, [1, 3, 1])
        """,
    ],
    ids=["a smaller term overflows first", "an infinite tap meets the zeros around the gradient"],
)
def test_infinities_raise_no_false_alarm(test):
    assert run_one(test, "sim:a100").outcome == "inconclusive"


@pytest.mark.parametrize(
    "compute", ["conv1d(reshape(w, [1, 20000, 1]), w, padding=SAME)", "conv1d_backprop_input(w, w[:2], [2, 20000, 1])"]
)
def test_a_convolution_whose_patches_would_not_fit_is_skipped(compute):
    result = run_one(
        f"inputs: {{w: {{dtype: float16, shape: [20000, 1, 1], random: {{normal: [0, 1]}}}}}}\ncompute: '{compute}'",
        "sim:h100",
    )
    assert result.outcome == "skipped" and "too large to simulate" in result.message
