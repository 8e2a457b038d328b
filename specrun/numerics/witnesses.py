"""Witnesses: runs of a program as correct implementations would do it, on the case's own data.

A *stack* holds one value of the program for a whole `Panel`, along a leading axis: first the exact run, then the plain
witnesses, then the dithered ones. A stack of length one stands for a value on which all of them agree.

A plain witness rounds as hardware does, and pushes each bounded error one way. It shows the errors that line up.
A dithered witness makes errors of the same size at other places. Together they show how far correct results scatter.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from specrun.numerics.blocks import spans
from specrun.numerics.convert import from_pairs, to_pairs
from specrun.numerics.formats import FLOAT32, FLOAT64, Array, FloatFormat
from specrun.numerics.rounding import spacing

type Stack = Array
STACK_BLOCK = 1 << 18
_SLAB, _ROUGH_SLAB = 1 << 19, 1 << 22

_SCALES = (1.6, 1.85)
"""The range of a dithered grid's scale. Away from whole numbers and halves, it does not keep step with the true grid.
Near 2, values stay evenly spread, so that the errors of two roundings in a row do not line up."""
_DITHER_STEPS = {FLOAT32.format: 2.0, FLOAT64.format: 8.0}
"""The spacing of a dithered grid in ULPs, where it is not 1. The wide formats can afford room for rearranged formulas,
and a float64 witness needs several ULPs to hold its own error."""
_ESCALATION_RATE, _FALSE_ALARM_RATE = 2e-3, 1e-7
"""How often a test may wrongly send a correct result on to a thorough panel, and how often it may wrongly fail it."""
_SMALL_PANEL_SLACK = 1.2
"""For a deviation that was estimated from few witnesses."""
_UNIFORM_RANGE = math.sqrt(12)
"""The width of the uniform distribution whose standard deviation is 1."""


@dataclass(frozen=True)
class Panel:
    """A set of witnesses. Its random choices follow from its sizes and its stream alone, so a verdict repeats."""

    plain: int
    dithered: int
    thorough: bool = False
    """Only a thorough panel can fail a result. A smaller one has tighter limits, and can only pass it."""
    among: int = 1
    """Of how many outputs this one is the worst. The limits allow for them all."""
    is_rough: bool = False
    """It runs in float32, with no intervals beside it and no allowance for an accumulator."""
    stream: tuple[int, ...] = field(default=(), repr=False)

    @property
    def size(self) -> int:
        return 1 + self.plain + self.dithered

    @property
    def slab(self) -> int:
        """The elements of a value whose stack fits the cache."""
        return (_ROUGH_SLAB if self.is_rough else _SLAB) // self.size

    def substream(self, number: int) -> Panel:
        """The same witnesses, with choices that are independent of those made so far."""
        return Panel(self.plain, self.dithered, self.thorough, self.among, self.is_rough, (*self.stream, number))

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng((len(self.stream), *self.stream))

    def sigmas(self, count: int) -> float:
        """How many of the estimated deviations none of so many correct values will exceed."""
        if self.thorough:
            return student_quantile(_FALSE_ALARM_RATE / count / self.among, self.dithered)
        return self.normal_sigmas(count) * _SMALL_PANEL_SLACK

    def normal_sigmas(self, count: int) -> float:
        """The same, if the deviation were known."""
        rate = _FALSE_ALARM_RATE if self.thorough else _ESCALATION_RATE
        return -NormalDist().inv_cdf(rate / count / self.among / 2)

    def spans(self, length: int) -> Iterator[slice]:
        """Stretches of a flat stack that fit the cache."""
        return spans(0, length, STACK_BLOCK // self.size)

    def each(self, function: Callable[..., Array], *stacks: Stack | None) -> Stack:
        """The stack of a function's results, for each member's own operands."""
        length = max((len(x) for x in stacks if x is not None), default=1)
        first = np.asarray(function(*members(stacks, 0)))
        if length == 1:
            return first[None]
        results = np.empty((length, *first.shape), first.dtype)
        results[0] = first
        for member in range(1, length):
            results[member] = function(*members(stacks, member))
        return results

    def rounded(self, x: Stack, form: FloatFormat, *, dithers: bool = True) -> Stack:
        """After one rounding, which never overflows. The first plain witness always rounds and the second never does.

        A dithered witness rounds to a scaled copy of the grid, so equal values get equal errors, as in a real kernel.
        """
        if x.dtype.kind == "c":
            return from_pairs(self.rounded(to_pairs(x), form, dithers=dithers))
        steps = _DITHER_STEPS.get(form, 1.0)
        scales = self._grid_scales() * (dithers / steps)
        scales[1 : 1 + self.plain] = self._coins(first=True)
        flat, start = x.reshape(len(x), -1), self._jitter_start()
        results = np.empty((self.size, flat.shape[1]), x.dtype)
        for span in self.spans(flat.shape[1]):
            ulp = spacing(flat[:, span], form)
            errors = self._sawtooth(flat[:, span] / ulp, scales, start + span.start)
            errors *= ulp
            if steps != 1:
                errors[1 + self.plain :] *= steps
            np.add(errors, flat[:, span], out=results[:, span])
        return results.reshape(self.size, *x.shape[1:])

    def flushed(self, x: Stack, form: FloatFormat, *, surely: bool = False) -> Stack:
        """With subnormals turned to zero by some plain witnesses, or by all members."""
        if x.dtype.kind == "c":
            return from_pairs(self.flushed(to_pairs(x), form, surely=surely))
        flushes = np.full(self.size, surely)
        flushes[1 : 1 + self.plain] |= self._coins(first=False)
        subnormal = (np.abs(x) < form.smallest_normal) & (x != 0)
        return np.where(subnormal & per_member(flushes, x), 0.0, x) if subnormal.any() else x

    def within(self, x: Stack, radius: Array) -> Stack:
        """With an error of up to the radius, which may be the same everywhere, as an approximation's is."""
        radius = np.where(np.isfinite(radius), radius, 0.0)
        return self.perturbed(x, radius * (2 / _UNIFORM_RANGE), radius * np.nan_to_num(np.sign(x[0])))

    def perturbed(self, x: Stack, sigma: Array, bias: Array | None = None) -> Stack:
        """With noise of this deviation in the dithered witnesses, and up to ± this bias in the plain ones."""
        if x.dtype.kind == "c":
            pairs = None if bias is None else to_pairs(np.asarray(bias, x.dtype))
            return from_pairs(self.perturbed(to_pairs(x), np.asarray(sigma)[..., None], pairs))
        shape, flat = x.shape[1:], x.reshape(len(x), -1)
        width = np.broadcast_to(sigma * _UNIFORM_RANGE, shape).reshape(-1)
        bias = None if bias is None else np.broadcast_to(bias, shape).reshape(-1)
        scales, start, signs = self._grid_scales(), self._jitter_start(), np.where(self._coins(first=False), 1.0, -1.0)
        results = np.empty((self.size, flat.shape[1]))
        for span in self.spans(flat.shape[1]):
            # The noise is a function of the value's leading bits, so that equal values get equal errors.
            keys = np.add(np.abs(flat[:1, span]), width[span], dtype=np.float64)
            errors = self._sawtooth(keys / spacing(keys, _KEY_FORMAT), scales, start + span.start)
            errors *= width[span]
            if bias is not None:
                errors[1 : 1 + self.plain] = signs[:, None] * bias[span]
                # The last quarter of the plain witnesses choose a side anew at each element.
                anew = errors[1 + self.plain - self.plain // 4 : 1 + self.plain]
                anew *= self.rng.integers(0, 2, anew.shape) * 2 - 1 if anew.size else 1
            np.add(errors, flat[:, span], out=results[:, span])
        return results.reshape(self.size, *shape)

    def at_either_end(self, x: Stack, low: Array, high: Array) -> Stack:
        """Where two outcomes are equally right, each witness takes one: a plain one the same throughout."""
        takes_high = self.rng.random((self.size, *low.shape), np.float32) < 0.5
        takes_high[1 : 1 + self.plain] = per_member(self._coins(first=True), takes_high)
        chosen = np.where((low != high) & (low == low), np.where(takes_high, high, low), x)
        if x.dtype.kind in "fc":
            # A witness keeps the error that it has already, and one that says nothing still does.
            keeps = np.isfinite(x - x[0]) | np.isnan(x) & np.isfinite(x[0])
            chosen = np.where(keeps & (low != high), chosen + (x - x[0]), chosen)
        chosen[0] = x[0]
        return chosen

    def anywhere(self, x: Stack, where: Array, limits: tuple[int, int]) -> Stack:
        """With any integer in the dithered witnesses at these places. A remainder of the two ends would show little."""
        drawn = self.rng.integers(*limits, (self.dithered, *where.shape), x.dtype, endpoint=True)
        return np.concatenate([x[: 1 + self.plain], np.where(where, drawn, x[1 + self.plain :])])

    def _coins(self, *, first: bool) -> Array:
        """A choice for each plain witness. The first two take opposite sides."""
        coins = self.rng.random(self.plain) < 0.5
        coins[:2] = (first, not first)[: self.plain]
        return coins

    def _grid_scales(self) -> Array:
        scales = self.rng.uniform(*_SCALES, self.size)
        scales[: 1 + self.plain] = 0
        return scales

    def _jitter_start(self) -> int:
        return int(self.rng.random() * _JITTER_PERIOD)

    def _sawtooth(self, steps: Array, scales: Array, start: int) -> Array:
        """For a block of a flat stack, the error of rounding `steps · scale` to an integer. Infinity has none."""
        scaled = steps.clip(-(2.0**60), 2.0**60) * scales[:, None].astype(steps.dtype, copy=False)
        # A kernel's tails and edge tiles take other paths, so in some witnesses equal values get unequal errors.
        start %= _JITTER_PERIOD
        scaled[self.size - self.dithered // 4 :] *= _jitter(steps.dtype)[start : start + steps.shape[1]]
        errors: Array = np.rint(scaled)
        errors -= scaled
        return errors


_KEY_FORMAT = replace(FLOAT64.format, mantissa_bits=30)
_JITTER_PERIOD = 65521
"""A prime, so that the pattern lines up with no axis."""


@cache
def _jitter(dtype: np.dtype[Any]) -> Array:
    return np.tile(np.random.default_rng(0).uniform(0.9, 1.1, _JITTER_PERIOD), 2).astype(dtype)


def student_quantile(probability: float, freedom: int) -> float:
    """The magnitude that Student's t exceeds so rarely, by Wallace's approximation (1959)."""
    z = NormalDist().inv_cdf(probability / 2) * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(z * z / freedom))


def members(stacks: tuple[Stack | None, ...], member: int) -> list[Array | None]:
    """One member's values."""
    return [None if x is None else x[member % len(x), ...] for x in stacks]


def per_member(values: Array, stack: Stack) -> Array:
    """One value for each member, shaped to broadcast against the stack."""
    return values.reshape(-1, *[1] * (stack.ndim - 1))


def with_rank(x: Stack, rank: int) -> Stack:
    """The stack with axes of length one put before those of its value, as broadcasting would."""
    return x.reshape(len(x), *[1] * (rank + 1 - x.ndim), *x.shape[1:])
