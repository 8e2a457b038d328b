"""One run of a case on a backend, as the checks see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from specrun.backends.base import Backend, Call
from specrun.checks.recall import recalled
from specrun.errors import ContractError, InvalidValueError
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array, type_of
from specrun.numerics.modes import Rules, Traits
from specrun.numerics.witnesses import Panel
from specrun.program import oracle
from specrun.program.cutting import Place
from specrun.program.graph import Program
from specrun.program.witnessing import Witnessed, roughly_witnessed, witnessed

PRECISE, QUICK = Rules(), Rules(precise=False)


@dataclass(slots=True)
class Trial:
    call: Call
    outputs: dict[str, Array]
    traits: Traits
    backend: Backend | None = None
    """For checks that ask it more. None when the outputs come from elsewhere."""
    error: Exception | None = None
    """What the backend raised, in a case that expects it to."""
    seed: int = 0
    rows: tuple[str, ...] = ()
    """The names of the table's rows."""
    swept: str | None = None
    """The first `each` input of a sweep that is judged at once."""
    place: Place | None = None
    """Where the output lies in a larger one that is judged by parts."""
    among: int = 1
    """Of how many parts it was chosen as the worst."""
    series: tuple[Call, ...] = ()
    """All the calls of a case that makes several."""
    is_tentative: bool = False
    """Only a clear pass matters, so a doubt need not be settled or explained."""
    _references: dict[Rules, list[Array]] = field(default_factory=dict)
    _estimates: dict[Rules, list[Estimate]] = field(default_factory=dict)
    _witnessed: dict[tuple[Rules, Panel], list[Witnessed]] = field(default_factory=dict)

    def reference(self, output: str, rules: Rules = PRECISE) -> Array:
        """The oracle's value, wide and not yet rounded."""
        program = self.call.program
        if (values := self._references.get(rules)) is None:
            values = self._references[rules] = oracle.reference(program, [x.wide for x in self.call.inputs], rules)
        return values[program.output_names.index(output)]

    def estimate(self, output: str, rules: Rules) -> Estimate:
        program = self.call.program
        if (found := self._estimates.get(rules)) is None:
            found = self._estimates[rules] = oracle.estimates(program, [x.estimate() for x in self.call.inputs], rules)
        return found[program.output_names.index(output)]

    def witnessed(self, output: str, rules: Rules, panel: Panel) -> Witnessed:
        """The interval that the panel's witnesses leave, and their results."""
        program = self.call.program
        if (found := self._witnessed.get((rules, panel))) is None and panel.is_rough:
            stored = [x.values for x in self.call.inputs]
            found = self._witnessed[rules, panel] = roughly_witnessed(program, stored, rules, panel)
        elif found is None:
            run = partial(witnessed, program, [x.estimate() for x in self.call.inputs], rules, panel)
            found = recalled((program, rules, panel), self.call.inputs, run) if panel.thorough else run()
            self._witnessed[rules, panel] = found
        return found[program.output_names.index(output)]

    @property
    def asked(self) -> Backend:
        assert self.backend is not None
        return self.backend


def checked_outputs(backend: Backend, call: Call) -> dict[str, Array]:
    """Run the call, and give its outputs by name."""
    outputs = backend.run(call)
    if call.program.rejection:
        return {}
    named = named_outputs(call.program, outputs)
    # A user's code may hand out the same buffer each time, and a later call would then overwrite these results.
    return named if backend.info.is_built_in else {name: output.copy() for name, output in named.items()}


def named_outputs(program: Program, outputs: Sequence[Array]) -> dict[str, Array]:
    """Whatever a case expects, each output must have the shape and dtype that its op defines."""
    if len(outputs) != len(program.outputs):
        raise ContractError(f"the backend gave {len(outputs)} outputs, not {len(program.outputs)}")
    for name, output, wanted in zip(program.output_names, outputs, program.output_types):
        if output.dtype != wanted.dtype.numpy or output.shape != wanted.shape:
            try:
                got = str(type_of(output))
            except InvalidValueError:
                got = f"an array of {output.dtype}"
            raise ContractError(f"{name} is {got}, and should be {wanted}")
    return dict(zip(program.output_names, outputs))
