"""Whole processes: the 3,645 matmul cases on torch against the same tests written by hand, and listing many cases."""

import argparse
import tempfile
from pathlib import Path

from harness import BIN, ROOT, best_times, command, report

SPEC = "specs/matmul/forms.yaml"
MANY = """specrun: 1
tests:
  - name: product
    matrix: {m: "range(1, 101)", k: "range(1, 101)", n: "range(10)"}
    seed: $n
    inputs:
      a: {dtype: float32, shape: [$m, $k], random: {normal: [0, 1]}}
      b: {dtype: float32, shape: [$k, COLUMNS], random: {normal: [0, 1]}}
    compute: a @ b
"""


def matmul(baseline: Path) -> None:
    pytest = BIN / "pytest", "-q", "-p", "no:cacheprovider"
    times = best_times(
        {
            "by hand": command(*pytest, baseline),
            "command line": command(BIN / "specrun", SPEC, "--backend", "torch"),
            "pytest": command(*pytest, SPEC, "--specrun-backend", "torch"),
        }
    )
    report("3,645 matmul cases by command line", times["command line"], times["by hand"], 3)
    report("3,645 matmul cases through pytest", times["pytest"], times["by hand"], 2)


def listing() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for programs, columns in ((10_000, "8"), (100_000, "$n")):
            (file := Path(folder, "many.yaml")).write_text(MANY.replace("COLUMNS", columns))
            seconds = best_times({"list": command(BIN / "specrun", "list", file)}, rounds=1)["list"]
            print(f"listing 100,000 cases of {programs:,} different shapes: {seconds:.3g} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", nargs="?", type=Path, default=ROOT / "../shared/baselines/test_matmul_by_hand.py")
    matmul(parser.parse_args().baseline.resolve())
    listing()
