"""`specrun sweep`."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from specrun.cli.execution import execute
from specrun.cli.options import HELP, reporting, running
from specrun.errors import InvalidValueError, SpecError, UsageError, did_you_mean
from specrun.report.run import Run
from specrun.report.terminal import say, say_table

if TYPE_CHECKING:
    from specrun.spec.case import Case


@click.command(context_settings=HELP)
@click.argument("op")
@click.option("--dtype", "dtypes", multiple=True, required=True, metavar="D", help="The inputs' dtype. Repeatable.")
@click.option("--step", type=click.IntRange(1), metavar="N", help="Only every N-th bit pattern of each input.")
@click.option("--from", "least", metavar="A", help="Only the values from A, with --to.")
@click.option("--to", "most", metavar="B", help="Only the values up to B, with --from.")
@click.option("--ulp", type=click.IntRange(0), metavar="N", help="Replace the op's budget. 0 is correct rounding.")
@running
@reporting
def command(op: str, dtypes: tuple[str, ...], step: int | None, ulp: int | None, **options: Any) -> int:
    """Run an elementwise op on every value of a dtype, or every pair or triple, and report its accuracy.

    OP is a name, or an expression in x, y and z such as "cast(x, bfloat16)" or "gelu(x, approximate=true)".
    """
    least, most = options["least"], options["most"]
    if (least is None) != (most is None) or (step and least is not None):
        raise UsageError("give --from with --to, or else --step")
    each = {"step": step or 1} if least is None else {"from": least, "to": most}
    given = {"step": step, "from": least, "to": most, "ulp": ulp}
    flags = [f"--{key}={value}" for key, value in given.items() if value is not None]

    def naming(case: Case) -> list[str]:
        given = ["--dtype", case.labels[0], *flags]
        return ["sweep", *given, "--", op] if op.startswith("-") else ["sweep", op, *given]

    return execute(lambda: _cases(op, dtypes, each, ulp), {**options, "naming": naming}, _say_accuracy)


def _computation(text: str) -> tuple[str, list[str]]:
    """The expression, and the names of its inputs."""
    from specrun.ops import OPS
    from specrun.ops.parameters import REQUIRED

    if not text.isidentifier():
        if names := sorted(set(re.findall(r"\b[xyz]\b", text))):
            return text, names
        raise UsageError(f"the expression {text!r} has no input; call them x, y and z")
    elementwise = [name for name, op in OPS.complete().items() if op.public and op.elementwise]
    if text not in elementwise:
        raise UsageError(
            f"{text} is not elementwise" if text in OPS else f"unknown op {text!r}{did_you_mean(text, elementwise)}"
        )
    required = [parameter for parameter in OPS[text].parameters if parameter.default is REQUIRED]
    if any(parameter.read for parameter in required):
        raise UsageError(f'{text} needs its attributes; write it as a call in quotes, after "{OPS[text].signature}"')
    names = [parameter.name for parameter in required]
    return f"{text}({', '.join(names)})", names


def _cases(op: str, spellings: tuple[str, ...], each: dict[str, Any], ulp: int | None) -> list[Case]:
    from specrun.numerics.formats import dtype_named
    from specrun.spec.loader import load_bytes

    compute, names = _computation(op)
    try:
        dtypes = list(dict.fromkeys(dtype_named(spelling).name for spelling in spellings))
    except InvalidValueError as error:
        raise UsageError(str(error)) from None
    test = {
        "name": op,
        "matrix": {"dtype": dtypes},
        "inputs": {name: {"dtype": "$dtype", "each": each} for name in names},
        "compute": compute,
        "expect": ["accurate" if ulp is None else {"accurate": {"ulp": ulp}}],
    }
    try:
        return load_bytes(json.dumps({"specrun": 1, "tests": [test]}).encode(), Path("sweep").absolute(), "sweep")
    except SpecError as error:
        raise UsageError("; ".join(dict.fromkeys(problem.cause for problem in error.problems))) from None


def _say_accuracy(run: Run) -> None:
    rows = [["case", "backend", "inputs", "wrong", "correctly rounded", "max ULP", "at"]]
    for result in run.results:
        for sweep in (check["sweep"] for check in result.checks if "sweep" in check):
            at = ", ".join(f"{name} = {x['value']} ({x['hex']})" for name, x in sweep["worst_input"].items())
            counts = f"{sweep['inputs']:,}", f"{sweep['wrong']:,}", _percent(sweep["correctly_rounded"])
            name = result.id.partition("::")[2]
            rows.append([name, run.label(result.backend), *counts, f"{sweep['max_ulp']:.4g}", at])
    if rows[1:]:
        say()
        say_table(rows)


def _percent(share: float) -> str:
    """Only all of them are 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999999):.4%}"
