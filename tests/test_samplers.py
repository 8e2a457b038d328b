"""Every op's sampler gives valid cases, on which the op agrees with its decomposition and with torch."""

import numpy as np
import pytest
from sampled import WIDE, call_of, sampled_case
from support import backend_named

from specrun.engine.judge import run_case
from specrun.numerics.convert import widen
from specrun.numerics.formats import DTYPES, FLOAT32, TensorType
from specrun.numerics.modes import Rules
from specrun.ops import OPS, PUBLIC_OPS
from specrun.ops.base import Expanded
from specrun.ops.sampling import Sampler, sample
from specrun.program import oracle
from specrun.program.derivation import decomposed


def cases_of(name, count, **options):
    return [case for seed in range(count) if (case := sampled_case(name, seed, **options))]


@pytest.mark.parametrize("name", PUBLIC_OPS)
def test_samples_run_on_numpy(name):
    forward, backward = cases_of(name, 3), cases_of(name, 1, backward=True)
    results = [run_case(case, backend_named("numpy")) for case in forward + backward]
    assert len(forward) == 3 and [x.message for x in results if x.is_wrong] == []
    assert any(x.outcome == "passed" for x in results)


@pytest.mark.parametrize(
    "name", [name for name, op in PUBLIC_OPS.items() if op.decomposes and not isinstance(op, Expanded)]
)
def test_a_decomposition_has_the_value_of_its_op(name):
    for case in cases_of(name, 6, dtypes=WIDE):
        inputs, program = [x.wide for x in call_of(case).inputs], decomposed(case.program, lambda step: step.op == name)
        assert name not in program.op_names
        with np.errstate(all="ignore"):
            whole, in_parts = (oracle.reference(x, inputs, Rules()) for x in (case.program, program))
        for want, got in zip(whole, in_parts, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", [name for name in PUBLIC_OPS if backend_named("torch").has_op(name)])
def test_values_and_gradients_are_those_of_torch(name):
    """The tolerance is for what the op means. How accurate torch is, is the catalogue's question."""
    torch, numpy = backend_named("torch"), backend_named("numpy")
    cases = cases_of(name, 4, dtypes=WIDE) + cases_of(name, 3, dtypes=WIDE, backward=True)
    for case in cases:
        # Ties, and repeated indices, leave a choice that only `accurate` knows of.
        if (result := run_case(case, torch)).is_wrong:
            assert "Error" not in result.message
            with torch.configured(case.mode):
                for got, want in zip(torch.run(call_of(case)), numpy.run(call_of(case)), strict=True):
                    np.testing.assert_allclose(widen(got), widen(want), rtol=1e-6, atol=1e-9)


def test_the_caller_steers_dtypes_sizes_and_the_first_operand():
    random, half = np.random.default_rng(0), DTYPES["bfloat16"]
    drawn = sample(OPS["softmax"], Sampler(random, [half], lambda: 17))
    assert drawn.operands[0].dtype is half and set(drawn.operands[0].shape) == {17}
    first = TensorType(FLOAT32, (2, 4, 6, 8))
    for name in ("matmul", "attention", "conv2d", "max_pool2d", "gather", "einsum", "concat", "cross_entropy"):
        assert sample(OPS[name], Sampler(random, first=first)).operands[0].type == first
    assert sample(OPS["logical_not"], Sampler(random, first=first)) is None


def test_a_sample_says_which_values_are_valid():
    random = np.random.default_rng(0)
    table, index = sample(OPS["embedding"], Sampler(random)).operands
    assert (index.domain.low, index.domain.high) == (0, table.shape[0] - 1)
    assert sample(OPS["batch_norm_inference"], Sampler(random)).operands[4].domain.low > 0
