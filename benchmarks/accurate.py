"""The cost of `accurate`: on the catalogue against the same comparison with assert_close, and on one large product."""

import os
import pickle
import tempfile

import ml_dtypes
import numpy as np
from baselines import catalogue_by_hand
from baselines.catalogue_by_hand import BACKEND, with_assert_close
from harness import BIN, ROOT, best_times, command, report

import specrun
from specrun.engine.judge import run_case
from specrun.spec.selection import Selection


def can_be_written_by_hand(case):
    if not any(x.check.key == "accurate" for x in case.expectations) or run_case(case, BACKEND).outcome != "passed":
        return False
    try:
        with_assert_close(case)
    except RuntimeError, TypeError, ValueError, specrun.SpecrunError:
        return False
    return True


def catalogue():
    cases = [case for case in Selection([str(ROOT / "specs")]).cases() if can_be_written_by_hand(case)]
    with np.errstate(all="ignore"):
        times = best_times(
            {
                "accurate": lambda: [run_case(case, BACKEND) for case in cases],
                "assert_close": lambda: [with_assert_close(case) for case in cases],
            },
            rounds=2,
        )
    report(f"{len(cases):,} cases in one process, with no test runner", times["accurate"], times["assert_close"], 1)

    with tempfile.NamedTemporaryFile() as chosen:
        pickle.dump(cases, chosen)
        chosen.flush()
        os.environ["CATALOGUE_CASES"] = chosen.name
        ours = command(BIN / "specrun", "--backend", "torch")
        theirs = command(BIN / "pytest", "-q", "-p", "no:cacheprovider", catalogue_by_hand.__file__)
        whole = best_times({"specrun": ours, "pytest": theirs}, rounds=2)
    count = len(Selection([str(ROOT / "specs")]).cases())
    print(f"the default catalogue, {count:,} cases: {whole['specrun']:.1f} s")
    report("one case, whole process, against pytest", whole["specrun"] / count, whole["pytest"] / len(cases), 1)


def large_product(n=2048):
    a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32).astype(ml_dtypes.bfloat16)
    got, wide = (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype), (a.astype(float), b.astype(float))
    times = best_times(
        {"accurate": lambda: specrun.assert_accurate(got, "a @ b", a=a, b=b), "float64": lambda: np.matmul(*wide)}, 5
    )
    report(f"accurate on a {n}³ bfloat16 product, against 3 in float64", times["accurate"], 3 * times["float64"], 1)


if __name__ == "__main__":
    large_product()
    catalogue()
