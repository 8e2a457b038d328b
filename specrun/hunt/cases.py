"""Drawing valid cases for one backend."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from specrun.backends.base import BackendInfo
from specrun.checks.accurate import Accurate
from specrun.errors import NothingSelectedError, Unsupported
from specrun.hunt.chance import Chance
from specrun.hunt.data import EXTREME_SHARE, Data, Theme
from specrun.hunt.patterns import draw_pattern
from specrun.hunt.programs import UNFIT, Draft, Drafter
from specrun.hunt.sizes import PROFILES, Profile
from specrun.hunt.variations import Original
from specrun.hunt.work import CHEAP, Allowance, work_of
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.formats import DTYPES, DType
from specrun.numerics.modes import Mode
from specrun.ops import OPS
from specrun.ops.base import Op
from specrun.ops.properties import Arithmetic
from specrun.program.graph import VJP, Program
from specrun.spec.case import Case, Expectation, Test
from specrun.tensors.layouts import Layout
from specrun.tensors.tensor import TensorSpec

type Filter = Callable[[Case, tuple[str, ...]], bool]
"""Is given a case and its labels."""

PATH = "hunt"
"""In the ids of drawn cases."""
MOST_STEPS = 12
_MOST_TRIES = 2000
_FEW_OPS = 10
"""The small cases of so few are soon exhausted, so more of the time goes to large ones."""
_USUAL_DTYPES = {"float32": 16, "bfloat16": 10, "float16": 10, "float64": 4, "int32": 3, "int64": 3, "int8": 3}
_OTHER_DTYPES = {"bool": 2, "uint8": 2, "int16": 1, "complex64": 2, "float8_e4m3fn": 1, "float8_e5m2": 1}


@dataclass(frozen=True)
class Scope:
    """What is to be drawn."""

    ops: Sequence[str] = ()
    """Every case has one of these. If there are none, any op will do."""
    originals: Sequence[Case] = ()
    """If there are any, every case is a variation of one of these."""
    moderate: bool = False
    """All data is finite and of moderate size."""
    most_work: int = 1 << 24
    """The limit on a case's `work_of`."""


class Drawn(NamedTuple):
    """A case, and the choices that led to it."""

    case: Case
    labels: tuple[str, ...]
    """Those that its program and its inputs' storage do not show."""
    work: float


class Generator:
    """The same seed and scope give the same cases for the same kind of backend."""

    def __init__(self, seed: int | str, info: BackendInfo, scope: Scope) -> None:
        self._chance, self._info, self._scope = Chance(seed), info, scope
        self._compiles = "compiler" in info.features
        self._numbers = itertools.count(1)
        self._originals: dict[int, Original] = {}
        is_narrow = 0 < len(scope.originals or scope.ops or info.kernels or ()) <= _FEW_OPS
        self._allowance = Allowance(1 if is_narrow else 1 / 4)

    def __iter__(self) -> Iterator[Case]:
        """Cases without end."""
        while True:
            yield self.take(self.draw()[0])

    def take(self, drawn: Drawn, prefix: str = "") -> Case:
        """The case, which is to be run, with an id that no other case of this generator's has."""
        case = drawn.case
        self._allowance.spend(drawn.work)
        subject = case.test.name or next(iter(case.program.op_names), "identity")
        return case._replace(test=Test(PATH, PATH, 0, 0, f"{subject}-{prefix}{next(self._numbers)}"), labels=())

    @own_arithmetic()
    def draw(self, count: int = 1, is_wanted: Filter = lambda *_: True) -> list[Drawn]:
        """Up to so many cases that differ only in the data of inputs that are not constant, and have no ids yet.

        The filter is asked about the first. For a new program that is before its work is counted, which takes longest.
        """
        unfit, draw = 0, self._vary if self._scope.originals else self._invent
        while unfit < _MOST_TRIES:
            try:
                if found := draw(self._chance.weighted(PROFILES), count, is_wanted):
                    return found
            except UNFIT:
                unfit += 1
        raise NothingSelectedError(f"no valid case of these ops could be drawn for {self._info.name}")

    @cached_property
    def _subjects(self) -> dict[Op, float]:
        """The ops with which a program starts. Those that sum or have several steps have more ways to go wrong."""
        names = self._scope.ops or self._info.kernels or OPS.complete()
        ops = [OPS[name] for name in names if name in OPS and _has_sampler(OPS[name])]
        if not ops:
            raise NothingSelectedError(f"{self._info.name} has no op with a sampler; name a spec that uses its kernels")
        return {op: 1 if op.elementwise or op.arithmetic is Arithmetic.EXACT else 3 for op in ops}

    @cached_property
    def _followers(self) -> list[Op]:
        """The ops that may come later in a program."""
        if self._info.kernels is not None:
            return list(self._subjects)
        return [op for op in OPS.complete().values() if _has_sampler(op)]

    def _dtypes(self, op: Op | None) -> list[DType]:
        """Each as often as it is wanted."""
        weights = _USUAL_DTYPES | _OTHER_DTYPES
        if own := (self._info.kernels or {}).get(op.name if op else ""):
            weights |= dict.fromkeys(sorted(own), 40)
        elif self._chance.happens(0.04):
            weights = weights | dict.fromkeys(DTYPES, 4)
        return [DTYPES[name] for name, weight in weights.items() for _ in range(weight)]

    def _invent(self, profile: Profile, count: int, is_wanted: Filter) -> list[Drawn]:
        chance, is_free = self._chance, not self._scope.ops and self._info.kernels is None
        # A compiler's faults lie between ops, and a library's within them.
        share_alone = 0.9 if self._info.kernels else 0.6 if self._scope.ops else 0.35 if self._compiles else 0.6
        steps = 1 if chance.happens(share_alone) else min(2 + int(chance.expovariate(1 / 3)), MOST_STEPS)
        is_backward = "autodiff" in self._info.features and chance.happens(0.3 if self._info.kernels else 0.15)
        op = None if is_free and steps > 1 and chance.happens(0.3) else chance.weighted(self._subjects)
        # One huge value lets a norm's squares overflow, and then nothing can be said of its whole row.
        extreme_share = EXTREME_SHARE / 4 if op is not None and op.family == "normalisation" else EXTREME_SHARE
        new_theme = partial(Theme, chance, moderate=self._scope.moderate or is_backward, extreme_share=extreme_share)
        theme = new_theme()
        drafter = Drafter(chance, self._dtypes(op), theme)
        if op is None:
            dtype = DTYPES[chance.choice(("float32", "float32", "bfloat16", "float16"))]
            drafter.begin_with(draw_pattern(chance, dtype, profile))
            steps = chance.choice((1, 1, 2))
        else:
            drafter.begin(op, profile, is_alone=steps == 1)
        if steps > 1:
            # Adding steps computes them, which is wasted on a program that is already too costly.
            self._afford(work_of(drafter.finish().program) * steps)
        for _ in range(steps - 1):
            if not drafter.extend(lambda: chance.choice(self._followers)):
                break
        if is_backward:
            drafter.differentiate()
        draft = drafter.finish()
        if not is_wanted(first := self._case(draft), labels := (profile, *theme.labels)):
            return []
        self._afford(work := work_of(draft.program))
        found = [Drawn(first, labels, work)]
        for _ in range(_repeats(count, work) - 1 if any(not x.constant for x in first.inputs) else 0):
            theme = new_theme()
            inputs = tuple(x if x.constant else _redrawn(x, theme) for x in first.inputs)
            if draft.is_defined_on(inputs):
                found.append(Drawn(first._replace(inputs=inputs), (profile, *theme.labels), work))
        return found

    def _case(self, draft: Draft) -> Case:
        program = draft.program
        if not draft.inputs or not self._info.selects(program):
            raise Unsupported("the backend has no kernel for it")
        has_product = any(step.body is None and OPS[step.op].product for step in program.all_steps())
        narrows = has_product and "tf32" in self._info.features and self._chance.happens(0.15)
        mode = Mode(precision="tf32") if narrows else Mode()
        expectations = tuple(Expectation(Accurate(), name) for name in program.output_names)
        return Case(Test("", "", 0, 0, ""), (), self._stored(draft.inputs, program), program, expectations, mode)

    def _vary(self, profile: Profile, count: int, is_wanted: Filter) -> list[Drawn]:
        number = self._chance.randrange(len(self._scope.originals))
        if number not in self._originals:
            self._originals[number] = Original(self._scope.originals[number])
        original = self._originals[number]
        case = original.resized(self._chance, profile)
        self._afford(work := work_of(case.program), at_least=work_of(original.case.program))
        found: list[Drawn] = []
        inputs = self._stored(case.inputs, case.program)
        for _ in range(_repeats(count, work)):
            is_backward = any(step.op == VJP for step in case.program.all_steps())
            theme = Theme(self._chance, moderate=self._scope.moderate or is_backward)
            inputs = tuple(
                x if x.constant and found else x._replace(source=original.source(position, self._chance, theme))
                for position, x in enumerate(inputs)
            )
            found.append(Drawn(case._replace(inputs=inputs), (profile, *theme.labels), work))
        return found if is_wanted(found[0].case, found[0].labels) else []

    def _afford(self, work: float, at_least: float = 0) -> None:
        if work > max(self._scope.most_work, at_least) or not self._allowance.allows(work):
            raise Unsupported("the case would take too long")

    def _stored(self, inputs: Sequence[TensorSpec], program: Program) -> tuple[TensorSpec, ...]:
        """In a drawn layout; for a compiler, perhaps constant or with dynamic axes."""
        chance, stored = self._chance, []
        is_backward = any(step.op == VJP for step in program.steps)
        varies, is_dynamic = chance.happens(0.35), self._compiles and chance.happens(0.15)
        for position, spec in enumerate(inputs):
            rank = spec.type.rank
            if varies and rank and chance.happens(0.7):
                layouts: list[Layout] = ["strided", "offset"]
                layouts += ["transposed", tuple(chance.sample(range(rank), rank))] if rank > 1 else []
                spec = spec._replace(layout=chance.choice(layouts))
            if self._compiles and not (spec.constant or spec.dynamic):
                if is_dynamic:
                    spec = spec._replace(dynamic=tuple(axis for axis in range(rank) if chance.happens(0.7)))
                elif position and not is_backward and chance.happens(0.2):
                    spec = spec._replace(constant=True)
            stored.append(spec)
        return tuple(stored)


def _repeats(wanted: int, work: float) -> int:
    """Fewer sets of inputs for a costly program."""
    return max(min(wanted, int(wanted * CHEAP / max(work, 1))), 1)


def _has_sampler(op: Op) -> bool:
    return op.public and type(op).sample is not Op.sample


def _redrawn(spec: TensorSpec, theme: Theme) -> TensorSpec:
    assert isinstance(spec.source, Data)
    return spec._replace(source=theme.data(spec.source.domain))
