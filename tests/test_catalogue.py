"""The bundled catalogue: green where it should be, and able to fail everywhere."""

import shutil
from collections import Counter, defaultdict
from functools import cache

import numpy as np
import pytest
from support import ROOT, backend_named, cli

import specrun
from specrun.backends.numpy import NumpyBackend
from specrun.engine.judge import run_case
from specrun.numerics.convert import narrow, widen
from specrun.numerics.formats import dtype_of
from specrun.ops import PUBLIC_OPS
from specrun.spec.selection import Selection

FOLDERS = sorted(path.name for path in (ROOT / "specs").iterdir() if path.name != "known_failures")


@cache
def cases_in(target):
    return Selection([str(ROOT / "specs" / target)]).cases()


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_the_catalogue_is_green_and_conclusive(backend):
    results = specrun.run(ROOT / "specs", backend=backend)
    assert [(x.id, x.message) for x in results if x.failed or "inconclusive" in x.message] == []
    assert Counter(x.outcome for x in results)["passed"] > 0.9 * len(results)


def wrong_value(array, atol=0.0):
    """Each element is off by a half and by `atol` more, is no NaN where it was one, or is the other boolean."""
    dtype, wide = dtype_of(array), widen(array)
    if not dtype.inexact:
        return ~array if dtype.kind == "bool" else narrow(wide + 1, dtype)
    size = np.abs(wide)
    changed = np.where(size > 2, wide / 2, wide * 1.5 + np.sign(wide) * atol)
    return narrow(np.where(np.isfinite(wide) & (size > 1e-3), changed, 1), dtype)


def stated_atol(case):
    """What a spec admits in so many words is not wrong."""
    return max(getattr(getattr(x.check, "tolerance", None), "atol", 0.0) for x in case.expectations)


class Wrong(NumpyBackend):
    atol = 0.0

    def run(self, call):
        outputs = super().run(call)
        return [wrong_value(outputs[0], self.atol), *outputs[1:]]

    def pullbacks(self, call, wrt, cotangents):
        return list(map(wrong_value, super().pullbacks(call, wrt, cotangents)))


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_case_that_checks_values_rejects_a_wrong_output(folder):
    fooled, tried, wrong = [], 0, Wrong()
    for case in cases_in(folder):
        keys = {x.check.key for x in case.expectations}
        if (
            keys & {"accurate", "equal", "close", "gradient"}
            and case.program.outputs
            and case.program.output_types[0].size
        ):
            wrong.atol = stated_atol(case)
            result = run_case(case, wrong)
            if any(check["check"] != "not_close" and check["status"] != "not applied" for check in result.checks):
                tried += 1
                fooled += [case.id] * (result.outcome != "failed")
    assert tried and fooled == []


def test_every_op_is_in_the_catalogue_under_its_name():
    cases = [case for folder in FOLDERS for case in cases_in(folder)]
    named = {op for case in cases for op in case.program.op_names if op in case.id}
    assert PUBLIC_OPS.keys() - named == set()


def test_every_op_on_floats_has_cases_in_16_bits():
    dtypes = defaultdict(set)
    for case in (case for folder in FOLDERS for case in cases_in(folder)):
        for step in (step for step in case.program.all_steps() if step.op in PUBLIC_OPS):
            types = filter(None, (*step.operand_types, *step.result_types))
            dtypes[step.op] |= {type_.dtype.name for type_ in types if type_.dtype.kind == "float"}
    lacking = {op for op, names in dtypes.items() if names and not names & {"float16", "bfloat16"}}
    assert lacking == {"real", "imag", "may_round"}


def test_the_small_products_are_all_there():
    assert Counter(case.test.name for case in cases_in("matmul/forms.yaml")) == {"forward": 2673, "gradient": 972}


def test_one_flipped_bit_fails_and_names_its_row(tmp_path):
    spec = shutil.copy(ROOT / "specs/reduce_precision/table.yaml", tmp_path)
    head, row, tail = open(spec).read().partition("tie rounds up to even:")  # noqa: SIM115
    with open(spec, "w") as file:
        file.write(head + row + tail.replace("0000000010 0000000000000", "0000000011 0000000000000", 1))
    done = cli(spec, "--backend", "torch")
    assert done.returncode == 1
    assert (
        "2 of 36 elements" in done.stdout and "row 'tie rounds up to even'" in done.stdout and "1 failed" in done.stdout
    )


def test_the_short_sums_tell_tf32_from_float32():
    """The reference narrows under tf32, so there both halves of each pair are really run."""
    cases = [
        case for name in ("conv", "matmul") for case in cases_in(f"{name}/tf32.yaml") if case.test.name == "short_sum"
    ]
    assert {run_case(case, backend_named("numpy")).outcome for case in cases} == {"passed"}
    swapped = [
        case._replace(mode=case.mode._replace(precision={"ieee": "tf32", "tf32": "ieee"}[case.mode.precision]))
        for case in cases
    ]
    assert {run_case(case, backend_named("numpy")).outcome for case in swapped} == {"failed"}
