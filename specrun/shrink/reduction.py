"""The passes of the search, and their sequence."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from specrun.backends.base import BackendInfo
from specrun.checks.base import Concern
from specrun.judging.result import Result
from specrun.shrink.calls import fewest_calls
from specrun.shrink.editing import holding, targets_of, values_of, with_inputs
from specrun.shrink.expectations import free_the_check, keep_one_check, suspects
from specrun.shrink.programs import fewer_steps, without_the_model
from specrun.shrink.search import NotShrunkError, OutOfTimeError, Runner, Search
from specrun.shrink.shapes import smaller_shapes
from specrun.shrink.values import only_the_worst_element, plain_storage, simpler_values
from specrun.spec.case import Case, Test
from specrun.tensors.each import Each
from specrun.tensors.random import Random
from specrun.tensors.tensor import TensorSpec

_MOST_LISTED_OF_A_SWEEP = 1 << 22


def shrink(
    case: Case,
    result: Result,
    info: BackendInfo,
    run: Runner,
    seconds: float,
    is_enough: Callable[[Search], bool] = lambda _: False,
) -> Search:
    """The search, as it stands when nothing smaller fails, the time is up, or after a pass `is_enough` says so."""
    # Its gates let it run here, and no list of known failures is to know it by its id.
    case = case._replace(test=Test("shrunk", "shrunk", 0, 0, "shrunk"), requires=None, unless=None, tags=(), rows=())
    if case.later_calls:
        fewest_calls(search := Search(case, result, run, seconds))
        if search.case.later_calls:
            return search
        case, result = search.case, search.result
    search = Search(case._replace(expectations=suspects(case, result, info)), result, run, seconds)
    with np.errstate(all="ignore"):
        try:
            _prepare(search)
        except OutOfTimeError:
            raise NotShrunkError("there was no time to run it again") from None
        search.history = [search.case]
        with suppress(OutOfTimeError):
            _reduce(search, is_enough)
    return search


def _prepare(search: Search) -> None:
    """One check, and inputs that are listed or drawn."""
    if _is_large_sweep(search.case):
        only_the_worst_element(search)
    if _is_large_sweep(case := search.case):
        raise NotShrunkError("no single input of the sweep shows it; narrow the sweep with from and to")
    inputs = [x if _is_just_drawn(x) else holding(x, values_of(x, case)) for x in case.inputs]
    search.case = case._replace(inputs=tuple(inputs))
    search.forget()
    if not keep_one_check(search):
        raise NotShrunkError("it does not fail in the same way when it runs again alone")


def _is_large_sweep(case: Case) -> bool:
    return any(isinstance(x.source, Each) and x.type.size > _MOST_LISTED_OF_A_SWEEP for x in case.inputs)


def _is_just_drawn(spec: TensorSpec) -> bool:
    return isinstance(spec.source, Random) and not (spec.put or spec.both_signs)


def _listed_values(search: Search) -> None:
    case = search.case
    search.take(with_inputs(case, [holding(spec, values_of(spec, case)) for spec in case.inputs]))


def _reduce(search: Search, is_enough: Callable[[Search], bool]) -> None:
    passes = _passes(search)
    before = None
    while search.case is not before:
        before = search.case
        for shrink_pass in passes:
            shrink_pass(search)
            if is_enough(search):
                return


def _passes(search: Search) -> list[Callable[[Search], None]]:
    case = search.case
    if case.program.rejection or case.expectations[0].check.concern is Concern.PROGRAM:
        # These checks are about this very program, and any other would fail them.
        return [plain_storage]
    if search.hold_to_reference() == "failed":
        # The spec expects what the oracle does not give, so nothing can say what other inputs should give.
        stated = any(isinstance(target, TensorSpec) for target in targets_of(case))
        is_about_shapes = case.expectations[0].check.concern is Concern.SHAPES
        can_be_cut = not is_about_shapes and (case.program.elementwise or not stated)
        return [plain_storage, smaller_shapes] if can_be_cut else [plain_storage]
    free_the_check(search)
    without_the_model(search)
    return [fewer_steps, plain_storage, only_the_worst_element, smaller_shapes, _listed_values, simpler_values]
