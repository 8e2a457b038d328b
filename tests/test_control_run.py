"""Witnesses fail a result only if they pass a run that is known to be correct."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from verdicts_support import normal, verdict

import specrun
from specrun.numerics.witnesses import Panel

COMPUTE = "a * b - c"


def inputs_of(rows):
    return {name: normal(bfloat16, rows, 256, seed=seed) for seed, name in enumerate("abc")}


@pytest.fixture
def witnesses_that_never_round(monkeypatch):
    monkeypatch.setattr(Panel, "rounded", lambda self, x, *_, **__: np.repeat(x[:1], self.size, 0))


@pytest.mark.usefixtures("witnesses_that_never_round")
@pytest.mark.parametrize("rows", [3, 1024], ids=["whole", "by parts"])
def test_witnesses_that_do_not_fit_make_a_case_inconclusive(rows):
    inputs = inputs_of(rows)
    got = eval(COMPUTE, dict(inputs))
    with pytest.raises(specrun.InconclusiveError, match="a plain, correct run would fail too"):
        specrun.assert_accurate(got, COMPUTE, **inputs)
    got[-1, 7] += 100
    assert verdict(got, COMPUTE, **inputs) == "failed"


def test_a_plain_run_that_breaks_the_rules_is_no_control():
    inputs = inputs_of(4)
    for name, value in zip("abc", (2.0**-65, 2.0**-65, 0), strict=True):
        inputs[name][0, 0] = value
    got = (eval(COMPUTE, {name: x.astype(float) for name, x in inputs.items()}) * 1.003).astype(bfloat16)
    got[0, 0] = 0
    assert verdict(got, COMPUTE, subnormals="flush", **inputs) == "failed"
