"""Each report for 10,000 and 100,000 results, of which one in ten is a failure with all its details."""

import argparse
import io
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import best_times

import specrun
from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case
from specrun.report.comparison import compare
from specrun.report.html import write_html
from specrun.report.jsonl import write_results
from specrun.report.junit import write_junit
from specrun.report.markdown import write_markdown
from specrun.report.merging import read_merged
from specrun.report.run import Run
from specrun.report.terminal import say_report
from specrun.spec.loader import load_bytes

SPEC = """specrun: 1
tests:
  - name: t
    inputs: {x: {dtype: float32, shape: [8, 8], random: {normal: [0, 1]}}}
    compute: exp(x)
"""
MOST_GROWTH = 11


def made_up_run(count: int) -> Run:
    """Copies of one real pass and one real failure, over many tests, ops and sizes."""
    (case,) = load_bytes(SPEC.encode(), Path("t.yaml").absolute(), "t.yaml")
    sound, faulty = load_backend("numpy"), specrun.Kernels()
    faulty.op("exp")(np.exp2)
    passed, failed = (run_case(case, x).describe(case) for x in (sound, faulty.bound_to(load_backend("numpy"))))
    run = Run.starting({"numpy": sound.info}, planned=count)
    for number in range(count):
        test, k = divmod(number, 100)
        name = f"specs/family{test % 20}.yaml::test{test}[k{k}]"
        result = replace(failed if k >= 90 else passed, id=name, ops=(f"op{test % 80}",), parameters={"k": f"k{k}"})
        if result.failed:
            result.message, result.rerun = f"{result.message} {number}", f"specrun '{name}'"
        run.results.append(result)
    run.complete = True
    return run


def jobs(run: Run, folder: Path) -> dict[str, Callable[[], object]]:
    def terminal() -> None:
        with redirect_stdout(io.StringIO()):
            say_report(run)

    stem = folder / str(len(run.results))
    return {
        "results file": lambda: write_results(stem.with_suffix(".jsonl"), run),
        "reading and merging": lambda: read_merged([stem.with_suffix(".jsonl")]),
        "comparing": lambda: compare(run, run),
        "terminal": terminal,
        "JUnit": lambda: write_junit(stem.with_suffix(".xml"), run),
        "Markdown": lambda: write_markdown(stem.with_suffix(".md"), run),
        "HTML": lambda: write_html(stem.with_suffix(".html"), run),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=100_000, help="the larger number of results")
    count = parser.parse_args().results
    with tempfile.TemporaryDirectory() as folder:
        small, large = (jobs(made_up_run(size), Path(folder)) for size in (count // 10, count))
        for name in small:
            few, many = best_times({"few": small[name], "many": large[name]}).values()
            verdict = "met" if many / few <= MOST_GROWTH else "MISSED"
            growth = f"{many / few:.1f}x the time of a tenth (target at most {MOST_GROWTH}x, {verdict})"
            print(f"{name}, {count:,} results: {many:.3g} s, {growth}", flush=True)
        print(f"the page has {Path(folder, f'{count}.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
