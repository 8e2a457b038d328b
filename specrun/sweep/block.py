"""A stretch of a sweep's inputs."""

from functools import lru_cache

import numpy as np

from specrun.backends.base import Call
from specrun.checks.streaming import Picks
from specrun.checks.trial import Trial
from specrun.numerics.convert import show_hex
from specrun.numerics.formats import Array, TensorType
from specrun.numerics.modes import Traits
from specrun.program.builder import retyped
from specrun.program.graph import Program
from specrun.spec.case import Case
from specrun.sweep.plan import has_stretches, size_of
from specrun.tensors.each import Each
from specrun.tensors.tensor import Tensor, TensorSpec, build

_built_once = lru_cache(maxsize=2)(build)


def values_between(spec: TensorSpec, seed: int, start: int, stop: int) -> Array:
    """The stored elements of a flat tensor from one index to another."""
    if not has_stretches(spec):
        return _built_once(spec, seed).values[start:stop]
    if isinstance(spec.source, Each):
        values = spec.source.stretch(spec.dtype, start, stop)
    else:
        values = spec.source.generate(spec._replace(source_shape=(stop - start,)), seed)
    for index, data in spec.put:
        if start <= (place := index % spec.type.size) < stop:
            values[place - start] = np.frombuffer(data, spec.dtype.numpy)[0]
    values.flags.writeable = False
    return values


def inputs_between(case: Case, start: int, stop: int) -> str:
    """A stretch of the sweep in words."""
    ranges = []
    for spec in case.inputs:
        if isinstance(spec.source, Each):
            first, last = (
                show_hex(values_between(spec, case.seed, place, place + 1)[0]) for place in (start, stop - 1)
            )
            ranges.append(f"{spec.name} from {first} to {last}")
    return " and ".join(ranges)


def call_on(case: Case, values: list[Array | None]) -> Call:
    """The case's call on other values. None stands for an input of one element, which is the same throughout."""
    inputs = tuple(
        build(spec, case.seed)
        if given is None
        else Tensor(spec.name, given, spec.layout, spec.constant, spec.dynamic, spec.in_place)
        for spec, given in zip(case.inputs, values)
    )
    return Call(_retyped(case.program, tuple(x.type for x in inputs)), inputs, case.mode)


@lru_cache(maxsize=16)
def _retyped(program: Program, types: tuple[TensorType, ...]) -> Program:
    return retyped(program, types)


def sample_of(case: Case, count: int) -> Trial:
    """Of about so many inputs from all over the sweep, at even distances. It has no outputs."""
    places = range(0, size_of(case), size_of(case) // count + 1)
    values = [
        None if spec.type.size == 1 else np.concatenate([values_between(spec, case.seed, at, at + 1) for at in places])
        for spec in case.inputs
    ]
    return Trial(call_on(case, values), {}, Traits())


class Block:
    """The inputs of one call of the backend."""

    def __init__(self, case: Case, start: int, stop: int) -> None:
        self.case, self.start, self.size = case, start, stop - start
        self.values = [None if x.type.size == 1 else values_between(x, case.seed, start, stop) for x in case.inputs]
        self.call = call_on(case, self.values)

    def oracle(self, picks: Picks) -> Trial:
        """A trial of these elements that has no outputs yet, and remembers what the oracle says of them."""
        values = [None if x is None else x[picks] for x in self.values]
        return Trial(call_on(self.case, values), {}, Traits(), seed=self.case.seed)

    def places(self, picks: Picks) -> Array:
        """Where the elements stand in the whole sweep."""
        return (np.arange(picks.start, picks.stop) if isinstance(picks, slice) else picks) + self.start
