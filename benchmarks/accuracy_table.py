"""Print the table of docs/sweeps.md: each unary op's largest error on each backend, in Markdown."""

import argparse
from typing import Any

from harness import ROOT

from specrun.engine.session import Session
from specrun.engine.settings import Settings
from specrun.ops import OPS
from specrun.spec.loader import load_bytes

_EXACT = ("abs", "negative", "sign", "floor", "ceil", "trunc", "round", "relu", "conj", "real", "imag")
_TEST = "- {{name: {0}, matrix: {{op: {1}}}, inputs: {{x: {{dtype: {0}, each: {{step: {2}}}}}}}, compute: $op(x)}}\n"


def cell(checks: list[dict[str, Any]]) -> str:
    """Bold where some result is outside what `accurate` admits."""
    if not checks or "sweep" not in checks[0]:
        return "–"
    sweep = checks[0]["sweep"]
    error = f"{sweep['max_ulp']:.2f}" if sweep["max_ulp"] < 1000 else f"{sweep['max_ulp']:.0e}".replace("inf", "∞")
    share = 100 if sweep["correctly_rounded"] == 1 else min(round(100 * sweep["correctly_rounded"], 1), 99.9)
    return f"{'**' * bool(sweep['wrong'])}{error}{'**' * bool(sweep['wrong'])} ({share:g}%)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["torch", "jax"])
    parser.add_argument("--step", type=int, default=61, help="take every N-th float32")
    arguments = parser.parse_args()
    ops = [
        name for name, op in OPS.items() if op.family in ("unary", "activation") and name not in _EXACT and op.public
    ]
    steps = {"float32": arguments.step, "float16": 1, "bfloat16": 1}
    spec = "specrun: 1\ntests:\n" + "".join(_TEST.format(dtype, ops, step) for dtype, step in steps.items())
    with Session(Settings(arguments.backends, bundled_known_failures=False)) as session:
        plan = session.plan(load_bytes(spec.encode(), ROOT / "table.yaml", "table.yaml"))
        cells = {(x.labels[0], x.test.name, result.backend): cell(result.checks) for x, result in session.run(plan)}
        print(*(f"{name}: {info.hardware}, {dict(info.versions)}" for name, info in session.infos.items()), sep="\n")
    columns = [(dtype, backend) for dtype in steps for backend in arguments.backends]
    print(f"\n| op | {' | '.join(f'{dtype}, {backend}' for dtype, backend in columns)} |")
    print("|---" * (len(columns) + 1) + "|")
    for op in ops:
        print(f"| `{op}` | {' | '.join(cells[op, *column] for column in columns)} |")


if __name__ == "__main__":
    main()
