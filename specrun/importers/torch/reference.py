"""Tracing a reference: from a function and its arguments to a program and its inputs."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from specrun.backends.foreign import host_array, traits_of
from specrun.errors import InconclusiveError, UsageError
from specrun.importers.nesting import Path, new_name, results_in
from specrun.importers.roundings import with_product_roundings
from specrun.importers.torch.arguments import Arguments, held_tensors, tensor_copy
from specrun.importers.torch.python_level import PythonLevel, TracedFloat
from specrun.importers.torch.tracer import Tracer
from specrun.numerics.convert import same_bits, show_value, widen
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array, dtype_of
from specrun.numerics.modes import Rules
from specrun.ops.symbol import Symbol
from specrun.program.builder import retyped
from specrun.program.graph import Program
from specrun.program.oracle import estimates


@dataclass(frozen=True)
class Traced:
    """A reference on one set of arguments. It holds for those values only, since the code may have branched on them."""

    program: Program
    """Its outputs are those of `returned` and of `written`."""
    inputs: dict[str, Array]
    """The arguments, parameters and constants that the program reads, with their values before the call."""
    returned: dict[Path, str]
    """The output for each place in what the reference returned."""
    written: dict[str, str]
    """The output for each argument that the reference wrote to."""
    close_calls: tuple[str, ...]
    """The lines at which the reference went by a value that correct implementations may differ on."""

    @property
    def also_written(self) -> dict[str, str]:
        """For each returned output that is a written argument too, the name of the argument."""
        slots = dict(zip(self.program.output_names, self.program.outputs, strict=True))
        arguments = {slots[output]: name for name, output in self.written.items()}
        return {output: arguments[slots[output]] for output in self.returned.values() if slots[output] in arguments}

    def with_outputs(self, names: Sequence[str]) -> Program:
        """The program with only these outputs, in this order."""
        return retyped(self.program, self.program.input_types, names)


def trace(reference: Callable[..., Any], arguments: Arguments) -> Traced:
    """Run the reference once, on copies. What it writes to parameters, buffers and other tensors is undone.

    Raises `UsageError` if a result depends on something that cannot be imported, and `InconclusiveError` if torch's
    own run went by a value that is wrong.
    """
    __tracebackhide__ = True
    tracer = Tracer()
    copies = {name: tensor_copy(array) for name, array in arguments.arrays.items()}
    before = {name: tracer.memory.notice(copy).content.symbol for name, copy in copies.items()}
    # Views of the copies, which keep their shapes whatever the reference does to its own.
    aliases = {name: copy.detach() for name, copy in copies.items()}
    try:
        # With one thread for the backward pass, the user's line is on the stack of each op.
        with torch.autograd.set_multithreading_enabled(False), PythonLevel(tracer), tracer:
            result = arguments.call(reference, copies)
        returned = {path: _result(tracer, value) for path, value in results_in(result).items()}
        after = {name: tracer.memory.read(x) for name, x in aliases.items() if tracer.memory.was_written(x)}
    finally:
        tracer.undo()
    originals = {name: host_array(array) for name, array in arguments.arrays.items()}
    _check_arguments(originals, aliases, after)
    if not returned and not after:
        raise UsageError("the reference returns no tensor and writes to no argument, so there is nothing to check")

    inputs = _named_inputs(tracer, before, arguments.holders)
    outputs: dict[str, Symbol] = {}

    def add_output(parts: Sequence[object], symbol: Symbol) -> str:
        outputs[name := new_name(parts, inputs.keys() | outputs.keys())] = symbol
        return name

    returned_names = {path: add_output(_output_name(path), symbol) for path, symbol in returned.items()}
    written_names = {name: add_output((name, "after"), symbol) for name, symbol in after.items()}

    def finish(chosen: Mapping[str, Symbol]) -> tuple[Program, dict[str, Array]]:
        used = tracer.needed_inputs(list(chosen.values()))
        named = {name: symbol for name, symbol in inputs.items() if symbol in used}
        values = {
            name: originals[name] if name in before else host_array(tracer.inputs[x]) for name, x in named.items()
        }
        return with_product_roundings(tracer.writer.finish(chosen, named)), values

    program, values = finish(outputs)
    close_calls: tuple[str, ...] = ()
    if tracer.observations:
        seen = finish({f"seen{i}": observation.symbol for i, observation in enumerate(tracer.observations)})
        rules = Rules(traits_of(next(iter(aliases.values()), None)), precision="default")
        close_calls = _check_observations(tracer, *seen, rules)
    return Traced(program, values, returned_names, written_names, close_calls)


def _output_name(path: Path) -> Sequence[object]:
    if not path:
        return ("result",)
    return (f"result{path[0]}", *path[1:]) if isinstance(path[0], int) else path


def _result(tracer: Tracer, value: Any) -> Symbol:
    if isinstance(value, TracedFloat):
        return value.symbol
    if isinstance(value, int):
        return tracer.constant(np.asarray(value))
    if not isinstance(value, torch.Tensor):
        raise UsageError(
            f"the reference returns {type(value).__name__}, which was not computed by PyTorch and cannot be traced; "
            "return a tensor"
        )
    if tracer.memory.notice(value).is_blank:
        raise UsageError("the reference returns a tensor from torch.empty that no PyTorch op has written to")
    return tracer.memory.read(value)


def _check_arguments(originals: Mapping[str, Array], copies: Mapping[str, Any], written: Mapping[str, Any]) -> None:
    for name, original in originals.items():
        # The writes that were traced have been undone by now.
        if not same_bits(host_array(copies[name]), original):
            raise UsageError(f"the reference writes to {name} by code outside PyTorch, which cannot be traced")
    for name, other in itertools.product(written, originals):
        if name != other and np.shares_memory(originals[name], originals[other]):
            raise UsageError(
                f"the reference writes to {name}, which overlaps {other}; pass tensors that do not overlap"
            )


def _named_inputs(tracer: Tracer, arguments: Mapping[str, Symbol], holders: Sequence[Any]) -> dict[str, Symbol]:
    held = (found for holder in holders for found in held_tensors(holder))
    paths = {x.untyped_storage(): path for path, x in held if x.layout == torch.strided}
    inputs, constants = dict(arguments), itertools.count()
    for symbol, value in itertools.islice(tracer.inputs.items(), len(arguments), None):
        path = paths.get(value.untyped_storage()) if isinstance(value, torch.Tensor) else None
        inputs[new_name(path or (f"constant{next(constants)}",), inputs)] = symbol
    return inputs


def _check_observations(tracer: Tracer, program: Program, inputs: Mapping[str, Array], rules: Rules) -> tuple[str, ...]:
    """The program follows the path that torch took, so the oracle must agree with each value that chose the path."""
    exact = [Estimate.exactly(dtype_of(values), widen(values)) for values in inputs.values()]
    close_calls = []
    for (_, values, place), bound in zip(tracer.observations, estimates(program, exact, rules), strict=True):
        seen = widen(values)
        may_be_nan = (bound.low != bound.low) | (False if bound.may_be_nan is None else bound.may_be_nan)
        is_right = np.where(seen != seen, may_be_nan, (bound.low <= seen) & (seen <= bound.high))
        if not is_right.all():
            first = tuple(np.argwhere(~is_right)[0])
            raise InconclusiveError(
                f"{place}: the reference goes by a value that torch computed wrongly, {show_value(values[first])} "
                f"for {bound.value[first]}, so the path that it took cannot be trusted"
            )
        if (bound.low < bound.high).any():
            close_calls.append(place)
    return tuple(dict.fromkeys(close_calls))
