"""Mistakes of precision and range."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from specrun.checks.causes.evidence import Change, Evidence, Prediction
from specrun.numerics.convert import representable
from specrun.numerics.formats import BFLOAT16, FLOAT32, FLOAT64, TF32, Array, TensorType
from specrun.numerics.rounding import round_away_to, round_to, spacing, truncate_to
from specrun.ops import OPS
from specrun.ops.elementwise import Elementwise
from specrun.ops.properties import Arithmetic
from specrun.program.derivation import decomposed, decomposition
from specrun.program.graph import Step

_LEAST_TRUNCATED = 4
"""An error of one ULP points toward zero half the time anyway."""
_GROWING: dict[str, Callable[[Array], Array]] = {
    "exp(x)": np.exp,
    "x²": np.square,
    "exp(2x)": lambda x: np.exp(2 * x),
    "exp(|x|)": lambda x: np.exp(np.abs(x)),
}
"""What the plain formulas of elementary functions compute on the way."""


def lost_nan(evidence: Evidence) -> Iterator[Prediction]:
    """Any number in the place of a NaN."""
    if evidence.dtype.inexact:
        yield Prediction("a NaN was lost", np.where(np.isnan(evidence.exact), evidence.got, evidence.exact))


def flushed_subnormals(evidence: Evidence) -> Iterator[Prediction]:
    def flushed(x: Any, type_: TensorType | None) -> Any:
        if type_ is None or type_.dtype.kind != "float":
            return x
        return np.where(np.abs(x) < type_.dtype.format.smallest_normal, np.copysign(0.0, x), x)

    def flushing(step: Step, operands: list[Any]) -> Sequence[Array]:
        results = evidence.values_of(step, list(map(flushed, operands, step.operand_types, strict=True)))
        return list(map(flushed, results, step.result_types, strict=True))

    cause = "subnormals flushed to zero"
    yield Prediction(cause, flushed(evidence.exact, evidence.program.type_of(evidence.output)))
    if evidence.affordable_runs > 1:
        yield Prediction(cause, evidence.run(flushing))


def wrong_rounding(evidence: Evidence) -> Iterator[Prediction]:
    if evidence.dtype.kind != "float":
        return
    form, count = evidence.dtype.format, evidence.count
    steps_off = np.abs(evidence.got - evidence.exact) / spacing(evidence.exact, form)
    if np.mean(steps_off[:count] > 2) > 0.5:
        return
    exact = evidence.sample(evidence.trial.reference(evidence.output, replace(evidence.rules, smooth=True)))
    if evidence.dtype.bits < 32:
        yield Prediction("double rounding, through float32", representable(exact, FLOAT32), is_bitwise=True)
    toward_zero = truncate_to(exact, form)
    is_tie = np.abs(exact - toward_zero) == spacing(exact, form) / 2
    ties_away = np.where(is_tie, round_away_to(exact, form), exact)
    yield Prediction("ties rounded away from zero, not to even", ties_away, is_bitwise=True)
    if count >= _LEAST_TRUNCATED:
        yield Prediction("a truncated result: it is rounded toward zero, not to nearest", toward_zero, is_bitwise=True)
        away = np.where(toward_zero == exact, exact, np.copysign(np.abs(toward_zero) + spacing(exact, form), exact))
        yield Prediction("the result is rounded away from zero, not to nearest", away, is_bitwise=True)


def overflow(evidence: Evidence) -> Iterator[Prediction]:
    """The prediction is where a result is spoilt, since what an infinity turns into depends on the formula."""
    if evidence.dtype.kind != "float" or not (np.isfinite(evidence.exact) & ~np.isfinite(evidence.got)).any():
        return

    def marked(x: Array, grown: Array, type_: TensorType) -> Array:
        if type_.dtype.kind != "float":
            return x
        return np.where(np.isfinite(x) & ~np.isfinite(round_to(grown, type_.dtype.format)), np.nan, x)

    def in_results(step: Step, operands: list[Any]) -> Sequence[Array]:
        return [marked(x, x, type_) for x, type_ in zip(evidence.values_of(step, operands), step.result_types)]

    def in_formula(name: str) -> Change:
        def change(step: Step, operands: list[Any]) -> Sequence[Array] | None:
            if name not in _formulas_of(step):
                return None
            first = marked(operands[0], _GROWING[name](operands[0]), step.operand_types[0])
            return evidence.values_of(step, [first, *operands[1:]])

        return change

    names = [name for name in _GROWING if any(name in _formulas_of(step) for step in evidence.steps)]
    changes = {"": in_results} | {f", such as {name}": in_formula(name) for name in names}
    is_wrong = np.arange(evidence.places.size) < evidence.count
    in_range = np.abs(evidence.exact) <= evidence.dtype.format.largest
    for words, change in list(changes.items())[: max(evidence.affordable_runs, 2)]:
        is_spoilt = np.isnan(evidence.run(change))
        # An element's formula is only a guess, so the results that it would spoil must really be wrong.
        if not evidence.program.elementwise or 2 * is_wrong[in_range & is_spoilt].sum() >= (in_range & is_spoilt).sum():
            yield Prediction(f"an intermediate overflowed{words}", np.where(is_spoilt, evidence.got, evidence.exact))


def _formulas_of(step: Step) -> Sequence[str]:
    """Which of `_GROWING` a naive kernel of this step may take of its first operand."""
    op = OPS[step.op]
    if not step.operands or step.operand_types[0].dtype.kind != "float":
        return ()
    if op.elementwise:
        is_approximated = isinstance(op, Elementwise) and (op.ulps or op.error)
        return tuple(_GROWING) if len(step.operands) == 1 and is_approximated else ()
    if op.arithmetic is not Arithmetic.COMPOSITE or op.product:
        return ()
    inner = decomposed(decomposition(step), lambda _: True).op_names if op.decomposes else ()
    return ("exp(x)",) if "exp" in inner else ("x²",)


def narrowed_operands(evidence: Evidence) -> Iterator[Prediction]:
    dtypes = {step.operand_types[0].dtype.real for step in evidence.steps if OPS[step.op].product}
    wide = tuple(dtype.name for dtype in (FLOAT32, FLOAT64) if dtype in dtypes)
    formats = [FLOAT32.format, TF32, BFLOAT16.format] if FLOAT64 in dtypes else [TF32, BFLOAT16.format]
    # Each try costs a product, so the format nearest to the error comes first.
    formats.sort(key=lambda form: abs(np.log(evidence.relative_error / form.unit_roundoff)))
    for form in formats[: evidence.affordable_runs] if wide else ():
        for truncates in (False, True):
            narrowing = {"narrowing": form, "narrowed_dtypes": wide, "narrowing_truncates": truncates}
            rules = replace(evidence.rules, precise=False, **narrowing)  # type: ignore[arg-type]
            how = "by truncation" if truncates else "as TF32 does" if form is TF32 else "by rounding"
            values = evidence.sample(evidence.trial.reference(evidence.output, rules))
            yield Prediction(f"operands narrowed to {form.mantissa_bits} bits, {how}", values)
