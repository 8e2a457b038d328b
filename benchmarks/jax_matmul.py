"""The 3,645 matmul cases on `jax`, against a hand-written pytest file that jits each case."""

import argparse
import os

from harness import BIN, ROOT, best_times, command, report

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=1)
parser.add_argument("--xdist", action="store_true", help="also time the baseline with a process to each core")
arguments = parser.parse_args()

# Neither side may find programs that an earlier run compiled.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
by_hand = BIN / "pytest", "-q", "-p", "no:specrun", ROOT / "benchmarks/baselines/test_jax_matmul_by_hand.py"
contenders = {
    "specrun": command(BIN / "specrun", "specs/matmul/forms.yaml", "--backend", "jax"),
    "pytest": command(*by_hand),
}
if arguments.xdist:
    contenders["xdist"] = command(*by_hand, "-n", "auto")
times = best_times(contenders, arguments.rounds)
report("3,645 matmul cases on jax, against pytest", times["specrun"], times["pytest"], 2)
if arguments.xdist:
    report("the same, against pytest -n auto", times["specrun"], times["xdist"], 1)
