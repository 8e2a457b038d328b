"""A model's tensors may have any text as their names, and `compute` needs identifiers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from specrun.importers.nesting import new_name
from specrun.spec.case import Case
from specrun.spec.document import is_name
from specrun.tensors.random import Random
from specrun.tensors.sources import Literal
from specrun.tensors.tensor import TensorSpec, build


def with_identifiers(case: Case) -> Case:
    """The same case, in which every input and output has a name that `compute` can use."""
    program = case.program
    old = dict.fromkeys((*program.input_names, *program.output_names))
    names: dict[str, str] = {}
    for name in old:
        if not is_name(name):
            names[name] = new_name([name], {*old, *names.values()})
    if not names:
        return case
    return case._replace(
        inputs=tuple(_input(spec, names[spec.name], case.seed) if spec.name in names else spec for spec in case.inputs),
        program=program._replace(
            input_names=_renamed(program.input_names, names), output_names=_renamed(program.output_names, names)
        ),
        expectations=tuple(
            x._replace(check=_renamed(x.check, names), output=_renamed(x.output, names)) for x in case.expectations
        ),
    )


def _input(spec: TensorSpec, name: str, seed: int) -> TensorSpec:
    """Random values depend on the tensor's name, so they are written out."""
    if isinstance(spec.source, Random):
        values = build(spec, seed).values
        spec = spec._replace(source=Literal(values.tobytes()), source_shape=values.shape, put=(), both_signs=False)
    return spec._replace(name=name)


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    """A name, a tuple of them, or a check that refers to values by name."""
    if isinstance(value, str):
        return names.get(value, value)
    if type(value) is tuple:
        return tuple(_renamed(item, names) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        changes = {key: new for key, old in fields.items() if (new := _renamed(old, names)) != old}
        return dataclasses.replace(value, **changes) if changes else value
    return value
