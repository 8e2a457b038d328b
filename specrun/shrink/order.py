"""The one order of the shrinker. `Search.take` refuses a case that is not simpler by it, so every search ends.

Of two cases, the simpler has, at the first of these points in which they differ:

1. fewer steps, counting those in the bodies of definitions and gradients;
2. fewer elements in all its values;
3. fewer axes in its inputs;
4. fewer settings: options of the mode, and inputs that are constant, dynamic or not contiguous;
5. fewer inputs that are drawn or enumerated, not listed;
6. fewer elements that differ from the most frequent one of their input;
7. fewer significant bits and minus signs in its inputs.

A pass is a function of the `Search` that proposes cases with `take` or `take_first`, the boldest first. It need not
know that they are simpler, or that they still fail. To add one, name it in `reduction._passes`.
"""

from functools import lru_cache

import numpy as np

from specrun.numerics.convert import to_pairs, widen
from specrun.spec.case import Case
from specrun.tensors.sources import Literal
from specrun.tensors.spelling import distinct
from specrun.tensors.tensor import TensorSpec, build


def is_simpler(case: Case, than: Case) -> bool:
    """Whether the first case comes strictly before the second."""
    if (own := _structure(case)) != (other := _structure(than)):
        return own < other
    return _contents(case) < _contents(than)


def _structure(case: Case) -> tuple[int, ...]:
    steps = [step for step in case.program.all_steps() if step.op != "constant"]
    types = [*case.program.input_types, *(result for step in steps for result in step.result_types)]
    storage = sum((x.layout != "contiguous") + x.constant + bool(x.dynamic) for x in case.inputs)
    return (
        len(steps),
        sum(type_.size for type_ in types),
        sum(x.type.rank for x in case.inputs),
        storage + len(case.mode.options),
        sum(not isinstance(x.source, Literal) for x in case.inputs),
    )


def _contents(case: Case) -> tuple[int, int]:
    weights = [_weight(x) for x in case.inputs if isinstance(x.source, Literal)]
    return sum(differing for differing, _ in weights), sum(bits for _, bits in weights)


@lru_cache(maxsize=16)
def _weight(spec: TensorSpec) -> tuple[int, int]:
    """How many elements differ from the most frequent one, and how long all are to write."""
    elements, counts = distinct(build(spec, 0).values)
    wide = widen(elements)
    parts = to_pairs(wide) if wide.dtype.kind == "c" else wide.astype(np.float64)[:, None]
    fraction, exponent = np.frexp(np.where(np.isfinite(parts), np.abs(parts), 1.5))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    lowest_set_bit = np.frexp(digits & -digits)[1]
    significant = np.where(digits > 0, 54 - lowest_set_bit + (exponent != 1), 0)
    return int(counts[1:].sum()), int((significant + np.signbit(parts)).sum(1) @ counts)
