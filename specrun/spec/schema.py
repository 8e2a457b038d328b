"""Checking documents against the JSON Schema, with its errors put into a user's words."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from specrun.checks import CHECKS
from specrun.errors import did_you_mean
from specrun.spec.bundled import bundled
from specrun.spec.nodes import Fields, Items, LocatedError, Node

_KINDS = {"object": "a mapping", "array": "a list", "string": "a single value"}


@cache
def _definitions() -> dict[str, Any]:
    """With every reference replaced by its target, which halves the time of validation."""
    schema = json.loads((bundled("schema") / "spec.schema.json").read_text(encoding="utf-8"))
    definitions: dict[str, Any] = schema.pop("$defs") | {"file": schema}
    referring: list[dict[str, Any]] = []

    def collect(part: Any) -> None:
        for child in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
            collect(child)
        if isinstance(part, dict) and "$ref" in part:
            referring.append(part)

    collect(definitions)
    for part in referring:
        part.update(definitions[part.pop("$ref").removeprefix("#/$defs/")])
    return definitions


def schema_faults(node: Node, definition: str = "file") -> Iterator[tuple[LocatedError, list[Node]]]:
    """Each fault, and the nodes on the way to it."""
    for error in Draft202012Validator(_definitions()[definition]).iter_errors(node):
        way: list[Any] = [node]
        for step in error.absolute_path:
            way.append(way[-1][step])
        for fault in _explain(error, way[-1], f"the {definition.removeprefix('test_')}"):
            yield fault, way


def _explain(error: ValidationError, node: Any, whole: str) -> Iterator[LocatedError]:
    schema: Any = error.schema
    name = next((repr(str(step)) for step in reversed(error.absolute_path) if isinstance(step, str)), whole)
    if error.validator == "additionalProperties":
        for key in node:
            lists_checks = schema["properties"] is _definitions()["check"]["properties"]
            if key not in schema["properties"] and not (lists_checks and key in CHECKS):
                yield LocatedError(key.mark, f"unknown key {str(key)!r}{_hint(key, node, schema['properties'])}")
    elif error.validator == "required":
        unknown = [key for key in node if key not in schema["properties"]]
        for key in schema["required"]:
            if key not in node and not any(
                did_you_mean(typo, schema["properties"]).endswith(f"{key!r}?") for typo in unknown
            ):
                yield LocatedError(node.mark, f"the key {key!r} is missing")
    elif error.validator == "anyOf" and isinstance(node, str):
        choices = [choice for branch in schema["anyOf"] for choice in branch.get("enum", ())]
        yield LocatedError(node.mark, f"unknown value {str(node)!r} in {name}{did_you_mean(node, choices)}")  # type: ignore[attr-defined]
    elif error.validator in ("type", "pattern", "anyOf"):
        kinds = schema.get("type", "string")
        kinds = [kinds] if isinstance(kinds, str) else [k for k in kinds if k != "string" or "pattern" not in schema]
        found = "a mapping" if isinstance(node, Fields) else "a list" if isinstance(node, Items) else repr(node[:40])
        wanted = " or ".join(_KINDS[kind] for kind in kinds if kind in _KINDS)
        yield LocatedError(node.mark, f"expected {wanted} in {name}, not {'nothing' if node == '' else found}")
    elif error.validator in ("minItems", "minProperties"):
        yield LocatedError(node.mark, f"{name} is empty")
    elif error.validator == "maxProperties":
        yield LocatedError(node.mark, "any_of stands alone; give each alternative its own keys")
    else:
        yield LocatedError(node.mark, error.message[:200])


def _hint(key: str, node: Fields, known: dict[str, Any]) -> str:
    if ":" in key:
        return "; put a space after the colon"
    for sibling in node:
        if node[sibling] == "" and key in known.get(sibling, {}).get("properties", ()):
            return f"; indent it further, under {sibling}"
    if node[key] == "":
        return did_you_mean(key, known) + " (a value that holds a comma needs quotes)" * (not key.isidentifier())
    return did_you_mean(key, known)
