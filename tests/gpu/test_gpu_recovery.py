from support import write_spec

import specrun

KERNELS = """
import torch
import specrun

backend = specrun.Kernels(base="cuda")

@backend.op("negative")
def negative(x):
    # The device asserts that an index is within its tensor.
    return -x[torch.arange(len(x), device=x.device) * (1000 if len(x) == 3 else 1)]
"""
SPEC = """
matrix: {size: [2, 3, 4, 5]}
inputs: {x: {dtype: float32, shape: [$size], random: {normal: [0, 1]}}}
compute: negative(x)
"""


def test_a_device_side_assert_costs_one_case(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    before, asserting, *after = specrun.run(write_spec(tmp_path, SPEC), backend=tmp_path / "kernels.py", jobs=1)
    assert asserting.failed
    assert "assert" in asserting.message
    assert [result.outcome for result in (before, *after)] == ["passed"] * 3, [result.message for result in after]
