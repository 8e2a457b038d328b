"""Wording that all reports share."""

import re
from collections import Counter
from collections.abc import Iterable

from specrun.judging.result import OUTCOMES, Result

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """With control characters spelt out, so that a user's text can neither drive a terminal nor break XML."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "no case ran"


def account(result: Result) -> str:
    """All that is to be said of a failure."""
    return printable("\n".join(filter(None, [result.message, result.rerun and f"rerun: {result.rerun}"])))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
