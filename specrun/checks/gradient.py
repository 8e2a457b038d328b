"""`gradient`: the backend's own differentiation against central differences of the oracle.

Both sides are tables with a row for each cotangent and a column for each direction. Up to `WHOLE_JACOBIAN` entries
these are unit vectors, and the table is the Jacobian; beyond, they are random. A complex number counts as two reals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from specrun.checks.base import Arguments, Check, Subject
from specrun.checks.mismatches import SHOWN
from specrun.checks.streaming import Streaming
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.errors import ContractError
from specrun.numerics.convert import narrow
from specrun.numerics.formats import Array, TensorType
from specrun.numerics.modes import NARROWED_FORMATS, Rules
from specrun.ops import OPS
from specrun.program import oracle
from specrun.program.builder import retyped
from specrun.program.graph import Program
from specrun.tensors.tensor import Tensor, TensorSpec

WHOLE_JACOBIAN = 4096
_COTANGENTS, _DENSE_DIRECTIONS, _SINGLE_DIRECTIONS = 4, 4, 12
_RELATIVE_STEP = 2.0**-17
_SMOOTH = Rules(precise=False, smooth=True)


@dataclass(frozen=True)
class Gradient(Check):
    key, streaming = "gradient", Streaming.BY_VERDICT
    wrt: tuple[str, ...] | None = None
    """None for every float input that is not constant."""
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def read(cls, arguments: Arguments, subject: Subject) -> Self:
        if not subject.type.dtype.inexact:
            arguments.fail(f"{subject.output} is {subject.type.dtype}, which has no gradient")
        floats = [name for name, type_ in subject.inputs.items() if type_.dtype.inexact]
        wrt, rtol, atol = map(arguments.get, ("wrt", "rtol", "atol"))
        names = tuple(dict.fromkeys(x.choice(floats, "float input") for x in wrt.one_or_many())) if wrt else None
        return cls(names, rtol.tolerance() if rtol else None, atol.tolerance() if atol else None)

    def differentiated(self, inputs: Sequence[TensorSpec]) -> list[str]:
        return list(self.wrt or (x.name for x in inputs if x.dtype.inexact and not x.constant))

    def parts(self, inputs: Sequence[TensorSpec]) -> Iterator[Self]:
        return (replace(self, wrt=(name,)) for name in self.differentiated(inputs))

    def judge(self, trial: Trial, output: str) -> Verdict:
        call = trial.call
        program = retyped(call.program, call.program.input_types, [output])
        floats = [x.name for x in call.inputs if x.type.dtype.inexact]
        names = self.wrt if self.wrt is not None else [x.name for x in call.inputs if not x.constant] or floats
        if unused := [name for name in self.wrt or () if name not in floats]:
            return Verdict("failed", f"{output} is not computed from {unused[0]}")
        wrt = tuple(i for i, x in enumerate(call.inputs) if x.name in names and x.name in floats and x.values.size)
        result = program.output_types[0]
        if not wrt or not result.size:
            return Verdict("not applied", "there is no element to differentiate")
        whole = all(_reals(result) * _reals(program.input_types[i]) <= WHOLE_JACOBIAN for i in wrt)
        rows, cotangents = _cotangents(result, whole)
        grads = trial.asked.pullbacks(call._replace(program=program), wrt, cotangents)
        rtol = self._default_rtol(trial) if self.rtol is None else self.rtol
        entries = undecided = 0
        for position, grad in zip(wrt, grads, strict=True):
            tensor = call.inputs[position]
            if grad.dtype != tensor.values.dtype or grad.shape[1:] != tensor.values.shape:
                raise ContractError(f"the gradient by {tensor.name} is {grad.dtype}{list(grad.shape[1:])}")
            table = _Table(program, call.inputs, position, _flat(grad.astype(tensor.wide.dtype), len(grad)), rows)
            wrong, doubtful = table.judge(rtol, self.atol)
            if wrong is not None:
                return table.failure(wrong, output, tensor, result)
            entries, undecided = entries + table.got.size, undecided + doubtful
        if undecided > entries / 2:
            return Verdict("inconclusive", "differences of the oracle cannot settle most of the gradient")
        return Verdict("passed", elements=entries, wrong=0)

    @staticmethod
    def _default_rtol(trial: Trial) -> float:
        program = trial.call.program
        types = [*program.input_types, *(x for step in program.all_steps() for x in step.result_types)]
        formats = [dtype.format for dtype, _ in types if dtype.inexact]
        precision = trial.call.mode.precision
        formats += filter(None, [NARROWED_FORMATS.get("tf32" if precision == "default" else precision)])
        coarsest = max(form.unit_roundoff for form in formats)
        return max(1e-7, 256 * coarsest if coarsest < 1e-6 else min(8 * coarsest, 0.25))


class _Table:
    def __init__(self, program: Program, inputs: tuple[Tensor, ...], position: int, grad: Array, rows: Array | None):
        self.rows = rows
        wides = [tensor.wide for tensor in inputs]
        x = _flat(wides[position], 1)
        size = np.abs(x[0])
        steps = _RELATIVE_STEP * np.minimum(size, np.sqrt(size))
        if not (usable := np.isfinite(steps) & (steps > 0)).all():
            steps = np.where(usable, steps, _RELATIVE_STEP * min(size[usable].max(initial=0.0) or 1.0, 1.0))
        if rows is None:
            moves, self.lengths, self.got = np.diag(steps), steps, grad
        else:
            moves = _directions(len(steps)) * steps
            self.lengths = np.sqrt((moves * moves).sum(1))
            self.got = grad @ moves.T / self.lengths
        points = np.concatenate([x + moves, x - moves, x]).view(wides[position].dtype)
        values = _flat(_at_points(program, wides, position, points.reshape(-1, *wides[position].shape)), len(points))
        self.above, self.below, self.centre = values[: len(moves)], values[len(moves) : -1], values[-1]
        self.want = self._slopes(self.above - self.below) / 2

    def _slopes(self, changes: Array) -> Array:
        return np.asarray((changes.T if self.rows is None else self.rows @ changes.T) / self.lengths)

    def judge(self, rtol: float, atol: float | None) -> tuple[Array | None, int]:
        """Where the backend is wrong, if anywhere, and how many entries cannot be told."""
        size, gap = np.abs(self.want), np.abs(self.got - self.want)
        known = np.isfinite(size)
        scale = float(size.max(initial=0.0, where=known))
        allowed = rtol * size + (rtol * scale if atol is None else atol)
        if (gap <= allowed).all() and known.all():
            return None, 0
        # The differences have errors of their own: rounding, and at a kink anything between the two slopes is right.
        magnitudes = np.abs(self.centre)
        noise = 2.0**-49 * (magnitudes[:, None] if self.rows is None else np.linalg.norm(magnitudes)) / self.lengths
        bend = np.abs(self._slopes(self.above + self.below - 2 * self.centre)) / 2
        doubt = noise + np.where(bend > 1e-3 * size, bend, 1e-3 * bend)
        wrong = known & np.isfinite(doubt) & ~(gap <= allowed + doubt)
        return wrong if wrong.any() else None, int(np.count_nonzero(~known | ~(doubt <= scale / 4)))

    def failure(self, wrong: Array, output: str, tensor: Tensor, result: TensorType) -> Verdict:
        places = np.argwhere(wrong)
        order = np.argsort(-np.nan_to_num(np.abs(self.got - self.want)[wrong], nan=np.inf), kind="stable")
        what = "entries of the Jacobian" if self.rows is None else "random projections of the gradient"
        lines = [f"{len(places):,} of {wrong.size:,} {what} by {tensor.name} are wrong"]
        for row, column in places[order[:SHOWN]]:
            entry = f"cotangent {row}, direction {column}"
            if self.rows is None:
                entry = f"d {_element(output, result, row)} / d {_element(tensor.name, tensor.type, column)}"
            lines.append(f"{entry}: got {self.got[row, column]:.9g}, want {self.want[row, column]:.9g}")
        return Verdict("failed", "\n".join(lines), wrong.size, len(places))


def _reals(type_: TensorType) -> int:
    return type_.size * (2 if type_.dtype.kind == "complex" else 1)


def _flat(wide: Array, rows: int) -> Array:
    return np.ascontiguousarray(wide).reshape(rows, -1).view(np.float64)


def _element(name: str, type_: TensorType, number: int) -> str:
    number, part = divmod(number, 2) if type_.dtype.kind == "complex" else (number, 2)
    return f"{name}{list(map(int, np.unravel_index(number, type_.shape)))}{('.real', '.imag', '')[part]}"


def _signs(rows: int, count: int) -> Array:
    raw = np.random.PCG64(count).random_raw(rows * count)
    return np.where(raw >> np.uint64(63), 1.0, -1.0).reshape(rows, count)


@lru_cache(maxsize=64)
def _cotangents(result: TensorType, whole: bool) -> tuple[Array | None, Array]:
    """As rows of reals, or None for unit vectors; and as a stack of tensors."""
    rows = np.eye(_reals(result)) if whole else _signs(_COTANGENTS, _reals(result))
    return None if whole else rows, narrow(rows.view(result.dtype.wide).reshape(len(rows), *result.shape), result.dtype)


def _directions(count: int) -> Array:
    """Dense ones, which see every element, and single elements from first to last, whose faults those would dilute."""
    singles = np.unique(np.linspace(0, count - 1, _SINGLE_DIRECTIONS).astype(int))
    return np.concatenate(
        [_signs(_DENSE_DIRECTIONS + _COTANGENTS, count)[_COTANGENTS:], singles[:, None] == np.arange(count)]
    )


def _at_points(program: Program, inputs: list[Array], position: int, points: Array) -> Array:
    """The oracle's output for each of several values of one input: in one pass, where the ops broadcast."""

    def at(point: Array) -> Array:
        return oracle.reference(program, [*inputs[:position], point, *inputs[position + 1 :]], _SMOOTH)[0]

    result = program.output_types[0]
    if points.size > 1 << 20 or not all(s.body is None and OPS[s.op].stacks(s.operand_types) for s in program.steps):
        return np.stack([at(np.asarray(point)) for point in points])
    stacked = at(points.reshape(len(points), *[1] * (result.rank + 1 - points.ndim), *points.shape[1:]))
    return stacked if stacked.ndim > result.rank else np.broadcast_to(stacked, (len(points), *result.shape))
