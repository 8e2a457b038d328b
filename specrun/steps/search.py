"""The search for what is wrong in a program.

1. The program runs once with every value as an output, and each step is judged on the operands that the backend gave.
2. A step that fails there is only a suspect: a compiler may have fed it a wider value than the one that it returned.
   It is wrong if it also fails alone, on those operands as its inputs.
3. Asking for every value undoes fusions. If no step is wrong alone, regions run with only their ends as outputs, and
   one that fails is narrowed until no step can be left out.

So whatever is named has failed `accurate` on exact inputs, and the search adds no false alarm to those of that check.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from specrun.checks.verdict import Verdict
from specrun.errors import ContractError, Unsupported
from specrun.judging.verdicts import explain
from specrun.numerics.convert import same_bits
from specrun.steps.bench import Bench, Fault, StoppedError, Values
from specrun.steps.graph import Region
from specrun.steps.narrowing import Lead, drifts, narrowed

_WINDOW = 32
"""Steps in a region that is tried for a fused fault. Windows overlap by half, so any 17 in a row lie within one."""
_DEPTHS = (2, 4)
"""How far back from a suspect its fault is looked for, when it does not fail alone."""
_FEW_STEPS = 4
_SHORT_CUTS = 3
"""Each costs a dozen compilations, and a program that cancels much drifts without being wrong."""
_MOST_JUDGED_FROM_THE_START = 2
"""Each costs as much as judging the whole program."""


class Search:
    """`faults` holds what has been found, also after `StoppedError`."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.graph = bench, bench.graph
        self.faults: list[Fault] = []
        self._everything = range(len(self.graph.units))
        self._suspects: dict[int, Fault] = {}
        """By unit: how it failed on the exposed values."""
        self._unexplained: list[Fault] = []
        """Those suspects that wider operands from the steps just before them would not account for."""
        self._tried: set[Region] = set()
        self._is_about_exception = False
        self._trusts_exposed = True
        self._short_cuts_left = _SHORT_CUTS

    def for_wrong_values(self, *, every_step: bool, passes_whole: bool) -> None:
        """Find the first wrong step, or all of them; else the smallest region that is wrong.

        `passes_whole` says that the end result is known not to fail `accurate`.
        """
        self.bench.expose()
        for fault in self._wrong_alone():
            self.faults.append(fault)
            if not every_step:
                return
        if self.faults:
            return
        if region := self._wrong_in_company() or self._wrong_when_fused(passes_whole):
            self._narrow(region)
        elif transient := self._wrong_only_once():
            self.faults.append(transient)

    def for_exception(self) -> None:
        """Find the smallest region on which the backend raises an exception."""
        self._is_about_exception = True
        self.bench.expose(by_reference=True)
        if fault := self._failing(self.graph.enclosing(self._everything)):
            self._narrow(fault)

    def vouches_for_the_end(self) -> bool:
        """After a search that found nothing: whether the program's results are the very bits that right steps gave."""
        whole = self.graph.enclosing(self._everything)
        if self._suspects or any(len(region.units) == 1 for region in self.bench.undecided):
            return False
        is_covered = set(whole.outputs) >= set(self.graph.program.outputs)
        return is_covered and self.bench.are_as_exposed(whole, self.bench.run(whole))

    def _wrong_alone(self) -> Iterator[Fault]:
        """The first suspect runs at once. If there are many, more and more of them share one compilation."""
        suspects, count = filter(self._is_suspect, self._everything), 1
        while batch := list(itertools.islice(suspects, count)):
            faults = [fault for units in self._independent(batch) for fault in self._confirmed(units)]
            yield from sorted(faults, key=lambda fault: fault.region.units)
            count *= 4

    def _is_suspect(self, unit: int) -> bool:
        if fault := self.bench.judge(self.graph.exposing([unit]), self.bench.values):
            self._suspects[unit] = fault
        return fault is not None

    def _independent(self, units: Iterable[int]) -> list[list[int]]:
        """In groups within which none reads another's result."""
        groups: list[list[int]] = []
        for unit in units:
            producers = {self.graph.producer.get(slot) for slot in self.graph.units[unit].operands}
            if (group := next((group for group in groups if producers.isdisjoint(group)), None)) is None:
                groups.append(group := [])
            group.append(unit)
        return groups

    def _confirmed(self, units: list[int]) -> Iterator[Fault]:
        """Those of these suspects that fail alone."""
        if len(units) > 1:
            # Side by side they cost one compilation, and those that pass need none of their own.
            with suppress(ContractError, Unsupported):
                outputs = self.bench.run(self.graph.exposing(units))
                units = [unit for unit in units if self._judged(self.graph.exposing([unit]), outputs)]
        return filter(None, (self._failing(self.graph.exposing([unit])) for unit in units))

    def _wrong_in_company(self) -> Fault | None:
        """A suspect that needs the steps before it to go wrong, as a kernel may need the strides of a transpose."""
        for suspect in self._suspects.values():
            for depth in _DEPTHS:
                region = self.graph.leading_to([suspect.slot], self._everything, depth)
                if not self.bench.judge(region, self.bench.values):
                    break
                if fault := self._failing(region):
                    return fault
            else:
                self._unexplained.append(suspect)
        return None

    def _wrong_only_once(self) -> Fault | None:
        """A race need not come again. A value that is wrong by the program's own inputs is proof enough."""
        intact = [suspect for suspect in self._unexplained if not self._may_be_overwritten(suspect.slot)]
        for suspect in intact[:_MOST_JUDGED_FROM_THE_START]:
            if self.bench.judge(self.graph.leading_to([suspect.slot], self._everything), self.bench.values):
                return suspect._replace(is_repeated=False)
        return None

    def _may_be_overwritten(self, slot: int) -> bool:
        """A kernel that works in place leaves its result where its operand was, so the step before it looks wrong."""
        made = (x for x in self.bench.values if x != slot and self.graph.types[x] == self.graph.types[slot])
        return any(same_bits(self.bench.values[x], self.bench.values[slot]) for x in made if self._is_beside(x, slot))

    def _is_beside(self, slot: int, other: int) -> bool:
        """Whether one step reads one of these values and writes the other."""
        pairs = (slot, other), (other, slot)
        return any(read in self.graph.units[self.graph.producer[written]].operands for read, written in pairs)

    def _wrong_when_fused(self, passes_whole: bool) -> Fault | None:
        """Windows come before the whole, since a fault stands out more among few steps, and costs less to narrow."""
        unjudged: list[tuple[Region, Values]] = []
        for window in map(self.graph.enclosing, _windows(self._everything)):
            if isinstance(found := self._outcome(window), Fault):
                return found
            if found is not None:
                if fault := self._by_drift(window, found):
                    return fault
                unjudged.append((window, found))
        fault = next(filter(None, itertools.starmap(self._judged, unjudged)), None)
        if fault or passes_whole:
            return fault
        whole = self.graph.enclosing(self._everything)
        outputs = self.bench.run(whole)
        # If exposing changed nothing and the whole still fails, errors that each step may have are adding up.
        self._trusts_exposed = not self.bench.are_as_exposed(whole, outputs)
        return self._by_drift(whole, outputs) or self.bench.judge(whole, outputs)

    def _narrow(self, fault: Fault) -> None:
        self.faults.append(fault)
        for smaller in narrowed(self.graph, fault, self._failing):
            self.faults[-1] = smaller

    def _by_drift(self, region: Region, outputs: Values) -> Fault | None:
        """Follow a large difference from the exposed values down to the few steps that make it, and judge those.

        It is a short cut: the oracle takes far longer over many steps than the backend does.
        """
        if len(region.units) <= _FEW_STEPS or not self._short_cuts_left or not (lead := self._lead(region, outputs)):
            return None
        self._short_cuts_left -= 1

        def drifting(smaller: Region) -> Lead | None:
            with suppress(ContractError, Unsupported):
                return self._lead(smaller, self.bench.run(smaller))
            return None

        *_, last = lead, *narrowed(self.graph, lead, drifting)
        return self._judged(last.region, self.bench.run(last.region))

    def _lead(self, region: Region, outputs: Values) -> Lead | None:
        return next((Lead(region, x) for x in region.outputs if drifts(outputs[x], self.bench.values[x])), None)

    def _failing(self, region: Region) -> Fault | None:
        """Run the region alone and judge it, unless that has been tried."""
        found = self._outcome(region)
        if found is None or isinstance(found, Fault):
            return found
        return None if self._is_about_exception else self._by_drift(region, found) or self._judged(region, found)

    def _outcome(self, region: Region) -> Values | Fault | None:
        """The outputs of a region that has not run before, or the exception that counts against it."""
        if region in self._tried or not region.outputs:
            return None
        self._tried.add(region)
        try:
            return self.bench.run(region)
        except StoppedError:
            raise
        except Exception as error:
            is_wanted = isinstance(error, Exception if self._is_about_exception else ContractError)
            if not is_wanted or isinstance(error, Unsupported):
                self.bench.undecided.add(region)
                return None
            call, verdict = self.bench.call_of(region), Verdict("failed", explain(error))
            return Fault(region, call, region.outputs[-1], self.bench.check, verdict)

    def _judged(self, region: Region, outputs: Values) -> Fault | None:
        """Outputs with the bits of the exposed run have been judged already, step by step."""
        if self.bench.are_as_exposed(region, outputs):
            if len(region.units) == 1:
                return self._suspects.get(region.units[0])
            if self._trusts_exposed and self._suspects.keys().isdisjoint(region.units):
                return None
        return self.bench.judge(region, outputs)


def _windows(units: Sequence[int]) -> Iterator[Sequence[int]]:
    stride = min(_WINDOW, len(units) // 2 + 1) // 2
    if stride and len(units) > 2 * stride:
        for start in range(0, len(units) - stride, stride):
            yield units[start : start + 2 * stride]
