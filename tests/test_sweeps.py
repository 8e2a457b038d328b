"""Streamed sweeps: that they judge every element, and come to the verdict of a case judged at once."""

import json
import tracemalloc

import numpy as np
import pytest
from support import backend_named, cli, kernels, load, run_one

from specrun.checks.error_statistics import ErrorStatistics
from specrun.checks.mismatches import MAP_CELLS
from specrun.cli import main
from specrun.engine.judge import run_case
from specrun.numerics.convert import bits_of, from_bits, narrow, widen
from specrun.numerics.formats import FLOAT32, dtype_of
from specrun.ops import OPS
from specrun.program import oracle
from specrun.sweep import curves, plan
from specrun.sweep.curves import ROW

UNARY = [
    *(
        f"{op.name}(x)"
        for op in OPS.values()
        if op.family in ("unary", "activation") and "float" in getattr(op, "kinds", ())
    ),
    *("gelu(x, approximate=true)", "cast(x, bfloat16)", "cast(x, float16)", "reduce_precision(x, 5, 10)", "x * 3"),
]
ONE_TO_TWO = "{dtype: float32, each: {from: 1, to: 1.0625}}"
COUNT = 2**19 + 1


def sweep_of(result):
    return result.checks[0]["sweep"]


def spec(compute, x=ONE_TO_TWO, expect="accurate", more=""):
    return f"inputs: {{x: {x}{more}}}\ncompute: '{compute}'\nexpect: [{expect}]"


def wrong_at(function, *patterns, by=0.5):
    def kernel(x):
        y = narrow(function(widen(x)), dtype_of(x))
        y[np.isin(bits_of(x), patterns)] += by
        return y

    return kernel


def disturbed_backend(monkeypatch, one_in):
    """The reference, with some results moved by a few steps or replaced. Which ones depends on the inputs alone."""
    backend = backend_named("numpy")
    run = backend.run

    def disturbed(call):
        (y,) = run(call)
        mixed = sum(bits_of(x.values).astype(np.uint64) * np.uint64(3 + i) for i, x in enumerate(call.inputs))
        mixed = mixed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(30)
        at = np.flatnonzero(mixed % np.uint64(one_in) == 0)
        choice, y = (mixed[at] // np.uint64(one_in) % np.uint64(48)).astype(int), y.copy()
        bits_of(y)[at] += np.where(choice < 40, choice - 20, choice**3).astype(bits_of(y).dtype)
        y[at[choice == 45]], y[at[choice == 46]], y[at[choice == 47]] = np.nan, np.inf, 0
        return [y]

    monkeypatch.setattr(backend, "run", disturbed)
    return backend


def assert_alike(fast, slow):
    assert fast.outcome == slow.outcome
    a, b = sweep_of(fast), sweep_of(slow)
    for key in ("inputs", "wrong", "correctly_rounded", "flushed"):
        assert a[key] == b[key], key
    assert fast.checks[0]["undecided"] == pytest.approx(slow.checks[0]["undecided"], abs=1e-5)
    assert fast.checks[0].get("mismatches") == slow.checks[0].get("mismatches")
    assert [{**x, "max_ulp": pytest.approx(x["max_ulp"], rel=1e-9, abs=1e-4)} for x in b["binades"]] == a["binades"]


class RowsFromEverywhere(plan.Each):
    """Rows of neighbouring float32 values from all over the range, and across the places where ops change course."""

    def stretch(self, dtype, start, stop):
        places = np.arange(start, stop)
        return from_bits(STARTS[places // ROW] + places % ROW * self.step, dtype)


_EDGES = np.array([0, 2**-126, 1e-19, 2**-12, 0.5, 0.6931472, 1, 1.5707964, 3.1415927, 4, 9.01, 17.3, 65520, 2**23])
_EDGES = np.append(_EDGES, [13.2, 87.33655, 88.72284, 89.41599, 103.97, 128, 1.8446744e19, np.inf])
_SOME = np.append(np.random.default_rng(0).integers(2**31 - 2**17, size=24), np.arange(112, 136) * 2**23 + 1234567)
_POSITIVE = np.concatenate([np.maximum(bits_of(_EDGES.astype(np.float32)).astype(int) - 700, 0), _SOME])
STARTS = np.sort(np.concatenate([_POSITIVE, _POSITIVE + 2**31]))


def over_all_kinds_of_rows(compute, expect="accurate", step=1):
    size = STARTS.size * ROW
    (case,) = load(spec(compute, f"{{dtype: float32, each: {{from: 2**-149, to: {size} * 2**-149}}}}", expect))
    (x,) = case.inputs
    source = RowsFromEverywhere("patterns", length=size, step=step)
    return case._replace(inputs=(x._replace(source=source),))


def streamed_and_at_once(case, backend, monkeypatch):
    assert plan.is_streamed(case)
    streamed = run_case(case, backend)
    monkeypatch.setattr(plan, "_MOST_UNSTREAMED", 2**40)
    return streamed, run_case(case, backend)


@pytest.mark.parametrize(("one_in", "step"), [(3, 1), (20_011, 1), (1009, 23)])
@pytest.mark.parametrize("compute", UNARY)
def test_the_fast_path_agrees_with_the_general_check(compute, one_in, step, monkeypatch):
    case = over_all_kinds_of_rows(compute, step=step)
    fast, slow = streamed_and_at_once(case, disturbed_backend(monkeypatch, one_in), monkeypatch)
    assert sweep_of(fast)["wrong"] == slow.checks[0]["wrong"] > 0
    assert_alike(fast, slow)


@pytest.mark.parametrize("options", ["ulp: 0", "ulp: 1", "ulp: 10", "subnormals: either", "subnormals: flush"])
@pytest.mark.parametrize("compute", ["exp(x)", "square(x)", "cos(x)", "cast(x, float16)"])
def test_it_agrees_under_every_option(compute, options, monkeypatch):
    case = over_all_kinds_of_rows(compute, f"accurate: {{{options}}}")
    fast, slow = streamed_and_at_once(case, disturbed_backend(monkeypatch, 7), monkeypatch)
    assert sweep_of(fast)["wrong"] == slow.checks[0]["wrong"] > 0
    assert_alike(fast, slow)


@pytest.mark.parametrize("base", ["torch", "jax"])
@pytest.mark.parametrize("compute", ["exp(x)", "log(x)", "tanh(x)", "gelu(x)", "square(x)"])
def test_it_agrees_on_real_frameworks(base, compute, monkeypatch):
    pytest.importorskip(base)
    fast, slow = streamed_and_at_once(over_all_kinds_of_rows(compute), backend_named(base), monkeypatch)
    assert sweep_of(fast)["wrong"] == slow.checks[0]["wrong"]
    assert_alike(fast, slow)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("compute", ["x + y", "x / y", "pow(x, y)", "maximum(x, y)", "logaddexp(x, y)", "x * y + x"])
def test_it_agrees_on_pairs(dtype, compute, monkeypatch):
    x, y = f"{{dtype: {dtype}, each: {{step: 7919}}}}", f", y: {{dtype: {dtype}, each: all}}"
    (case,) = load(spec(compute, x, more=y))
    fast, slow = streamed_and_at_once(case, disturbed_backend(monkeypatch, 11), monkeypatch)
    assert sweep_of(fast)["wrong"] == slow.checks[0]["wrong"] > 0
    assert_alike(fast, slow)


@pytest.mark.parametrize("op", ["exp", "sin", "erf", "floor", "sigmoid", "log"])
def test_the_screen_settles_most_elements(op, monkeypatch):
    sizes, add_elements = [], ErrorStatistics.add_elements
    monkeypatch.setattr(ErrorStatistics, "add_elements", lambda *x: sizes.append(x[4].size) or add_elements(*x))
    result = run_case(over_all_kinds_of_rows(f"{op}(x)"), backend_named("numpy"))
    assert result.outcome == "passed"
    # The rows that cross from one binade of the input to the next make up a tenth.
    assert sum(sizes) < result.elements / 4


@pytest.mark.parametrize("pattern", [0x3F800000, 0x3F8407FF, 0x3F880000])
@pytest.mark.parametrize("expect", ["accurate", "equal", "close: {rtol: 1e-6}", "close: {ulp: 2}"])
def test_one_wrong_input_is_caught_and_named(pattern, expect):
    result = run_one(spec("sqrt(x)", expect=expect), kernels(sqrt=wrong_at(np.sqrt, pattern)))
    assert result.outcome == "failed"
    assert f"1 of {COUNT:,} elements" in result.message
    assert f"at [{pattern - 0x3F800000}]" in result.message
    assert f"0x{pattern:08x}" in result.message
    right = run_one(spec("sqrt(x)", expect=expect))
    assert (right.outcome, right.elements) == ("passed", COUNT)


def test_the_error_map_shows_where_in_the_sweep_the_wrong_results_lie():
    first_of_second_cell = -(-COUNT // MAP_CELLS)
    patterns = [0x3F800000 + place for place in (first_of_second_cell, COUNT - 1)]
    result = run_one(spec("sqrt(x)"), kernels(sqrt=wrong_at(np.sqrt, *patterns)))
    assert np.flatnonzero(result.checks[0]["error_map"]).tolist() == [1, MAP_CELLS - 1]


def test_mpfr_settles_what_float64_cannot():
    # log(x) lies so near a tie here that float64 holds the tie itself, and rounding that goes the wrong way.
    x = "{dtype: float32, each: {from: 9.4, to: 9.9}}"
    twice_rounded = kernels(log=wrong_at(np.log))
    result = run_one(spec("log(x)", x, "accurate: {ulp: 0}"), twice_rounded)
    assert plan.is_streamed(load(spec("log(x)", x))[0])
    assert (sweep_of(result)["wrong"], result.checks[0]["mismatches"][0]["inputs"]["x"]["hex"]) == (1, "0x41178feb")
    assert run_one(spec("log(x)", x, "accurate: {ulp: 0}")).outcome == "passed"


def test_the_statistics_of_a_small_case():
    kernel = wrong_at(np.abs, 0xC000, by=2**-8)
    sweep = sweep_of(run_one(spec("abs(x)", "{dtype: float16, each: all}"), kernels(abs=kernel)))
    assert (sweep["inputs"], sweep["wrong"], sweep["max_ulp"]) == (2**16, 1, 2.0)
    assert sweep["correctly_rounded"] == 1 - 2**-16
    assert sweep["worst_input"] == {"x": {"value": "-2.0", "bits": "1 10000 0000000000", "hex": "0xc000"}}
    assert [(x["sign"], x["exponent"]) for x in sweep["binades"]] == [(s, e) for s in (-1, 1) for e in range(-15, 17)]
    assert [x for x in sweep["binades"] if x["wrong"]] == [{"sign": -1, "exponent": 1, "max_ulp": 2.0, "wrong": 1}]


@pytest.mark.parametrize(
    ("x", "compute"),
    [
        ("{dtype: int8, each: all}", "abs(x)"),
        ("{dtype: bool, each: all}", "cast(x, float32)"),
        ("{dtype: complex64, each: special}", "conj(x)"),
        ("{dtype: float64, each: special}", "exp(x)"),
        ("{dtype: float16, each: {from: 1, to: 2}}", "sum(x)"),
        ("{dtype: int32, each: {step: 9001}}", "cast(x, float32)"),
        ("{dtype: float32, each: {step: 9001}}", "cast(x, float8_e4m3fn)"),
        ("{dtype: float32, each: {step: 9001}}", "x > 1"),
        ("{dtype: float32, each: {midpoints: float16}, both_signs: true}", "cast(x, float16)"),
    ],
)
def test_every_kind_of_case_has_statistics(x, compute):
    result = run_one(spec(compute, x))
    assert result.outcome == "passed", result.message
    assert (sweep_of(result)["inputs"], sweep_of(result)["wrong"]) == (result.elements, 0)
    json.dumps(result.checks)


def test_a_result_one_step_below_a_power_of_two_is_not_correctly_rounded():
    low = kernels(exp=lambda x: np.full_like(x, 1 - 2**-24))
    result = run_one(spec("exp(x)", "{dtype: float32, each: {from: 2**-100, to: 1.05 * 2**-100}}"), low)
    assert (result.outcome, sweep_of(result)["correctly_rounded"]) == ("passed", 0)


def test_flushed_results_are_counted_and_not_measured():
    flushing = kernels(abs=lambda x: np.where(np.abs(x) < FLOAT32.format.smallest_normal, np.float32(0), np.abs(x)))
    x = "{dtype: float32, each: {step: 8192}}"
    assert sweep_of(run_one(spec("abs(x)", x), flushing))["wrong"] == 2046
    result = run_one(spec("abs(x)", x, "accurate: {subnormals: either}"), flushing)
    assert (result.outcome, result.max_ulp, sweep_of(result)["flushed"]) == ("passed", 0, 2046)


@pytest.mark.parametrize(
    ("compute", "x"),
    [
        ("cast(x, int8)", "{dtype: float32, each: {from: 1000, to: 1030}}"),
        ("gelu(x)", "{dtype: float32, each: {from: -8.5, to: -8}}"),
    ],
)
def test_a_sweep_that_decides_nothing_is_no_pass(compute, x):
    result = run_one(spec(compute, x))
    assert (result.outcome, result.checks[0]["status"]) == ("inconclusive", "inconclusive")


def test_a_streamed_pass_says_how_sharp_it_was_and_a_blunt_one_is_none():
    # Far less than an ULP moves some correctly rounded result across a tie.
    assert 0 < run_one(spec("sqrt(x)")).detects < 2**-24 < run_one(spec("exp(x)")).detects < 2**-21
    result = run_one(spec("exp(x)", expect="accurate: {ulp: 2**21}"))
    assert result.outcome == "inconclusive" and "10% too large would pass" in result.message


def test_not_close_needs_one_element_of_the_whole_sweep():
    test = spec("sqrt(x)", expect="not_close: {rtol: 1e-3}")
    assert run_one(test, kernels(sqrt=wrong_at(np.sqrt, 0x3F850000))).outcome == "passed"
    assert f"all {COUNT:,} elements are within" in run_one(test).message
    assert "on one side only" in run_one(test, kernels(sqrt=wrong_at(np.sqrt, 0x3F850000, by=np.nan))).message


@pytest.mark.parametrize(
    ("compute", "expect", "more", "outcome"),
    [
        ("floor(x)", "equal: {to: {values: 1}}", "", "passed"),
        ("floor(x)", "equal: {to: {values: 1, put: {-1: 2}}}", "", "failed"),
        ("ceil(x)", "equal: {to: {any_of: [{values: 1}, {values: 2}]}}", "", "passed"),
        ("abs(x)", "equal: {to: {each: {from: 1, to: 1.0625}}}", "", "passed"),
        ("abs(x)", f"close: {{to: {{linspace: [1, 1.0625, {COUNT}]}}}}", "", "passed"),
        ("x * y", "equal: {to: x}", ", y: {dtype: float32, values: 1}", "passed"),
        ("x * y", "equal: {to: x}", f", y: {{dtype: float32, shape: [{COUNT}], fill: 1, put: {{70000: 2}}}}", "failed"),
        ("abs(x)", f"shape: [{COUNT}]", "", "passed"),
        ("abs(x)", "shape: [5]", "", "failed"),
        ("abs(x)", "invariant: [rerun]", "", "passed"),
        ("abs(x)", "ir: {contains: abs}", "", "skipped"),
        ("abs(x)", "{accurate: {}, when: {device: cuda}}", "", "skipped"),
        ("vjp(exp(x), [x], x)", "accurate", "", "passed"),
    ],
)
def test_the_other_checks_stream_too(compute, expect, more, outcome):
    test = spec(compute, expect=expect, more=more)
    assert plan.is_streamed(load(test)[0])
    result = run_one(test)
    assert result.outcome == outcome, result.message


def test_a_check_that_calls_the_backend_again_can_fail():
    calls = iter(range(99))
    result = run_one(spec("abs(x)", expect="invariant: [rerun]"), kernels(abs=lambda x: x + np.float32(next(calls))))
    assert result.outcome == "failed"
    assert "in the block that starts at input 0" in result.message


def test_an_exception_names_the_inputs_in_hand():
    result = run_one(spec("abs(x)"), kernels(abs=lambda x: 1 // 0))
    assert result.outcome == "failed"
    assert "ZeroDivisionError" in result.message
    assert "x from 0x3f800000 to 0x3f880000" in result.message


def test_memory_does_not_grow_with_the_sweep():
    peaks = []
    for step in (1000, 100):
        tracemalloc.start()
        result = run_one(spec("abs(x)", f"{{dtype: float32, each: {{step: {step}}}}}"), kernels(abs=np.abs))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (result.outcome, result.elements) == ("passed", -(-(2**32) // step))
    assert peaks[1] < 1.5 * peaks[0]


def test_backends_share_the_oracle(monkeypatch):
    calls, estimates = [], oracle.estimates
    monkeypatch.setattr(oracle, "estimates", lambda *x: calls.append(1) or estimates(*x))
    (case,) = load(spec("exp(x) + x"))
    counts = []
    # The first run fills caches.
    for others in ((), (), ("sim:a100",)):
        calls.clear()
        result = run_case(plan.parts_of(case, others=others)[0], backend_named("numpy"))
        counts.append(len(calls))
    assert result.part["others"][0].part["tallies"] == result.part["tallies"]
    assert counts[1] == counts[2] > 0


def test_the_sweep_command(tmp_path):
    done = cli("sweep", "add", "--dtype", "float8_e5m2", "-j1", "--results", tmp_path / "r.jsonl")
    assert done.returncode == 0, done.stderr
    assert "65,536" in done.stdout
    assert "100%" in done.stdout
    assert '"binades"' in (tmp_path / "r.jsonl").read_text()


def test_a_failed_sweep_gives_the_command_that_repeats_it(tmp_path):
    (tmp_path / "k.py").write_text("import specrun\nbackend = specrun.Kernels()\nbackend.op('exp')(lambda x: x + 1)\n")
    done = cli("sweep", "exp", "--dtype", "half", "--from", "-1", "--to", "1", "--backend", "k.py", cwd=tmp_path)
    assert done.returncode == 1
    assert "specrun sweep exp --dtype float16 --from=-1 --to=1 --backend k.py" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["expo", "--dtype", "f16"], "did you mean 'exp'"),
        (["sum", "--dtype", "f16"], "not elementwise"),
        (["cast", "--dtype", "f16"], "needs its attributes"),
        (["exp", "--dtype", "float"], "differs between frameworks"),
        (["exp", "--dtype", "int8"], "not int8"),
        (["add", "--dtype", "f32"], "narrow it with step"),
        (["exp", "--dtype", "f16", "--from", "1"], "--from with --to"),
    ],
)
def test_bad_sweeps_are_refused(arguments, cause, capsys):
    with pytest.raises(SystemExit, match="2"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("signal.signal", lambda *_: None)
        main(["sweep", *arguments, "--in-process"])
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("op", curves.WAVES)
@pytest.mark.parametrize("exponent", [0, 11, 23, 60, 127])
def test_waves_stay_within_the_slack_of_the_oracle(op, exponent):
    distance = 2.0 ** (exponent - 23)
    first = 2.0**exponent + distance * np.random.default_rng(exponent).integers(2**23 - ROW, size=128)
    values, want = np.empty((128, ROW)), getattr(np, op)(first[:, None] + distance * np.arange(ROW))
    powers = curves.waves(op, curves.phases(first), distance, FLOAT32.format, values)
    trusted = ~np.isnan(powers)
    assert trusted.mean() > 0.98
    assert (np.abs(values - want) / powers)[trusted].max() * 2**23 < curves.SLACK
