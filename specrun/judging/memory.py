"""Counting a case's memory before any of it is allocated."""

from specrun.backends.base import BackendInfo
from specrun.backends.requirements import device_memory, host_memory
from specrun.numerics.formats import FLOAT64
from specrun.program.footprint import peak_elements, step_elements
from specrun.program.panels import panels_for
from specrun.program.witnessing import needs_witnesses
from specrun.spec.case import Case

_INTERVAL_ARRAYS = 5
"""For each value that is held: its exact value, the two ends of its interval, and two temporaries."""
_SURELY_FITS = 1 << 20
_HIDES_LITTLE = 1 << 12
"""Below so many elements, not even the square of their number is worth counting."""


def elements(case: Case) -> int:
    """In all values of the program, those that an op hides included. It stands for the work that a case takes."""
    program = case.program
    computed = 0 if program.rejection else sum(map(step_elements, program.steps))
    return sum(type_.size for type_ in program.input_types) + computed


def too_large(case: Case, info: BackendInfo) -> str | None:
    """Why the case cannot be held in memory, if it cannot."""
    program = case.program
    inputs = sum(type_.size for type_ in program.input_types)
    if inputs + sum(type_.size for step in program.steps for type_ in step.result_types) < _HIDES_LITTLE:
        return None
    if inputs + (peak := peak_elements(program)) < _SURELY_FITS:
        return None
    width = max(dtype.itemsize for dtype, _ in (*program.input_types, *program.output_types))
    for what, needed, there in (
        ("the device", (inputs + peak) * width, device_memory(info)),
        ("this machine", host_bytes(case), host_memory()),
    ):
        if needed > there:
            return f"too large for {what}: it needs about {needed / 2**30:,.1f} GiB of {there / 2**30:,.1f}"
    return None


def host_bytes(case: Case) -> int:
    """What judging a right result takes: the inputs, stored twice and wide, and the values that are held at once."""
    program = case.program
    wide = max(FLOAT64.itemsize, *(dtype.itemsize for dtype, _ in program.input_types + program.output_types))
    arrays = _INTERVAL_ARRAYS
    if not program.rejection and any(x.check.runs_witnesses for x in case.expectations) and needs_witnesses(program):
        # An output's witnesses are held once as values and once as errors.
        arrays += 2 * panels_for(program)[0].size
    inputs = sum(type_.size * (2 * type_.dtype.itemsize + wide) for type_ in program.input_types)
    return inputs + peak_elements(program) * arrays * wide
