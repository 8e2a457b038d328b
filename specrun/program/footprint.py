"""How many elements a program holds at once."""

from collections.abc import Callable
from functools import lru_cache

from specrun.numerics.formats import TensorType
from specrun.ops import OPS
from specrun.program.derivation import decomposition, meaning
from specrun.program.graph import Program, Step


@lru_cache(maxsize=256)
def peak_elements(program: Program) -> int:
    """Of its computed values, each let go at its last use. What an op hides, as attention does its scores, counts."""
    return _peak(program, lambda type_: type_.size, (lambda _: 0) if program.rejection else step_elements)


def peak_bytes(program: Program) -> int:
    """Of its computed values in their own dtypes, for a backend whose ops hide nothing."""
    return _peak(program, lambda type_: type_.size * type_.dtype.itemsize, lambda _: 0)


def _peak(program: Program, size_of: Callable[[TensorType], int], within: Callable[[Step], int]) -> int:
    sizes = [0] * len(program.input_types)
    held = peak = 0
    for step, spent in zip(program.steps, program.last_uses(), strict=True):
        results = list(map(size_of, step.result_types))
        peak = max(peak, held + max(sum(results), within(step)))
        sizes += results
        held += sum(results) - sum(sizes[slot] for slot in spent)
    return peak


def step_elements(step: Step) -> int:
    """Of its results, or of the values within it if those are more."""
    inner = meaning(step)
    if inner is None and OPS[step.op].decomposes:
        inner = decomposition(step)
    return max(sum(type_.size for type_ in step.result_types), 0 if inner is None else peak_elements(inner))
