"""The last lines of a script: an assertion that holds for a correct kernel, and not for the result that was seen."""

from collections.abc import Iterator

import numpy as np

from specrun.backends.base import Call
from specrun.checks.accurate import Accurate
from specrun.checks.close import Close, NotClose
from specrun.checks.equal import Equal
from specrun.checks.gradient import Gradient
from specrun.checks.invariant import Invariant
from specrun.checks.raises import Raises
from specrun.checks.targets import wide_values
from specrun.checks.trial import PRECISE, Trial
from specrun.judging.result import Result
from specrun.judging.symptom import failed_check, worst_mismatch
from specrun.numerics.convert import narrow, representable
from specrun.numerics.estimate import SIGMAS
from specrun.numerics.rounding import spacing
from specrun.program.source import unused_name
from specrun.shrink.editing import builder_for, literal, with_outputs
from specrun.shrink.script import Script
from specrun.spec.case import Case, Expectation
from specrun.tensors.layouts import LAYOUTS
from specrun.tensors.tensor import build

_MOST_COTANGENTS = 8


def as_values(case: Case) -> Iterator[Case]:
    """For a failure of `gradient`: cases whose output is a gradient, which a script can print."""
    check, output, *_ = case.expectations[0]
    if not isinstance(check, Gradient):
        return
    dtype, shape = type_ = case.program.type_of(output)
    rows = [np.ones(type_.size), *np.eye(min(type_.size, _MOST_COTANGENTS), type_.size)]
    for row in rows:
        cotangent = narrow(row.reshape(shape).astype(dtype.wide), dtype)
        inputs = [*case.inputs, literal(unused_name("dy", case.program.input_names), cotangent)]
        builder = builder_for(inputs)
        value = case.program.walk(builder.inputs[:-1], builder.replay)[case.program.output_names.index(output)]
        for spec, symbol in zip(case.inputs, builder.inputs):
            if spec.dtype.inexact and spec.name in (check.wrt or [spec.name]):
                outputs = {"grad": builder.vjp(value, [symbol], builder.inputs[-1])[0]}
                yield with_outputs(case, inputs, builder, outputs)._replace(
                    expectations=(Expectation(Accurate(), "grad"),)
                )


def ending(script: Script, result: Result) -> list[str] | None:
    """None for a check that is not about a result: it counts or reads something that a script does not see."""
    check, output, *_ = script.case.expectations[0]
    if not failed_check(result):
        return [f"print({script.calling()})"]
    if isinstance(check, Raises):
        attempt = "try:", f"    got = {script.calling()}", "except Exception as error:", "    print(error)", "else:"
        return [*attempt, '    raise AssertionError(f"the call should be refused, and gives {got}")']
    if (index := worst_mismatch(result).get("index")) is None:
        return None
    outputs = script.case.program.output_names
    place = f"[{', '.join(map(str, index))}]" * bool(index)

    def element(call: str, name: str = output, place: str = place) -> str:
        return f"{call}{f'[{outputs.index(name)}]' * (len(outputs) > 1)}{place}.item()"

    lines = [f"got = {element(script.calling())}"]
    if isinstance(check, Invariant):
        if not (variation := _variation(script, result, index)):
            return None
        setup, call, moved = variation
        other = element(call, output, f"[{', '.join(map(str, moved))}]" * bool(moved))
        lines, condition = [*lines, *setup, f"want = {other}"], "str(got) == str(want)"
    else:
        want, condition = _expected(script, tuple(index))
        named = check.other_values
        lines.append(f"want = {element(script.calling(), named[0]) if named else want}")
    return [*lines, 'print(f"got {got}, want {want}")', f"assert {condition}"]


def _expected(script: Script, index: tuple[int, ...]) -> tuple[str, str]:
    """The wanted value, and the condition on `got`."""
    case = script.case
    check, output, *_ = case.expectations[0]
    call = Call(case.program, tuple(build(spec, case.seed) for spec in case.inputs), case.mode)
    trial, dtype = Trial(call, {}, script.info.traits, seed=case.seed), case.program.type_of(output).dtype
    trial.outputs = {
        name: np.empty(shape, x.numpy) for name, (x, shape) in zip(case.program.output_names, case.program.output_types)
    }
    if isinstance(check, Accurate):
        estimate = trial.estimate(output, check.rules(trial))
        want, allowed = estimate.value[index], np.broadcast_to(estimate.radius(), estimate.value.shape)[index]
        if estimate.sigma is not None:
            sigma = np.broadcast_to(estimate.sigma, estimate.value.shape)[index]
            allowed = np.fmin(allowed, SIGMAS * sigma + spacing(np.abs(np.array([want])), dtype.format)[0])
    else:
        assert isinstance(check, Close | Equal)
        target = None if check.other_values else check.targets[0]
        want, allowed = wide_values(target, trial, output, PRECISE)[index], 0.0
        if isinstance(check, Close):
            given, size = check.tolerance, np.abs(np.array([want]))
            step = spacing(size, dtype.format)[0] if dtype.inexact else 1.0
            bounds = given.atol, given.rtol * size[0]
            allowed = (
                (given.ulp + 0.5) * step if given.ulp is not None else max(bounds) if given.either else sum(bounds)
            )
    rounded = representable(np.array(want), dtype) if dtype.inexact and want.dtype == dtype.wide else want
    is_exact = not (allowed > 0 and np.isfinite(rounded))
    shown = (rounded if is_exact else want).item()
    text = f"complex({shown.real}, {shown.imag})" if isinstance(shown, complex) else str(shown)
    if not is_exact:
        return text, f"abs(got - want) {'>' if isinstance(check, NotClose) else '<='} {allowed * 1.005:.3g}"
    # As text, NaN equals NaN and −0 is not 0.
    return text, "str(got) == str(want)" if isinstance(check, Equal) or shown != shown else "got == want"


def _variation(script: Script, result: Result, index: list[int]) -> tuple[list[str], str, list[int]] | None:
    """For `invariant`: the lines that prepare the second call, that call, and the index in its result."""
    check, case, words = script.case.expectations[0].check, script.case, result.message.partition("\n")[0]
    assert isinstance(check, Invariant)
    if check.kinds == ("rerun",):
        return [], script.calling(), index
    if check.kinds == ("batch",):
        rows = [
            f"{name}[{index[0]}:{index[0] + 1}]" if x.name in check.batch else name
            for name, x in zip(script.names, case.inputs)
        ]
        return [], script.calling(rows), [0, *index[1:]]
    if check.kinds == ("position",) and len(index) >= 1 and "moved by " in words:
        shift, length = int(words.partition("moved by ")[2].split()[0]), case.program.output_types[0].shape[0]
        moved = [
            script.rolled(name, shift) if x.type.shape[:1] == (length,) else name
            for name, x in zip(script.names, case.inputs)
        ]
        return [], script.calling(moved), [(index[0] + shift) % length, *index[1:]]
    for name, spec in zip(script.names, case.inputs):
        for layout in LAYOUTS:
            if f"when {spec.name} is {layout}" in words:
                return script.tensor(name, spec._replace(layout=layout)), script.calling(), index
    return None
