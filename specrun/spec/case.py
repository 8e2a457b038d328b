"""One combination of a test's matrix: small, frozen and picklable. It describes tensors and holds none."""

from collections.abc import Iterable
from typing import NamedTuple

from specrun.backends.requirements import Requirement
from specrun.checks.base import Check
from specrun.numerics.modes import Mode
from specrun.program.graph import Program
from specrun.tensors.tensor import TensorSpec


class Expectation(NamedTuple):
    check: Check
    output: str
    when: Requirement | None = None
    unless: Requirement | None = None


def needs_determinism(expectations: Iterable[Expectation]) -> bool:
    """What `deterministic` is in a case whose spec does not set it."""
    return any(expectation.check.needs_determinism for expectation in expectations)


class Test(NamedTuple):
    """What the cases of one test share."""

    path: str
    """As it stands in ids."""
    file: str
    """Absolute."""
    line: int
    end_line: int
    name: str
    description: str = ""
    link: str = ""
    axes: tuple[str, ...] = ()


class Case(NamedTuple):
    test: Test
    labels: tuple[str, ...]
    """One for each axis."""
    inputs: tuple[TensorSpec, ...]
    """In the order of the program's inputs."""
    program: Program
    expectations: tuple[Expectation, ...]
    mode: Mode = Mode()
    requires: Requirement | None = None
    unless: Requirement | None = None
    tags: tuple[str, ...] = ()
    seed: int = 0
    rows: tuple[str, ...] = ()
    """The names of the table's rows."""
    value_names: tuple[str, ...] = ()
    """For reports: what `compute` calls each result of each step. Equal programs may differ in these."""
    later_calls: tuple[Case, ...] = ()
    """Further calls of the same compiled program, each with its own inputs and expectations."""

    @property
    def name(self) -> str:
        return f"{self.test.name}[{'-'.join(self.labels)}]" if self.labels else self.test.name

    @property
    def id(self) -> str:
        return f"{self.test.path}::{self.name}"
