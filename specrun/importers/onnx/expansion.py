"""One node in other nodes, by ONNX's own definitions: its version converter and its function bodies."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper, inliner, shape_inference, version_converter
from onnx.checker import ValidationError

from specrun.errors import InvalidValueError
from specrun.importers.onnx.protos import code_of, value_info
from specrun.ops.symbol import Symbol

_FAILURES = (RuntimeError, ValidationError, shape_inference.InferenceError, version_converter.ConvertError)


@cache
def schema_of(op_type: str, domain: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


def has_body(schema: defs.OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def opsets_of(model: ModelProto) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in model.opset_import}


def domain_of(message: Any) -> str:
    """ONNX's own domain has two names."""
    return "" if message.domain == "ai.onnx" else str(message.domain)


def upgraded(node: NodeProto, operands: Sequence[Any], opsets: Mapping[str, int], opset: int) -> ModelProto:
    """A model of a later opset that computes the node. Its inputs are the operands that are given."""
    try:
        return version_converter.convert_version(_alone(node, operands, opsets), opset)
    except _FAILURES as error:
        cause = str(error).strip().rpartition("failed: ")[2]
        raise InvalidValueError(f"ONNX cannot convert it from opset {opsets['']}: {cause}") from None


def expanded(node: NodeProto, operands: Sequence[Any], opsets: Mapping[str, int], schema: defs.OpSchema) -> ModelProto:
    """A model that holds the op's function body. Its inputs are the operands that are given."""
    # Some bodies are written in ops that are newer than the op itself.
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    model = _alone(node, operands, {**opsets, schema.domain: max(opsets[schema.domain], min(versions))})
    # The inliner leaves out an attribute that the node does not set.
    given = {attribute.name for attribute in node.attribute}
    defaults = (x.default_value for name, x in schema.attributes.items() if name not in given)
    model.graph.node[0].attribute.extend(default for default in defaults if default.type)
    try:
        model = inliner.inline_selected_functions(model, [(schema.domain, node.op_type)], inline_schema_functions=True)
    except _FAILURES as error:
        raise InvalidValueError(f"ONNX cannot expand it: {error}") from None
    if any(inner.op_type == node.op_type for inner in model.graph.node):
        raise InvalidValueError("ONNX has no function body for this form of it")
    return model


def _alone(node: NodeProto, operands: Sequence[Any], opsets: Mapping[str, int]) -> ModelProto:
    # One tensor may be several operands, so each gets a name of its own.
    inputs = [f"operand {i}" if name else "" for i, name in enumerate(node.input)]
    alone = helper.make_node(node.op_type, inputs, node.output, domain=domain_of(node))
    alone.attribute.extend(node.attribute)
    typed = [_typed(name, x) for name, x in zip(inputs, operands) if name]
    graph = helper.make_graph([alone], "node", typed, [ValueInfoProto(name=name) for name in node.output if name])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])


def _typed(name: str, x: Symbol | list[Symbol]) -> ValueInfoProto:
    if isinstance(x, Symbol):
        return value_info(name, x.type)
    return helper.make_tensor_sequence_value_info(name, code_of(x[0].dtype), None)
