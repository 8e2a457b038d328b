"""Fewer steps: ending the program early, starting it late, passing over a step, and spelling out a definition."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from specrun.backends.base import Call
from specrun.errors import Unsupported
from specrun.judging.result import Result
from specrun.ops.symbol import Symbol
from specrun.program.builder import Builder
from specrun.program.graph import VJP, Step
from specrun.program.source import unused_name
from specrun.shrink.editing import builder_for, literal, with_outputs
from specrun.shrink.search import Search
from specrun.spec.case import Case, Expectation
from specrun.steps.task import Isolated
from specrun.tensors.tensor import TensorSpec, build

_StandIn = Callable[[Builder, Step, list[Any]], Sequence[Symbol]]


def case_of(isolated: Result, original: Case) -> Case | None:
    """The first wrong step alone, on the values that the backend fed it. None if the search found none."""
    if not isinstance(isolated, Isolated) or isolated.call is None or isolated.check is None:
        return None
    program, tensors, _ = isolated.call
    stored = (
        literal(x.name, x.values)._replace(layout=x.layout, constant=x.constant, dynamic=x.dynamic, in_place=x.in_place)
        for x in tensors
    )
    expectations = tuple(Expectation(isolated.check, output) for output in program.output_names)
    return original._replace(inputs=tuple(stored), program=program, expectations=expectations, value_names=())


def without_the_model(search: Search) -> None:
    """A model's nodes take only the shapes that they were written for. Its steps take any, if they show the fault."""
    if (program := search.case.program).model is not None:
        search.restate(search.case._replace(program=program._replace(model=None)))


def fewer_steps(search: Search) -> None:
    while len(search.case.program.steps) > 1 or any(step.body for step in search.case.program.steps):
        case = search.case
        if not any(map(search.take_first, (_ended_early(case), _started_late(search), _simplified(case)))):
            return


def _rewritten(case: Case, position: int, stand_in: _StandIn, more: Sequence[TensorSpec] = ()) -> Case:
    inputs = [*case.inputs, *more]
    builder, positions = builder_for(inputs), iter(range(len(case.program.steps)))

    def apply(step: Step, operands: list[Any]) -> Sequence[Symbol]:
        return stand_in(builder, step, operands) if next(positions) == position else builder.replay(step, operands)

    outputs = case.program.walk(builder.inputs[: len(case.inputs)], apply)
    return with_outputs(case, inputs, builder, dict(zip(case.program.output_names, outputs)))


def _inner_steps(case: Case) -> Iterator[tuple[int, Step]]:
    return ((position, step) for position, step in enumerate(case.program.steps[:-1]) if step.op != "constant")


def _replayed(case: Case) -> Builder:
    builder = builder_for(case.inputs)
    case.program.walk(builder.inputs, builder.replay)
    return builder


def _ended_early(case: Case) -> Iterator[Case]:
    if len(case.program.outputs) == 1:
        builder = _replayed(case)
        for position, _ in _inner_steps(case):
            for slot in builder.steps[position][1]:
                yield with_outputs(case, case.inputs, builder, {case.program.output_names[0]: builder.symbols[slot]})


def _started_late(search: Search) -> Iterator[Case]:
    """A step's results become inputs, with the values that the reference gives them."""
    case, builder = search.case, _replayed(search.case)
    tensors = tuple(build(spec, case.seed) for spec in case.inputs)
    for position, _ in reversed(list(_inner_steps(case))):
        taken = [*case.program.input_names, *case.program.output_names]
        results: dict[str, Symbol] = {}
        for slot in builder.steps[position][1]:
            results[unused_name("x", [*taken, *results])] = builder.symbols[slot]
        try:
            with search.reference.configured(case.mode):
                values = search.reference.run(Call(builder.finish(results), tensors, case.mode))
        except Unsupported:
            continue
        more = list(map(literal, results, values, strict=False))
        yield _rewritten(case, position, lambda new, *_: new.inputs[len(case.inputs) :], more)


def _simplified(case: Case) -> Iterator[Case]:
    for position, step in enumerate(case.program.steps):
        if step.body is not None and step.op != VJP:
            yield _rewritten(case, position, _spelt_out)
        elif step.result_types == step.operand_types[:1] and len(case.program.steps) > 1:
            yield _rewritten(case, position, lambda _, __, operands: operands[:1])


def _spelt_out(builder: Builder, step: Step, operands: list[Any]) -> Sequence[Symbol]:
    assert step.body is not None
    return step.body.walk(operands, builder.replay)
