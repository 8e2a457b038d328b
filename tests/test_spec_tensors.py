"""Every way to write a tensor in a spec, with the values that it must give."""

import json
import math
import struct

import ml_dtypes
import numpy as np
import pytest
from support import kernels, load, run_one

from specrun.numerics.convert import bits_of
from specrun.numerics.formats import DTYPES
from specrun.tensors.tensor import build

NAN, INF = math.nan, math.inf


def tensor(text, more="", **keywords):
    (case,) = load(f"inputs:\n  x: {text}\ncompute: x\n{more}", **keywords)
    return build(case.inputs[0], case.seed)


def same(got, want):
    want = np.array(want, got.dtype)
    return got.shape == want.shape and got.tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("{dtype: float32, values: 2.1}", 2.1),
        ("{dtype: float32, values: [[1, 2], [3, nan]]}", [[1, 2], [3, NAN]]),
        ("{dtype: int8, values: [1, 2, 3, 4], shape: [2, 2]}", [[1, 2], [3, 4]]),
        ("{dtype: float32, values: 2.5, shape: [2]}", [2.5, 2.5]),
        ("{dtype: float32, values: []}", []),
        ("{dtype: float32, values: [-0, -0.0, '-0', 0, +0]}", [-0.0, -0.0, -0.0, 0, 0]),
        ("{dtype: float64, values: [1e-5, 1E-5, '1e-5', -.5, 5., 1_000, 010]}", [1e-5, 1e-5, 1e-5, -0.5, 5, 1000, 10]),
        ("{dtype: float64, values: [NaN, .nan, .NaN, .inf, -.inf, +.Inf, -inf]}", [NAN] * 3 + [INF, -INF, INF, -INF]),
        ("{dtype: float32, values: [0x1.8p-3, -0x1p-149, 0x10]}", [0.1875, -(2.0**-149), 16]),
        ("{dtype: complex64, values: [1+2j, -1.5j, 3, 1 - 2j]}", [1 + 2j, complex(0, -1.5), 3, 1 - 2j]),
        ("{dtype: complex64, values: (1 + 2j) ** 2 / 2}", -1.5 + 2j),
        ("{dtype: bool, values: [true, False, TRUE, 0]}", [True, False, True, False]),
        ("{dtype: uint64, values: [2**64 - 1]}", [2**64 - 1]),
        ("{dtype: int4, values: [-8, 7]}", [-8, 7]),
        ('{dtype: int32, values: "[1] * 2 + [3]"}', [1, 1, 3]),
        ('{dtype: int32, values: "range(1, 6, 2)"}', [1, 3, 5]),
        ("{dtype: float32, bits: 0x3f800000}", 1),
        ("{dtype: float32, bits: 0 01111111 0000000000 1000000000000}", 1 + 2**-11),
        ("{dtype: float16, bits: 0_01111_0000000000, shape: [2]}", [1, 1]),
        ("{dtype: uint8, bits: [00111100, 0x01, '00000010']}", [60, 1, 2]),
        ('{dtype: uint8, bits: "[00000010] * 2 + [0x03]"}', [2, 2, 3]),
        ("{dtype: bfloat16, bits: [[0x3f80], [0x4000]]}", [[1], [2]]),
        ("{dtype: float32, shape: [2, 1], fill: 1 + 2**-12}", [[1 + 2**-12]] * 2),
        ("{dtype: float32, shape: [0, 3], fill: 1}", np.empty((0, 3))),
        ("{dtype: float64, fill: 2 ** 0.5}", math.sqrt(2)),
        # Through float64 first, this would be a tie and round down to 1.
        ("{dtype: float32, fill: 1 + 2**-24 + 2**-80}", 1 + 2**-23),
        ("{dtype: float32, arange: [0, 2, 0.5]}", [0, 0.5, 1, 1.5]),
        ("{dtype: int32, arange: [6, 0, -1], shape: [2, 3]}", [[6, 5, 4], [3, 2, 1]]),
        ("{dtype: float32, linspace: [0, 1, 5]}", [0, 0.25, 0.5, 0.75, 1]),
        ("{dtype: int4, each: {from: -2, to: 1}}", [-2, -1, 0, 1]),
        ("{dtype: float8_e5m2, each: {from: 1, to: 2}}", [1, 1.25, 1.5, 1.75, 2]),
        ("{dtype: uint8, each: {step: 100}}", [0, 100, 200]),
        ("{dtype: uint4, each: all}", range(16)),
        ("{dtype: float32, shape: [3], fill: 1, put: {0: nan, -1: inf}}", [NAN, 1, INF]),
        ("{dtype: float32, values: [0, 2], both_signs: true}", [0, 2, -0.0, -2]),
    ],
)
def test_sources(text, want):
    assert same(tensor(text).values, want)


def test_special_values_and_midpoints():
    special = tensor("{dtype: float16, each: special}").values
    assert {0, 0x8000, 1, 0x0400, 0x7BFF, 0x7C00, 0xFC00, 0x7E00} <= set(bits_of(special).tolist())
    around_ties = set(bits_of(tensor("{dtype: float32, each: {midpoints: bfloat16}}").values).tolist())
    assert {0x3F807FFF, 0x3F808000, 0x3F808001, 0xBF808000} <= around_ties


def test_each_inputs_are_crossed():
    (case,) = load("inputs: {a: {dtype: int4, each: all}, b: {dtype: int4, each: all}}\ncompute: maximum(a, b)")
    a, b = (build(spec, 0).values.tolist() for spec in case.inputs)
    assert len(set(zip(a, b))) == len(a) == 256


@pytest.mark.parametrize(
    ("dtype", "random", "holds"),
    [
        ("float32", "{normal: [-5, 2]}", lambda x: abs(x.mean() + 5) < 0.2 and abs(x.std() - 2) < 0.2),
        ("float32", "{uniform: [1, 2]}", lambda x: 1 <= x.min() < 1.01 and 1.99 < x.max() <= 2),
        ("float32", "{log_uniform: [1e-10, 1e10]}", lambda x: 0.4 < (x < 1).mean() < 0.6 and x.min() > 0),
        ("int8", "{integers: [-2, 2]}", lambda x: set(x.tolist()) == {-2, -1, 0, 1, 2}),
        ("float16", "{normal: [0, 1e6]}", lambda x: x.max() == 65504),
        ("float16", "bits", lambda x: np.isnan(x).any()),
        ("complex64", "{normal: [0, 1]}", lambda x: (x.real != x.imag).all() and x.imag.std() > 0.9),
    ],
)
def test_random(dtype, random, holds):
    assert holds(tensor(f"{{dtype: {dtype}, shape: [2000], random: {random}}}").values)


def test_random_values_follow_the_seed_and_nothing_else_of_the_test():
    text = "{dtype: float32, shape: [4], random: {normal: [0, 1]}}"
    first = tensor(text).values
    assert same(tensor(text.replace("[0, 1]", "[0.0, 2/2]"), "seed: 0\ntags: [other]").values, first)
    assert not same(tensor(text, "seed: 1").values, first)


def test_table_rows_are_named_in_failures():
    test = """
    table:
      ties round down: {in: 0x3f801000, half: 0x3f800000}
      wrong on purpose: {in: 0x3f803000, half: 0x3f802000}
    inputs: {x: {dtype: float32, column: in}}
    compute: reduce_precision(x, 5, 10)
    expect: [{equal: {to: {column: half}}}]
    """
    result = run_one(test)
    assert result.outcome == "failed"
    assert "wrong on purpose" in result.message and "ties round down" not in result.message


def test_files(tmp_path):
    data = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(tmp_path / "données.npy", np.asfortranarray(data.astype(">f8")))
    np.savez_compressed(tmp_path / "d.npz", first=data, second=-data)
    np.save(tmp_path / "raw.npy", data.astype(ml_dtypes.bfloat16))
    header = json.dumps({"a.w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}).encode()
    payload = data.astype(ml_dtypes.bfloat16).tobytes()
    (tmp_path / "m.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + payload)
    for dtype, file, want in [
        ("float32", "données.npy", data),
        ("int8", "données.npy", data),
        ("float32", "d.npz:second", -data),
        ("bfloat16", "raw.npy", data),
        ("bfloat16", "m.safetensors:a.w", data),
        ("float32", "m.safetensors:a.w", data),
    ]:
        assert same(tensor(f"{{dtype: {dtype}, file: {file}}}", folder=tmp_path).values, want), file


@pytest.mark.parametrize(
    ("layout", "strides", "offset"),
    [
        ("contiguous", (12, 4, 1), 0),
        ("transposed", (12, 1, 3), 0),
        ("strided", (24, 8, 2), 0),
        ("offset", (12, 4, 1), 1),
        ("[2, 0, 1]", (3, 1, 6), 0),
        ('"[2, 0, 1] if true else strided"', (3, 1, 6), 0),
    ],
)
def test_layouts_reach_the_kernel(layout, strides, offset):
    seen = []
    backend = kernels(negative=lambda x: seen.append(x) or -x)
    source = f"{{dtype: float32, shape: [2, 3, 4], arange: [0, 24, 1], layout: {layout}}}"
    assert run_one(f"inputs: {{x: {source}}}\ncompute: -x", backend).outcome == "passed"
    assert seen[0].ravel().tolist() == list(range(24))
    assert (tuple(stride // 4 for stride in seen[0].strides), seen[0].ctypes.data % 64 // 4) == (strides, offset)


def test_constant_and_dynamic():
    assert tensor("{dtype: f32, values: [1], constant: True}").constant
    assert tensor("{dtype: f32, values: [[1]], dynamic: true}").dynamic == (0, 1)
    assert tensor("{dtype: f32, values: [[1]], dynamic: [0]}").dynamic == (0,)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *[(name, name) for name in DTYPES],
        *[("bf16", "bfloat16"), ("fp16", "float16"), ("f32", "float32"), ("half", "float16"), ("FP32", "float32")],
        *[("torch.float16", "float16"), ("np.int8", "int8"), ("float16 if 1 < 2 else bf16", "float16")],
    ],
)
def test_dtypes(spelling, name):
    assert tensor(f"{{dtype: {spelling}, values: [1]}}").type.dtype.name == name


def test_binary_digits_survive_an_expression():
    more = "matrix: {a: [00000010], b: [0000 0011]}"
    assert same(tensor('{dtype: uint8, bits: "[$a, $b] if $a > 0 else []"}', more).values, [2, 3])
