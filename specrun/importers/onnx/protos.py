"""Reading ONNX's messages: types, and the order and the uses of nodes."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from specrun.errors import InvalidValueError
from specrun.numerics.formats import DTYPES, DType, TensorType


class Declared(NamedTuple):
    """The type that a graph states for a tensor."""

    dtype: DType
    shape: tuple[int | str, ...] | None
    """A free size is its name, or "" if it has none. None if not even the rank is stated."""

    def __str__(self) -> str:
        return f"{self.dtype}[{'...' if self.shape is None else ', '.join(str(n) or '?' for n in self.shape)}]"


def dtype_from(code: int) -> DType:
    """The dtype of one of `TensorProto`'s codes."""
    if code not in helper.get_all_tensor_dtypes():
        raise InvalidValueError(f"ONNX has no element type {code}")
    if (name := helper.tensor_dtype_to_np_dtype(code).name) not in DTYPES:
        raise InvalidValueError(f"specrun has no dtype for {TensorProto.DataType.Name(code).lower()}")
    return DTYPES[name]


def code_of(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def stored_type(tensor: TensorProto) -> TensorType:
    return TensorType(dtype_from(tensor.data_type), tuple(tensor.dims))


def declared(value: ValueInfoProto) -> Declared:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        raise InvalidValueError(f"{value.name} has the type {(kind or 'none').removesuffix('_type')}, and is no tensor")
    tensor = value.type.tensor_type
    # Some exporters write a free size as -1.
    sizes = (x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param for x in tensor.shape.dim)
    return Declared(dtype_from(tensor.elem_type), tuple(sizes) if tensor.HasField("shape") else None)


def value_info(name: str, type_: TensorType) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, code_of(type_.dtype), type_.shape)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def stored_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    """The tensors in the nodes' attributes and subgraphs."""
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in subgraphs(node):
            yield from graph.initializer
            yield from stored_tensors(graph.node)


def names_read(node: NodeProto) -> list[str]:
    """The node's inputs, and the tensors that its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        own |= {y for x in graph.node for y in x.output}
        used = [*(name for inner in graph.node for name in names_read(inner)), *(x.name for x in graph.output)]
        names += [name for name in used if name not in own]
    return names


def needed_nodes(graph: GraphProto, outputs: Iterable[str], given: Collection[str] = ()) -> list[int]:
    """The positions of the nodes that lead from the given tensors to the outputs, in an order in which they can run.

    That is the file's own order where it is valid. Runtimes also accept unsorted nodes, and optimisers write them.
    """
    makers = {name: i for i, node in enumerate(graph.node) for name in node.output if name and name not in given}
    waits: dict[int, set[int]] = {}
    users = defaultdict(list)
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (position := pending.pop()) not in waits:
            waits[position] = {makers[name] for name in names_read(graph.node[position]) if name in makers}
            pending += waits[position]
            for maker in waits[position]:
                users[maker].append(position)
    ready, order = sorted(position for position, earlier in waits.items() if not earlier), []
    while ready:
        order.append(position := heapq.heappop(ready))
        for user in users[position]:
            waits[user].remove(position)
            if not waits[user]:
                heapq.heappush(ready, user)
    if len(order) < len(waits):
        raise InvalidValueError("the graph has a cycle")
    return order
