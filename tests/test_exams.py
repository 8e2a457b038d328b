"""Values that others worked out, which prove the definitions of the ops."""

from collections import Counter

import pytest
from support import SHARED, needs_shared

import specrun

pytestmark = needs_shared


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_webnn(backend):
    assert Counter(x.outcome for x in specrun.run(SHARED / "exams/webnn", backend=backend)) == {"passed": 880}


def test_the_right_values_of_known_faults():
    assert {x.outcome for x in specrun.run(SHARED / "exams/faults.yaml")} == {"passed"}


@pytest.mark.parametrize("name", ["batch_norm_grad_with_permuted_gradient", "cast_rounds_twice"])
def test_torchs_faults_that_do_not_depend_on_the_processor_fail(name):
    assert [x.outcome for x in specrun.run(f"{SHARED / 'exams/faults.yaml'}::{name}", backend="torch")] == ["failed"]
