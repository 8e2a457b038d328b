"""How many elements a program holds at once."""

from functools import lru_cache

from specrun.ops import OPS
from specrun.program.derivation import decomposition, meaning
from specrun.program.graph import Program, Step


@lru_cache(maxsize=256)
def peak_elements(program: Program) -> int:
    """Of its computed values, each let go at its last use. What an op hides, as attention does its scores, counts."""
    sizes = [0] * len(program.input_types)
    held = peak = 0
    for step, spent in zip(program.steps, program.last_uses(), strict=True):
        results = [type_.size for type_ in step.result_types]
        peak = max(peak, held + (sum(results) if program.rejection else step_elements(step)))
        sizes += results
        held += sum(results) - sum(sizes[slot] for slot in spent)
    return peak


def step_elements(step: Step) -> int:
    """Of its results, or of the values within it if those are more."""
    inner = meaning(step)
    if inner is None and OPS[step.op].decomposes:
        inner = decomposition(step)
    return max(sum(type_.size for type_ in step.result_types), 0 if inner is None else peak_elements(inner))
