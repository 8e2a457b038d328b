"""`specrun.save_spec`: a test that is written in Python, as a spec and its data."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from specrun.api.references import Reference, entry_point, read_arguments, read_expression, split_options
from specrun.api.verdict import read_options
from specrun.errors import UsageError
from specrun.importers.nesting import new_name
from specrun.numerics.formats import Array, dtype_of
from specrun.ops import OPS
from specrun.ops.shape import constant_array
from specrun.ops.symbol import Symbol, ops
from specrun.program.builder import Builder
from specrun.program.compute import MOST_STEPS
from specrun.program.graph import VJP, Program, Step
from specrun.report.files import writing_to
from specrun.spec.case import Case, Expectation, Test
from specrun.spec.printing import print_spec
from specrun.tensors.sources import Literal
from specrun.tensors.tensor import TensorSpec

_MOST_LISTED = 16
"""A tensor with more elements goes to a data file."""


def save_spec(path: str | os.PathLike[str], reference: Reference, /, *args: Any, **kwargs: Any) -> Path:
    """Write what `assert_accurate` would check as a spec that runs on any backend, and return its path.

    The arguments after `path` are those of `assert_accurate`. The tensors go to files `STEM.NAME.npy` beside the spec,
    which is replaced if it exists. Each argument that the reference writes to gives an output `NAME_after`.
    """
    __tracebackhide__ = True
    path = Path(path)
    if path.suffix not in (".yaml", ".yml"):
        raise UsageError(f"a spec's name ends in .yaml or .yml, and {path} does not")
    with entry_point():
        if isinstance(reference, str):
            keywords, options = split_options(kwargs)
            program, inputs = read_expression(reference, args, keywords)
        else:
            arguments, options = read_arguments(reference, args, kwargs)
            from specrun.importers.torch.reference import trace

            traced = trace(reference, arguments)
            only_returned = [name for name in traced.returned.values() if name not in traced.also_written]
            program, inputs = traced.with_outputs([*only_returned, *traced.written.values()]), traced.inputs
        program, inputs = _statable(program, inputs)
        mode, check = read_options(options)
        tensors = tuple(TensorSpec(name, dtype_of(x), x.shape, Literal(x.tobytes())) for name, x in inputs.items())
        expectations = tuple(Expectation(check, output) for output in program.output_names)
        case = Case(Test(path.name, str(path), 1, 1, path.stem), (), tensors, program, expectations, mode)
        printed = print_spec(case, new_name([path.stem], ()), most_listed=_MOST_LISTED)
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        return printed.save(path)


def _statable(program: Program, inputs: Mapping[str, Array]) -> tuple[Program, dict[str, Array]]:
    """The same program in a form whose text reads back as it, and its inputs."""
    if sum(step.op != "constant" for step in program.all_steps()) > MOST_STEPS:
        raise UsageError(f"the reference takes more than the {MOST_STEPS:,} steps that a spec may have")
    values = {name: inputs[name] for name in program.input_names}
    builder = Builder(program.input_names, program.input_types)
    named = dict(zip(program.input_names, builder.inputs, strict=True))
    numbers: dict[Symbol, Array] = {}
    as_inputs: dict[Symbol, Symbol] = {}

    def as_input(x: Symbol) -> Symbol:
        """A plain number takes its dtype from the op that it stands in. Where that would be wrong, it is an input."""
        if x in numbers and x not in as_inputs:
            name = new_name(["number"], named.keys() | set(program.output_names))
            as_inputs[x] = named[name] = builder.new_input(x.type)
            values[name] = numbers[x]
        return as_inputs.get(x, x)

    def apply(step: Step, operands: list[Any]) -> Sequence[Symbol]:
        attributes = dict(step.attributes)
        if step.body is not None:
            operands = list(map(as_input, operands))
        elif any(x in numbers for x in operands):
            types = [None if x is None or x in numbers else x.type for x in operands]
            for position, x in enumerate(operands):
                has_tensor = any(types) or not step.infix
                if x in numbers and not (
                    has_tensor and OPS[step.op].number_dtype(position, types, **attributes) is x.dtype
                ):
                    operands[position], types[position] = as_input(x), x.type
        if step.op == VJP:
            # In text, a gradient is by a name, and so by every use of it. These must be used nowhere else.
            operands[: len(step.result_types)] = [ops.reshape(x, x.shape) for x in operands[: len(step.result_types)]]
        results = builder.replay(step, operands)
        if step.op == "constant":
            numbers[results[0]] = constant_array(**attributes)
        return results

    outputs = map(as_input, program.walk(builder.inputs, apply))
    return builder.finish(dict(zip(program.output_names, outputs, strict=True)), named), values
