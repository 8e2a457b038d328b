"""How many bits of a float32 operand reach a product, in each precision mode.

Each result is x·1 − 1·1 for an x in [1, 2). That is exact in any order, so all that can change it is narrowing.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from specrun.numerics.formats import FLOAT32, Array
from specrun.numerics.modes import PRECISIONS
from specrun.probe.finding import Answer, Experiment, UndeterminedError
from specrun.probe.instrument import Instrument, Operand
from specrun.probe.roundings import around_ties, rounding_of

_ALL_BITS = FLOAT32.format.mantissa_bits
_LENGTHS = (128, 4096)
"""Of K. A library may narrow only where that pays."""
_SIDE = 128
Narrowing = tuple[int, str | None]
"""The fraction bits kept, and how the rest is rounded off."""


def experiments(run: Instrument) -> Iterator[Experiment]:
    for op, measure in (("matmul", _of_matmul), ("conv2d", _of_convolution)):
        for precision in PRECISIONS:
            yield Experiment("operand bits", f"{op}, precision {precision}", partial(measure, run, precision))


@cache
def _samples() -> Array:
    """The ties of every width with their neighbours, then random values; and all of them negated."""
    ties = np.unique(np.concatenate([around_ties(2.0**-bits, 2.0**-_ALL_BITS) for bits in range(2, _ALL_BITS)]))
    random = np.random.default_rng(0).integers(2**_ALL_BITS, size=_SIDE**2 // 4 - len(ties)) * 2.0**-_ALL_BITS
    values = 1 + np.concatenate([ties, random])
    return np.concatenate([values, -values])


def _narrowings(product: Callable[[Array, Array], Array], terms: int) -> list[Narrowing]:
    """Of each of the two operands. One holds the samples, and the other picks them out."""
    x = _samples().reshape(_SIDE, _SIDE // 2)
    samples, picks = np.zeros((_SIDE, terms)), np.zeros((terms, _SIDE))
    samples[:, 0:_SIDE:2], samples[:, 1:_SIDE:2] = x, -np.sign(x)
    picks[np.arange(_SIDE), np.arange(_SIDE) // 2] = 1
    results = product(samples, picks), product(picks.T, samples.T).T
    return [_narrowing(x, result[:, : _SIDE // 2] + np.sign(x)) for result in results]


def _narrowing(x: Array, kept: Array) -> Narrowing:
    if np.array_equal(kept, x):
        return _ALL_BITS, None
    for bits in range(_ALL_BITS):
        if rounding := rounding_of(x, kept, 2.0**-bits):
            return bits, rounding
    raise UndeterminedError(f"operands change by up to {np.abs(kept - x).max():.1e}, but not as one rounding would")


def _of_matmul(run: Instrument, precision: str) -> Answer:
    def product(a: Array, b: Array) -> Array:
        return run("matmul(a, b)", precision, a=Operand(a, FLOAT32), b=Operand(b, FLOAT32))

    return _answer(
        {(name, f"K = {terms}"): found for terms in _LENGTHS for name, found in zip("ab", _narrowings(product, terms))}
    )


def _of_convolution(run: Instrument, precision: str) -> Answer:
    def product(patches: Array, filters: Array) -> Array:
        """Only the filter's first tap is used. It is 2 by 2, for which no library takes a transform."""
        x, w = np.zeros((2, 9, 9, _SIDE)), np.zeros((2, 2, _SIDE, _SIDE))
        x[:, :8, :8], w[0, 0] = patches.reshape(2, 8, 8, _SIDE), filters
        return run("conv2d(x, w)", precision, x=Operand(x, FLOAT32), w=Operand(w, FLOAT32)).reshape(_SIDE, -1)

    return _answer({(name, ""): found for name, found in zip("xw", _narrowings(product, _SIDE))})


def _answer(found: dict[tuple[str, str], Narrowing]) -> Answer:
    """From the narrowing of each operand in each setting. The value is the fewest bits."""
    texts = []
    for bits, rounding in sorted(set(found.values()), key=str):
        places = [place for place, narrowing in found.items() if narrowing == (bits, rounding)]
        where = [
            " and ".join(sorted(set(own))) for own, every in zip(zip(*places), zip(*found)) if set(own) != set(every)
        ]
        what = f"{bits} fraction bits, rounded {rounding}" if rounding else f"all {bits} fraction bits"
        texts.append(what + (f" ({', '.join(where)})" if where else ""))
    return min(bits for bits, _ in found.values()), "; ".join(texts)
