"""Running regions of a program on a backend, and judging them on the values that it gave."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from specrun.backends.base import Backend, Call
from specrun.backends.numpy import NumpyBackend
from specrun.backends.requirements import device_memory, host_memory
from specrun.checks.accurate import Accurate
from specrun.checks.base import Check
from specrun.checks.declarations import judged
from specrun.checks.equal import Equal
from specrun.checks.trial import Trial, checked_outputs
from specrun.checks.verdict import Verdict
from specrun.errors import SpecrunError, Unsupported
from specrun.judging.signature import Kind, kind_of
from specrun.numerics.convert import narrow, same_bits
from specrun.numerics.formats import Array
from specrun.ops import OPS
from specrun.ops.properties import Arithmetic
from specrun.steps.graph import Graph, Region
from specrun.tensors.tensor import Tensor

type Values = Mapping[int, Array]
"""By slot."""
_ROUNDS_ONCE = Arithmetic.EXACT, Arithmetic.ROUNDED
_SHARE_OF_MEMORY = 1 / 4
"""For all intermediate values together. The backend holds a copy of them, and the oracle needs room too."""


class StoppedError(SpecrunError):
    """The search cannot go on. The message says why."""


class Fault(NamedTuple):
    """A region that is wrong, and the call that shows it."""

    region: Region
    call: Call
    slot: int
    """Its first wrong output."""
    check: Check
    verdict: Verdict
    """Of an exception, only its account."""
    is_repeated: bool = True
    """It failed when it ran alone too."""


def is_about_a_zero(details: Mapping[str, Any] | None) -> bool:
    """Whether the worst element of a failed comparison is a zero of the wrong sign."""
    worst = (details or {}).get("mismatches")
    return bool(worst and kind_of(worst[0]["got"]["value"], worst[0]["want"]["value"]) is Kind.SIGN_OF_ZERO)


class Bench:
    """One call of a program, with the value of each slot once `expose` has run."""

    def __init__(self, call: Call, backend: Backend, check: Accurate, deadline: float, *, pins_zeros: bool) -> None:
        self.call, self.backend, self.check, self.deadline = call, backend, check, deadline
        self.pins_zeros = pins_zeros
        """The case failed on the sign of a zero, which `accurate` leaves free."""
        self.graph = Graph(call.program)
        self.values: Values = {}
        self.undecided: set[Region] = set()
        """The regions that were inconclusive, or that had to run alone and could not."""
        self._constants = {slot for slot, tensor in enumerate(call.inputs) if tensor.constant}
        for unit in self.graph.units:
            if self._constants.issuperset(unit.operands):
                self._constants.update(unit.results)

    def expose(self, *, by_reference: bool = False) -> None:
        """Run the program with every value as an output. The reference stands in for a backend that cannot run it."""
        region = self.graph.exposing(range(len(self.graph.units)))
        needed = sum(self.graph.types[slot].size * self.graph.types[slot].dtype.itemsize for slot in region.outputs)
        if needed > _SHARE_OF_MEMORY * min(host_memory(), device_memory(self.backend.info)):
            raise StoppedError(f"its intermediate values would take {needed / 2**30:,.1f} GiB")
        self.values = self.run(region, NumpyBackend() if by_reference else self.backend)

    def call_of(self, region: Region) -> Call:
        """The region as a program, on the values that lead into it."""
        program, slots = self.graph.cut(region)
        return Call(program, tuple(self._tensor(slot, region) for slot in slots), self.call.mode)

    def _tensor(self, slot: int, region: Region) -> Tensor:
        if slot < len(self.call.inputs):
            return replace(self.call.inputs[slot])  # A copy, so that the oracle's wide values are freed with it.
        values = self.values[slot].copy(order="C")
        values.flags.writeable = False
        is_constant = slot in self._constants
        # Kernels that may overwrite an input may do the same to what they make of it.
        in_place = any(x.in_place for x in self.call.inputs) and self.graph.is_spent_by(slot, region.units)
        return Tensor(self.graph.names[slot], values, constant=is_constant, in_place=in_place and not is_constant)

    def run(self, region: Region, backend: Backend | None = None) -> Values:
        """The outputs of the region, run alone. Raises what the backend raises."""
        self._look_at_the_clock()
        backend, call = backend or self.backend, self.call_of(region)
        if lack := backend.lacks(call):
            raise Unsupported(f"the backend lacks {lack}")
        try:
            with backend.configured(call.mode):
                outputs = checked_outputs(backend, call)
                if reason := backend.ran_elsewhere(call):
                    raise Unsupported(reason)
        except Exception as error:
            # On a broken device every later run would fail, and the blame would fall on any step.
            if not backend.is_healthy():
                raise StoppedError("an error broke the device") from error
            raise
        return dict(zip(region.outputs, outputs.values(), strict=True))

    def judge(self, region: Region, outputs: Values) -> Fault | None:
        """Hold these outputs of the region to what its inputs admit."""
        self._look_at_the_clock()
        call, info, names = self.call_of(region), self.backend.info, self.graph.names
        trial = Trial(call, {names[slot]: outputs[slot] for slot in region.outputs}, info.traits)
        for slot in region.outputs:
            if self._is_correctly_rounded(trial, names[slot]):
                continue
            verdict = judged(self.check, trial, names[slot], can_declare=not info.is_built_in)
            if verdict.status == "failed":
                return Fault(region, call, slot, self.check, verdict)
            if self.pins_zeros and is_about_a_zero((exact := Equal().judge(trial, names[slot])).details):
                return Fault(region, call, slot, Equal(), exact)
            if verdict.status == "inconclusive":
                self.undecided.add(region)
        return None

    def _is_correctly_rounded(self, trial: Trial, output: str) -> bool:
        """Most steps of a model move values or round them once, and this settles them at a fraction of the cost."""
        steps = [step for step in trial.call.program.steps if step.operands]
        is_simple = len(steps) == 1 and steps[0].body is None and OPS[steps[0].op].arithmetic in _ROUNDS_ONCE
        if not is_simple or self.check.subnormals == "flush":
            return False
        exact = trial.reference(output, self.check.rules(trial))
        return same_bits(trial.outputs[output], narrow(exact, trial.call.program.type_of(output).dtype))

    def are_as_exposed(self, region: Region, outputs: Values) -> bool:
        """Whether the region gave the very bits that it gave when every value was asked for."""
        return all(same_bits(outputs[slot], self.values[slot]) for slot in region.outputs)

    def _look_at_the_clock(self) -> None:
        if time.monotonic() > self.deadline:
            raise StoppedError("the time ran out; a larger --timeout allows more")
