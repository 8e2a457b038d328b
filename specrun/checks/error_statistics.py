"""`accurate` in a sweep: each element is held against the oracle's interval, and the errors are summed up."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from specrun.checks.findings import Mismatches
from specrun.checks.measurement import UNDECIDED, admitted, flattened, measure_elements, typical_size
from specrun.checks.mismatches import MAP_CELLS, SHOWN, describe
from specrun.checks.sharpness import TOO_BLUNT, blind_spot, interval_detects
from specrun.checks.streaming import Picks, Scale, Screened, Stretch
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.numerics.blocks import spans
from specrun.numerics.convert import bits_of, narrow, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT64, Array, DType
from specrun.numerics.modes import Rules, Traits
from specrun.numerics.rounding import spacing
from specrun.ops.base import broadcasts_to

_BYSTANDERS = 64
"""How many elements from all over a block join its worst wrong ones, to show what the wrong ones have in common."""


@dataclass
class ErrorStatistics(Mismatches):
    """The findings of `accurate`."""

    undecided: int = 0
    correctly_rounded: int = 0
    flushed: int = 0
    margin: float = 0.0
    test: str = ""
    detects: float | None = None
    blind_spot: str = ""
    """A plainly wrong result that would pass. Like `detects`, the first block has it for the whole sweep."""
    worst_place: int = -1
    worst_input: dict[str, Any] = field(default_factory=dict)
    binades: dict[str, list[Any]] = field(default_factory=dict)
    """By sign and exponent, as "-1 7": the largest error, and the number of wrong elements."""
    swept: dict[str, str] = field(default_factory=dict)
    """The `name` and `dtype` of the input whose binades those are."""

    def add(self, other: Self) -> None:
        self.swept = self.swept or other.swept
        if other.worst_place >= 0 and self._is_worst(other.max_ulp, other.worst_place):
            self.worst_place, self.worst_input = other.worst_place, other.worst_input
        super().add(other)
        self.detects, self.blind_spot = self.detects or other.detects, self.blind_spot or other.blind_spot
        self.undecided += other.undecided
        self.correctly_rounded += other.correctly_rounded
        self.flushed += other.flushed
        self.margin, self.test = max(self.margin, other.margin), max(self.test, other.test)
        for binade, (max_ulp, wrong) in other.binades.items():
            self._add_binade(binade, max_ulp, wrong)

    def set_sharpness(self, sample: Estimate, rules: Rules) -> None:
        detects = interval_detects(sample)
        self.detects = detects if math.isfinite(detects) else None
        if detects >= TOO_BLUNT / 2:
            self.blind_spot = blind_spot(sample, rules, lambda values: bool(admitted(values, sample).all())) or ""

    def add_screened(self, screened: Screened, size: int) -> None:
        """Take in the elements of a block that the fast path has settled."""
        self.elements += size - screened.left.size
        self.correctly_rounded += screened.correctly_rounded
        self.undecided += screened.undecided

    def add_elements(
        self, trial: Trial, output: str, rules: Rules, places: Array, swept: str | None, scale: Scale
    ) -> Array:
        """Take in a trial's elements, which stand at rising `places`. The answer is the worst few that are wrong.

        `swept` names the input by whose binades the errors are told; None if results do not follow single inputs.
        """
        stored = trial.outputs[output]
        got, estimate = widen(stored).reshape(-1), _flat_estimate(trial, output, _without_flushing(rules, trial))
        found = measure_elements(got, estimate, scale)
        right, errors, undecided = found.admitted, found.ulps, found.undecided
        self.correctly_rounded += _count_correctly_rounded(got, estimate.value, errors, right, estimate.dtype)
        unmeasured = found.unbounded | np.isinf(errors)
        if not right.all() and rules.subnormals != "flush" and (rules.subnormals == "either" or rules.traits.flushes):
            lenient = measure_elements(got, _flat_estimate(trial, output, rules), scale)
            flushed = lenient.admitted & ~right
            right, unmeasured, undecided = (
                right | flushed,
                unmeasured | flushed,
                undecided | flushed & lenient.undecided,
            )
            self.flushed += int(np.count_nonzero(flushed))
        errors[unmeasured & right] = 0.0
        self.margin = max(self.margin, found.margin(where=~(unmeasured & right)))
        self.elements += got.size
        self.undecided += int(np.count_nonzero(undecided))
        self.test = max(self.test, estimate.test)
        inputs = {x.name: np.broadcast_to(x.values, stored.shape) for x in trial.call.inputs} if swept else {}
        worst = int(errors.argmax())
        if self._is_worst(float(errors[worst]), int(places[worst])):
            self.max_ulp, self.worst_place = float(errors[worst]), int(places[worst])
            self.worst_input = {name: describe(values.flat[worst]) for name, values in inputs.items()}
        if swept:
            tensor = next(x for x in trial.call.inputs if x.name == swept)
            self.swept = {"name": swept, "dtype": tensor.type.dtype.name}
            self._add_binades(np.broadcast_to(tensor.wide, stored.shape).reshape(-1), tensor.type.dtype, errors, right)
        return self._add_wrong(np.flatnonzero(~right), errors, places)

    def _is_worst(self, ulps: float, place: int) -> bool:
        return self.worst_place < 0 or (-ulps, place) < (-self.max_ulp, self.worst_place)

    def _add_binade(self, binade: str, max_ulp: float, wrong: int) -> None:
        before = self.binades.get(binade, [0.0, 0])
        self.binades[binade] = [max(before[0], max_ulp), before[1] + wrong]

    def _add_binades(self, wide: Array, dtype: DType, errors: Array, right: Array) -> None:
        fields = np.ascontiguousarray(wide.real, np.float64).view(np.uint64) >> 52
        starts = np.flatnonzero(np.append(True, fields[1:] != fields[:-1]))
        exponents = (fields[starts] & 0x7FF).astype(np.int64) - 1023
        exponents = exponents.clip(*outer_binades(dtype))
        signs = np.where(fields[starts] >> 11, -1, 1)
        largest = np.maximum.reduceat(errors, starts)
        wrong = np.zeros(starts.size, int) if right.all() else np.add.reduceat(~right, starts, dtype=np.int64)
        for sign, exponent, max_ulp, count in zip(*(x.tolist() for x in (signs, exponents, largest, wrong))):
            self._add_binade(f"{sign} {exponent}", max_ulp, count)

    def _add_wrong(self, wrong: Array, errors: Array, places: Array) -> Array:
        if not wrong.size:
            return wrong
        self.wrong += wrong.size
        edges = -(-np.arange(MAP_CELLS + 1) * self.total // MAP_CELLS)
        cells = np.diff(np.searchsorted(wrong, np.searchsorted(places, edges)))
        self.wrong_by_cell = (cells + self.wrong_by_cell).tolist()
        if wrong.size > SHOWN:
            sizes = errors[wrong]
            wrong = wrong[sizes >= np.partition(sizes, -SHOWN)[-SHOWN]]
        return np.asarray(wrong[np.argsort(-errors[wrong], kind="stable")[:SHOWN]])

    def summary(self) -> dict[str, Any]:
        """The `sweep` entry of a result."""
        rows = sorted((*map(int, binade.split()), *found) for binade, found in self.binades.items())
        return {
            "inputs": self.elements,
            "wrong": self.wrong,
            "max_ulp": self.max_ulp,
            "worst_input": self.worst_input,
            "correctly_rounded": self.correctly_rounded / max(self.elements, 1),
            "flushed": self.flushed,
            "swept": self.swept,
            "binades": [dict(zip(("sign", "exponent", "max_ulp", "wrong"), row)) for row in rows],
        }

    def conclude(self) -> Verdict:
        verdict = super().conclude()
        if verdict.elements is None:
            return verdict
        share = self.undecided / self.elements
        details = {"test": self.test, "margin": self.margin, "undecided": share, "sweep": self.summary()}
        if verdict.status != "passed":
            return replace(verdict, details=details | (verdict.details or {}))
        if share > 0.5 or self.blind_spot:
            reason = UNDECIDED if share > 0.5 else f"{self.blind_spot} would pass too"
            return Verdict(
                "inconclusive", f"{reason}; sweep a range in which the result is better defined", details=details
            )
        return replace(verdict, details=details, detects=self.detects)


def outer_binades(dtype: DType) -> tuple[int, int]:
    """Zero and the subnormals are counted one below the least exponent; infinity and NaN one above the greatest."""
    low, high = (dtype.format.smallest_normal, dtype.format.largest) if dtype.inexact else (1, 2.0**64)
    return math.frexp(low)[1] - 2, math.frexp(high)[1]


def measure_stretch(
    stretch: Stretch,
    output: str,
    rules_for: Callable[[Trial], Rules],
    judge_by_interval: Callable[[Trial, str], Verdict],
) -> list[ErrorStatistics]:
    """The findings of each backend. The verdict on the worst few elements supplies the words of a failure."""
    firsts = stretch.trials(slice(0, 1))
    rules, found = list(map(rules_for, firsts)), [ErrorStatistics(stretch.total) for _ in firsts]
    start = stretch.places(slice(0, 1))[0]
    if start == 0:
        for own, own_rules, first in zip(found, rules, firsts, strict=True):
            sampled = _without_flushing(own_rules, first)
            own.set_sharpness(stretch.sample(output, sampled), sampled)
    # What the screen settles must be right on every backend.
    shared = replace(_without_flushing(rules[0], firsts[0]), traits=Traits())
    batches: list[tuple[Picks, range]] = []
    if (screened := stretch.screen(output, shared)) is None:
        batches = [(span, range(len(found))) for span in spans(0, stretch.size)]
    for backend, part in enumerate(screened or ()):
        found[backend].add_screened(part, stretch.size)
        batches += [(part.left[span], range(backend, backend + 1)) for span in spans(0, part.left.size)]
    wrong: dict[int, list[int]] = {}
    scale = cache(partial(typical_size, stretch.sample(output, shared)))
    for picks, backends in batches:
        trials, places = stretch.trials(picks), stretch.places(picks)
        for backend in backends:
            worst = found[backend].add_elements(trials[backend], output, rules[backend], places, stretch.swept, scale)
            if worst.size:
                wrong.setdefault(backend, []).extend(places[worst] - start)
    for backend, positions in wrong.items():
        picks = np.array(list(dict.fromkeys([*positions, *range(0, stretch.size, stretch.size // _BYSTANDERS + 1)])))
        found[backend].add_examples(judge_by_interval(stretch.trials(picks)[backend], output), stretch.places(picks))
    return found


def with_statistics(verdict: Verdict, trial: Trial, output: str, rules: Rules) -> Verdict:
    """The verdict on a whole case, with a sweep's statistics if the case has an `each` input."""
    if trial.swept is None or verdict.details is None:
        return verdict
    got = trial.outputs[output]
    found = ErrorStatistics(got.size)
    if got.size:
        inputs = [x.values for x in trial.call.inputs]
        follows_inputs = trial.call.program.elementwise and all(broadcasts_to(x.shape, got.shape) for x in inputs)
        estimate = _flat_estimate(trial, output, _without_flushing(rules, trial))
        swept = trial.swept if follows_inputs else None
        found.add_elements(trial, output, rules, np.arange(got.size), swept, partial(typical_size, estimate))
    max_ulp = None if verdict.max_ulp is None else found.max_ulp
    return replace(verdict, max_ulp=max_ulp, details=verdict.details | {"sweep": found.summary()})


def _without_flushing(rules: Rules, trial: Trial) -> Rules:
    """The rules without leave to flush subnormals. In an elementwise program, no other trait but budgets counts."""
    traits = replace(rules.traits, flushes=frozenset())
    if trial.call.program.elementwise:
        traits = Traits(ulps=traits.ulps)
    return replace(rules, traits=traits, subnormals="flush" if rules.subnormals == "flush" else None)


def _flat_estimate(trial: Trial, output: str, rules: Rules) -> Estimate:
    return flattened(trial.estimate(output, rules), trial.outputs[output].shape)


def _count_correctly_rounded(got: Array, value: Array, errors: Array, right: Array, dtype: DType) -> int:
    """Where the float64 value is too near a tie to tell, either admitted neighbour counts."""
    if dtype.kind == "complex":
        return int(np.count_nonzero(right & (bits_of(narrow(got, dtype)) == bits_of(narrow(value, dtype))).all(-1)))
    if dtype.kind != "float" or dtype is FLOAT64:
        return int(np.count_nonzero(right & (errors == 0)))
    doubt = 2.0 ** (dtype.format.mantissa_bits - 48)
    near = np.flatnonzero(right & (np.abs(errors - 0.5) <= doubt))
    # Just below a power of two, half an ULP is a whole step.
    is_nearest = np.abs(got[near] - value[near]) <= spacing(got[near], dtype.format) * (0.5 + doubt)
    return int(np.count_nonzero(right & (errors < 0.5 - doubt)) + np.count_nonzero(is_nearest))
