"""A program as the user knows it, and the regions that can be cut out of it to run alone."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from specrun.program.graph import Node, Program, Step


class Unit(NamedTuple):
    """The smallest thing that can be blamed: one step of a spec, or all the steps of one node of a model."""

    steps: tuple[Step, ...]
    operands: tuple[int, ...]
    """The slots that it reads, of those that a backend can be given."""
    results: tuple[int, ...]
    """The slots that it writes, of those that a backend can return."""

    @property
    def node(self) -> Node | None:
        return self.steps[0].node


class Region(NamedTuple):
    """Some units by their positions, in order, and the slots that they are to return."""

    units: tuple[int, ...]
    outputs: tuple[int, ...]


class Graph:
    """A value has a name if a backend can return it. Constants, and what lies within a node, have none."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.types = [*program.input_types, *(type_ for step in program.steps for type_ in step.result_types)]
        edges = itertools.accumulate((len(x.result_types) for x in program.steps), initial=len(program.input_types))
        self._spans = list(itertools.starmap(range, itertools.pairwise(edges)))
        self._step_of = {slot: position for position, span in enumerate(self._spans) for slot in span}
        self.names = self._names()
        self.units = [unit for unit in self._units() if unit.results]
        self.producer = {slot: position for position, unit in enumerate(self.units) for slot in unit.results}
        self._users: dict[int, set[int]] = defaultdict(set)
        for position, unit in enumerate(self.units):
            for slot in unit.operands:
                self._users[slot].add(position)

    def _names(self) -> dict[int, str]:
        """Those that the model or the spec gives, as far as they are unique, and numbered ones for the rest."""
        program = self.program
        names = dict(enumerate(program.input_names))
        as_output = dict(zip(program.outputs, program.output_names, strict=True))
        taken = set(program.input_names)
        reserved = {*taken, *program.output_names, *(name for step in program.steps for name in step.tensors)}
        numbered = (name for number in itertools.count(1) if (name := f"t{number}") not in reserved)
        for step, span in zip(program.steps, self._spans, strict=True):
            for slot, given in itertools.zip_longest(span, step.tensors):
                if given if step.node else step.operands:
                    wanted = given or as_output.get(slot)
                    names[slot] = wanted if wanted and wanted not in taken else next(numbered)
                    taken.add(names[slot])
        return names

    def _units(self) -> Iterable[Unit]:
        steps = self.program.steps
        for _, members in itertools.groupby(range(len(steps)), lambda position: steps[position].node or position):
            positions = list(members)
            results = tuple(slot for position in positions for slot in self._spans[position] if slot in self.names)
            yield Unit(tuple(steps[i] for i in positions), self._needs(results, set(results))[1], results)

    def _needs(self, outputs: Iterable[int], computed: Collection[int]) -> tuple[list[int], tuple[int, ...]]:
        """The steps that lead to the outputs, and the named slots outside `computed` at which they start."""
        positions, given, waiting = set[int](), set[int](), list(outputs)
        while waiting:
            slot = waiting.pop()
            if slot in self.names and slot not in computed:
                given.add(slot)
            elif (position := self._step_of[slot]) not in positions:
                positions.add(position)
                waiting += (operand for operand in self.program.steps[position].operands if operand is not None)
        return sorted(positions), tuple(sorted(given))

    def results_of(self, units: Iterable[int]) -> list[int]:
        return [slot for position in units for slot in self.units[position].results]

    def exposing(self, units: Sequence[int]) -> Region:
        """These units, returning every value that the program uses."""
        used = (slot for slot in self.results_of(units) if self._users[slot] or slot in self.program.outputs)
        return Region(tuple(units), tuple(used))

    def enclosing(self, units: Sequence[int]) -> Region:
        """These units, returning only what leaves them, so that a compiler is as free within them as it was."""
        inside = set(units)
        leaving = (
            slot for slot in self.results_of(units) if self._users[slot] - inside or slot in self.program.outputs
        )
        return Region(tuple(units), tuple(leaving))

    def ending(self, units: Sequence[int], kept: Collection[int] = ()) -> Region:
        """These units, returning `kept` and the values that none of them reads."""
        inside, outputs = set(units), self.exposing(units).outputs
        return Region(tuple(units), tuple(x for x in outputs if x in kept or inside.isdisjoint(self._users[x])))

    def leading_to(self, outputs: Sequence[int], among: Collection[int], depth: int | None = None) -> Region:
        """Those of the units on which the outputs depend, through at most `depth` units in a row."""
        found, slots = set[int](), set(outputs)
        for _ in range(depth or len(among)):
            new = {position for slot in slots if (position := self.producer.get(slot, -1)) in among} - found
            found |= new
            slots = {slot for position in new for slot in self.units[position].operands}
        return Region(tuple(sorted(found)), tuple(outputs))

    def cut(self, region: Region) -> tuple[Program, tuple[int, ...]]:
        """The region as a program of its own, and the slots that are its inputs. Values keep their names."""
        positions, given = self._needs(region.outputs, set(self.results_of(region.units)))
        order = [*given, *(slot for position in positions for slot in self._spans[position])]
        moved = {slot: new for new, slot in enumerate(order)}
        steps = (self.program.steps[position] for position in positions)
        program = Program(
            input_names=tuple(self.names[slot] for slot in given),
            input_types=tuple(self.types[slot] for slot in given),
            steps=tuple(x._replace(operands=tuple(y if y is None else moved[y] for y in x.operands)) for x in steps),
            output_names=tuple(self.names[slot] for slot in region.outputs),
            outputs=tuple(moved[slot] for slot in region.outputs),
            output_types=tuple(self.types[slot] for slot in region.outputs),
            model=self.program.model,
        )
        return program, given

    def is_spent_by(self, slot: int, units: Collection[int]) -> bool:
        """Whether nothing needs this value once one of these units has read it."""
        return slot not in self.program.outputs and max(self._users[slot]) in units

    def step_at(self, slot: int) -> Step:
        """The step that computes a value."""
        return self.program.steps[self._step_of[slot]]
