"""Reading `expect`."""

from functools import partial

from specrun.checks import BUILT_IN, CHECKS, MODIFIERS
from specrun.checks.accurate import Accurate
from specrun.checks.base import Subject
from specrun.spec.case import Expectation
from specrun.spec.computing import Outline
from specrun.spec.cursor import Cursor
from specrun.spec.nodes import LocatedError, text_at
from specrun.spec.parts import FaultyError
from specrun.spec.settings import is_ruled_out, read_gate
from specrun.spec.tensors import TensorReader


def read_expectations(cursor: Cursor | None, outline: Outline, tensors: TensorReader) -> tuple[Expectation, ...]:
    """A program that an op rejects is a fault, unless the test expects just that."""
    expectations, faults = [], []
    if cursor is None:
        expectations = [Expectation(Accurate(), output) for output in outline.defaults if not outline.rejection]
    else:
        for entry in cursor.one_or_many() or cursor.fail("expect is empty; leave it out to get accurate"):
            try:
                expectations += _read_entry(entry.checked("check"), outline, tensors)
            except LocatedError as fault:
                faults.append(fault)
    if faults:
        raise FaultyError(*faults)
    if outline.rejection and not expectations:
        raise LocatedError(*outline.rejection)
    return tuple(expectations)


def _read_entry(entry: Cursor, outline: Outline, tensors: TensorReader) -> list[Expectation]:
    key, arguments = _check_of(entry)
    named, *gates = map(entry.get, MODIFIERS) if entry.is_mapping else (None, None, None)
    when, unless = (read_gate(gate) if gate else None for gate in gates)
    is_off = is_ruled_out(when, unless)
    if outline.rejection and (key != "raises" or is_off):
        return []
    values, inputs, outputs, check = dict(outline.values), dict(outline.inputs), outline.defaults, CHECKS[key]
    try:
        if named and not outline.rejection:
            outputs = tuple(x.choice(values, "value") for x in named.one_or_many()) or named.fail("output is empty")
        read_tensor = partial(tensors.read, "expected")
        return [
            Expectation(check.read(arguments, Subject(output, values, inputs, read_tensor)), output, when, unless)
            for output in (outputs if check.per_output else outputs[:1])
        ]
    except LocatedError:
        if not is_off:
            raise
    # `when: {if: ...}` may be there because the check makes no sense in this case. Its stand-in is never applied.
    return [Expectation(Accurate(), outline.defaults[0], when, unless)]


def _check_of(entry: Cursor) -> tuple[str, Cursor]:
    """The check's key and its arguments."""
    if not entry.is_mapping:
        return entry.choice(CHECKS, "check"), entry.at(text_at(entry.node.mark))
    keys = [key for key in entry.fields() if key not in MODIFIERS and key in CHECKS]
    if len(keys) != 1:
        entry.fail(f"each entry has one check, not {' and '.join(keys) or 'none'}; start each check with a dash")
    check, arguments = CHECKS[keys[0]], entry[keys[0]]
    if check in BUILT_IN:
        return check.key, arguments.checked(check.key)
    # The schema does not know an extension's check, and a misspelt argument must not pass for one that is left out.
    for key, _ in arguments.entries() if arguments.is_mapping else ():
        arguments.at(key).choice(check.argument_names(), f"argument of {check.key}")
    return check.key, arguments
