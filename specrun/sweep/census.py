"""Holding each element against the oracle's interval, as `accurate` does, and keeping a sweep's statistics."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from specrun.checks.accurate import Accurate
from specrun.checks.measurement import admitted, typical_size, undecided
from specrun.checks.mismatches import MAP_CELLS, SHOWN, describe
from specrun.checks.trial import Trial
from specrun.numerics.convert import bits_of, narrow, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT64, Array, DType
from specrun.numerics.modes import Rules, Traits
from specrun.numerics.rounding import spacing
from specrun.numerics.ulp import ulp_error
from specrun.ops.base import broadcasts_to
from specrun.sweep.tally import Tally

Scale = Callable[[], float]
"""Gives the size of a typical value of the whole sweep."""
SAMPLE = 4096
"""The number of values from which `accurate` takes that size."""


def plain_rules(check: Accurate, trial: Trial) -> Rules:
    """The check's rules without leave to flush subnormals. For an elementwise program, all backends share them."""
    rules, program = check.rules(trial), trial.call.program
    traits = Traits() if program.elementwise else replace(rules.traits, flushes=frozenset())
    return replace(rules, traits=traits, subnormals="flush" if rules.subnormals == "flush" else None)


def take_census(tally: Tally, check: Accurate, trial: Trial, places: Array, swept: str | None, scale: Scale) -> Array:
    """Add a trial's elements, which stand at rising `places` in the sweep. The answer is the worst few that are wrong.

    `swept` names the input by whose binades the errors are told; None if results do not follow single inputs.
    """
    stored, rules = trial.outputs[tally.output], check.rules(trial)
    got, estimate = widen(stored).reshape(-1), _flat(trial, tally.output, plain_rules(check, trial))
    dtype, reach = estimate.dtype, estimate.radius()
    right, vague = admitted(got, estimate), _undecided(estimate, reach, scale)
    errors = ulp_error(got, estimate.value, dtype)
    tally.correctly_rounded += _count_correctly_rounded(got, estimate.value, errors, right, dtype)
    unmeasured = np.isinf(errors) | (vague & np.isinf(reach) if dtype.inexact else vague)
    if not right.all() and rules.subnormals != "flush" and (rules.subnormals == "either" or rules.traits.flushes):
        lenient = _flat(trial, tally.output, rules)
        flushed = admitted(got, lenient) & ~right
        vague |= flushed & _undecided(lenient, lenient.radius(), scale)
        right, unmeasured = right | flushed, unmeasured | flushed
        tally.flushed += int(np.count_nonzero(flushed))
    errors[unmeasured & right] = 0.0
    if dtype.inexact:
        used = errors * spacing(np.abs(estimate.value), dtype.format) / reach
        tally.margin = max(tally.margin, float(np.fmax.reduce(used, initial=0.0)))
    tally.elements += got.size
    tally.undecided += int(np.count_nonzero(vague))
    tally.test = max(tally.test, estimate.test)
    inputs = {x.name: np.broadcast_to(x.values, stored.shape) for x in trial.call.inputs} if swept else {}
    worst = int(errors.argmax())
    if tally.is_worst(float(errors[worst]), int(places[worst])):
        tally.max_ulp, tally.worst_place = float(errors[worst]), int(places[worst])
        tally.worst_input = {name: describe(values.flat[worst]) for name, values in inputs.items()}
    if swept:
        tensor = next(x for x in trial.call.inputs if x.name == swept)
        _add_binades(tally, np.broadcast_to(tensor.wide, stored.shape).reshape(-1), tensor.type.dtype, errors, right)
    return _add_wrong(tally, np.flatnonzero(~right), errors, places)


def statistics_of(check: Accurate, trial: Trial, output: str, swept: str) -> Tally:
    """Of a case that was small enough to be judged at once."""
    size = trial.outputs[output].size
    tally = Tally(check.key, output, size)
    if size:
        shape, inputs = trial.outputs[output].shape, [x.values for x in trial.call.inputs]
        follows_inputs = trial.call.program.elementwise and all(broadcasts_to(x.shape, shape) for x in inputs)
        estimate = _flat(trial, output, plain_rules(check, trial))
        scale = partial(typical_size, estimate.value[:: size // SAMPLE + 1], estimate.dtype)
        take_census(tally, check, trial, np.arange(size), swept if follows_inputs else None, scale)
    return tally


def _undecided(estimate: Estimate, reach: Array, scale: Scale) -> Array:
    return undecided(estimate, reach, scale) if estimate.dtype.inexact else np.asarray(estimate.low != estimate.high)


def _flat(trial: Trial, output: str, rules: Rules) -> Estimate:
    shape = trial.outputs[output].shape
    return trial.estimate(output, rules).moved(lambda x: (x if x.shape == shape else np.broadcast_to(x, shape)).ravel())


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


def _add_binades(tally: Tally, wide: Array, dtype: DType, errors: Array, right: Array) -> None:
    """Zero and the subnormals lie one below the least exponent; infinity and NaN one above the greatest."""
    fields = np.ascontiguousarray(wide.real, np.float64).view(np.uint64) >> 52
    starts = np.flatnonzero(np.append(True, fields[1:] != fields[:-1]))
    low, high = (dtype.format.smallest_normal, dtype.format.largest) if dtype.inexact else (1, 2.0**64)
    exponents = (fields[starts] & 0x7FF).astype(np.int64) - 1023
    exponents = exponents.clip(math.frexp(low)[1] - 2, math.frexp(high)[1])
    signs = np.where(fields[starts] >> 11, -1, 1)
    largest = np.maximum.reduceat(errors, starts)
    wrong = np.zeros(starts.size, int) if right.all() else np.add.reduceat(~right, starts, dtype=np.int64)
    for sign, exponent, max_ulp, count in zip(*(x.tolist() for x in (signs, exponents, largest, wrong))):
        tally.add_binade(f"{sign} {exponent}", max_ulp, count)


def _add_wrong(tally: Tally, wrong: Array, errors: Array, places: Array) -> Array:
    if not wrong.size:
        return wrong
    tally.wrong += wrong.size
    edges = -(-np.arange(MAP_CELLS + 1) * tally.total // MAP_CELLS)
    cells = np.diff(np.searchsorted(wrong, np.searchsorted(places, edges)))
    tally.wrong_by_cell = (cells + tally.wrong_by_cell).tolist()
    if wrong.size > SHOWN:
        sizes = errors[wrong]
        wrong = wrong[sizes >= np.partition(sizes, -SHOWN)[-SHOWN]]
    return np.asarray(wrong[np.argsort(-errors[wrong], kind="stable")[:SHOWN]])
