"""Counting a case's memory before any of it is allocated."""

from collections.abc import Iterable

from specrun.backends.base import BackendInfo
from specrun.backends.requirements import device_memory, host_memory
from specrun.checks.by_parts import is_large, largest_part
from specrun.numerics.formats import FLOAT64, TensorType
from specrun.numerics.modes import Rules
from specrun.program.footprint import peak_bytes, peak_elements, step_elements
from specrun.program.graph import Program
from specrun.program.panels import panels_for
from specrun.program.witnessing import needs_witnesses
from specrun.spec.case import Case, Expectation

_INTERVAL_ARRAYS = 5
"""For each value that is held: its exact value, the two ends of its interval, and two temporaries."""
_SUM_TEMPORARIES = 2
_BLOCKS = 1 << 26
"""The bytes of the blocks that are being screened."""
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
    if inputs + peak_elements(program) < _SURELY_FITS:
        return None
    for what, needed, there in (
        ("the device", _bytes(program.input_types) + peak_bytes(program), device_memory(info)),
        ("this machine", host_bytes(case), host_memory()),
    ):
        if needed > there:
            return f"too large for {what}: it needs about {needed / 2**30:,.1f} GiB of {there / 2**30:,.1f}"
    return None


def host_bytes(case: Case) -> int:
    """What a right result takes: the inputs and the backend's copy of them, its values, and the dearest check."""
    program = case.program
    checking = max((_checking_bytes(program, x) for x in case.expectations if x.check.per_output), default=0)
    return 2 * _bytes(program.input_types) + peak_bytes(program) + checking


def _bytes(types: Iterable[TensorType]) -> int:
    return sum(type_.size * type_.dtype.itemsize for type_ in types)


def _checking_bytes(program: Program, expectation: Expectation) -> int:
    """The inputs in float64, and some arrays for each of the values that are held at once."""
    runs_witnesses = expectation.check.runs_witnesses and not program.rejection
    if runs_witnesses and is_large(program, expectation.output, Rules()):
        return _BLOCKS + _checking_bytes(largest_part(program, expectation.output, Rules()), expectation)
    wide = max(FLOAT64.itemsize, *(dtype.itemsize for dtype, _ in program.input_types + program.output_types))
    sizes, held = [type_.size for type_ in program.input_types], peak_elements(program) * _INTERVAL_ARRAYS
    if runs_witnesses and needs_witnesses(program):
        held += peak_elements(program) * panels_for(program)[0].size + max(sizes, default=0) * _SUM_TEMPORARIES
        # An output's witnesses are held as errors too.
        held += program.type_of(expectation.output).size * panels_for(program)[0].size
    return (sum(sizes) + held) * wide
