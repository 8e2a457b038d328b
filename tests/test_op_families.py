"""Indexing, ordering, pooling and the other ops of real kernels: values worked out by hand, and what they reject."""

import numpy as np
import pytest
from support import kernels, load, run_one

from specrun.backends.numpy import NumpyBackend
from specrun.errors import SpecError

INPUTS = """inputs:
  x: {dtype: float32, values: [[1, -2, 3], [4, 5, -6]]}
  i: {dtype: int64, values: [[2, 0, 0], [1, 1, 2]]}
  n: {dtype: int8, values: [-7, 7, 100]}
"""


@pytest.mark.parametrize(
    ("compute", "values"),
    [
        ("gather(x, i, axis=1)", [3, 1, 1, 5, 5, -6]),
        ("x[:, i[0] - 1]", [-2, 3, 3, 5, -6, -6]),
        ("x[1:, ..., i[0]]", [-6, 4, 4]),
        ("x[i[1, :2], 1:]", [5, -6, 5, -6]),
        ("scatter_add(x, i, 10, axis=1)", [21, -2, 13, 4, 25, 4]),
        ("scatter_reduce(x, i, x, axis=1, reduce=amin, include_self=false)", [-2, -2, 1, 4, 4, -6]),
        ("index_put(x, i[1:, 1:], 9)", [1, -2, 3, 4, 5, 9]),
        ("sort(x, descending=true)", [3, 1, -2, 5, 4, -6]),
        ("argsort(i, descending=true, stable=true)", [0, 1, 2, 2, 0, 1]),
        ("n // 2", [-4, 3, 50]),
        ("trunc_divide(n, 2)", [-3, 3, 50]),
        ("n << 1", [-14, 14, -56]),
        ("(n >> 1 ^ 1) & ~2 | 1 << 4", [-3, 16, 49]),
        ("any((x > 4) | (x < -9), axis=1)", ["false", "true"]),
        ("arange(5, 0, -2, float32) + x[0]", [6, 1, 4]),
        ("cast(x, n.dtype)[-1, : x.shape[1] - 1] + n[: len(x.shape)]", [-3, 12]),
        ("triu(x, 1)", [0, -2, 3, 0, 0, -6]),
        ("reflection_pad(x[0], [[2, 1]])", [3, -2, 1, -2, 3, -2]),
        ("max_pool1d(x, 2, ceil_mode=true)", [1, 3, 5, -6]),
        ("adaptive_avg_pool1d(x, 2)", [-0.5, 0.5, 4.5, -0.5]),
        ("interpolate(x[none, :1], size=6, mode=linear)", [1, 0.25, -1.25, -0.75, 1.75, 3]),
        ("interpolate(x[none, none, :, :1], scale_factor=[1.25, 2])", [1, 1, 4, 4]),
        ("einsum('ij,kj->k', [x, x])", [-10, 53]),
        ("rotary_embedding(x[0], x[0, :1], x[1, :1])", [9, 2, 3]),
        ("nll_loss(x, i[0, :2], reduction=none)", [-3, -4]),
        ("unpack(n, int4)", [-7, -1, 7, 0, 4, 6]),
        ("unpack(n, float4_e2m1fn)", [-0.5, -6, 6, 0, 2, 4]),
        ("block_dequantize(cast(x, int8), x[:1, :2], [2, 2])", [1, -2, -6, 4, 5, 12]),
        ("block_quantize(x * 2, x[:1, :2], int8, [2, 2])", [2, -4, -3, 8, 10, 6]),
        (
            "block_scaled_matmul(x, transpose(x), x[:, :2], transpose(x[:1, :2]), [1, 2], [2, 2], float32)",
            [41, -78, 156, -196],
        ),
        ("pack(x[1, :2], float4_e2m1fn)", [0x66]),
    ],
)
def test_values(compute, values):
    expected = str(values).replace("'", "")
    result = run_one(f"{INPUTS}compute: |\n  {compute}\nexpect: [{{equal: {{to: {{values: {expected}}}}}}}]")
    assert result.outcome == "passed", result.message


@pytest.mark.parametrize(
    ("options", "means"),
    [
        ("window=[1, 0]", [1, 2, 4]),
        ("causal=bottom_right, window=[0, 0]", [3, 5, 7]),
        ("key_lengths=two", [2, 2, 2]),
        ("causal=bottom_right, key_lengths=two", [0, 1, 2]),
        ("query_lengths=two", [4, 4, 0]),
        ("bias=where(v[0, 0, :, 0] > 4, 0 * v[0, 0, 0], -inf)", [6, 6, 6]),
    ],
)
def test_which_keys_flash_attention_sees(options, means):
    result = run_one(f"""
        inputs:
          q: {{dtype: float32, shape: [1, 1, 3, 1], fill: 0}}
          v: {{dtype: float32, shape: [1, 1, 4, 1], values: [1, 3, 5, 7]}}
          two: {{dtype: int32, values: [2]}}
        compute: flash_attention(q, v, v, {options})
        expect: [{{equal: {{to: {{values: {means}}}}}}}]""")
    assert result.outcome == "passed", result.message


def test_the_soft_cap_and_the_logsumexp():
    result = run_one(
        """
        inputs: {k: {dtype: float64, shape: [1, 1, 2, 1], values: [1, 2]}}
        compute: _, lse = flash_attention_lse(k[:, :, 1:], k, k, softcap=2)
        expect: [{close: {rtol: 1e-12, to: {values: LSE}}}]""".replace("LSE", str(np.logaddexp(*2 * np.tanh([1, 2]))))
    )
    assert result.outcome == "passed", result.message


@pytest.mark.parametrize(
    ("indices", "outcome"),
    [([3, 0, 2], "passed"), ([3, 4, 0], "passed"), ([3, 0, 0], "failed"), ([3, 0, 1], "failed"), ([0, 3, 2], "failed")],
)
def test_ties_come_in_any_order_but_each_once(indices, outcome):
    x = np.array([5, 1, 5, 9, 5], np.float32)
    backend = kernels(topk=lambda _, k: (x[[3, 0, 2]], np.array(indices, np.int64)))
    result = run_one("inputs: {x: {dtype: float32, values: [5, 1, 5, 9, 5]}}\ncompute: topk(x, 3)", backend)
    assert result.outcome == outcome, result.message


@pytest.mark.parametrize(("stable", "outcome"), [("false", "passed"), ("true", "failed")])
def test_a_stable_sort_keeps_the_order_of_ties(stable, outcome):
    backend = kernels(argsort=lambda x, stable: np.array([1, 2, 0]))
    text = f"inputs: {{x: {{dtype: int32, values: [5, 1, 5]}}}}\ncompute: argsort(x, stable={stable})"
    assert run_one(text, backend).outcome == outcome


def test_what_is_read_through_tied_indices_is_right_in_any_order():
    backend = kernels(argsort=lambda x: np.argsort(-np.arange(x.shape[-1]) / 1000 + x))
    text = """
        inputs:
          x: {dtype: float32, shape: [8, 64], random: {integers: [0, 400]}}
          y: {dtype: float32, shape: [8, 64], random: {normal: [0, 1]}}
        compute: exp(gather(y, argsort(x), axis=1))"""
    assert run_one(text, backend).outcome == "passed"
    assert run_one(text, kernels(argsort=lambda x: np.argsort(-x))).outcome == "failed"


@pytest.mark.parametrize(("written", "outcome"), [(1, "passed"), (5, "passed"), (3, "failed"), (0, "failed")])
def test_of_several_writes_to_one_place_any_may_stay(written, outcome):
    backend = kernels(scatter=lambda x, index, src: np.array([0, written], np.float32))
    text = """
        inputs:
          x: {dtype: float32, values: [0, 0]}
          index: {dtype: int64, values: [1, 1]}
          src: {dtype: float32, values: [1, 5]}
        compute: scatter(x, index, src)"""
    assert run_one(text, backend).outcome == outcome


def test_a_scatter_may_add_in_its_dtype_unless_an_accumulator_is_named():
    def atomic(x, index, src):
        x = x.copy()
        np.add.at(x, index, src)
        return x

    text = """
        inputs:
          x: {dtype: float16, shape: [64], fill: 0}
          index: {dtype: int64, shape: [2048], random: {integers: [0, 63]}}
          src: {dtype: float16, shape: [2048], random: {uniform: [0.5, 1]}}
        compute: index_add(x, index, src)
        expect: [{accurate: {OPTIONS}}]"""
    assert run_one(text.replace("OPTIONS", ""), kernels(index_add=atomic)).outcome == "passed"
    assert run_one(text.replace("OPTIONS", "accumulator: float32"), kernels(index_add=atomic)).outcome == "failed"
    dropping = kernels(index_add=lambda x, index, src: atomic(x, index[1:], src[1:]))
    assert run_one(text.replace("OPTIONS", ""), dropping).outcome == "failed"


def test_an_index_out_of_range_is_no_pass():
    assert run_one(f"{INPUTS}compute: take(x, i + 2)").outcome == "inconclusive"


def test_a_mean_loss_may_not_overflow_on_the_way():
    text = """
        inputs:
          x: {dtype: float16, shape: [8192, 1], fill: -8}
          target: {dtype: int64, shape: [8192], fill: 0}
        compute: nll_loss(x, target)"""
    assert run_one(text).outcome == "passed"
    assert run_one(text, kernels(nll_loss=lambda x, target: np.float16(np.inf))).outcome == "failed"


@pytest.mark.parametrize(
    ("compute", "cause"),
    [
        ("take(x, x)", "an index is an integer"),
        ("gather(x, i[0])", "rank of x"),
        ("scatter(x, i, x[:, :2])", "does not fit"),
        ("x[i, 0]", "only among slices"),
        ("reshape(x, y.shape)", "'y'"),
        ("topk(x, 4)", "length of the axis"),
        ("x & 1", "not float32"),
        ("x + (2 ^ 3)", "which is the power"),
        ("arange(300, dtype=uint8) + n", "do not fit uint8"),
        ("max_pool1d(x, 2, padding=2)", "half of the kernel"),
        ("interpolate(x[none], size=2, mode=bilinear)", "takes 2 axes"),
        ("einsum('ij,jk', x, x)", "the sizes 3 and 2"),
        ("reflection_pad(x, 2)", "cannot be padded"),
        ("pack(x, int4)", "does not fill"),
        ("attention(x, x, x, window=3)", "see also flash_attention"),
        ("pad(x, 1, mode=reflect)", "see also reflection_pad"),
        ("amax(x)", "did you mean 'max'"),
        ("argsrot(x)", "did you mean 'argsort'"),
        ("max_pool(x)", "did you mean 'max_pool1d' or 'max_pool2d'"),
        ("searchsorted(x)", "lists the ops"),
    ],
)
def test_bad_calls_are_explained(compute, cause):
    with pytest.raises(SpecError, match=cause):
        load(f"{INPUTS}compute: |\n  {compute}")


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_definition_hides_an_op_of_its_name(backend):
    text = f"{INPUTS}compute: gather(x)\nexpect: [{{equal: {{to: {{values: [2, -4, 6, 8, 10, -12]}}}}}}]"
    assert run_one(text, backend, top="define: {gather(x): x * 2}").outcome == "passed"


@pytest.mark.parametrize(("quotient", "outcome"), [(43, "passed"), (40, "failed")])
def test_float8_is_not_divided_in_float8(quotient, outcome):
    backend = kernels(quantize=lambda x, scale, zero_point, dtype: np.array([quotient], np.int8))
    text = """
        inputs:
          x: {dtype: float8_e4m3fn, values: [128]}
          scale: {dtype: float32, values: 3}
        compute: quantize(x, scale, 0, int8)"""
    assert run_one(text, backend).outcome == outcome


def test_the_zero_point_is_added_after_rounding():
    result = run_one(f"{INPUTS}compute: quantize(x[0], 2, 1, int8)\nexpect: [{{equal: {{to: {{values: [1, 0, 3]}}}}}}]")
    assert result.outcome == "passed", result.message


@pytest.mark.parametrize(("factor", "outcome"), [(1, "passed"), (0.97, "failed")])
def test_the_gradient_of_flash_attention_may_use_the_rounded_result(factor, outcome):
    class FlashBackward(NumpyBackend):
        def run(self, call):
            q, k, v, dy = (x.values.astype(np.float64) for x in call.inputs)
            weights = np.tril(np.exp(q @ k.mT / 4))
            weights /= weights.sum(-1, keepdims=True)
            row_term = (dy * (weights @ v).astype(np.float16)).sum(-1, keepdims=True)
            return [(weights * (dy @ v.mT - factor * row_term) @ k / 4).astype(np.float16)]

    text = """
        inputs:
          q: &rows {dtype: float16, shape: [16, 8, 4, 16], random: {normal: [0, 1]}}
          k: *rows
          v: *rows
          dy: *rows
        compute: vjp(flash_attention(q, k, v, causal=true), [q], dy)"""
    assert run_one(text, FlashBackward()).outcome == outcome


@pytest.mark.parametrize(
    ("dtype", "compute"),
    [
        ("bfloat16", "vjp(rsqrt(x), [x], dy)"),
        ("float32", "vjp(lerp(x, y, 0.07272552), [x], dy)"),
        ("bfloat16", "vjp(lerp(x, y, 0.96875), [x], dy)"),
        ("float16", "vjp(binary_cross_entropy_with_logits(x / 64, y, reduction=none, pos_weight=1.03125), [y], dy)"),
        ("bfloat16", "vjp(cumprod(x), [x], dy)"),
    ],
)
def test_the_gradients_of_torch_pass_where_they_are_spelled_otherwise(dtype, compute):
    text = f"""
        inputs:
          x: &data {{dtype: {dtype}, shape: [4096, 3], random: {{uniform: [0.05, 1]}}}}
          y: *data
          dy: *data
        compute: {compute}"""
    result = run_one(text, "torch")
    assert result.outcome == "passed", result.message


@pytest.mark.parametrize(
    ("gradient", "outcome"),
    [([3, 3, 5], "passed"), ([0, 3, 5], "passed"), ([3, 3, 0], "failed"), ([6, 0, 5], "failed")],
)
def test_an_overwritten_value_may_get_no_gradient(gradient, outcome):
    class Given(NumpyBackend):
        def run(self, call):
            return [np.array([*gradient, 7, 9, 11, 13, 15], np.float32)]

    text = """
        inputs:
          x: {dtype: float32, arange: [3, 17, 2]}
          index: {dtype: int64, values: [0, 0, 1, 2, 3, 4, 5, 6]}
          src: {dtype: float32, arange: [0, 8]}
        compute: vjp(scatter(x * 2, index, src), [src], x)"""
    assert run_one(text, Given()).outcome == outcome
