"""Matrix products as a chain of tensor-core instructions along K, bit for bit.

One instruction multiplies a block of terms exactly, aligns the products and the accumulator to the largest exponent
(for a product, the sum of its operands' exponents), cuts each toward zero, adds them, and cuts the sum toward zero
to float32. A float16 accumulator is rounded to nearest instead.

Infinities and NaNs go as in IEEE 754, but a NaN has all its payload bits set, and every zero is +0.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from specrun.numerics.cards import Instruction
from specrun.numerics.formats import FLOAT16, FLOAT32, FLOAT64, Array, FloatFormat, ieee_format
from specrun.numerics.rounding import round_to, truncate_to
from specrun.numerics.splitting import quantum

_NAN = np.array(2**63 - 1, np.uint64).view(np.float64)
_TILE_PRODUCTS = 1 << 17
"""How many products are in hand at once, so that they stay in the cache."""
_TILE_OPERANDS = 1 << 21
"""How many elements of the operands are copied at once, so that a long K takes little memory."""
_UFUNC_BUFFER = 256
"""NumPy copies broadcast operands whose rows are shorter than its buffer, which costs more than the arithmetic."""
_LEAST_MODERATE, _MOST_MODERATE = 2.0**-70, 2.0**100
"""For terms and sums between these sizes, no step of an instruction leaves float32's normal range."""


@dataclass(frozen=True)
class TensorCore:
    """An instruction, set up for operands of two formats. All arrays given to it are float32."""

    instruction: Instruction
    formats: tuple[FloatFormat, FloatFormat]
    accumulator: FloatFormat = FLOAT32.format

    def cuts_nothing(self, a: Array, b: Array, terms: int, initial: Array | None = None) -> bool:
        """Whether every sum of this many products is exact, here and in float32, in any order."""
        bits = min(self.instruction.fraction_bits, self.instruction.result_bits, self.accumulator.mantissa_bits)
        arrays = (a, b) if initial is None else (a, b, initial)
        # A few elements give an upper limit on the quantum, which settles most cases at once.
        for parts in ([x.flat[:16] for x in arrays], arrays):
            quanta = list(map(quantum, parts))
            step = min([quanta[0] * quanta[1], *quanta[2:]])
            limit = min(step * 2.0 ** (bits + 1), self.accumulator.largest)
            if step < self.accumulator.smallest_normal or not self._largest_sum(terms, *parts) < limit:
                return False
        return True

    def multiply(self, a: Array, b: Array, initial: Array | None = None) -> Array:
        """`a @ b + initial` in float64. The operands have at least two axes; batch axes and `initial` broadcast."""
        terms = a.shape[-1]
        if self.cuts_nothing(a, b, terms, initial):
            return np.asarray(a @ b + (0.0 if initial is None else initial + 0.0), np.float64)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = (*batch, a.shape[-2], b.shape[-1])
        start = np.zeros((), np.float32) if initial is None else initial
        chain = (_ModerateChain if self._is_moderate(a, b, start) else _Chain)(self)
        total = np.array(np.broadcast_to(start, shape), chain.real, order="C")
        if total.size:
            count = math.prod(batch)
            left, right = (np.broadcast_to(x, batch + x.shape[-2:]).reshape(count, *x.shape[-2:]) for x in (a, b))
            with np.errstate(all="ignore"):
                np.setbufsize(_UFUNC_BUFFER)
                chain.accumulate(left, right, total.reshape(count, *shape[-2:]))
        return np.where(np.isnan(total), _NAN, total + 0.0)

    def _largest_sum(self, terms: int, a: Array, b: Array, initial: Array | None = None) -> float:
        """NaN if an element is. A subnormal counts as the smallest normal, since it is aligned by that exponent."""
        products = terms * _largest(a, self.formats[0]) * _largest(b, self.formats[1])
        return products if initial is None else products + _largest(initial, self.accumulator)

    def _is_moderate(self, a: Array, b: Array, initial: Array) -> bool:
        return (
            self.accumulator is FLOAT32.format
            and self._largest_sum(a.shape[-1], a, b, initial) < _MOST_MODERATE
            and min(_smallest(a) * _smallest(b), _smallest(initial)) >= _LEAST_MODERATE
        )


def _largest(x: Array, form: FloatFormat) -> float:
    return float(np.abs(x).max(initial=form.smallest_normal))


def _smallest(x: Array) -> float:
    """Leaving out zeros."""
    return float(np.where(x == 0, np.float32(np.inf), np.abs(x)).min(initial=np.inf))


class _Chain:
    """The instructions of one product, on any values."""

    real: Any = np.float64

    def __init__(self, core: TensorCore) -> None:
        self.instruction, self.formats, self.accumulator = core.instruction, core.formats, core.accumulator
        self.lowest_binade = core.accumulator.smallest_normal * 2.0**-core.instruction.underflow_binades
        self.result_format = ieee_format(FLOAT32.format.exponent_bits, core.instruction.result_bits)

    def accumulate(self, a: Array, b: Array, total: Array) -> None:
        """`total += a @ b` for stacks of matrices, a tile of the result at a time."""
        # NumPy's loops are fast along the last axis only, so the longest of the result's axes goes there.
        order = np.argsort(total.shape, kind="stable")
        tiled = total.transpose(order.tolist())
        left, right = (
            x.transpose(0, *(order + 1)) for x in (np.moveaxis(a, 2, 0)[..., None], np.moveaxis(b, 1, 0)[:, :, None])
        )
        block = self.instruction.block
        for tile in _tiles(tiled.shape, _TILE_PRODUCTS // block):
            sums = np.ascontiguousarray(tiled[tile])
            parts = [x[:, *(cut if n > 1 else slice(None) for cut, n in zip(tile, x.shape[1:]))] for x in (left, right)]
            scratch = np.empty((block, *sums.shape), self.real)
            reach = max(_TILE_OPERANDS // sum(math.prod(x.shape[1:]) for x in parts) // block, 1) * block
            for k in range(0, len(left), reach):
                rows, columns = (np.ascontiguousarray(x[k : k + reach], self.real) for x in parts)
                sums = self._run(rows, columns, sums, scratch)
            tiled[tile] = sums

    def _run(self, a: Array, b: Array, total: Array, scratch: Array) -> Array:
        """K is the first axis of the operands, and the others broadcast to those of the total."""
        binades_a, binades_b = map(self.binades, (a, b), self.formats, strict=False)
        for k in range(0, len(a), self.instruction.block):
            block = slice(k, k + self.instruction.block)
            room = scratch[: len(a[block])]
            top = np.multiply(binades_a[block], binades_b[block], out=room).max(0)
            np.maximum(top, self.lowest_binade, out=top)
            products = np.multiply(a[block], b[block], out=room)
            if self.instruction.accumulates_last:
                total = self.nearest(total + self._fused_sum(products, top, np.zeros_like(total)))
            else:
                total = self._fused_sum(products, np.maximum(top, self.binades(total, self.accumulator)), total)
        return total

    def _fused_sum(self, products: Array, top: Array, total: Array) -> Array:
        steps_in_one = 2.0**self.instruction.fraction_bits / top
        products *= steps_in_one
        steps = np.add(self.whole_sum(products), np.trunc(total * steps_in_one), dtype=np.float64)
        return self.result(steps, steps_in_one)

    def binades(self, x: Array, form: FloatFormat) -> Array:
        """The power of two by which each value is aligned. Zeros, infinities and NaNs have no say."""
        binades = np.maximum(np.ldexp(0.5, np.frexp(x)[1]), form.smallest_normal)
        return np.where(np.isfinite(x) & (x != 0), binades, 0.0)

    def whole_sum(self, terms: Array) -> Array:
        return np.asarray(np.trunc(terms, out=terms).sum(0))

    def result(self, steps: Array, steps_in_one: Array) -> Array:
        exact = steps / steps_in_one
        return self.nearest(exact) if self.accumulator is FLOAT16.format else truncate_to(exact, self.result_format)

    def nearest(self, x: Array) -> Array:
        return round_to(x, self.accumulator)


class _ModerateChain(_Chain):
    """The same bits several times faster, where float32 holds every product and nothing overflows."""

    real = np.float32

    def __init__(self, core: TensorCore) -> None:
        super().__init__(core)
        self.lowest_binade = 1 / _MOST_MODERATE
        # A product is less than four times its binade.
        self.integer = np.int32 if core.instruction.block << core.instruction.fraction_bits + 2 <= 2**31 else np.int64
        self.kept_bits = np.int64(-1 << FLOAT64.format.mantissa_bits - core.instruction.result_bits)

    def binades(self, x: Array, form: FloatFormat) -> Array:
        binades: Array = (x.view(np.int32) & 0x7F800000).view(np.float32)
        if form is self.accumulator:
            return binades
        return np.asarray(np.maximum(binades, form.smallest_normal) * (x != 0))

    def whole_sum(self, terms: Array) -> Array:
        return np.asarray(terms.astype(np.int32).sum(0, self.integer))

    def result(self, steps: Array, steps_in_one: Array) -> Array:
        bits = steps.view(np.int64)
        bits &= self.kept_bits
        return np.asarray(steps.astype(np.float32) / steps_in_one)

    def nearest(self, x: Array) -> Array:
        return x


def _tiles(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most this many elements, as long as can be in the last axis."""
    cuts: list[list[slice]] = []
    for length in reversed(shape):
        width = -(-length // -(-length // size))
        cuts.insert(0, [slice(start, start + width) for start in range(0, length, width)])
        size //= width
    return itertools.product(*cuts)
