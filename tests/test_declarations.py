"""What users declare of their kernels: `Kernels(traits=...)`."""

import numpy as np
import pytest
import torch
from support import ROOT, run_all, run_one, write_spec

import specrun
from specrun import Traits
from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case
from specrun.spec.selection import Selection

TINY = np.finfo(np.float32).tiny


def declaring(traits, **functions):
    bound = specrun.Kernels(traits=traits)
    for op, function in functions.items():
        bound.op(op)(function)
    return bound.bound_to(load_backend("numpy"))


def spec(compute, dtype="float32", **inputs):
    listed = ", ".join(f"{name}: {{dtype: {dtype}, values: {values}}}" for name, values in inputs.items())
    return f"inputs: {{{listed}}}\ncompute: {compute}\n"


def flushed(x):
    return np.where(np.abs(x) < TINY, np.copysign(0, x), x).astype(x.dtype)


def saturated(function, dtype):
    def kernel(*operands):
        exact = function(*(x.astype(object) for x in operands))
        return np.asarray(np.clip(exact, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)

    return kernel


def steps_up(function, count):
    return lambda *operands: (function(*operands).view(np.int32) + count).view(np.float32)


BY_DESIGN = {
    "flushing": (spec("sqrt(x)", x="[2**-140, 4, 9]"), "sqrt", lambda x: np.sqrt(flushed(x)), "flushes=['float32']"),
    "budget": (spec("sqrt(x)", x="[2, 3, 5]"), "sqrt", steps_up(np.sqrt, 3), "ulps={'sqrt': 4}"),
    "budget within": (spec("exp(x) * x + 1", x="[2, 3, 5]"), "exp", steps_up(np.exp, 100), "ulps={'exp': 128}"),
    "maximum": (spec("maximum(x, y)", x="[nan, 1, nan]", y="[2, nan, nan]"), "maximum", np.fmax, "drops_nan=True"),
    "max": (spec("max(x)", x="[1, nan, 3]"), "max", lambda x: np.nanmax(x), "drops_nan=True"),
    "max from infinity": (
        spec("max(x, axis=1)", x="[[nan, nan], [nan, 3]]"),
        "max",
        lambda x, axis: np.fmax.reduce(x, axis, initial=-np.inf),
        "drops_nan=True",
    ),
    "within": (spec("relu(exp(x) - 2) * 3", x="[nan, 1, 2]"), "relu", lambda x: np.fmax(x, 0), "drops_nan=True"),
    "composite": (spec("relu6(x)", x="[nan, 7, 2]"), "relu6", lambda x: np.fmin(np.fmax(x, 0), 6), "drops_nan=True"),
    "int8": (
        spec("x + y", "int8", x="[100, -100, 3]", y="[100, -100, 4]"),
        "add",
        saturated(np.add, np.int8),
        "saturates_integers=True",
    ),
    "int64": (
        spec("x * y", "int64", x="[2**62, -2**62, 2**31 + 1]", y="[4, 3, 2**31 + 1]"),
        "multiply",
        saturated(np.multiply, np.int64),
        "saturates_integers=True",
    ),
    "uint64": (
        spec("x - y", "uint64", x="[2**64 - 1, 1]", y="[2, 2]"),
        "subtract",
        saturated(np.subtract, np.uint64),
        "saturates_integers=True",
    ),
    "sum": (spec("sum(x)", "int32", x="[2**31 - 1, 1]"), "sum", saturated(np.sum, np.int32), "saturates_integers=True"),
}


@pytest.mark.parametrize(("test", "op", "kernel", "declaration"), BY_DESIGN.values(), ids=BY_DESIGN)
def test_a_failure_shows_the_declaration_that_makes_it_pass(test, op, kernel, declaration):
    result = run_one(test, declaring(None, **{op: kernel}))
    assert result.outcome == "failed" and f"traits=specrun.Traits({declaration})" in result.message, result.message
    backend = declaring(eval(f"Traits({declaration})"), **{op: kernel})
    result = run_one(test, backend)
    assert result.outcome == "passed", result.message
    assert backend.info.declared == (declaration,)


EVERYTHING = Traits.triton() | Traits(saturates_integers=True)


@pytest.mark.parametrize(
    ("test", "op", "kernel"),
    [
        (spec("maximum(x, y)", x="[nan, 1]", y="[2, 5]"), "maximum", np.fmin),
        (spec("x + y", "int8", x="[100, 3]", y="[100, 4]"), "add", lambda x, y: np.int8([126, 7])),
        (spec("sqrt(x)", x="[2**-120, 4]"), "sqrt", lambda x: np.float32([0, 2])),
        (spec("exp(x)", x="[1, 2]"), "exp", steps_up(np.exp, 200)),
    ],
)
def test_a_declaration_excuses_nothing_else(test, op, kernel):
    for traits in (None, EVERYTHING):
        result = run_one(test, declaring(traits, **{op: kernel}))
        assert result.outcome == "failed" and "declare" not in result.message


def test_a_declaration_is_a_permission():
    assert run_one(BY_DESIGN["maximum"][0], declaring(EVERYTHING, maximum=np.maximum)).outcome == "passed"


def test_a_value_that_the_spec_states_holds_whatever_is_declared():
    test = BY_DESIGN["max"][0] + "expect: [equal: {to: {fill: nan}}]"
    assert run_one(test, declaring(EVERYTHING, max=lambda x: np.nanmax(x))).outcome == "failed"


def test_a_convention_holds_in_a_streamed_sweep():
    test = "inputs: {x: {dtype: float16, each: all}, y: {dtype: float16, each: {from: 1, to: 1.125}}}\n"
    test += "compute: maximum(x, y)"
    assert run_one(test, declaring(None, maximum=np.fmax)).outcome == "failed"
    assert run_one(test, declaring(Traits(drops_nan=True), maximum=np.fmax)).outcome == "passed"
    assert run_one(test, declaring(Traits(drops_nan=True), maximum=np.fmin)).outcome == "failed"


def test_assert_accurate_takes_traits():
    x, y = torch.tensor([torch.nan, 1]), torch.tensor([2.0, 3])
    with pytest.raises(AssertionError, match=r"traits=specrun.Traits\(drops_nan=True\)"):
        specrun.assert_accurate(torch.fmax(x, y), "maximum(x, y)", x=x, y=y)
    specrun.assert_accurate(torch.fmax(x, y), "maximum(x, y)", x=x, y=y, traits=Traits(drops_nan=True))


def test_declarations_add_up():
    mine = Traits(flushes="fp16", ulps={"exp": {torch.float16: 3}, "sqrt": 1})
    both = Traits.triton() | mine
    assert both.flushes == {"float16", "bfloat16", "float32"} and both.drops_nan
    assert (both.ulps["exp"], both.ulps["sqrt"]) == ({"float32": 106, "float16": 3}, {"float32": 1})
    assert eval(f"Traits({', '.join(both.as_keywords())})") == both


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("flushes=['flaot32']", "did you mean 'float32'"),
        ("flushes=['int8']", "not a float"),
        ("ulps={'exp': -1}", "number of ULPs"),
        ("ulps={'expp': 2}", "did you mean 'exp'"),
        ("ulps={'softmax': 2}", "not an elementwise function"),
        ("default_matmul_precision='tf23'", "did you mean 'tf32'"),
    ],
)
def test_a_bad_declaration_is_refused(tmp_path, declaration, cause):
    source = f"import specrun\nbackend = specrun.Kernels(traits=specrun.Traits({declaration}))\nbackend.op('abs')(abs)"
    (tmp_path / "k.py").write_text(source)
    with pytest.raises(specrun.UsageError, match=cause):
        specrun.run(write_spec(tmp_path, spec("abs(x)", x="[1]")), backend=tmp_path / "k.py", in_process=True)


def test_a_budget_holds_in_a_sweep_and_gives_way_to_a_stated_one():
    test = "inputs: {x: {dtype: float32, each: {from: 1, to: 1.5}}}\ncompute: sqrt(x)\n"
    backend = declaring(Traits(ulps={"sqrt": 3}), sqrt=steps_up(np.sqrt, 2))
    assert run_one(test, backend).outcome == "passed"
    assert run_one(test + "expect: [accurate: {ulp: 1}]", backend).outcome == "failed"
    assert run_one(test, declaring(Traits(ulps={"sqrt": 3}), sqrt=steps_up(np.sqrt, 5))).outcome == "failed"


def test_a_budget_in_float32_does_not_loosen_a_narrower_result():
    def exp(x):
        return (np.exp(x.astype(np.float32)) * 1.005).astype(x.dtype)

    test = spec("exp(x)", "float16", x="[0.1, 0.2, 0.3]")
    assert run_one(test, declaring(Traits.triton(), exp=exp)).outcome == "failed"
    assert run_one(test, declaring(Traits(ulps={"exp": {"float16": 8}}), exp=exp)).outcome == "passed"


def test_flushing_in_products_is_admitted_there_alone():
    def zeros(x, _):
        return np.zeros_like(x)

    backend = declaring(Traits(flushes_in_products=["float16"]), matmul=zeros, multiply=zeros)
    operands = {"x": "[[2**-20]]", "y": "[[1024]]"}
    assert not run_one(spec("x @ y", "float16", **operands), backend).is_wrong
    assert run_one(spec("x * y", "float16", **operands), backend).outcome == "failed"
    assert run_one(spec("x @ y", "float16", **operands), declaring(None, matmul=zeros)).outcome == "failed"


def split_k(parts, gain=1.0):
    """As cuBLAS may multiply by default: each part is rounded to the result's dtype, and added up in it."""

    def matmul(a, b):
        total = np.zeros((len(a), b.shape[1]), a.dtype)
        for left, right in zip(np.array_split(a, parts, 1), np.array_split(b, parts, 0)):
            total += (gain * left.astype(np.float32) @ right.astype(np.float32)).astype(a.dtype)
        return total

    return matmul


SPLIT_PRODUCTS = """
matrix:
  dtype: [float16, bfloat16]
  data: {normal: {normal: [0, 1]}, positive: {uniform: [0, 1]}, flat: {uniform: [0.7, 0.71]}}
inputs:
  a: {dtype: $dtype, shape: [32, 2048], random: $data}
  b: {dtype: $dtype, shape: [2048, 32], random: $data}
compute: a @ b
mode: {precision: %s}
"""


@pytest.mark.parametrize(
    ("parts", "gain", "precision", "outcome"),
    [
        (4, 1, "default", "passed"),
        (32, 1, "default", "passed"),
        (32, 1, "ieee", "failed"),
        (4, 1.08, "default", "failed"),
    ],
)
def test_partial_sums_in_16_bits_are_admitted_under_the_default_precision_alone(parts, gain, precision, outcome):
    backend = declaring(Traits(default_rounds_partial_sums=True), matmul=split_k(parts, gain))
    assert [result.outcome for result in run_all(SPLIT_PRODUCTS % precision, backend)] == [outcome] * 6


def triton_functions():
    """The PTX that Triton emits, in NumPy. Each approximate instruction is up to a ULP from the rounded result."""

    def approximately(y):
        bits = np.ascontiguousarray(y, np.float32).view(np.int32).reshape(y.shape)
        is_inexact = np.isfinite(y) & (np.abs(y) > TINY) & (np.abs(y) < 1e38) & (bits & 0x7FFFFF != 0)
        return np.where(is_inexact, (bits + bits % 3 - 1).view(np.float32), y)

    def exp(x):
        return approximately(np.exp2((x * np.float32(np.log2(np.e))).astype(np.float64)).astype(np.float32))

    def softmax(x, axis):
        terms = exp(x - np.fmax.reduce(x, axis, keepdims=True, initial=-np.inf))
        return approximately(terms / terms.sum(axis, keepdims=True))

    return {
        "exp": exp,
        "sqrt": lambda x: approximately(np.sqrt(flushed(x))),
        "floor": lambda x: np.floor(flushed(x)),
        "reciprocal": lambda x: approximately(1 / x),
        "sigmoid": lambda x: approximately(1 / (1 + exp(-x))),
        "relu": lambda x: np.fmax(x, 0),
        "maximum": np.fmax,
        "softmax": softmax,
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("traits", "failing"), [(Traits.triton(), set()), (None, {"exp", "sqrt", "floor", "relu"})])
def test_the_preset_admits_an_emulation_of_tritons_instructions(traits, failing):
    bound = specrun.Kernels(traits=traits)
    for op, function in triton_functions().items():
        bound.op(op, dtypes=["float32"])(function)
    backend = bound.bound_to(load_backend("numpy"))
    tests = ["elementwise/unary.yaml::range", "elementwise/unary.yaml::special", "softmax/softmax.yaml::length"]
    cases = [
        x for x in Selection([f"{ROOT}/specs/{test}" for test in tests]).cases() if backend.info.selects(x.program)
    ]
    failed = {case.labels[0]: result.message for case in cases if (result := run_case(case, backend)).failed}
    assert failed.keys() - ({"reciprocal"} if failing else set()) == failing, failed
