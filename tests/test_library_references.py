"""References as the tests of kernel libraries write them get the right verdicts."""

import pytest

torch = pytest.importorskip("torch")
from library_references import REFERENCES, arguments_of, assert_right_verdicts  # noqa: E402


@pytest.mark.parametrize("name", REFERENCES)
def test_right_results_pass_and_wrong_ones_fail(name):
    assert_right_verdicts(REFERENCES[name][0], arguments_of(name, torch.bfloat16))
