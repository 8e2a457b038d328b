"""The catalogue fails each faulty kernel on values, and passes each sound one."""

import runpy
from functools import cache

import pytest
from planted import FAULTY, SOUND
from support import ROOT, SHARED, needs_shared

import specrun
from specrun.backends.numpy import NumpyBackend
from specrun.engine.judge import run_case
from specrun.spec.selection import Selection

ZOO = runpy.run_path(str(SHARED / "zoo/kernels.py")) if SHARED.is_dir() else {}


@cache
def catalogue():
    """The 3,645 small products add only time here."""
    return [case for case in Selection([str(ROOT / "specs")]).cases() if not case.test.path.endswith("forms.yaml")]


def results_of(kernels):
    backend = kernels.bound_to(NumpyBackend())
    return (run_case(case, backend) for case in catalogue() if backend.info.selects(case.program))


def as_kernels(op, dtypes, function):
    kernels = specrun.Kernels()
    kernels.op(op, dtypes)(function)
    return kernels


def assert_sound(kernels):
    results = list(results_of(kernels))
    assert [f"{x.id}: {x.message}" for x in results if x.failed] == []
    assert any(x.outcome == "passed" for x in results)


def fails_on_values(kernels):
    return any(check.get("wrong") for result in results_of(kernels) for check in result.checks)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_passes(name):
    assert_sound(as_kernels(*SOUND[name]))


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_kernel_fails(name):
    assert fails_on_values(as_kernels(*FAULTY[name]))


@needs_shared
@pytest.mark.parametrize("name", [name for name in ZOO if name.startswith(("good_", "bad_"))])
def test_the_outside_kernels(name):
    if name.startswith("good_"):
        assert_sound(ZOO[name])
    else:
        assert fails_on_values(ZOO[name])
