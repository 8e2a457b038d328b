"""Any case as the text of a spec that reads back as the same inputs, program, mode and checks."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from specrun.backends.requirements import Requirement
from specrun.errors import UsageError
from specrun.numerics.convert import show_hex, show_value
from specrun.numerics.formats import Array
from specrun.program.source import listed
from specrun.spec.case import Case, Expectation, needs_determinism
from specrun.spec.document import FORMAT_VERSION, is_name
from specrun.spec.printing_compute import compute_text
from specrun.spec.renaming import with_identifiers
from specrun.tensors.each import Each, from_rank
from specrun.tensors.random import Random
from specrun.tensors.spelling import MOST_LISTED, as_filled, numbers_are_exact, storable
from specrun.tensors.tensor import TensorSpec, build

_WORD = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)


class Printed(NamedTuple):
    """The text of a file, and the tensors that must lie beside it."""

    text: str
    files: dict[str, Array]
    """By file name."""
    model: tuple[str, Callable[[Path], None]] | None = None
    """The name of the model's file, if there is one, and a function that writes it."""

    def save(self, path: Path) -> Path:
        """Write the tensors and then the text, over any files of their names."""
        for name, values in self.files.items():
            np.save(path.with_name(name), values)
        if self.model:
            name, write = self.model
            write(path.with_name(name))
        path.write_text(self.text, encoding="utf-8")
        return path


def print_spec(case: Case, stem: str, description: str = "", *, most_listed: int = MOST_LISTED) -> Printed:
    """A spec of one test, which is named `stem`.

    Inputs that are drawn or enumerated stay so. Any other tensor of more than `most_listed` elements goes to a file
    `STEM.NAME.npy`, unless nearly all are the same. The matrix and the names of a table's rows are not kept.
    The part of a model that the case runs goes to `STEM.onnx`, with the constant inputs in it.
    Raises `UsageError` for a program that no spec can state.
    """
    if not case.expectations:
        raise UsageError(f"{case.id} is ruled out by its own condition, and has no program")
    printer = _Printer(case if case.program.model else with_identifiers(case), stem, most_listed)
    with np.errstate(all="ignore"):
        return Printed("\n".join(printer.lines(description)) + "\n", printer.files, printer.model())


class _Verbatim(str):
    """YAML that is ready as it is."""


def flow_yaml(value: Any) -> str:
    """In flow style. Entries that are None are left out."""
    match value:
        case dict():
            entries = (f"{flow_yaml(key)}: {flow_yaml(item)}" for key, item in value.items() if item is not None)
            return f"{{{', '.join(entries)}}}"
        case tuple() | list():
            return f"[{', '.join(map(flow_yaml, value))}]"
        case _Verbatim():
            return value
        case str() if _WORD.fullmatch(value):
            return value
        case str():
            # Text with a dollar sign is read as an expression.
            return quoted(repr(str(value)) if re.search(r"\$[A-Za-z_]", value) else value)
        case _:
            return str(value).lower()


def quoted(text: str) -> _Verbatim:
    return _Verbatim(yaml.dump(str(text), default_style='"', width=math.inf, allow_unicode=True).strip())


class _Printer:
    def __init__(self, case: Case, stem: str, most_listed: int) -> None:
        self._case, self._stem, self._most_listed = case, stem, most_listed
        self.files: dict[str, Array] = {}

    def model(self) -> tuple[str, Callable[[Path], None]] | None:
        case = self._case
        if case.program.model is None:
            return None
        constants = {spec.name: build(spec, case.seed).values for spec in case.inputs if spec.constant}
        return f"{self._stem}.onnx", partial(case.program.model.save, case.program, constants)

    def lines(self, description: str) -> Iterator[str]:
        case = self._case
        compute, definitions = ("", {}) if case.program.model else compute_text(case.program)
        yield f"specrun: {FORMAT_VERSION}"
        if description:
            yield f"description: {quoted(description)}"
        if definitions:
            yield "define:"
            yield from (f"  {head}: |\n{textwrap.indent(body, '    ')}" for head, body in definitions.items())
        yield from ("tests:", f"  - name: {flow_yaml(self._stem)}")
        yield from (f"    {key}: {flow_yaml(value)}" for key, value in self._settings().items() if value)
        inputs = [spec for spec in case.inputs if not (spec.constant and case.program.model)]
        if case.later_calls:
            yield from self._calls()
        else:
            yield "    inputs:" if inputs else "    inputs: {}"
        for spec in () if case.later_calls else inputs:
            yield f"      {spec.name if is_name(spec.name) else quoted(spec.name)}: {flow_yaml(self._tensor(spec))}"
        if case.program.model:
            yield f"    model: {flow_yaml(f'{self._stem}.onnx')}"
        else:
            yield "    compute: |\n" + textwrap.indent(compute, " " * 6)
        if mode := self._mode():
            yield f"    mode: {flow_yaml(mode)}"
        if not case.later_calls:
            yield "    expect:"
            yield from (f"      - {flow_yaml(self._expectation(x))}" for x in case.expectations)

    def _calls(self) -> Iterator[str]:
        """Each call's inputs and checks are written out whole."""
        case = self._case
        calls = (case, *case.later_calls)
        if case.program.model is None and any(compute_text(x.program) != compute_text(case.program) for x in calls):
            raise UsageError(f"the sizes in the program of {case.id} change between its calls")
        yield from ("    calls:", "      given:")
        for call in calls:
            given = (spec for spec in call.inputs if not (spec.constant and case.program.model))
            yield f"        - {flow_yaml({spec.name: self._tensor(spec) for spec in given})}"
        yield "      expected:"
        yield from (f"        - {flow_yaml([self._expectation(x) for x in call.expectations])}" for call in calls)
        yield from ("    inputs: $given", "    expect: $expected")

    def _settings(self) -> dict[str, Any]:
        case = self._case
        targets = (target for x in case.expectations for target in x.check.compared_with)
        is_seeded = any(isinstance(x, TensorSpec) and isinstance(x.source, Random) for x in (*case.inputs, *targets))
        return {
            "description": case.test.description and quoted(case.test.description),
            "link": case.test.link and quoted(case.test.link),
            "tags": case.tags,
            "requires": _requirement(case.requires),
            "unless": _requirement(case.unless),
            "seed": case.seed if is_seeded else None,
        }

    def _mode(self) -> dict[str, Any]:
        mode, entries = self._case.mode, dict[str, Any]()
        if mode.precision != "ieee":
            entries["precision"] = mode.precision
        if mode.deterministic != needs_determinism(self._case.expectations):
            entries["deterministic"] = mode.deterministic
        if mode.options:
            entries["options"] = {backend: mode.options_for(backend) for backend, _, _ in mode.options}
        return entries

    def _expectation(self, expectation: Expectation) -> dict[str, Any]:
        check, output, when, unless = expectation
        return {
            check.key: check.to_spec(self._tensor),
            "output": output if check.per_output else None,
            "when": _requirement(when),
            "unless": _requirement(unless),
        }

    def _tensor(self, spec: TensorSpec) -> dict[str, Any]:
        puts = np.frombuffer(b"".join(data for _, data in spec.put), spec.dtype.numpy)
        put = {index: _Verbatim(show_value(value)) for (index, _), value in zip(spec.put, puts, strict=True)} or None
        if isinstance(spec.source, Each) and numbers_are_exact(puts) and self._is_enumerable(spec, spec.source):
            source = {"each": _enumeration(spec, spec.source), "both_signs": spec.source.both_signs or None}
            # Crossed inputs take their length from one another.
            is_crossed = spec.type.size != spec.source.count(spec.dtype) or spec.type.rank == 1
            source |= {"shape": None if is_crossed else spec.source_shape, "put": put}
        elif isinstance(spec.source, Random) and numbers_are_exact(puts):
            drawn = {spec.source.distribution: [spec.source.first, spec.source.second]}
            source = {"shape": spec.source_shape, "random": "bits" if "bits" in drawn else drawn}
            source |= {"put": put, "both_signs": spec.both_signs or None}
        else:
            source = {"shape": spec.type.shape, **self._elements(spec.name, build(spec, self._case.seed).values)}
        layout = None if spec.layout == "contiguous" else spec.layout
        storage = {"layout": layout, "constant": spec.constant or None, "dynamic": spec.dynamic or None}
        return {
            "dtype": spec.dtype.name,
            **source,
            **storage,
            "in_place": spec.in_place or None,
            "scalar": spec.scalar or None,
        }

    def _is_enumerable(self, spec: TensorSpec, each: Each) -> bool:
        """Not so if it was crossed with an input that the program does not use."""
        counts = [x.source.count(x.dtype) for x in self._case.inputs if isinstance(x.source, Each)]
        return spec.type.size == (math.prod(counts) if spec in self._case.inputs else each.count(spec.dtype))

    def _elements(self, name: str, values: Array) -> dict[str, Any]:
        if not values.size:
            return {"fill": 1}
        filled, as_numbers = as_filled(values), numbers_are_exact(values)
        if filled and as_numbers:
            puts = {place: _Verbatim(show_value(value)) for place, value in filled.puts.items()}
            return {"fill": _Verbatim(show_value(filled.fill)), "put": puts or None}
        if filled and not filled.puts:
            return {"bits": _Verbatim(_hex(filled.fill))}
        if values.size > self._most_listed:
            return {"file": self._add_file(name, values)}
        if as_numbers:
            return {"values": _Verbatim(listed(values, show_value))}
        return {"bits": _Verbatim(listed(values, _hex))}

    def _add_file(self, name: str, values: Array) -> str:
        name = re.sub(r"[^\w-]", "_", name)
        # Expected tensors share a name, and some file systems take `x` and `X` for one.
        taken, file, number = {file.lower() for file in self.files}, f"{self._stem}.{name}.npy", 1
        while file.lower() in taken:
            file = f"{self._stem}.{name}-{(number := number + 1)}.npy"
        self.files[file] = storable(values)
        return file


def _enumeration(spec: TensorSpec, each: Each) -> Any:
    if each.kind == "range":
        ends = from_rank(np.array([each.first, each.first + each.length - 1], np.uint64), spec.dtype)
        # A decimal that only reads back as the same value may lie just inside it, and a range keeps to its inside.
        first, last = (float(end).hex() if spec.dtype.inexact else int(end) for end in ends)
        return {"from": first, "to": last}
    if each.kind == "patterns":
        return "all" if each.step == 1 else {"step": each.step}
    return {"midpoints": each.ties_of.name} if each.ties_of else "special"


def _requirement(requirement: Requirement | None) -> dict[str, Any] | None:
    if requirement is None:
        return None
    entries = {key: value or None for key, value in requirement._asdict().items() if key != "condition"}
    memory = requirement.memory and f"{requirement.memory} B"
    return entries | {"memory": memory, "if": requirement.condition and requirement.condition[1]}


def _hex(element: Array) -> str:
    return show_hex(element).replace(", 0x", "_")
