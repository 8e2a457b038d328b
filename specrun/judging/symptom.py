"""The way in which a case fails, without the particulars: what grouping and shrinking hold on to."""

import re
from typing import Any, NamedTuple

from specrun.judging.result import Result
from specrun.judging.signature import Kind, kind_of

WRONG_VALUES = "wrong values"
_PHRASES = {
    Kind.UNEXPECTED_NAN: "NaN in place of a number",
    Kind.LOST_NAN: "a NaN was lost",
    Kind.UNEXPECTED_INFINITY: "infinity in place of a finite value",
    Kind.SIGN_OF_ZERO: "a zero of the wrong sign",
}
_PARTICULARS = re.compile(r"\[[\d, ]*\]|\([\d, ]*\)|0x[0-9a-f]+|(?<![A-Za-z\d])-?\d[\d,.]*(?:e[-+]?\d+)?(?:x\d+)*")


class Symptom(NamedTuple):
    """Equal for two cases that fail in the same way."""

    check: str
    """The first that failed. Empty after a crash or an exception."""
    kind: str


def failed_check(result: Result) -> dict[str, Any]:
    """The entry of the first check that failed; empty if none did."""
    return next((check for check in result.checks if check.get("status") == "failed"), {})


def worst_mismatch(result: Result) -> dict[str, Any]:
    """The worst element of that check; empty if it shows none."""
    return next(iter(failed_check(result).get("mismatches") or ()), {})


def headline(result: Result) -> str:
    """The first line of its message."""
    return result.message.partition("\n")[0]


def without_numbers(text: str) -> str:
    """With N for each number, shape and address."""
    return _PARTICULARS.sub("N", text)


def symptom_of(result: Result) -> Symptom:
    """Of a result that did not pass."""
    if not (check := failed_check(result)):
        return Symptom("", without_numbers(headline(result)))
    if not (worst := worst_mismatch(result)) or check["check"] == "invariant":
        return Symptom(check["check"], f"{check['check']} does not hold")
    return Symptom(check["check"], _PHRASES.get(kind_of(worst["got"]["value"], worst["want"]["value"]), WRONG_VALUES))
