from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import run_all, run_one, write_spec

import specrun
from specrun.backends.descriptors import BUILTINS
from specrun.backends.jax.traits import traits_on
from specrun.backends.registry import load_backend
from specrun.errors import BackendUnavailableError


@contextmanager
def compilations():
    events = []

    def listen(event, duration_secs, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(("constant", "compiles"), [("false", 1), ("true", 3)])
def test_a_program_is_compiled_again_only_for_other_constants(constant, compiles):
    tests = f"""
    matrix:
      value: [1, 2, 3]
      spelling: [operator, function]
    inputs:
      a: {{dtype: float32, shape: [2, 2], fill: $value, constant: {constant}}}
    compute: a @ a if $spelling == operator else matmul(a, a)
    """
    with compilations() as events:
        assert {result.outcome for result in run_all(tests, load_backend("jax"))} == {"passed"}
    assert len(events) == compiles


def test_tests_that_share_programs_compile_each_once_however_few_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("specrun.backends.jax.backend._KEPT_PROGRAMS", 1)
    tests = """
    - {name: ones, inputs: {x: {dtype: float32, shape: [$n], fill: 1}}}
    - {name: twos, inputs: {x: {dtype: float32, shape: [$n], fill: 2}}}
    """
    spec = write_spec(tmp_path, tests, "defaults: {matrix: {n: [2, 3, 4]}, compute: exp(x)}")
    with compilations() as events:
        assert [result.outcome for result in specrun.run(spec, backend="jax", in_process=True)] == ["passed"] * 6
    assert len(events) == 3


def test_one_polymorphic_program_serves_each_size():
    tests = """
    matrix: {n: [0, 1, 2, 3, 5]}
    inputs:
      x: {dtype: float32, shape: [$n, 3], random: {normal: [0, 1]}, dynamic: true}
      row: {dtype: float32, shape: [1, 3], random: {normal: [0, 1]}, dynamic: true}
    compute: sum(x + row, axis=0)
    """
    assert {result.outcome for result in run_all(tests, "jax")} == {"passed"}


@pytest.mark.parametrize(("precision", "claim"), [("ieee", "contains"), ("tf32", "lacks"), ("default", "lacks")])
def test_precision_reaches_xla_and_is_restored(precision, claim):
    test = f"""
    inputs: {{a: {{dtype: float32, shape: [2, 2], fill: 1}}}}
    compute: a @ a
    mode: {{precision: {precision}}}
    expect: [{{ir: {{{claim}: "operand_precision={{highest,highest}}"}}}}]
    """
    assert run_one(test, "jax").outcome == "passed"
    assert jax.config.jax_default_matmul_precision is None and not jax.config.jax_enable_x64


def test_the_compiled_text_holds_nothing_of_specrun():
    test = """
    inputs: {x: {dtype: float32, values: [1, 2]}}
    compute: exp(x)
    expect: [{ir: {contains: exponential, lacks: .py, dialect: optimized}}]
    """
    assert run_one(test, "jax").outcome == "passed"


def test_an_option_reaches_xla(monkeypatch):
    given, compile_ = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda self, options: given.append(options) or compile_(self, options)
    )
    test = """
    inputs: {x: {dtype: bfloat16, values: [1 + 2**-7]}}
    compute: cast(x * x, float32)
    mode: {options: {jax: {xla_allow_excess_precision: false}}}
    expect: [{equal: {to: {fill: 1 + 2**-6}}}]
    """
    assert run_one(test, load_backend("jax")).outcome == "passed"
    assert given == [{"xla_allow_excess_precision": False}]


def test_xla_knows_each_option_that_it_may_be_given():
    options = {name: kind(0) for name, kind in BUILTINS["jax"].options.items()} | {"xla_gpu_deterministic_ops": True}
    assert jax.jit(lambda: 1).lower().compile(options)() == 1


def test_the_declared_flushing_is_the_measured_one():
    tests = """
    matrix: {dtype: [float16, bfloat16, float32, float64]}
    inputs: {x: {dtype: $dtype, values: [smallest($dtype)]}}
    compute: x + x
    expect: [{accurate: {subnormals: keep}}]
    """
    dtypes = ("float16", "bfloat16", "float32", "float64")
    flushed = {dtype for dtype, result in zip(dtypes, run_all(tests, "jax")) if result.failed}
    assert flushed == traits_on(jax.devices("cpu")[0]).flushes


def test_assert_accurate_knows_that_xla_flushes():
    x = jnp.asarray(np.float32([1e-40]))
    specrun.assert_accurate(x + x, "x + x", x=x)
    with pytest.raises(AssertionError):
        specrun.assert_accurate(np.asarray(x + x), "x + x", x=x)


@pytest.mark.parametrize(("precision", "algorithm"), [("bf16", "bf16_bf16_f32"), ("fp16", "f16_f16_f32")])
def test_each_narrow_precision_is_its_own_algorithm_for_float32_alone(precision, algorithm):
    tests = f"""
    matrix: {{dtype: [float32, float64]}}
    inputs: {{a: {{dtype: $dtype, shape: [4, 4], random: {{normal: [0, 1]}}}}}}
    compute: a @ a
    mode: {{precision: {precision}}}
    expect:
      - accurate
      - {{ir: {{contains: {algorithm}}}, when: {{if: $dtype == float32}}}}
    """
    assert [result.outcome for result in run_all(tests, "jax")] == ["passed", "passed"]


def test_a_worker_on_the_cpu_starts_no_other_platform(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    (tmp_path / "k.py").write_text("""
import jax, specrun
backend = specrun.Kernels("jax")
backend.op("negative")(lambda x: -x if jax.config.jax_platforms == "cpu" else x)
""")
    spec = write_spec(tmp_path, "inputs: {x: {dtype: float32, values: [1]}}\ncompute: -x")
    assert [result.outcome for result in specrun.run(spec, backend=tmp_path / "k.py", jobs=1)] == ["passed"]


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
def test_without_a_gpu_nothing_falls_back():
    with pytest.raises(BackendUnavailableError, match="no cuda device"):
        load_backend("jax:cuda")
