"""A case with one check as the text of a spec."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from specrun.numerics.convert import show_hex, show_value
from specrun.numerics.formats import Array
from specrun.numerics.modes import Mode
from specrun.ops import OPS
from specrun.ops.parameters import REQUIRED
from specrun.program.graph import Program, Step
from specrun.program.source import Source, listed
from specrun.shrink.editing import values_of
from specrun.shrink.tensor_text import MOST_LISTED, as_filled, numbers_are_exact, storable
from specrun.spec.case import Case
from specrun.tensors.random import Random
from specrun.tensors.tensor import TensorSpec

_WORD = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)


class _Bare(str):
    """YAML that is ready as it is."""


def _yaml(value: Any) -> str:
    """In flow style. Entries that are None are left out."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_yaml(key)}: {_yaml(item)}' for key, item in value.items() if item is not None)}}}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, _Bare) or (isinstance(value, str) and _WORD.fullmatch(value)):
        return value
    return yaml.dump(value, default_style='"', width=math.inf).strip() if isinstance(value, str) else str(value).lower()


def _expression(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_expression, value))}]"
    return repr(str(value)) if isinstance(value, str) else str(value).lower()


class _Compute(Source):
    def __init__(self, taken: Sequence[str], definitions: dict[str, str]) -> None:
        super().__init__(taken)
        self.definitions = definitions

    def constant(self, value: Array) -> str:
        return show_value(value)

    def call(self, step: Step, operands: list[Any]) -> Sequence[str]:
        op = OPS[step.op]
        given = dict(zip(op.operand_names, [f"[{', '.join(operands)}]"] if op.variadic else operands))
        defaults = {parameter.name: parameter.default for parameter in op.parameters}
        given |= {name: _expression(value) for name, value in step.attributes if value != defaults[name]}
        arguments = [
            text if name in op.operand_names and defaults[name] is REQUIRED else f"{name}={text}"
            for name, text in given.items()
            if text is not None
        ]
        return self.assign(f"{step.op}({', '.join(arguments)})", len(step.result_types))

    def vjp(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]:
        count, (output,) = len(step.result_types), self.write(body, operands[:-1])
        return self.assign(f"vjp({output}, [{', '.join(operands[:count])}], {operands[-1]})", count)

    def defined(self, step: Step, body: Program, operands: list[str]) -> Sequence[str]:
        parameters = [*body.input_names, *dict(step.attributes)]
        inner = _Compute(parameters, self.definitions)
        inner.lines.append(f"return {', '.join(inner.write(body, body.input_names))}")
        self.definitions[f"{step.op}({', '.join(parameters)})"] = "\n".join(inner.lines)
        arguments = [*operands, *(_expression(value) for _, value in step.attributes)]
        return self.assign(f"{step.op}({', '.join(arguments)})", len(step.result_types))


class SpecText:
    def __init__(self, case: Case, name: str, description: str) -> None:
        self._case, self._name = case, name
        self.files: dict[str, Array] = {}
        """What must lie beside the spec, for tensors that stayed too large to list."""
        self.text = "\n".join(self._lines(description)) + "\n"

    def _lines(self, description: str) -> Iterator[str]:
        case, definitions = self._case, dict[str, str]()
        compute = _compute_lines(case.program, definitions)
        yield from ("specrun: 1", f"description: {_yaml(description)}", *["define:"] * bool(definitions))
        yield from (f"  {head}: |\n{textwrap.indent(body, '    ')}" for head, body in definitions.items())
        yield from ("tests:", f"  - name: {_yaml(self._name)}")
        if case.seed and any(isinstance(spec.source, Random) for spec in case.inputs):
            yield f"    seed: {case.seed}"
        yield "    inputs:"
        yield from (f"      {spec.name}: {_yaml(self._tensor(spec))}" for spec in case.inputs)
        yield "    compute: |\n" + textwrap.indent("\n".join(compute), " " * 6)
        if case.mode != Mode():
            yield f"    mode: {_yaml(_mode(case.mode))}"
        check, output, *_ = case.expectations[0]
        entry = {check.key: check.to_spec(self._tensor), "output": output if check.per_output else None}
        yield f"    expect:\n      - {_yaml(entry)}"

    def _tensor(self, spec: TensorSpec) -> dict[str, Any]:
        if isinstance(random := spec.source, Random):
            drawn = {random.distribution: [random.first, random.second]}
            source: dict[str, Any] = {"random": "bits" if random.distribution == "bits" else drawn}
        else:
            source = self._elements(spec.name, values_of(spec, self._case))
        layout = None if spec.layout == "contiguous" else spec.layout
        storage = {"layout": layout, "constant": spec.constant or None, "dynamic": spec.dynamic or None}
        return {"dtype": spec.dtype.name, "shape": spec.type.shape, **source, **storage}

    def _elements(self, name: str, values: Array) -> dict[str, Any]:
        filled, as_numbers = as_filled(values), numbers_are_exact(values)
        if not values.size:
            return {"fill": 1}
        if filled and as_numbers:
            puts = {place: _Bare(show_value(value)) for place, value in filled.puts.items()}
            return {"fill": _Bare(show_value(filled.fill)), "put": puts or None}
        if filled and not filled.puts:
            return {"bits": _Bare(_hex(filled.fill))}
        if values.size > MOST_LISTED:
            self.files[file := f"{self._name}.{name}{len(self.files) or ''}.npy"] = storable(values)
            return {"file": file}
        return {"values": _Bare(listed(values, show_value))} if as_numbers else {"bits": _Bare(listed(values, _hex))}


def _compute_lines(program: Program, definitions: dict[str, str]) -> list[str]:
    source = _Compute([*program.input_names, *program.output_names], definitions)
    outputs = dict(zip(program.output_names, source.write(program, program.input_names)))
    if len(outputs) == 1 and source.lines:
        ((name, value),), (assigned, _, expression) = outputs.items(), source.lines[-1].partition(" = ")
        if value in (names := assigned.split(", ")):
            return [*source.lines[:-1], f"{', '.join(name if x == value else '_' for x in names)} = {expression}"]
    return [*source.lines, f"{', '.join(outputs)} = {', '.join(outputs.values())}"]


def _mode(mode: Mode) -> dict[str, Any]:
    options = {backend: mode.options_for(backend) for backend, _, _ in mode.options}
    return {"precision": mode.precision, "deterministic": mode.deterministic and None, "options": options or None}


def _hex(element: Array) -> str:
    return show_hex(element).replace(", 0x", "_")
