"""The way in which a case fails, without the particulars: what grouping and shrinking hold on to."""

import re
from typing import Any, NamedTuple

from specrun.judging.result import Result

WRONG_VALUES = "wrong values"
_PARTICULARS = re.compile(r"\[[\d, ]*\]|\([\d, ]*\)|0x[0-9a-f]+|(?<![A-Za-z\d])-?\d[\d,.]*(?:e[-+]?\d+)?(?:x\d+)*")


class Symptom(NamedTuple):
    check: str
    """The first that failed. Empty after a crash or an exception."""
    kind: str


def failed_check(result: Result) -> dict[str, Any]:
    return next((check for check in result.checks if check.get("status") == "failed"), {})


def worst_mismatch(result: Result) -> dict[str, Any]:
    return next(iter(failed_check(result).get("mismatches") or ()), {})


def headline(result: Result) -> str:
    return result.message.partition("\n")[0]


def without_numbers(text: str) -> str:
    return _PARTICULARS.sub("N", text)


def symptom_of(result: Result) -> Symptom:
    if not (check := failed_check(result)):
        return Symptom("", without_numbers(headline(result)))
    if not (worst := worst_mismatch(result)) or check["check"] == "invariant":
        return Symptom(check["check"], f"{check['check']} does not hold")
    return Symptom(check["check"], _difference(worst["got"]["value"], worst["want"]["value"]))


def _difference(got: str, want: str) -> str:
    if ("nan" in got) != ("nan" in want):
        return "NaN in place of a number" if "nan" in got else "a NaN was lost"
    if "inf" in got and "inf" not in want:
        return "infinity in place of a finite value"
    return "a zero of the wrong sign" if {got, want} == {"0.0", "-0.0"} else WRONG_VALUES
