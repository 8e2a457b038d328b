"""The fast path of `accurate` for one float op: it settles the elements that are clearly right, and no others.

A block is cut into rows. Every result is compared with a value that is within `SLACK` of the oracle's, and is settled
if its error is below a limit that the oracle's own intervals at the ends of its row admit with room to spare. All
other elements are left to the check, which alone can fail one. So are those that the statistics depend on: the largest
error of each binade, and errors too near half an ULP to tell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np

from specrun.checks.measurement import undecided
from specrun.checks.streaming import Scale, Screened
from specrun.numerics.blocks import spans
from specrun.numerics.convert import bits_of, narrow, widen
from specrun.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, Array
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import spacing
from specrun.numerics.ulp import ulp_error
from specrun.ops import OPS
from specrun.ops.base import Expanded
from specrun.ops.elementwise import Elementwise
from specrun.ops.properties import Continuity
from specrun.program import oracle
from specrun.program.graph import Program
from specrun.sweep import curves
from specrun.sweep.block import Block
from specrun.sweep.curves import PROBES, ROW, SLACK
from specrun.sweep.plan import swept_input
from specrun.tensors.each import Each

# How a row's values are found: not at all; from a polynomial; by angle addition; from the oracle.
_UNSCREENED, _SMOOTH, _WAVE, _DIRECT = range(4)
# What is known of its correctly rounded results: nothing; all are NaN; all are one; their bits rise with the input's.
_NO_PATTERN, _ALL_NAN, _LEVEL, _RAMP = range(4)
_ROWS_AT_ONCE, _PATTERNED_ROWS_AT_ONCE = 16, 32
_COLUMNS = np.arange(ROW, dtype=np.uint32)
_COMPOSITE_SHARE = 0.45
"""A composite's admitted error, counted in ULPs, changes by a factor of two within a binade."""


def is_screened(program: Program, rules: Rules) -> bool:
    """Whether the program is one op on floats of at most 32 bits, for which there is a fast path."""
    *constants, step = program.steps or (None,)
    if step is None or step.body is not None or isinstance(OPS[step.op], Expanded) or len(program.outputs) > 1:
        return False
    dtypes = {dtype for dtype, _ in (*program.input_types, *program.output_types)}
    return (
        all(other is not None and other.op == "constant" for other in constants)
        and dtypes <= {FLOAT32, FLOAT16, BFLOAT16}
        and rules.subnormals != "flush"
        and (rules.ulp or 0) < 2 ** (step.result_types[0].dtype.format.mantissa_bits - 2)
    )


class Screen:
    """What the oracle says of a block's rows. It serves all backends."""

    def __init__(self, block: Block, rules: Rules, scale: Scale) -> None:
        self.block, self.rows, self.program = block, block.size // ROW, block.call.program
        self.dtype, self.op = self.program.output_types[0].dtype, OPS[self.program.steps[-1].op]
        self._quick = replace(rules, precise=False)
        self._inputs = [x.values if y is None else _in_rows(y) for x, y in zip(block.call.inputs, block.values)]
        swept = swept_input(block.case)
        assert swept is not None and isinstance(swept.source, Each)
        is_even = (
            len(self._inputs) == len(self.program.steps[-1].operands) == 1
            and (swept.dtype, swept.put, swept.source.repeats) == (FLOAT32, (), 1)
            and swept.source.kind in ("patterns", "range")
            and not swept.source.both_signs
        )
        bits = bits_of(self._inputs[block.case.inputs.index(swept)])
        ends = (bits[:, 0], bits[:, -1]) if is_even else (bits.min(1), bits.max(1))
        self.binades, last = (end >> swept.dtype.format.mantissa_bits for end in ends)
        is_composite = isinstance(self.op, Elementwise) and self.op.error is not None
        self.limits, vague = self._at_ends(rules, scale, _COMPOSITE_SHARE if is_composite else 1.0)
        self.kinds = np.full(self.rows, _UNSCREENED if is_composite else _DIRECT)
        self._units = np.ones(self.rows)
        """What rows must share to be worked together: the ULP of a polynomial, or the distance of a wave's inputs."""
        self._patterns = np.full(self.rows, _NO_PATTERN)
        self._steps = bits[:, 1] - bits[:, 0] if is_even else np.zeros(self.rows)
        """From the bits of one input to those of the next. A range of values changes direction at zero."""
        if is_even:
            self._find_curves()
        self.undecided = vague.all(1) & is_composite
        unfit = (self.binades != last) | (vague.any(1) & ~self.undecided)
        self.kinds[unfit], self._patterns[unfit] = _UNSCREENED, _NO_PATTERN

    def _at_ends(self, rules: Rules, scale: Scale, share: float) -> tuple[Array, Array]:
        """The error in ULPs that is surely admitted in each row, and which of its ends are undecided."""
        picks = (np.arange(self.rows)[:, None] * ROW + [0, ROW - 1]).ravel()
        estimate = self.block.oracle(picks).estimate(self.program.output_names[0], rules)
        room = np.minimum(estimate.value - estimate.low, estimate.high - estimate.value)
        # Rounding has moved the interval's ends outward by up to half an ULP, which another element cannot count on.
        room = (room / spacing(estimate.value, self.dtype.format) - 0.5 - 2 * SLACK) * share
        limits = np.fmax(np.fmin(room[::2], room[1::2]), 0.5 - SLACK)
        return limits, undecided(estimate, estimate.radius(), scale).reshape(-1, 2)

    def _values(self, inputs: Sequence[Array]) -> Array:
        return oracle.reference(self.program, list(map(widen, inputs)), self._quick)[0]

    def _find_curves(self) -> None:
        x = self._inputs[0]
        probed = np.ascontiguousarray(x[:, PROBES].T)
        values = self._values([probed])
        ulps = spacing(values, self.dtype.format)
        in_steps = self.op.continuity is Continuity.JUMPS or not isinstance(self.op, Elementwise)
        if self.op.name in curves.WAVES:
            first = widen(x[:, 0])
            is_wave = np.isfinite(first) & (np.abs(first) >= 1)
            self._phases = curves.phases(first)
            self.kinds[is_wave], self._units[is_wave] = _WAVE, (widen(x[:, 1]) - first)[is_wave]
        if not in_steps:
            self._coefficients, fits = curves.polynomials(values, ulps)
            self.kinds[fits], self._units[fits] = _SMOOTH, ulps[0, fits]
        self._find_patterns(bits_of(probed), values, in_steps=in_steps)

    def _find_patterns(self, inputs: Array, values: Array, *, in_steps: bool) -> None:
        """Rows whose results can be told without arithmetic, from the values at their probes.

        An op that goes in steps is monotonic, and so is any op where it overflows. NaN reaches to an end of the axis.
        A polynomial that stays within a quarter ULP of a line at the probes stays within half an ULP between them.
        """
        stored = narrow(values, self.dtype)
        bits, errors = bits_of(stored), ulp_error(widen(stored), values, self.dtype)
        self.pattern_errors, self.pattern_columns = errors.max(0), PROBES[errors.argmax(0)]
        is_sure = in_steps | (self.kinds == _SMOOTH) & (self.pattern_errors < 0.25)
        self._firsts = bits[0]
        if self.dtype is FLOAT32:
            offsets = bits - inputs
            self._patterns[is_sure & (offsets == offsets[0]).all(0)] = _RAMP
        self._patterns[(is_sure | np.isinf(stored[0])) & (bits == bits[0]).all(0)] = _LEVEL
        self._patterns[np.isnan(values).all(0)] = _ALL_NAN

    def _follows_pattern(self, got: Array, rows: slice) -> bool:
        pattern = self._patterns[rows.start]
        if pattern == _ALL_NAN:
            return bool(np.isnan(got).all())
        bits = bits_of(got)
        if pattern == _RAMP:
            bits = bits - _COLUMNS * self._steps[rows.start]
        return bool((bits == self._firsts[rows, None]).all())

    def apply(self, outputs: Sequence[Array]) -> list[Screened]:
        """Compare each backend's results with the values, which are computed once."""
        backends = [_Results(self, got) for got in outputs]
        buffers = np.empty((2, _ROWS_AT_ONCE, ROW))
        for run in _runs(self.kinds, self._units, self._patterns, self._steps):
            kind, unit, has_pattern = self.kinds[run.start], self._units[run.start], self._patterns[run.start]
            for stretch in spans(run.start, run.stop, _PATTERNED_ROWS_AT_ONCE):
                others = []
                for results in backends:
                    if has_pattern and self._follows_pattern(results.got[stretch], stretch):
                        results.settle_pattern(stretch)
                    else:
                        others.append(results)
                for rows in spans(stretch.start, stretch.stop, _ROWS_AT_ONCE) if others and kind else ():
                    if kind == _DIRECT:
                        self._compare_directly(others, rows)
                    else:
                        self._compare_with_curve(others, kind, float(unit), rows, buffers[:, : rows.stop - rows.start])
        return [results.finish() for results in backends]

    def _compare_directly(self, backends: Sequence[_Results], rows: slice) -> None:
        values = self._values([x[rows] if x.size > 1 else x for x in self._inputs])
        for results in backends:
            results.settle(rows, ulp_error(results.got[rows].astype(np.float64), values, self.dtype), 1.0)

    def _compare_with_curve(
        self, backends: Sequence[_Results], kind: int, unit: float, rows: slice, buffers: Array
    ) -> None:
        values, powers = buffers[0], None
        if kind == _SMOOTH:
            np.matmul(self._coefficients[rows], curves.POWERS, out=values)
        else:
            powers = curves.waves(self.op.name, self._phases[rows], unit, self.dtype.format, values)
            unit = 2.0**-self.dtype.format.mantissa_bits
        for results in backends:
            errors = buffers[1]
            errors[...] = results.got[rows]
            errors -= values
            np.abs(errors, out=errors)
            if powers is not None:
                errors /= powers
            results.settle(rows, errors, unit)


class _Results:
    """What the screen has settled of one backend's results."""

    def __init__(self, screen: Screen, got: Array) -> None:
        self._screen, self.got = screen, _in_rows(got)
        self._largest = np.full(screen.rows, -1.0)
        """Each row's largest settled error; negative if none is settled."""
        self._columns = np.zeros(screen.rows, np.intp)
        self._doubtful: list[Array] = [np.arange(screen.rows * ROW, got.size)]
        self._correctly_rounded = 0

    def settle_pattern(self, rows: slice) -> None:
        self._largest[rows], self._columns[rows] = self._screen.pattern_errors[rows], self._screen.pattern_columns[rows]
        self._correctly_rounded += (rows.stop - rows.start) * ROW

    def settle(self, rows: slice, errors: Array, ulp: float) -> None:
        """An error that is NaN is in doubt."""
        columns, each_row = errors.argmax(1), np.arange(len(errors))
        largest = errors[each_row, columns]
        highest, below_half = largest.max(), (0.5 - SLACK) * ulp
        if highest < below_half:
            self._correctly_rounded += errors.size
        else:
            clear = errors < below_half
            self._correctly_rounded += int(np.count_nonzero(clear))
            limit = max(self._screen.limits[rows].min() * ulp, below_half)
            if highest < limit:
                doubt = np.flatnonzero(clear ^ (errors <= (0.5 + SLACK) * ulp))
            else:
                doubt = np.flatnonzero(~(clear | (errors > (0.5 + SLACK) * ulp) & (errors < limit)))
            if doubt.size:
                self._doubtful.append(doubt + rows.start * ROW)
                errors.reshape(-1)[doubt] = -ulp
                columns = errors.argmax(1)
                largest = errors[each_row, columns]
        self._columns[rows], self._largest[rows] = columns, largest / ulp

    def finish(self) -> Screened:
        screen, is_left = self._screen, self._largest < 0
        worst = np.array([run.start + self._largest[run].argmax() for run in _runs(screen.binades)])
        worst = worst[~is_left[worst]]
        doubtful = np.concatenate([*self._doubtful, worst * ROW + self._columns[worst]])
        in_left_row = np.append(is_left, False)[doubtful // ROW]
        whole_rows = (np.flatnonzero(is_left)[:, None] * ROW + np.arange(ROW)).ravel()
        left = np.sort(np.concatenate([doubtful[~in_left_row], whole_rows]), kind="stable")
        correctly_rounded = self._correctly_rounded - int(np.count_nonzero(self._largest[worst] < 0.5))
        if not screen.undecided.any():
            return Screened(left, correctly_rounded, 0)
        settled = ROW - np.bincount(left // ROW, minlength=screen.rows)[: screen.rows]
        return Screened(left, correctly_rounded, int(settled[screen.undecided].sum()))


def _runs(*labels: Array) -> Iterator[slice]:
    """The stretches of rows in which none of the labels changes."""
    changes = np.flatnonzero(np.any([label[1:] != label[:-1] for label in labels], 0)) + 1
    return starmap(slice, pairwise([0, *changes.tolist(), len(labels[0])]))


def _in_rows(flat: Array) -> Array:
    return flat[: flat.size - flat.size % ROW].reshape(-1, ROW)
