"""Leaving out calls of a case that makes several."""

from itertools import combinations

from specrun.checks import CHECKS
from specrun.judging.symptom import failed_check
from specrun.shrink.editing import holding
from specrun.shrink.search import Search
from specrun.spec.calls import each_call, inputs_of, joined

_MOST_ATTEMPTS = 20


def fewest_calls(search: Search) -> None:
    """Go on from one call that fails alone, or else from two that fail together."""
    failed = CHECKS.get(failed_check(search.result).get("check", ""))
    if failed is not None and failed.spans_calls:
        return
    # What a call draws depends on its position, so its values are written down before it moves.
    calls = [
        call._replace(inputs=tuple(holding(spec, x.values) for spec, x in zip(call.inputs, inputs_of(call, position))))
        for position, call in enumerate(each_call(search.case))
    ]
    calls = [call._replace(test=search.case.test, requires=None, unless=None, tags=()) for call in calls]
    for case in [*calls, *map(joined, combinations(calls, 2))][:_MOST_ATTEMPTS]:
        search.attempts += 1
        if search.fails_alike(result := search.run(case)):
            search.case, search.result, search.history = case, result, [case]
            return
