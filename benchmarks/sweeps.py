"""float32 sweeps of torch's unary ops, against the loop that a user would write.

Both sides use all cores, and have imported torch before the clock starts. With --step 1 they take all 2**32 inputs.
"""

import argparse
import resource
import runpy
import statistics
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

from harness import ROOT, best_times, report

from specrun.engine.session import Session
from specrun.engine.settings import Settings
from specrun.ops import OPS
from specrun.spec.loader import load_bytes

_SPEC = "specrun: 1\ntests: [{{name: t, inputs: {{x: {{dtype: float32, each: {{step: {}}}}}}}, compute: {}(x)}}]"
_LEFT_OUT = ("cbrt", "conj", "real", "imag")
"""torch has no cbrt, and the others do nothing to a real number."""


def ours(session: Session, op: str, step: int) -> None:
    cases = load_bytes(_SPEC.format(step, op).encode(), ROOT / "sweep.yaml", "sweep.yaml")
    ((_, result),) = session.run(session.plan(cases))
    assert result.elements == -(-(2**32) // step), result.message


def by_hand(script: Path, op: str, step: int) -> None:
    import torch

    assert_close = torch.testing.assert_close

    def go_on(*arguments: object, **keywords: object) -> None:
        """specrun does not stop at the first wrong block either."""
        with suppress(AssertionError):
            assert_close(*arguments, **keywords)

    with mock.patch.object(sys, "argv", [script, op, str(step)]), mock.patch("torch.testing.assert_close", go_on):
        runpy.run_path(str(script))


def main() -> None:
    unary = [name for name, op in OPS.items() if op.family == "unary" and op.public and name not in _LEFT_OUT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=unary)
    parser.add_argument("--step", type=int, default=23, help="take every N-th bit pattern")
    parser.add_argument("--baseline", type=Path, default=ROOT.parent / "shared/baselines/sweep_by_hand.py")
    arguments = parser.parse_args()
    ratios = {}
    with Session(Settings(["torch"])) as session:
        ours(session, "abs", 127)
        by_hand(arguments.baseline, "abs", 4099)
        for op in arguments.ops:
            times = best_times(
                {
                    "ours": lambda: ours(session, op, arguments.step),  # noqa: B023
                    "theirs": lambda: by_hand(arguments.baseline, op, arguments.step),  # noqa: B023
                },
                rounds=1,
            )
            report(f"{op}, step {arguments.step}", times["ours"], times["theirs"], 2)
            ratios[op] = times["theirs"] / times["ours"]
    least = min(ratios, key=ratios.__getitem__)
    print(f"geometric mean: {statistics.geometric_mean(ratios.values()):.2f}x (target 4x)")
    print(f"least: {ratios[least]:.2f}x, for {least} (target 2x)")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"largest worker: {peak:.0f} MB (target under 500 MB)")


if __name__ == "__main__":
    main()
