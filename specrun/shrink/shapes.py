"""Smaller shapes. Which axes must shrink together is found by asking the ops' shape rules."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from specrun.errors import RejectedError
from specrun.judging.symptom import worst_mismatch
from specrun.numerics.formats import Array, Shape
from specrun.program.builder import Builder
from specrun.program.graph import Program
from specrun.shrink.editing import holding, targets_of, values_of, with_inputs, with_targets
from specrun.shrink.search import Search
from specrun.spec.case import Case
from specrun.tensors.tensor import TensorSpec

_MOST_COMBINED = 10
"""Of more axes than this, no subsets are tried."""
_EVERY_LENGTH_UP_TO = 40


class Axis(NamedTuple):
    size: int
    owner: int
    """The position of an input, or of a step with an attribute such as `shape` or `input_shape`."""
    number: int
    attribute: str = ""


class Bundle(NamedTuple):
    """Axes that shrink together, the shortest first: by the same amount, or in proportion."""

    axes: tuple[Axis, ...]
    proportional: bool = False

    @property
    def size(self) -> int:
        return self.axes[0].size

    def sizes(self, length: int) -> dict[Axis, int]:
        if self.proportional:
            return {axis: -(-axis.size * length // self.size) for axis in self.axes}
        return {axis: axis.size - self.size + length for axis in self.axes}


def smaller_shapes(search: Search) -> None:
    search.take_first(_with_fewer_axes(search.case))
    while any(_shorten(search, bundle) for bundle in bundles(search.case)):
        pass


def _shorten(search: Search, bundle: Bundle) -> bool:
    """Climb from below to a length that fails, and bisect from there."""
    case, size = search.case, bundle.size
    places = [place for place in worst_mismatch(search.result).get("index", ()) if place < size]

    def fails_at(length: int) -> bool:
        starts = dict.fromkeys(min(start, size - length) for start in (*places, 0, size))
        with suppress(RejectedError):
            resized(case, bundle.sizes(length))
            return search.take_first(_cut(case, bundle, start, length) for start in starts)
        return False

    below = 0
    for length in _rungs(size):
        if fails_at(length):
            while length - below > 1:
                middle = (below + length) // 2
                below, length = (below, middle) if fails_at(middle) else (middle, length)
            return True
        below = length
    return False


def _rungs(size: int) -> Sequence[int]:
    """Vector code and tiles start at a power of two or just above, and tails show at odd lengths in between."""
    if size <= _EVERY_LENGTH_UP_TO:
        return range(1, size)
    powers = (2**power for power in range(size.bit_length()))
    return sorted({n for power in powers for n in (power, power + 1, 3 * power + 1, size - 1) if n < size})


def _axes(case: Case) -> Iterator[Axis]:
    for position, spec in enumerate(case.inputs):
        yield from (Axis(size, position, number) for number, size in enumerate(spec.type.shape))
    for position, step in enumerate(case.program.steps):
        for name, shape in step.attributes:
            if name.endswith("shape") and step.body is None:
                yield from (Axis(size, position, number, name) for number, size in enumerate(shape))


def bundles(case: Case) -> Iterator[Bundle]:
    """The sets of axes that can change their length, the longest first."""
    by_size = defaultdict(list)
    for axis in _axes(case):
        if axis.size > 1:
            by_size[axis.size].append(axis)
    loose: list[Axis] = []
    for size in sorted(by_size, reverse=True):
        found = list(_fitting(case, by_size[size], Bundle))
        yield from found
        if len(found) > 1 and _fits(case, whole := Bundle(tuple(by_size[size]))):
            yield whole
        loose += (axis for axis in by_size[size] if not any(axis in bundle.axes for bundle in found))
    # What is left is tied to an axis of another size, as a convolution's input is to its gradient.
    loose.sort()
    yield from _fitting(case, loose, Bundle)
    yield from _fitting(case, loose, lambda axes: Bundle(axes, proportional=True))


def _fitting(case: Case, axes: Sequence[Axis], bundle_of: Callable[[tuple[Axis, ...]], Bundle]) -> Iterator[Bundle]:
    """The least sets of these axes that can shrink alone."""
    found: list[set[Axis]] = []
    for count in range(1, len(axes) + 1) if len(axes) <= _MOST_COMBINED else (1, 2, len(axes)):
        for subset in itertools.combinations(axes, count):
            if not any(known.issubset(subset) for known in found) and _fits(case, bundle := bundle_of(subset)):
                found.append(set(subset))
                yield bundle


def _fits(case: Case, bundle: Bundle) -> bool:
    for length in (bundle.size - 1, bundle.size // 2):
        with suppress(RejectedError):
            return bool(resized(case, bundle.sizes(length)))
    return False


def _shape(shape: Shape, sizes: dict[Axis, int], owner: int, attribute: str = "") -> Shape:
    return tuple(sizes.get(Axis(size, owner, number, attribute), size) for number, size in enumerate(shape))


def resized(case: Case, sizes: dict[Axis, int]) -> Program:
    """The case's program with other lengths of some axes. Raises `RejectedError` if the ops do not take them."""
    program, steps = case.program, list(case.program.steps)
    for owner, name in {(axis.owner, axis.attribute) for axis in sizes if axis.attribute}:
        attributes = dict(steps[owner].attributes)
        attributes[name] = _shape(attributes[name], sizes, owner, name)
        steps[owner] = steps[owner]._replace(attributes=tuple(attributes.items()))
    types = [x._replace(shape=_shape(x.shape, sizes, position)) for position, x in enumerate(program.input_types)]
    builder = Builder(program.input_names, types)
    outputs = program._replace(steps=tuple(steps)).walk(builder.inputs, builder.replay)
    for step, _ in builder.steps:
        if step.op == "vjp" and step.body and step.body.output_types[0] != step.operand_types[-1]:
            raise RejectedError("shape", "the cotangent no longer fits")
    compared = {outputs[program.output_names.index(name)].shape for name in _compared_values(case)}
    if len(compared) > 1:
        raise RejectedError("shape", "the values that are compared no longer fit")
    return builder.finish(dict(zip(program.output_names, outputs)))


def _compared_values(case: Case) -> tuple[str, ...]:
    return case.expectations[0].output, *case.expectations[0].check.other_values


def _cut(case: Case, bundle: Bundle, start: int, length: int) -> Case:
    sizes = bundle.sizes(length)
    program = resized(case, sizes)

    def cut(spec: TensorSpec, shape: Shape) -> TensorSpec:
        old = spec.type.shape
        if shape == old:
            return spec
        if len(shape) != len(old):
            raise RejectedError("shape", "a stated value no longer fits")
        firsts = (
            min(start * was // bundle.size if bundle.proportional else start, was - n) for was, n in zip(old, shape)
        )
        return holding(spec, values_of(spec, case)[tuple(slice(first, first + n) for first, n in zip(firsts, shape))])

    inputs = tuple(cut(spec, type_.shape) for spec, type_ in zip(case.inputs, program.input_types))
    shape = program.type_of(case.expectations[0].output).shape
    targets = [cut(x, shape) if isinstance(x, TensorSpec) else x for x in targets_of(case)]
    return with_targets(case._replace(inputs=inputs, program=program), targets)


def _with_fewer_axes(case: Case) -> Iterator[Case]:
    """An elementwise program needs one axis, and others need no batch of one."""
    if any(spec.layout not in ("contiguous", "strided", "offset") or spec.dynamic for spec in case.inputs):
        return
    rank = max((spec.type.rank for spec in case.inputs), default=0)
    shapes = {spec.type.shape for spec in case.inputs if spec.type.size != 1}

    def reshaped(change: Callable[[Array], Array]) -> Case:
        def one(spec: TensorSpec) -> TensorSpec:
            return holding(spec, change(values_of(spec, case)))

        targets = [one(x) if isinstance(x, TensorSpec) else x for x in targets_of(case)]
        return with_targets(with_inputs(case, list(map(one, case.inputs))), targets)

    if case.program.elementwise and rank > 1 and len(shapes) <= 1:
        yield reshaped(lambda values: values.reshape(-1))
    elif rank > 2 and all(spec.type.shape[0] == 1 for spec in case.inputs if spec.type.rank == rank):
        with suppress(RejectedError):
            yield reshaped(lambda values: values[0] if values.ndim == rank else values)
