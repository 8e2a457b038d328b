"""Simpler values: fewer different ones, with fewer significant bits; and plain storage."""

from collections.abc import Iterator

import numpy as np

from specrun.judging.symptom import worst_mismatch
from specrun.numerics.convert import from_bits, narrow, widen
from specrun.numerics.formats import Array, DType, dtype_of
from specrun.shrink.editing import holding, values_of, with_input, with_inputs
from specrun.shrink.search import Search
from specrun.spec.case import Case
from specrun.tensors.each import Each
from specrun.tensors.spelling import distinct, patterns_of
from specrun.tensors.tensor import TensorSpec

_MOST_CHUNKS, _MOST_DISTINCT = 16, 8
_STAND_IN_LENGTH = 4096
"""For a sweep. It is long enough for vector code."""


def plain_storage(search: Search) -> None:
    """Drop the options of the mode, and make each input contiguous, variable and static."""
    if search.case.mode.options:
        search.take(search.case._replace(mode=search.case.mode._replace(options=())))
    for position in range(len(search.case.inputs)):
        for field, plain in (("layout", "contiguous"), ("constant", False), ("dynamic", ())):
            if getattr(spec := search.case.inputs[position], field) != plain:
                search.take(with_input(search.case, position, spec._replace(**{field: plain})))  # type: ignore[arg-type]


def only_the_worst_element(search: Search) -> None:
    """Fill the inputs of an elementwise program with the elements that gave the worst result."""
    case, worst = search.case, worst_mismatch(search.result).get("inputs", {})
    if not case.inputs or any(spec.name not in worst for spec in case.inputs):
        return
    swept = any(isinstance(spec.source, Each) for spec in case.inputs)

    def filled(spec: TensorSpec) -> TensorSpec:
        bits = np.array([int(part, 16) for part in worst[spec.name]["hex"].split(", ")], np.uint64)
        element = from_bits(bits, spec.dtype.real).view(spec.dtype.numpy)[0]
        shape = (min(spec.type.size, _STAND_IN_LENGTH),) if swept and spec.type.rank else spec.type.shape
        return holding(spec, np.full(shape, element, spec.dtype.numpy))

    search.take(with_inputs(case, list(map(filled, case.inputs))))


def simpler_values(search: Search) -> None:
    """Fill each input with one value, blank parts of it, and round what is left."""
    for position in range(len(search.case.inputs)):
        for simplify in (_fills, _blanked, _rounded):
            while _take_values(search, position, simplify(_values(search.case, position))):
                pass


def _values(case: Case, position: int) -> Array:
    return values_of(case.inputs[position], case)


def _take_values(search: Search, position: int, candidates: Iterator[Array]) -> bool:
    case = search.case
    return search.take_first(with_input(case, position, holding(case.inputs[position], x)) for x in candidates)


def _plain(dtype: DType) -> list[Array]:
    return [narrow(np.array(number, dtype.wide), dtype) for number in (0, 1)]


def _fills(values: Array) -> Iterator[Array]:
    if values.size:
        extremes = values.flat[np.argmax(np.abs(widen(values).astype(np.complex128)))], values.flat[0], values.flat[-1]
        yield from (np.full(values.shape, x, values.dtype) for x in (*_plain(dtype_of(values)), *extremes))


def _blanked(values: Array) -> Iterator[Array]:
    """With a half, a quarter and so on of the elements that stand out set to 0, or to 1."""
    for chunks in (2**power for power in range(1, _MOST_CHUNKS.bit_length())):
        for blank in _plain(dtype_of(values)):
            standing = np.flatnonzero(patterns_of(values) != patterns_of(blank))
            for chunk in np.array_split(standing, chunks) if standing.size > chunks // 2 else ():
                changed = values.copy()
                changed.flat[chunk] = blank
                yield changed


def _rounded(values: Array) -> Iterator[Array]:
    """All elements at once; then, where there are few different ones, each by itself."""
    dtype, elements = dtype_of(values), distinct(values)[0]
    if dtype.kind != "float":
        return
    versions = list(_shorter(widen(values), dtype))
    yield from versions
    for element in elements if 1 < len(elements) <= _MOST_DISTINCT else ():
        chosen = (patterns_of(values) == patterns_of(element)).reshape(values.shape)
        for version in (*_plain(dtype), *versions):
            changed = values.copy()
            changed[chosen] = np.broadcast_to(version, values.shape)[chosen]
            yield changed


def _shorter(wide: Array, dtype: DType) -> Iterator[Array]:
    fraction, exponent = np.frexp(wide)
    yield narrow(np.abs(wide), dtype)
    yield narrow(2 * fraction, dtype)
    # Every width for a few elements, and every fourth for many.
    for bits in range(1, dtype.format.mantissa_bits + 1, 1 if wide.size <= 4096 else 4):
        yield narrow(np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits), dtype)
