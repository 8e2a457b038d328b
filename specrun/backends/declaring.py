"""Checking the traits that a user declares against the ops that exist."""

from specrun.errors import UsageError, did_you_mean
from specrun.numerics.traits import Traits
from specrun.ops import PUBLIC_OPS
from specrun.ops.elementwise import Elementwise
from specrun.ops.properties import Arithmetic

_NOTHING = Traits()


def takes_a_budget(op: str) -> bool:
    """Whether `Traits.ulps` has an effect on the op of this name."""
    found = PUBLIC_OPS.get(op)
    return isinstance(found, Elementwise) and found.arithmetic is not Arithmetic.EXACT


def declared_traits(given: object) -> Traits:
    """The traits, of which None declares none. Raises `UsageError` for a declaration that would be ignored."""
    if given is None:
        return _NOTHING
    if not isinstance(given, Traits):
        raise UsageError("traits must be a specrun.Traits, such as specrun.Traits.triton()")
    for op in given.ulps:
        if not takes_a_budget(op):
            hint = did_you_mean(op, filter(takes_a_budget, PUBLIC_OPS))
            raise UsageError(f"in ulps: {op!r} is not an elementwise function that rounds{hint}")
    return given
