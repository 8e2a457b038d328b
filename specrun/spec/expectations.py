"""Reading `expect`."""

from collections.abc import Mapping
from functools import partial

from specrun.checks import CHECKS
from specrun.checks.accurate import Accurate
from specrun.checks.base import Subject
from specrun.numerics.formats import TensorType
from specrun.spec.case import Expectation
from specrun.spec.cursor import Cursor
from specrun.spec.nodes import text_at
from specrun.spec.settings import read_requirement
from specrun.spec.tensors import TensorReader


def read_expectations(
    cursor: Cursor | None,
    defaults: tuple[str, ...],
    values: Mapping[str, TensorType],
    inputs: Mapping[str, TensorType],
    tensors: TensorReader,
    *,
    rejected: bool,
) -> tuple[Expectation, ...]:
    """Of a program that is `rejected`, only `raises` can be asked."""
    if cursor is None:
        return () if rejected else tuple(Expectation(Accurate(), output) for output in defaults)
    expectations = []
    for item in cursor.one_or_many() or cursor.fail("expect is empty; leave it out to get accurate"):
        item = item.checked("check")
        if item.is_mapping:
            keys = [key for key in item.fields() if key in CHECKS]
            if len(keys) != 1:
                item.fail(f"each entry has one check, not {' and '.join(keys) or 'none'}; start each with a dash")
            key, arguments = keys[0], item[keys[0]].checked(keys[0])
            named, when, unless = map(item.get, ("output", "when", "unless"))
        else:
            key, arguments = item.choice(CHECKS, "check"), item.at(text_at(item.node.mark))
            named = when = unless = None
        if rejected and key != "raises":
            continue
        outputs = defaults
        if named and not rejected:
            outputs = tuple(x.choice(values, "value") for x in named.one_or_many()) or named.fail("output is empty")
        gates = [
            read_requirement(dict(gate.checked("requirement").entries())) if gate else None for gate in (when, unless)
        ]
        for output in outputs if CHECKS[key].per_output else outputs[:1]:
            subject = Subject(output, values, inputs, partial(tensors.read, "expected"))
            expectations.append(Expectation(CHECKS[key].read(arguments, subject), output, *gates))
    return tuple(expectations)
