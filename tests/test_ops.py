"""The definitions of the ops, against values worked out by hand, and their gradient rules against differences."""

import pytest
from support import load, run_all, run_one

from specrun.errors import SpecError
from specrun.ops import PUBLIC_OPS

X = "{dtype: float32, values: [[1, -2, 3], [4, 5, -6]]}"


@pytest.mark.parametrize(
    ("compute", "values"),
    [
        ("sum(x, axis=0)", [5, 3, -3]),
        ("mean(x, axis=1, keepdims=true)", ["2 / 3", 1]),
        ("prod(x)", 720),
        ("var(x, axis=0, keepdims=false, correction=1)", [4.5, 24.5, 40.5]),
        ("argmin(x, axis=1)", [1, 2]),
        ("cumsum(x)", [1, -1, 2, 4, 9, 3]),
        ("remainder(x, 4)", [1, 2, 3, 0, 1, 2]),
        ("fmod(x, 4)", [1, -2, 3, 0, 1, -2]),
        ("round(x / 2)", [0, -1, 2, 2, 2, -3]),
        ("clip(x, -1, 3)", [1, -1, 3, 3, 3, -1]),
        ("where(x > 2, x, 0)", [0, 0, 3, 4, 5, 0]),
        ("nextafter(x[0, :2], 9)", ["1 + 2**-23", "-2 + 2**-23"]),
        ("matmul(x, x, transpose_b=true, initial=1)", [15, -23, -23, 78]),
        ("pad(x[0], [[1, 2]], value=7)", [7, 1, -2, 3, 7, 7]),
        ("x[::-1, 1::2]", [5, -2]),
        ("cast(x * 0.7, int8)", [0, -1, 2, 2, 3, -4]),
        ("cast(x * 100, float8_e4m3fn, overflow=saturate)", [96, -192, 288, 384, 448, -448]),
        ("cast(cast(x * 100, int32), int8)", [100, 56, 44, -112, -12, -88]),
        ("bitcast(x[0, 0], int32)", 0x3F800000),
        ("quantize(x, 2, 1, int4)", [1, 0, 3, 3, 3, -2]),
        ("dequantize(cast(x, int8), 0.5, 1)", [0, -1.5, 1, 1.5, 2, -3.5]),
        ("scaled_matmul(x, transpose(x), x[:, :2], 2, block=2, out_dtype=float32)", [-26, 60, -228, 688]),
        ("conv1d(reshape(x, [1, 6, 1]), reshape(x[0, :2], [2, 1, 1]), strides=2, padding=SAME)", [5, -5, 17]),
        ("reduce_precision(x, 8, 0)", [1, -2, 2, 4, 4, -8]),
    ],
)
def test_values(compute, values):
    expected = str(values).replace("'", "")
    result = run_one(
        f"inputs: {{x: {X}}}\ncompute: |\n  {compute}\nexpect: [{{equal: {{to: {{values: {expected}}}}}}}]"
    )
    assert result.outcome == "passed", result.message


def test_a_sum_is_exact_before_it_is_rounded():
    result = run_one("""
        inputs: {x: {dtype: float32, values: [2**100, 1, 2**-24, 2**-80, -2**100]}}
        compute: sum(x)
        expect: [{equal: {to: {values: 1 + 2**-23}}}]""")
    assert result.outcome == "passed", result.message


def test_float64_functions_are_correctly_rounded():
    # The digits are those of e and of erf(1).
    results = run_all("""
        matrix: {f: {exp: {op: exp, y: 2.718281828459045235360287}, erf: {op: erf, y: 0.842700792949714869341221}}}
        inputs: {x: {dtype: float64, values: 1}}
        compute: $f.op(x)
        expect: [{equal: {to: {values: $f.y}}}]""")
    assert [result.outcome for result in results] == ["passed", "passed"]


def test_attention_masks():
    results = run_all("""
        matrix:
          form:
            top_left: {causal: true, y: [1, 2]}
            bottom_right: {causal: bottom_right, y: [2, 3]}
        inputs:
          q: {dtype: float32, shape: [1, 1, 2, 1], fill: 0}
          v: {dtype: float32, shape: [1, 1, 3, 1], values: [1, 3, 5]}
        compute: attention(q, v, v, causal=$form.causal)
        expect: [{equal: {to: {values: $form.y}}}]""")
    assert [result.outcome for result in results] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("compute", "cause"),
    [
        ("x + cast(x, float16)", "no promotion"),
        ("x @ x", "inner dimensions"),
        ("sum(x, axis=2)", "out of range"),
        ("max(x[:0])", "empty axis"),
        ("reshape(x, [4])", "cannot become"),
        ("where(x, x, x)", "must be bool"),
        ("exp(cast(x, int32))", "not int32"),
        ("bitcast(x, float16)", "width"),
        ("layer_norm(x, x)", "should be"),
        ("conv1d(reshape(x, [1, 2, 3]), reshape(x, [3, 2, 1]))", "channels"),
        ("vjp(exp(x), [x], x[0])", "cotangent"),
    ],
)
def test_shape_rules_refuse(compute, cause):
    with pytest.raises(SpecError, match=cause):
        load(f"inputs: {{x: {X}}}\ncompute: |\n  {compute}")


UNARY = [
    name
    for name, op in PUBLIC_OPS.items()
    if op.family in ("unary", "activation") and name not in ("imag", "acosh", "prelu")
]
BINARY = "add subtract multiply divide pow maximum minimum atan2 hypot copysign fmod remainder logaddexp".split()  # noqa: SIM905
ROW, IMAGE = "reshape(x, [1, 2, 3, 2])", "reshape(y, [1, 3, 2, 2])"
PROGRAMS = [
    *(f"{op}(x)" for op in UNARY),
    *(f"{op}(x, y[0])" for op in BINARY),
    *(f"{op}(x, axis=0)" for op in "sum mean prod max min logsumexp var cumsum softmax log_softmax".split()),  # noqa: SIM905
    "acosh(x + 1)",
    "gelu(x, approximate=true)",
    "where(x > y, x, y)",
    "clip(x, y - 0.2, y + 0.2)",
    "fma(x, y, x)",
    "cast(cast(x, float32), float64)",
    "matmul(x, y, transpose_a=true, initial=y[0])",
    "matmul(x[0], y, transpose_b=true) + (x @ y[0])",
    "layer_norm(x, y[0], y[1])",
    "rms_norm(x, y, axis=0)",
    "batch_norm_inference(x, y[0], y[1], y[2], y[0], 0.1, 1)",
    "batch_norm_training(x, y[0], y[1], 0.1, 1)",
    f"attention({ROW}, {IMAGE}[:, :1], {IMAGE}[:, 1:2], causal=true)",
    f"conv2d({ROW}, reshape(y, [1, 3, 1, 4]), padding=SAME, groups=2)",
    f"conv2d_backprop_input(reshape(y, [1, 3, 2, 2]), {ROW}, [1, 2, 5, 2])",
    f"conv2d_backprop_filter({ROW}, reshape(y, [1, 2, 2, 3]), [1, 2, 2, 3])",
    "concat([x, y[1:]]) * 2",
    "pad(x, 1, value=y[0, 0])",
    "transpose(broadcast_to(x, [2, 3, 4]), [2, 0, 1])",
    "vjp(tanh(x) * y, [x], y)",
]


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_agree_with_differences_and_with_each_other(program, backend):
    """On NumPy the rule is held against differences; on torch, its gradient against both."""
    if backend == "torch" and program.startswith("hardsigmoid"):
        pytest.skip("torch has held the slope 1/6 in float32, which the catalogue's known failures follow")
    first = "z, _, _" if program.startswith("batch_norm_training") else "z"
    result = run_one(
        f"""
        inputs:
          x: &operand {{dtype: float64, shape: [3, 4], random: {{uniform: [0.2, 0.9]}}}}
          y: *operand
        compute: |
          {first} = {program}
          dx = vjp(z, [x], cos(z))
        expect: [{{gradient: {{}}, output: z}}, {{accurate: {{}}, output: [z, dx]}}]""",
        backend,
    )
    lacking = backend == "torch" and program.startswith(("cbrt", "fma"))
    assert result.outcome == ("skipped" if lacking else "passed"), result.message


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_complex_gradients_follow_torchs_convention(backend):
    results = run_all(
        """
        matrix:
          op: [abs, sign, square, reciprocal, sqrt, exp, log, sin, cos, tan, tanh, asin, acosh, conj, real, imag, prod]
        inputs: {x: {dtype: complex128, shape: [3], random: {normal: [0, 1]}}}
        compute: $op(x)
        expect: [gradient]""",
        backend,
    )
    assert {result.message for result in results if result.outcome != "passed"} == set()
