"""Values that others worked out, which prove the definitions of the ops."""

from collections import Counter

import numpy as np
import pytest
from support import SHARED, backend_named, needs_shared

import specrun
from specrun.backends.base import Call
from specrun.engine.judge import run_case
from specrun.numerics.convert import widen
from specrun.spec.selection import Selection
from specrun.tensors.tensor import build

pytestmark = needs_shared


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_webnn(backend):
    assert Counter(x.outcome for x in specrun.run(SHARED / "exams/webnn", backend=backend)) == {"passed": 880}


def test_the_right_values_of_known_faults():
    assert {x.outcome for x in specrun.run(SHARED / "exams/faults.yaml")} == {"passed"}


@pytest.mark.parametrize("backend", ["torch", "jax", "inductor", "onnxruntime"])
def test_a_recorded_fault_fails_for_as_long_as_the_framework_has_it(backend):
    cases = Selection([str(SHARED / "exams/faults.yaml")], tags=[backend]).cases()
    assert cases
    for case in cases:
        call = Call(case.program, tuple(build(spec, case.seed) for spec in case.inputs), case.mode)
        with backend_named(backend).configured(case.mode):
            got = backend_named(backend).run(call)
        with np.errstate(all="ignore"):
            right = backend_named("numpy").run(call)
        # Each of these faults is far larger than a rounding.
        is_mended = all(np.allclose(widen(x), widen(y), 1e-6, 0, equal_nan=True) for x, y in zip(got, right))
        is_flushed = "subnormal" in case.name and not np.any(got[0])
        assert run_case(case, backend_named(backend)).failed != (is_mended or is_flushed), case.id
