"""Timing things side by side, in one run."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def command(*arguments: object, cwd: Path = ROOT) -> Callable[[], None]:
    """A whole process, which must succeed."""

    def run() -> None:
        done = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{arguments} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")

    return run


def best_times(contenders: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """The least wall time of each. They take turns, so that a busy spell hits all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def report(work: str, ours: float, theirs: float, target: float) -> None:
    ratio = theirs / ours
    verdict = "met" if ratio >= target else "MISSED"
    print(f"{work}: {ours:.4g} s against {theirs:.4g} s, {ratio:.2f}x (target {target:g}x, {verdict})", flush=True)
