"""The user's own nodes between any of a model's tensors.

`onnx.utils.Extractor` cannot do this, since a region's shapes are often computed from tensors outside it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from specrun.errors import Unsupported
from specrun.importers.onnx.file import ModelFile
from specrun.importers.onnx.protos import code_of, names_read, needed_nodes, stored_tensors, value_info
from specrun.numerics.formats import Array, TensorType

_TYPED_ONLY = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
_FIRST_IR_WITH_CONSTANTS = 4
"""Before it, every initializer was also an input."""


def typed_only(node: NodeProto) -> Sequence[str]:
    """The operand that the node reads only for its shape or dtype, if it has one."""
    position = _TYPED_ONLY.get(node.op_type)
    return [] if position is None else node.input[position : position + 1]


def cut(
    file: ModelFile,
    inputs: Mapping[str, TensorType],
    constants: Mapping[str, Array],
    outputs: Mapping[str, TensorType],
    types: Mapping[str, TensorType],
) -> ModelProto:
    """A model with all its data. `types` has those of the graph's inputs, and of the `typed_only` operands."""
    contents = file.contents
    own_inputs, own_outputs = (
        {x.name: x for x in side} for side in (contents.model.graph.input, contents.model.graph.output)
    )
    is_whole = outputs.keys() <= own_outputs.keys() and {*inputs, *constants} <= {*own_inputs, *contents.initializers}
    source = contents.original if is_whole else contents.model
    graph = source.graph
    known = {*own_inputs, *contents.initializers, *(name for node in graph.node for name in node.output)}
    if unknown := [name for name in (*inputs, *constants, *outputs) if name not in known]:
        raise Unsupported(f"{unknown[0]} is no tensor of the model")
    given = {*inputs, *constants}
    absent = _out_of_reach(graph, given, contents.inputs.keys() - given)
    # What cannot be computed here matters only by its type, since the program does not use its values.
    blanks = {name: type_ for name, type_ in types.items() if name in absent}
    nodes = [graph.node[position] for position in needed_nodes(graph, outputs, given | blanks.keys())]
    used = {*outputs, *(name for node in nodes for name in names_read(node))}
    values = {name: file.initializer(name) for name in contents.initializers if name in used}
    values |= {name: np.zeros(shape, dtype.numpy) for name, (dtype, shape) in blanks.items() if name in used}
    values |= {name: x for name, x in constants.items() if name in used}
    model = ModelProto(ir_version=max(source.ir_version, _FIRST_IR_WITH_CONSTANTS), producer_name="specrun")
    model.opset_import.extend(source.opset_import)
    model.functions.extend(source.functions)
    part = model.graph
    part.name = graph.name or "region"
    part.node.extend(nodes)
    part.input.extend(own_inputs.get(name) or value_info(name, type_) for name, type_ in inputs.items())
    part.output.extend(
        own_outputs.get(name) or helper.make_tensor_value_info(name, code_of(dtype), [None] * len(shape))
        for name, (dtype, shape) in outputs.items()
    )
    part.initializer.extend(numpy_helper.from_array(x, name) for name, x in values.items() if name not in inputs)
    _rename_shadowed(part, given | blanks.keys())
    made = {name for node in part.node for name in node.output} - outputs.keys()
    part.value_info.extend(x for x in graph.value_info if x.name in made)
    for tensor in stored_tensors([*part.node, *(node for function in model.functions for node in function.node)]):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(file.array(tensor), tensor.name))
    return model


def _out_of_reach(graph: GraphProto, given: set[str], missing: set[str]) -> set[str]:
    """The tensors whose values depend on an input that is missing."""
    absent = set(missing)
    for position in needed_nodes(graph, (x.name for x in graph.output)):
        node = graph.node[position]
        if absent.intersection(names_read(node)).difference(typed_only(node)):
            absent.update(name for name in node.output if name not in given)
    return absent


def _rename_shadowed(graph: GraphProto, given: set[str]) -> None:
    """A node that is kept for one output may have another that is now given."""
    for node in graph.node:
        node.output[:] = [f"{name} (unused)" if name in given else name for name in node.output]
