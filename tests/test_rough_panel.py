"""A costly program that cannot be cut: a few witnesses in float32 pass what is clearly right, and nothing else."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy.special import erf, softmax
from support import backend_named
from verdicts_support import normal

import specrun
from specrun.checks import accurate, standard
from specrun.engine.judge import run_case
from specrun.hunt.cases import Generator, Scope

COMPUTE = "x + softmax(gelu(x @ w) * 2, axis=0) * 30 @ v"
INPUTS = {
    "x": normal(bfloat16, 96, 64),
    "w": normal(bfloat16, 64, 80, deviation=1 / 8),
    "v": normal(bfloat16, 80, 64, deviation=1 / 9),
}


class NotSettled(Exception):
    pass


@pytest.fixture(autouse=True)
def every_program_is_costly(monkeypatch):
    monkeypatch.setattr(standard, "_WORTH_A_ROUGH_PANEL", 0)
    monkeypatch.setattr(accurate, "is_large", lambda *_: False)


def settled(got, compute=COMPUTE, inputs=INPUTS):
    """What the rough panel passes, or None if it hands the result on."""

    def stop(*_):
        raise NotSettled

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(standard, "panels_for", stop)
        try:
            return specrun.assert_accurate(got.astype(bfloat16), compute, **inputs)
        except NotSettled:
            return None


def run(*, rounds=False, steepness=1.0):
    def stored(value):
        return value.astype(bfloat16).astype(float) if rounds else value

    x, w, v = (value.astype(float) for value in INPUTS.values())
    h = stored(x @ w)
    h = stored(h * (1 + erf(h / 2**0.5)) / 2)
    return x + stored(stored(stored(softmax(h * 2 * steepness, 0)) * 30) @ v)


@pytest.mark.parametrize("rounds", [False, True])
def test_it_passes_a_right_result_and_detects_is_true(rounds):
    accuracy = settled(run(rounds=rounds))
    assert accuracy.elements == 96 * 64
    for side in (1, -1):
        with pytest.raises(AssertionError, match="is not accurate"):
            specrun.assert_accurate((run() * (1 + side * accuracy.detects)).astype(bfloat16), COMPUTE, **INPUTS)


@pytest.mark.parametrize(
    ("place", "factor"),
    [((), 1.004), ((5,), 1.03), ((slice(None), 9), 1.03), ((40, 3), 1.5), ((40, 3), np.nan), ((40, 3), np.inf)],
)
def test_it_hands_on_a_wrong_result(place, factor):
    got = run()
    got[place] *= factor
    assert settled(got) is None


def test_it_looks_for_the_usual_mistakes(monkeypatch):
    seen, mistakes = [], standard.mistakes
    monkeypatch.setattr(standard, "mistakes", lambda *x, **k: seen.append(mistakes(*x, **k)) or seen[-1])
    settled(run())
    (_, gelu, skewed, other_form), exact = seen[0], run()
    assert "within gelu" in gelu.headline and "other form" in other_form.headline
    wanted = run(steepness=1 + 2.0**-12) - exact
    assert np.linalg.norm(skewed.result - exact - wanted) < 0.05 * np.linalg.norm(wanted)


def test_a_quiet_element_is_not_excused_by_its_noisy_row_and_column():
    inputs = INPUTS | {"gate": np.where(normal(float, 96, 64) > 1.5, 2.0**-4, 1).astype(bfloat16)}
    got = run() * inputs["gate"]
    got[tuple(np.argwhere(inputs["gate"] < 1)[0])] += 0.03
    assert settled(got, f"({COMPUTE}) * gate", inputs) is None
    with pytest.raises(AssertionError, match="is not accurate"):
        specrun.assert_accurate(got.astype(bfloat16), f"({COMPUTE}) * gate", **inputs)


def test_it_passes_nothing_after_so_few_roundings_that_intervals_are_tighter():
    x, w, _ = (value.astype(float) for value in INPUTS.values())
    assert settled(-np.abs(-(x @ w)), "-abs(-(x @ w))", {name: INPUTS[name] for name in "xw"}) is None


def test_any_program_gets_the_verdict_that_it_gets_without(monkeypatch):
    numpy, scope = backend_named("numpy"), Scope(moderate=True, most_work=4096)
    drawn = (x for x in Generator(2, numpy.info, scope) if x.program.output_types[0].dtype.bits == 16)
    cases = list(itertools.islice((x for x in drawn if len(x.program.steps) > 1), 60))
    outcomes = []
    for least in (16, 1 << 30):
        monkeypatch.setattr(standard, "_LEAST_POOLED", least)
        outcomes.append([run_case(case, numpy).outcome for case in cases])
    assert outcomes[0] == outcomes[1]
