"""The kind and rough size of a failure: what a known-failures entry records, and what a comparison holds on to."""

import math
import re
import sys
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from specrun.judging.result import Result

_MUCH_WORSE = 10.0
"""Another processor or thread count changes the order of sums, and with it an error by a small factor."""
_MUCH_WORSE_ON_OTHER_INPUTS = 1e6
"""In ULPs, the error of a sum that cancels is inversely proportional to its value. Between two seeds the largest
therefore differs by a factor of K with a probability of about 1 / K."""


class Kind(StrEnum):
    """A failed check that compares no values has its own name as its kind."""

    SIGN_OF_ZERO = "sign of zero"
    WRONG_VALUES = "wrong values"
    UNEXPECTED_INFINITY = "unexpected infinity"
    LOST_INFINITY = "lost infinity"
    UNEXPECTED_NAN = "unexpected NaN"
    LOST_NAN = "lost NaN"
    INCONCLUSIVE = "inconclusive"
    EXCEPTION = "exception"
    CRASH = "crash"
    TIMEOUT = "timeout"


_NOT_FINITE = {Kind.UNEXPECTED_INFINITY, Kind.LOST_INFINITY, Kind.UNEXPECTED_NAN, Kind.LOST_NAN}
VALUE_CHECKS = ("accurate", "close", "equal")


class Signature(NamedTuple):
    """In an entry, a size that is None stands for any."""

    kinds: frozenset[str]
    ulp: float | None = None
    """The largest finite error among the wrong elements."""
    elements: int | None = None
    """How many elements are wrong."""
    exception: str | None = None
    """The name of its class."""
    seed: int = 0

    @property
    def is_fatal(self) -> bool:
        """Whether it cost a worker."""
        return not self.kinds.isdisjoint((Kind.CRASH, Kind.TIMEOUT))

    def covers(self, result: Result) -> bool:
        """Whether the result fails in this way, and not much worse."""
        found, kinds = signature_of(result), set(self.kinds)
        same_inputs = found.seed == self.seed and result.part is None
        # Only the worst few elements are kept, so other inputs can bring out a milder fault that they hid.
        if not same_inputs and kinds & (_NOT_FINITE | {Kind.WRONG_VALUES}):
            kinds |= {Kind.SIGN_OF_ZERO, Kind.WRONG_VALUES} | (_NOT_FINITE if kinds & _NOT_FINITE else set())
        factor = _MUCH_WORSE if found.seed == self.seed else _MUCH_WORSE_ON_OTHER_INPUTS
        sizes = (found.ulp, self.ulp), (found.elements, self.elements)
        return (
            found.kinds <= kinds
            and (self.exception is None or found.exception in (None, self.exception))
            and not any(now is not None and then is not None and now > factor * max(then, 1) for now, then in sizes)
        )

    def __str__(self) -> str:
        sizes = [
            self.exception,
            self.ulp and f"up to {self.ulp:.3g} ULP",
            self.elements and f"{self.elements:,} element{'' if self.elements == 1 else 's'}",
        ]
        details = ", ".join(size for size in sizes if size)
        return " and ".join(sorted(self.kinds)) + (f" ({details})" if details else "")


def signature_of(result: Result) -> Signature:
    """Of a result that failed, crashed or was inconclusive, whether or not that was known."""
    outcome = result.excused if result.outcome == "xfailed" else result.outcome
    failed = [check for check in result.checks if check.get("status") == "failed"]
    if outcome == "crashed":
        kind = Kind.TIMEOUT if result.timed_out else Kind.CRASH
        return Signature(frozenset({kind}), seed=result.seed)
    if outcome == "inconclusive" or (not failed and result.is_undecided):
        return Signature(frozenset({Kind.INCONCLUSIVE}), seed=result.seed)
    if not failed:
        return Signature(frozenset({Kind.EXCEPTION}), exception=result.error or None, seed=result.seed)
    errors = [x["ulp"] for check in failed for x in check.get("mismatches") or ()] or [result.max_ulp or math.inf]
    ulp = max((error for error in errors if error < sys.float_info.max), default=None)
    # A shard holds only some of a sweep's wrong elements.
    elements = sum(check.get("wrong") or 0 for check in failed) if result.part is None else None
    kinds = frozenset(kind for check in failed for kind in _kinds(check))
    return Signature(kinds, ulp, elements or None, seed=result.seed)


def _kinds(check: dict[str, Any]) -> Iterable[str]:
    if check["check"] not in VALUE_CHECKS:
        return [check["check"]]
    mismatches = check.get("mismatches") or ()
    return [kind_of(x["got"]["value"], x["want"]["value"]) for x in mismatches] or [Kind.WRONG_VALUES]


def kind_of(got: str, want: str) -> Kind:
    """Of one wrong element, from its values as they are printed."""
    if ("nan" in got) != ("nan" in want):
        return Kind.UNEXPECTED_NAN if "nan" in got else Kind.LOST_NAN
    if ("inf" in got) != ("inf" in want):
        return Kind.UNEXPECTED_INFINITY if "inf" in got else Kind.LOST_INFINITY
    is_same_but_for_zeros = got != want and _unsigned_zeros(got) == _unsigned_zeros(want)
    return Kind.SIGN_OF_ZERO if is_same_but_for_zeros else Kind.WRONG_VALUES


def _unsigned_zeros(value: str) -> str:
    """A complex number has two."""
    return re.sub(r"[-+]?(?<![\d.])0(\.0)?(?![\d.])", "0", value)


def order_of_size(signature: Signature) -> tuple[int, ...]:
    """Equal for failures that one entry can describe without excusing much more than each of them."""
    sizes = signature.ulp, signature.elements
    return tuple(-1 if size is None else int(math.log10(max(size, 1))) for size in sizes)
