"""Counting a case's memory before any of it is allocated."""

from specrun.backends.base import BackendInfo
from specrun.backends.requirements import device_memory, host_memory
from specrun.spec.case import Case

_ORACLE_BYTES = 96
"""For each element of each value: its float64 value, bounds and σ, and the temporaries that make them."""
_SURELY_FITS = 1 << 20


def elements(case: Case) -> int:
    """In all values of the program, attention's hidden scores included."""
    count = sum(type_.size for type_ in case.program.input_types)
    for step in case.program.all_steps():
        count += sum(type_.size for type_ in step.result_types)
        if step.op == "attention" and not case.program.rejection:
            q, k = step.operand_types[:2]
            count += 2 * q.shape[0] * q.shape[1] * q.shape[2] * k.shape[2]
    return count


def too_large(case: Case, info: BackendInfo) -> str | None:
    if (count := elements(case)) < _SURELY_FITS:
        return None
    width = max(dtype.itemsize for dtype, _ in (*case.program.input_types, *case.program.output_types))
    oracle = _ORACLE_BYTES if any(x.check.key == "accurate" for x in case.expectations) else _ORACLE_BYTES // 2
    for what, needed, there in (
        ("the device", count * width, device_memory(info)),
        ("this machine", count * oracle * (2 if width > 8 else 1), host_memory()),
    ):
        if needed > there:
            return f"too large for {what}: it needs about {needed / 2**30:,.1f} GiB of {there / 2**30:,.1f}"
    return None
