"""The last lines of a script: an assertion that holds for a correct kernel, and not for the result that was seen."""

from collections.abc import Iterator

import numpy as np

from specrun.backends.base import Call
from specrun.checks.accurate import Accurate
from specrun.checks.scripting import Failure
from specrun.checks.trial import Trial
from specrun.judging.result import Result
from specrun.judging.symptom import failed_check
from specrun.numerics.convert import narrow
from specrun.program.source import unused_name
from specrun.shrink.editing import builder_for, literal, with_outputs
from specrun.shrink.script import Script
from specrun.spec.case import Case, Expectation
from specrun.tensors.tensor import build

_MOST_COTANGENTS = 8


def as_values(case: Case) -> Iterator[Case]:
    """For a failure of `gradient`: cases whose output is a gradient, which a script can print."""
    check, output, *_ = case.expectations[0]
    if not (differentiated := check.differentiated(case.inputs)):
        return
    dtype, shape = type_ = case.program.type_of(output)
    rows = [np.ones(type_.size), *np.eye(min(type_.size, _MOST_COTANGENTS), type_.size)]
    for row in rows:
        cotangent = narrow(row.reshape(shape).astype(dtype.wide), dtype)
        inputs = [*case.inputs, literal(unused_name("dy", case.program.input_names), cotangent)]
        builder = builder_for(inputs)
        value = case.program.walk(builder.inputs[:-1], builder.replay)[case.program.output_names.index(output)]
        for spec, symbol in zip(case.inputs, builder.inputs):
            if spec.name in differentiated:
                outputs = {"grad": builder.vjp(value, [symbol], builder.inputs[-1])[0]}
                yield with_outputs(case, inputs, builder, outputs)._replace(
                    expectations=(Expectation(Accurate(), "grad"),)
                )


def ending(script: Script, result: Result) -> list[str] | None:
    """None for a check that is not about a result: it counts or reads something that a script does not see."""
    case = script.case
    if not (details := failed_check(result)):
        return [f"print({script.calling()})"]
    program, (check, output, *_) = case.program, case.expectations[0]
    call = Call(program, tuple(build(spec, case.seed) for spec in case.inputs), case.mode)
    blanks = {name: np.empty(x.shape, x.dtype.numpy) for name, x in zip(program.output_names, program.output_types)}
    trial = Trial(call, blanks, script.info.traits, seed=case.seed)
    return check.to_assertion(Failure(script, case.inputs, trial, output, details))
