"""Mistakes in a sum or a matrix product, found from the terms of some of the wrong elements."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from specrun.checks.causes.evidence import Evidence, Prediction
from specrun.numerics.convert import narrow, widen
from specrun.numerics.formats import BFLOAT16, FLOAT16, Array, DType
from specrun.ops import OPS
from specrun.ops.base import axis_indices
from specrun.ops.product import Matmul, oriented
from specrun.ops.properties import Arithmetic
from specrun.program.graph import Step

_MOST_TERMS, _MOST_SUMS = 1 << 18, 64
"""In all, and of how many elements. One element is always taken."""
_TILES = [2**power for power in range(11)]
_SPLITS = (2, 4, 8, 16)


class _Terms(NamedTuple):
    terms: Array
    """A row for each of the first few wrong elements."""
    scale: float
    """What the sum is multiplied by: 1, or for a mean the reciprocal of the count."""
    rest: Array
    """What later steps add."""
    dtype: DType

    def result(self, sums: Array) -> Array:
        return np.asarray(sums * self.scale + self.rest)


def dropped_terms(evidence: Evidence) -> Iterator[Prediction]:
    if (found := _terms_of(evidence)) is None:
        return
    count, partial = found.terms.shape[1], np.cumsum(found.terms, 1)
    ragged = (count % tile for tile in _TILES)
    for dropped in dict.fromkeys([*ragged, *_TILES, *(count // split for split in _SPLITS)]):
        if 0 < dropped < count:
            which = f"{dropped:,} of the {count:,} terms of a sum {'is' if dropped == 1 else 'are'} dropped"
            yield Prediction(f"the last {which}", found.result(partial[:, -1 - dropped]), is_searched=True)
            yield Prediction(
                f"the first {which}", found.result(partial[:, -1] - partial[:, dropped - 1]), is_searched=True
            )


def narrow_partial_sums(evidence: Evidence) -> Iterator[Prediction]:
    """Tiles of terms are summed exactly. Each tile's sum, or the running total, or both, are rounded to 16 bits."""
    if evidence.dtype.kind != "float" or (found := _terms_of(evidence)) is None:
        return
    count = found.terms.shape[1]
    for tile in dict.fromkeys([*(-(-count // split) for split in _SPLITS), *(n for n in _TILES if n < count)]):
        tiles = np.add.reduceat(found.terms, np.arange(0, count, tile), 1)
        for dtype in [found.dtype] if found.dtype in (BFLOAT16, FLOAT16) else [BFLOAT16, FLOAT16]:
            stored = narrow(tiles, dtype)
            totals = [widen(stored).sum(1), widen(np.add.accumulate(stored, 1)[:, -1])]
            if tiles.shape[1] <= _TILES[-1] // 4:
                totals.append(_running_total(tiles, dtype))
            cause = f"partial sums kept in {dtype}" + (f", between tiles of {tile:,} terms" if tile > 1 else "")
            yield from (Prediction(cause, found.result(total), is_searched=True) for total in totals)


def _running_total(tiles: Array, dtype: DType) -> Array:
    total = np.zeros(len(tiles))
    for tile in tiles.T:
        total = (total + tile).astype(np.float32).astype(dtype.numpy).astype(np.float64)
    return total


def _terms_of(evidence: Evidence) -> _Terms | None:
    """Of the last sum that has the output's shape. If later steps do more than add to it, no prediction will fit."""
    if "terms" not in evidence.found:
        evidence.found["terms"] = _find_terms(evidence)
    terms: _Terms | None = evidence.found["terms"]
    return terms


def _find_terms(evidence: Evidence) -> _Terms | None:
    fitting = [
        i for i, step in enumerate(evidence.steps) if _is_sum(step) and step.result_types[0].shape == evidence.shape
    ]
    if not fitting or evidence.dtype.kind == "complex":
        return None
    step, numbers, seen = evidence.steps[fitting[-1]], itertools.count(), list[Any]()

    def watch(step: Step, operands: list[Any]) -> list[Array] | None:
        if next(numbers) != fitting[-1]:
            return None
        seen.extend(operands)
        return [np.broadcast_to(np.zeros((), step.result_types[0].dtype.wide), evidence.shape)]

    evidence.run(watch)
    attributes = dict(step.attributes)
    factors = _factors(attributes, *seen[:2]) if OPS[step.op].product else [_lines(seen[0], attributes["axis"])]
    if not (count := factors[0].shape[-1]):
        return None
    rows = min(max(_MOST_TERMS // count, 1), _MOST_SUMS, evidence.count)
    shape = np.broadcast_shapes((1, 1), *(x.shape for x in factors))
    index = np.unravel_index(evidence.places[:rows], shape[:-1])
    terms = np.prod([np.broadcast_to(x, shape)[index] for x in factors], 0, np.float64)
    scale = 1.0 if OPS[step.op].product else _weight_of_a_term(evidence, step, count)
    rest = evidence.exact[:rows] - terms.sum(1) * scale
    return _Terms(terms, scale, rest, step.result_types[0].dtype)


def _is_sum(step: Step) -> bool:
    op, is_real = OPS[step.op], all(x.dtype.kind != "complex" for x in step.operand_types if x)
    reduces = op.arithmetic is Arithmetic.SUM and len(step.operands) == 1 and "axis" in dict(step.attributes)
    return is_real and (isinstance(op, Matmul) or (reduces and step.result_types[0].size < step.operand_types[0].size))


def _factors(attributes: dict[str, Any], a: Array, b: Array) -> list[Array]:
    """Both operands, made to broadcast to the result's shape with the terms on a last axis."""
    a, b = oriented(attributes, "a", a), oriented(attributes, "b", b)
    return [np.atleast_2d(a)[..., :, None, :], (b if b.ndim > 1 else b[:, None]).mT[..., None, :, :]]


def _lines(x: Array, axis: Any) -> Array:
    axes = sorted(axis_indices(axis, x.ndim))
    moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], -1)


def _weight_of_a_term(evidence: Evidence, step: Step, count: int) -> float:
    ones = np.broadcast_to(np.ones((), step.operand_types[0].dtype.wide), step.operand_types[0].shape)
    return float(evidence.values_of(step, [ones])[0].flat[0]) / count
