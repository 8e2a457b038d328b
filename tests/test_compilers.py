"""What `jax`, `inductor` and `onnxruntime` must all do."""

import pytest
from support import (
    backend_named,
    cli,
    kernels,
    load,
    needs_onnxruntime,
    run_all,
    run_one,
    write_spec,
)

import specrun
from specrun.backends.base import Call
from specrun.backends.compiled import Recent, signature
from specrun.tensors.tensor import build

COMPILERS = ["jax", "inductor", "onnxruntime"]
PRODUCT = """
inputs:
  a: {dtype: float32, shape: [25, 16], random: {normal: [0, 1]}%s}
  b: {dtype: float32, shape: [16, 9], random: {normal: [0, 1]}%s}
compute: a @ b
expect: [%s]
"""
SPELLING = {"jax": "dot(", "inductor": "extern_kernels.mm", "onnxruntime": "MatMul"}


def product(expect, a="", b=""):
    return PRODUCT % (a and f", {a}", b and f", {b}", expect)


def call_of(test, seed=0):
    (case,) = load(test)
    return Call(case.program, tuple(build(x, seed) for x in case.inputs), case.mode)


@pytest.mark.parametrize("backend", COMPILERS)
def test_a_true_ir_claim_passes_and_a_false_one_fails(backend):
    held = SPELLING[backend]
    assert run_one(product(f'{{ir: {{contains: "{held}", lacks: cholesky}}}}'), backend).outcome == "passed"
    result = run_one(product(f'{{ir: {{contains: cholesky, lacks: "{held}"}}}}'), backend)
    assert result.outcome == "failed"
    assert f"lacks 'cholesky' and holds '{held}'" in result.message


@pytest.mark.parametrize(
    ("backend", "dialect", "text"),
    [
        ("jax", "stablehlo", "stablehlo.dot_general"),
        ("jax", "optimized", "is_scheduled=true"),
        ("jax", "jaxpr", "dot_general["),
        ("inductor", "aten", "aten.mm"),
        ("onnxruntime", "optimized", "FusedMatMul"),
    ],
)
def test_dialects(backend, dialect, text):
    test = product(f'{{ir: {{contains: "{text}", dialect: {dialect}}}}}', a="layout: transposed")
    assert run_one(test, backend).outcome == "passed"


def test_a_foreign_dialect_is_not_applied_and_a_misspelt_one_fails():
    assert run_one(product("{ir: {lacks: x, dialect: aten}}"), "jax").outcome == "skipped"
    result = run_one(product("accurate, {ir: {lacks: x, dialect: stablehl}}"), "jax")
    assert result.outcome == "failed" and "did you mean 'stablehlo'" in result.message


@pytest.mark.parametrize(("backend", "count"), [("jax", 1), ("inductor", 1), ("onnxruntime", 0)])
def test_engines_are_counted_afresh_for_each_case(backend, count):
    claims = [(count, count), (count, count), (count + 1, count), (count, count + 1)]
    results = [run_one(product(f"{{engines: {{built: {built}, run: {run}}}}}"), backend) for built, run in claims]
    assert [result.outcome for result in results] == ["passed", "passed", "failed", "failed"]


@pytest.mark.parametrize("backend", ["jax", "inductor"])
def test_flops(backend):
    assert [run_one(product(f"{{flops: {n}}}"), backend).outcome for n in (7200, 7201)] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("backend", "dialect", "argument"),
    [("jax", "hlo", "f32[16,9]{1,0} parameter"), ("inductor", "code", "arg1_1"), ("onnxruntime", "onnx", "[16,9] b")],
)
def test_a_constant_is_no_argument(backend, dialect, argument):
    for constant, claim in (("false", "contains"), ("true", "lacks")):
        test = product(f'accurate, {{ir: {{{claim}: "{argument}", dialect: {dialect}}}}}', b=f"constant: {constant}")
        assert run_one(test, backend).outcome == "passed"


def test_jax_bakes_in_a_constant_of_more_than_a_kibibyte():
    test = product('accurate, {ir: {lacks: "f32[25,16]{1,0} parameter"}}', a="constant: true")
    assert run_one(test, "jax").outcome == "passed"


@pytest.mark.parametrize(
    ("backend", "dialect", "symbol"),
    [
        ("jax", "stablehlo", "tensor<?x16xf32>"),
        ("inductor", "code", "empty_strided_cpu((s"),
        ("onnxruntime", "onnx", "[n25,16]"),
    ],
)
def test_a_dynamic_axis_is_a_symbol(backend, dialect, symbol):
    for dynamic, claim in (("[0]", "contains"), ("false", "lacks")):
        test = product(f'accurate, {{ir: {{{claim}: "{symbol}", dialect: {dialect}}}}}', a=f"dynamic: {dynamic}")
        assert run_one(test, backend).outcome == "passed"


@pytest.mark.parametrize("backend", ["jax", "onnxruntime"])
def test_cases_that_differ_in_a_constant_or_a_number_share_nothing(backend):
    tests = """
    matrix:
      held: {one: 1, two: 2}
      number: {zero: 0, negative_zero: -0.0, three: 3}
    inputs:
      x: {dtype: float32, values: [1, -1]}
      c: {dtype: float32, values: [$held, $held], constant: true}
    compute: x * c * $number
    expect: [equal]
    """
    assert [result.outcome for result in run_all(tests, backend)] == ["passed"] * 6


def test_only_the_data_of_arguments_is_left_out_of_a_signature():
    plain, constant = product("accurate"), product("accurate", b="constant: true")
    assert signature(call_of(plain, 0)) == signature(call_of(plain, 1))
    others = [constant, product("accurate", a="dynamic: true"), product("accurate", a="layout: transposed")]
    calls = [*map(call_of, (plain, *others, plain + "mode: {precision: tf32}")), call_of(constant, 1)]
    assert len(set(map(signature, calls))) == len(calls)


def test_the_program_used_longest_ago_is_dropped():
    recent, built = Recent(2), []
    for key in "abacab":
        recent.get(key, lambda key=key: built.append(key))
    assert built == list("abcb")


@pytest.mark.parametrize("backend", COMPILERS)
@pytest.mark.parametrize(
    ("compute", "kind", "other"),
    [("a @ a", "shape", "value"), ("broadcast_to(a, [3, 3])", "shape", "dtype"), ("softmax(a, 3)", "value", "shape")],
)
def test_rejections_are_the_framework_s_own(backend, compute, kind, other):
    test = f"inputs: {{a: {{dtype: float32, shape: [2, 3], fill: 1}}}}\ncompute: {compute}\nexpect: [{{raises: %s}}]"
    assert run_one(test % f"{{kind: {kind}}}", backend).outcome == "passed"
    assert run_one(test % f"{{kind: {other}}}", backend).outcome == "failed"


@pytest.mark.parametrize("backend", ["jax", "onnxruntime"])
def test_a_composed_op_proves_no_rejection(backend):
    test = """
    inputs: {a: {dtype: float32, shape: [2, 3], fill: 1}}
    compute: scaled_matmul(a, a, 1, 1, out_dtype=float32)
    expect: [raises]
    """
    assert run_one(test, backend).outcome == "skipped"


@pytest.mark.parametrize("backend", ["jax", "onnxruntime"])
def test_axis_orders_run_and_gaps_are_skipped(backend):
    tests = """
    matrix: {layout: [transposed, [2, 0, 1], strided, offset]}
    inputs: {x: {dtype: float32, shape: [2, 3, 4], arange: [0, 24, 1], layout: $layout}}
    compute: sum(x, axis=1)
    """
    offset = "skipped" if backend == "jax" else "passed"
    assert [result.outcome for result in run_all(tests, backend)] == ["passed", "passed", "skipped", offset]


@pytest.mark.parametrize("backend", ["jax", "onnxruntime"])
@pytest.mark.parametrize("constant", ["false", "true"])
def test_data_crosses_as_bits(backend, constant):
    tests = f"""
    matrix: {{dtype: [float16, bfloat16, float8_e4m3fn, float8_e5m2, int8]}}
    inputs: {{x: {{dtype: $dtype, each: all, constant: {constant}}}}}
    compute: y = x
    expect: [{{equal: {{nan: exact, to: x}}}}]
    """
    assert {result.outcome for result in run_all(tests, backend)} == {"passed"}


@pytest.mark.parametrize("backend", ["jax", "onnxruntime"])
@pytest.mark.parametrize(
    "compute",
    [
        "conv2d(x, w, strides=[2, 1], padding=[[0, 1], [2, 0]], dilations=[1, 2], filter_format=WHIO)",
        "conv2d(x, w, strides=[1, 2], padding=SAME, data_format=NWHC)",
        "conv2d_backprop_input(w, x[:, :3, :3], [2, 7, 6, 3], strides=2)",
        "conv2d_backprop_filter(x, x[:, :3, :2], [2, 3, 3, 3], strides=2)",
        "conv1d(x[0], w[0], data_format=NLC, filter_format=LIO, padding=SAME)",
        "x[-1, ::-2, none, 5:1:-1]",
        "x[..., 1]",
        "concat([x[:, 9:], x], 1)",
        "pad(x[0, 0], [[1, 0], [0, 2]], 7)",
        "argmax(x, keepdims=true)",
        "sum(x, axis=[])",
        "transpose(x, [-1, 0, 2, 1])",
        "attention(x, x[:, :1, :4], x[:, 1:2, :4], causal=bottom_right)",
        "batch_norm_training(x, w[0, 0, 0], w[0, 0, 1], 1e-3, -1)",
    ],
)
def test_attributes_mean_what_the_oracle_says(backend, compute):
    test = f"""
    inputs:
      x: {{dtype: float32, shape: [2, 7, 6, 3], random: {{normal: [0, 1]}}}}
      w: {{dtype: float32, shape: [2, 2, 3, 3], random: {{normal: [0, 1]}}}}
    compute: "{"y, mean, var = " * compute.startswith("batch")}{compute}"
    expect: [{{close: {{rtol: 1e-4, atol: 1e-4}}}}]
    """
    result = run_one(test, backend)
    assert result.outcome == "passed", result.message


@pytest.mark.parametrize("backend", ["jax", "inductor"])
def test_kernels_stand_in_for_ops_and_are_differentiated(backend):
    test = """
    inputs:
      x: {dtype: float32, values: [1, 2, 3]}
    compute: square(x)
    expect: [accurate, gradient]
    """
    assert run_one(test, kernels(backend, square=lambda x: x * x)).outcome == "passed"
    result = run_one(test, kernels(backend, square=lambda x: x * x * x))
    assert [check["status"] for check in result.checks] == ["failed", "failed"]

    def refuse(x):
        raise specrun.Unsupported("not today")

    result = run_one(test, kernels(backend, square=refuse))
    assert (result.outcome, result.message) == ("skipped", "not today")


@pytest.mark.parametrize("backend", ["jax", "inductor"])
def test_vjp_is_in_the_convention_of_pytorch(backend):
    test = """
    inputs:
      x: {dtype: complex64, values: [1+2j, 3-1j]}
      w: {dtype: complex64, values: [2-1j, 1j]}
    compute: vjp(x * w, [x], w + x)
    """
    assert run_one(test, backend).outcome == "passed"


@pytest.mark.parametrize("backend", COMPILERS)
def test_a_compiler_declares_itself(backend):
    info = backend_named(backend).info
    assert "compiler" in info.features and info.traits.excess_precision and info.lacks


@needs_onnxruntime
def test_several_backends_give_one_table_of_a_repeatable_sample(tmp_path):
    tests = "matrix: {n: 'range(1, 9)'}\ninputs: {x: {dtype: float32, shape: [$n], fill: 2}}\ncompute: x + x"
    write_spec(tmp_path, tests)
    done = cli("t.yaml", "--sample", 3, "-j", 1, "--backend", "jax", "--backend", "onnxruntime", cwd=tmp_path)
    assert done.returncode == 0
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["file", "jax", "onnxruntime"] in rows and ["t.yaml", "3", "passed", "3", "passed"] in rows
