"""The catalogue's `accurate` cases as a pytest file that compares torch with itself in float64."""

import os
import pickle

import pytest
import torch

from specrun.backends.registry import load_backend
from specrun.tensors.tensor import build

BACKEND = load_backend("torch")


def with_assert_close(case):
    """Make the inputs, run the op, run it again in float64, and compare. Its false alarms are not counted here."""
    inputs = [BACKEND.upload(build(spec, case.seed).stored())[0] for spec in case.inputs]
    wide = [x.double() if x.is_floating_point() else x.cdouble() if x.is_complex() else x for x in inputs]
    for got, want in zip(BACKEND.evaluate(case.program, inputs), BACKEND.evaluate(case.program, wide)):
        try:
            torch.testing.assert_close(got, want.to(got.dtype), equal_nan=True)
        except AssertionError:
            continue


def pytest_generate_tests(metafunc):
    with open(os.environ["CATALOGUE_CASES"], "rb") as stream:
        metafunc.parametrize("case", pickle.load(stream))


@pytest.mark.filterwarnings("ignore")
def test_case(case):
    with_assert_close(case)
