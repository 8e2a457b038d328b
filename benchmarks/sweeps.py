"""All 2**32 float32 inputs of torch's unary ops, against the loop with `assert_close` that a user would write.

Each side is a whole process, imports included, and may use all cores.
"""

import argparse
import statistics
import sys

from harness import ROOT, best_times, command, report

TARGET = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=["exp", "sin", "log1p", "atan"])
    parser.add_argument("--step", type=int, default=1, help="take every N-th bit pattern, which suits specrun less")
    arguments = parser.parse_args()
    ratios = []
    for op in arguments.ops:
        sweep = "sweep", op, "--dtype", "float32", "--step", arguments.step, "--backend", "torch"
        loop = sys.executable, ROOT / "benchmarks/sweep_with_assert_close.py", op, arguments.step
        contenders = {
            "ours": command(sys.executable, "-m", "specrun", *sweep),
            "theirs": command(*loop),
            "unchecked": command(*loop, "unchecked"),
        }
        times = best_times(contenders, rounds=1)
        report(op, times["ours"], times["theirs"], TARGET)
        print(f"  the loop takes {times['unchecked']:.1f} s if it checks nothing")
        ratios.append(times["theirs"] / times["ours"])
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x (target {TARGET}x)")


if __name__ == "__main__":
    main()
