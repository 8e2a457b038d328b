"""How a matrix product sums: the bits that it keeps, how it rounds, and how many terms it takes at once.

Every sum here has a few chosen terms, of which the large ones cancel. What is left of a small one shows what
happened to it, even in a result of few bits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import permutations

import numpy as np

from specrun.numerics.formats import BFLOAT16, DTYPES, FLOAT16, FLOAT32, Array, DType
from specrun.probe.finding import Answer, Experiment, NotTheirsError, UnavailableError, UndeterminedError
from specrun.probe.instrument import Instrument, Operand
from specrun.probe.roundings import rounding_of

_TERMS = 128
_LAST = _TERMS - 1
_MOST_BITS = 60
_ROWS = 384
"""Of every product, so that all findings are about the one kernel that a library picks for this shape."""
Terms = dict[int, float]
"""By position along K. The rest are zero."""


def experiments(run: Instrument) -> Iterator[Experiment]:
    subjects = {
        "float16": _Accumulator(run, FLOAT16),
        "bfloat16": _Accumulator(run, BFLOAT16),
        "float32, precision ieee": _Accumulator(run, FLOAT32),
        "float32, precision tf32": _Accumulator(run, FLOAT32, "tf32"),
        "float8_e4m3fn": _Accumulator(run, DTYPES["float8_e4m3fn"]),
    }
    for topic, measure in (
        ("accumulator bits", _Accumulator.carried_bits),
        ("alignment bits", _Accumulator.aligned_bits),
        ("accumulator rounding", _Accumulator.rounding),
        ("block size", _Accumulator.block),
    ):
        for subject, accumulator in subjects.items():
            yield Experiment(topic, f"matmul, {subject}", partial(measure, accumulator))


@dataclass
class _Accumulator:
    run: Instrument
    dtype: DType
    precision: str = "ieee"

    @property
    def _small(self) -> float:
        """Both of its factors are normal, and so is a float16 result."""
        return max(self.dtype.format.smallest_normal**2, FLOAT16.format.smallest_normal)

    @property
    def _reach(self) -> int:
        """How many binades above the small term a large one can be."""
        return min(2 * int(np.log2(self.dtype.format.largest)) - int(np.log2(self._small)), _MOST_BITS)

    def carried_bits(self) -> Answer:
        return self._described(self._carried, "fraction bits from the first terms to the last")

    def aligned_bits(self) -> Answer:
        return self._described(self._aligned, "fraction bits below the largest of neighbouring terms")

    def _described(self, bits: int | None, what: str) -> Answer:
        if bits is None:
            raise UndeterminedError(f"no term is lost {self._reach} bits below the largest")
        return bits, f"{bits} {what}"

    @cached_property
    def _carried(self) -> int | None:
        """The small term meets the large one, in whichever order the sum goes, before that is cancelled."""
        return self._bits_kept([(0, _LAST, 1), (0, _LAST, _LAST - 1), (0, 1, _LAST)])

    @cached_property
    def _aligned(self) -> int | None:
        """Of any order of three terms, one has the small term meet a large one."""
        return self._bits_kept(list(permutations(range(3))))

    def _bits_kept(self, places: Sequence[Sequence[int]]) -> int | None:
        gaps = range(1, self._reach + 1)
        sums = self._sums([self._cancelling(where, gap) for gap in gaps for where in places])
        kept = (sums.reshape(len(gaps), -1) == self._small).all(1)
        if kept.all():
            return None
        bits = int(kept.argmin())
        if not bits or kept[bits:].any():
            raise UndeterminedError("small terms are lost in a way that no one width explains")
        return bits

    def _cancelling(self, places: Sequence[int], gap: int) -> Terms:
        large = self._small * 2.0**gap
        return dict(zip(places, (large, -large, self._small)))

    def rounding(self) -> Answer:
        ends = (_LAST - 2, _LAST - 1, _LAST)
        near, far = (self._rounding_at((0, 1, 2, place, *ends)) for place in (3, _TERMS // 2))
        if near is not None:
            return near, near if far in (near, None) else f"{near} within a block, {far} between blocks"
        # A vectorised sum has a total for each lane, and terms this far apart share one.
        for stride in (8, 16):
            if in_lane := self._rounding_at(range(0, 7 * stride, stride)):
                return in_lane, in_lane
        raise UndeterminedError("the results fit no known way of rounding")

    def _rounding_at(self, places: Sequence[int]) -> str | None:
        """Three terms of 1.5 carry into a higher binade, so that a fourth, which no alignment cuts, is rounded off."""
        large = 1.5 * self._small * 2.0 ** self._width(self._carried)
        signs, extras = np.repeat([1.0, -1.0], 7), np.tile(np.arange(1.0, 8.0), 2) * self._small
        rows = [dict(zip(places, sign * np.repeat([large, x, -large], [3, 1, 3]))) for sign, x in zip(signs, extras)]
        return rounding_of(signs * (3 * large + extras), self._sums(rows) + signs * 3 * large, 4 * self._small)

    def block(self) -> Answer:
        """Whether a small term survives two large ones depends on which blocks the three stand in."""
        gap = max(self._width(self._carried), self._aligned or 0) + 2
        if gap > self._reach:
            raise UndeterminedError(f"{self.dtype} cannot hold terms that lie far enough apart")
        places = _scattered_places()
        survived = self._sums([self._cancelling(where, gap) for where in places.tolist()]) == self._small
        for size in range(1, _TERMS // 2 + 1):
            if any(np.array_equal(survived, expected) for expected in _survivals(places // size)):
                return size, f"{size} terms at once" if size > 1 else "one term at a time, in order"
        raise UndeterminedError("the terms are not summed in equal blocks along K, in order")

    def _width(self, bits: int | None) -> int:
        if bits is None or bits > 48:
            raise UndeterminedError("the sums are too nearly exact to show it")
        return bits

    def _sums(self, rows: Sequence[Terms]) -> Array:
        """As the diagonal of one product. Each term is split into two factors of about equal size."""
        terms = np.zeros((_ROWS, _TERMS))
        for row, chosen in zip(terms, rows):
            row[list(chosen)] = list(chosen.values())
        powers = np.ldexp(1.0, (np.frexp(terms)[1] - 1) // 2)
        # cuBLAS takes float8 in this layout only.
        layout = "transposed" if self.dtype.bits == 8 else "contiguous"
        a, b = Operand(terms / powers, self.dtype), Operand(powers.T, self.dtype, layout)
        return self._product(a, b).diagonal()[: len(rows)]

    def _product(self, a: Operand, b: Operand) -> Array:
        """A float8 result could not hold the small term, and is seldom offered."""
        if self.dtype.bits > 8:
            return self.run("matmul(a, b)", self.precision, a=a, b=b)
        try:
            return self.run("matmul(a, b, out_dtype=float32)", a=a, b=b)
        except UnavailableError, NotTheirsError:
            one = Operand(np.ones(()), FLOAT32)
            return self.run("scaled_matmul(a, b, s, s, out_dtype=float32)", a=a, b=b, s=one)


def _scattered_places() -> Array:
    """Rows of three positions: of the large term, its negative, and the small one."""
    random = np.random.default_rng(0)
    drawn = [random.choice(span, 3, replace=False) for span in (4, 8, 16, 32, 64, _TERMS) for _ in range(32)]
    return np.array([*((0, 1, place) for place in range(2, _TERMS)), *drawn])


def _survivals(blocks: Array) -> Iterator[Array]:
    """Where the small term survives, for each known design of a chain of blocks."""
    first, second, small = blocks.T
    cancelled = np.maximum(first, second)
    # A block is aligned with the accumulator; or it is summed alone and then added; or it is summed exactly.
    yield small > cancelled
    yield (small > cancelled) | ((first == second) & (small != first))
    yield (small >= cancelled) | (first == second)
