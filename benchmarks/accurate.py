"""The cost of `accurate` on the catalogue's small cases, against the same comparison with assert_close."""

import os
import pickle
import tempfile

import numpy as np
from baselines import catalogue_by_hand
from baselines.catalogue_by_hand import BACKEND, with_assert_close
from harness import BIN, ROOT, best_times, command, report

import specrun
from specrun.engine.judge import judge, run_case
from specrun.judging.memory import elements
from specrun.spec.selection import Selection
from specrun.tensors.tensor import build

MOST_ELEMENTS = 1 << 14


def can_be_written_by_hand(case):
    if elements(case) > MOST_ELEMENTS:
        return False
    if not any(x.check.key == "accurate" for x in case.expectations) or run_case(case, BACKEND).outcome != "passed":
        return False
    try:
        with_assert_close(case)
    except RuntimeError, TypeError, ValueError, specrun.SpecrunError:
        return False
    return True


def unchecked(case):
    judge(case, BACKEND, [], tuple(build(spec, case.seed) for spec in case.inputs))


def catalogue():
    cases = [case for case in Selection([str(ROOT / "specs")]).cases() if can_be_written_by_hand(case)]
    with np.errstate(all="ignore"):
        times = best_times(
            {
                "accurate": lambda: [run_case(case, BACKEND) for case in cases],
                "assert_close": lambda: [with_assert_close(case) for case in cases],
                "unchecked": lambda: [unchecked(case) for case in cases],
            },
            rounds=1,
        )
    report(f"{len(cases):,} cases in one process, with no test runner", times["accurate"], times["assert_close"], 1)
    print(f"  running them in specrun's guards takes {times['unchecked']:.1f} s if nothing is checked")

    with tempfile.NamedTemporaryFile() as chosen:
        pickle.dump(cases, chosen)
        chosen.flush()
        os.environ["CATALOGUE_CASES"] = chosen.name
        ours = command(BIN / "specrun", "--backend", "torch")
        theirs = command(BIN / "pytest", "-q", "-p", "no:cacheprovider", catalogue_by_hand.__file__)
        whole = best_times({"specrun": ours, "pytest": theirs}, rounds=1)
    count = len(Selection([str(ROOT / "specs")]).cases())
    print(f"the default catalogue, {count:,} cases: {whole['specrun']:.1f} s")
    report("one case, whole process, against pytest", whole["specrun"] / count, whole["pytest"] / len(cases), 1)


if __name__ == "__main__":
    catalogue()
