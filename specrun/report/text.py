"""Wording that all reports share."""

import re
from collections import Counter
from collections.abc import Iterable
from operator import itemgetter

from specrun.judging.result import OUTCOMES, Result

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CI_COMMAND = re.compile(r"(?m)(?:^[^\S\n]*:(?=:))|#(?=#(?:vso)?\[|#teamcity\[)")
"""It ends with the first character of what GitHub Actions, Azure Pipelines or TeamCity would obey in a log."""


def printable(text: str) -> str:
    """With control characters spelt out, so that a user's text can drive no terminal or CI log, and break no XML."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _CI_COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):02x}", text)


def tally(results: Iterable[Result]) -> str:
    """Such as "3 passed, 1 failed"."""
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "no case ran"


def account(result: Result) -> str:
    """All that is to be said of a failure."""
    return printable("\n".join(filter(None, [result.message, result.rerun and f"rerun: {result.rerun}"])))


def properties(result: Result) -> dict[str, str]:
    """What JUnit XML says of a case besides its outcome."""
    detects = "" if result.detects is None else f"{result.detects:.3g}"
    found = {"detects": detects, "note": "; ".join(result.notes), "composed": ", ".join(result.composed)}
    found["first_wrong_step"] = result.first_wrong_step or ""
    return {name: printable(value) for name, value in found.items() if value}


def sharpness(results: Iterable[Result]) -> tuple[str, Result] | None:
    """How large an error the passes would have caught, and the pass that is least sharp."""
    passes = [(x.detects, x) for x in results if x.outcome in ("passed", "xpassed") and x.detects is not None]
    if not passes:
        return None
    passes.sort(key=itemgetter(0))
    (median, _), (largest, bluntest) = passes[len(passes) // 2], passes[-1]
    if len(passes) == 1:
        return f"the pass detects a relative error of {largest:.2g}", bluntest
    return f"{len(passes):,} passes detect a relative error of {median:.2g} (median) to {largest:.2g}", bluntest


def counted(count: int, noun: str) -> str:
    """Such as "1,024 cases"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, most: int) -> str:
    """To at most this many characters, of which the last is then an ellipsis."""
    return text if len(text) <= most else text[: most - 1] + "…"
