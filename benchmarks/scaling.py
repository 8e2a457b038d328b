"""Ten times the cases, or the elements, must take at most eleven times as long. Workers are warm."""

from functools import partial

from harness import ROOT, best_times

from specrun.engine.session import Session
from specrun.engine.settings import Settings
from specrun.spec.loader import load_bytes

WORK = {
    "cases": ("matrix: {{i: range({})}}, inputs: {{x: {{dtype: float32, shape: [8], fill: $i}}}}", 2_000),
    "elements of one tensor": ("inputs: {{x: {{dtype: float32, shape: [{}], random: {{normal: [0, 1]}}}}}}", 2**21),
    "inputs of a sweep": ("inputs: {{x: {{dtype: float32, each: {{step: 2**32 // {}}}}}}}", 2**25),
}


def run(session: Session, test: str) -> None:
    spec = f"specrun: 1\ntests: [{{name: t, {test}, compute: tanh(x)}}]"
    cases = load_bytes(spec.encode(), ROOT / "scaling.yaml", "scaling.yaml")
    assert {result.outcome for _, result in session.run(session.plan(cases))} == {"passed"}


def main() -> None:
    with Session(Settings(["torch"])) as session:
        for what, (test, count) in WORK.items():
            times = best_times({str(n): partial(run, session, test.format(n * count)) for n in (1, 10)})
            ratio = times["10"] / times["1"]
            print(
                f"{count:,} {what}: {times['1']:.3g} s; ten times as many: {times['10']:.3g} s, "
                f"{ratio:.1f}x (target at most 11x, {'met' if ratio <= 11 else 'MISSED'})"
            )


if __name__ == "__main__":
    main()
