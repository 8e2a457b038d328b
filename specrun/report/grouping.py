"""Failures with one cause as one group, with the parameters that set them apart from the other cases."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specrun.judging.result import Result
from specrun.judging.symptom import WRONG_VALUES, failed_check, headline, symptom_of, without_numbers
from specrun.report.text import counted

_LISTED_VALUES = 4
_MEANINGLESS_ULP = 1e18
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?")
type _Values = dict[str, set[str]]
"""The labels that occur, by axis."""


@dataclass
class Group:
    """Failures that share a backend, a cause and their ops."""

    backend: str
    ops: tuple[str, ...]
    """Those that are suspects in all its cases."""
    cause: str
    results: list[Result]
    """The simplest first."""
    shared: list[str]
    """Such as "only bfloat16" and "only k ≥ 512"."""

    @property
    def subject(self) -> str:
        """Its ops, in words."""
        return ", ".join(self.ops) or "several ops"

    def heading(self, backend: str) -> str:
        """`backend` is its name as the reader is to see it."""
        shared = f" ({', '.join(self.shared)})" if self.shared else ""
        return f"{counted(len(self.results), 'case')} of {self.subject} on {backend}: {self.cause}{shared}"


class _Key(NamedTuple):
    backend: str
    cause: str
    ops: frozenset[str]


def grouped(failures: Iterable[Result], everything: Sequence[Result]) -> list[Group]:
    """The largest group first. `everything` holds the failures and the cases to tell them from."""
    members: dict[_Key, list[Result]] = defaultdict(list)
    for result in failures:
        members[_key(result)].append(result)
    if not members:
        return []
    tried: dict[tuple[str, str], _Values] = defaultdict(lambda: defaultdict(set))
    for result in everything:
        if result.outcome != "skipped":
            _note(tried[result.backend, id_of_test(result)], result)
    groups = [_group(results, tried) for results in _joined(members)]
    return sorted(groups, key=lambda group: -len(group.results))


def id_of_test(result: Result) -> str:
    """Its id without the labels of the matrix."""
    return result.id.removesuffix(f"[{'-'.join(result.parameters.values())}]")


def cause_of(result: Result) -> str:
    """The known or likely cause of a failure; else its kind, or the first line of its message."""
    if not (check := failed_check(result)):
        return headline(result)
    return result.known_failure or (result.steps or {}).get("cause") or check.get("cause") or symptom_of(result).kind


def _key(result: Result) -> _Key:
    # An exception's text tells its cause; a wrong value or a signal does not, and so the ops must agree too.
    ops = result.suspects if result.checks or result.outcome == "crashed" else ()
    return _Key(result.backend, without_numbers(cause_of(result)), frozenset(ops))


def _joined(members: dict[_Key, list[Result]]) -> Iterable[list[Result]]:
    """A program that fails as one of its ops does alone joins that op."""
    for key in [key for key in members if len(key.ops) > 1]:
        alone = (key._replace(ops=frozenset({op})) for op in sorted(key.ops))
        if simpler := next((other for other in alone if other in members), None):
            members[simpler] += members.pop(key)
    return members.values()


def _note(values: _Values, result: Result) -> None:
    for axis, label in result.parameters.items():
        values[axis].add(label)
    # No axis can have this name.
    values[""].add(result.dtype)


def _group(results: list[Result], tried: dict[tuple[str, str], _Values]) -> Group:
    results.sort(key=lambda result: (len(result.suspects), len(result.ops), result.elements or 0))
    first = results[0]
    ops, axes = set(first.suspects), {"", *first.parameters}
    failing: _Values = defaultdict(set)
    for result in results:
        ops.intersection_update(result.suspects)
        axes.intersection_update(("", *result.parameters))
        _note(failing, result)
    peers = [tried[first.backend, test] for test in set(map(id_of_test, results))]
    shared = [
        phrase
        for axis in ("", *first.parameters)
        if axis in axes and len(results) > 1
        for phrase in _phrases(axis, failing[axis], set().union(*(values[axis] for values in peers)))
    ]
    common = tuple(op for op in first.suspects if op in ops)
    shared = [phrase for phrase in shared if phrase.removeprefix("only ") not in common]
    cause, worst = cause_of(first), max(result.max_ulp or 0.0 for result in results)
    if cause == WRONG_VALUES and 0 < worst < _MEANINGLESS_ULP:
        cause += f", up to {worst:.3g} ULP off"
    return Group(first.backend, common, cause, results, list(dict.fromkeys(shared)))


def _phrases(axis: str, failing: set[str], tried: set[str]) -> Iterator[str]:
    if not (others := tried - failing):
        return
    numbers = {label: label.removeprefix(axis) for label in tried}
    if axis and all(label.startswith(axis) and _NUMBER.fullmatch(number) for label, number in numbers.items()):
        wrong, right = (sorted(map(numbers.__getitem__, side), key=float) for side in (failing, others))
        if len(wrong) > 1 and not any(float(wrong[0]) < float(number) < float(wrong[-1]) for number in right):
            above, below = float(right[0]) < float(wrong[0]), float(right[-1]) > float(wrong[-1])
            span = f"{wrong[0]} ≤ {axis} ≤ {wrong[-1]}"
            yield f"only {span if above and below else f'{axis} ≥ {wrong[0]}' if above else f'{axis} ≤ {wrong[-1]}'}"
        else:
            yield from _listed(wrong, right, f"{axis} = ")
    else:
        yield from _listed(sorted(failing), sorted(others), "")


def _listed(failing: Sequence[str], others: Sequence[str], prefix: str) -> Iterator[str]:
    word, labels = ("only", failing) if len(failing) <= max(len(others), 2) else ("never", others)
    if len(labels) <= _LISTED_VALUES:
        yield f"{word} {prefix}{' or '.join(filter(None, [', '.join(labels[:-1]), labels[-1]]))}"
