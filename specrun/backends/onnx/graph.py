"""Writing an ONNX graph node by node."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from specrun.errors import Unsupported
from specrun.numerics.formats import Array, DType, Shape, dtype_of

OPSETS = (23, 24, 26)
"""A model has the first of these that has its ops and dtypes, since providers lag behind the standard."""
_PLUMBING = "specrun."


def is_plumbing(node_name: str) -> bool:
    """Whether the node only brings an input into its order, or names an output. The runtime adds to a fused name."""
    return re.fullmatch(rf"{re.escape(_PLUMBING)}\w+\.\d+", node_name) is not None


class Value(NamedTuple):
    name: str
    dtype: DType
    shape: Shape = ()
    """Known for the operands of a step, and not within one."""


def element_type(dtype: DType) -> int:
    try:
        return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))
    except ValueError:
        raise Unsupported(f"ONNX lacks the dtype {dtype}") from None


@cache
def _first_opset(op: str, inputs: tuple[DType | None, ...], output: DType) -> int | None:
    """From the standard's own type constraints."""
    for opset in OPSETS:
        if onnx.defs.has(op, opset):
            schema = onnx.defs.get_schema(op, opset)
            # A variadic input stands for all that follow it.
            formal = [*schema.inputs, *[schema.inputs[-1]] * len(inputs)]
            pairs = [*zip(formal, inputs), (schema.outputs[0], output)]
            if all(dtype is None or _spelled(dtype) in parameter.types for parameter, dtype in pairs):
                return opset
    return None


def _spelled(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"


class Graph:
    def __init__(self, *, checks_types: bool) -> None:
        """A program that is meant to be refused is written as it stands, for the runtime to refuse."""
        self._checks_types, self._opset = checks_types, OPSETS[0]
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._prefix = ""

    @contextmanager
    def plumbing(self) -> Iterator[None]:
        """The nodes that are written within this belong to no step of the program."""
        self._prefix = _PLUMBING
        yield
        self._prefix = ""

    def input(self, name: str, dtype: DType, shape: Sequence[int | str]) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return Value(name, dtype)

    def constant(self, values: Array) -> Value:
        value = Value(f"constant.{len(self._constants)}", dtype_of(values), values.shape)
        element_type(value.dtype)
        self._constants.append(numpy_helper.from_array(values, value.name))
        return value

    def integers(self, values: int | Sequence[int]) -> Value:
        return self.constant(np.array(values, np.int64))

    def full(self, shape: Shape, value: float, dtype: DType) -> Value:
        return self.constant(np.full(shape, value, dtype.numpy))

    def __call__(self, op: str, *inputs: Value | None, dtype: DType | None = None, **attributes: Any) -> Value:
        """A node with one result, which has the dtype of the first input unless one is given."""
        return self.several(1, op, *inputs, dtype=dtype, **attributes)[0]

    def several(
        self, count: int, op: str, *inputs: Value | None, dtype: DType | None = None, **attributes: Any
    ) -> list[Value]:
        dtypes = tuple(x and x.dtype for x in inputs)
        dtype = dtype or next(filter(None, dtypes))
        opset = _first_opset(op, dtypes, dtype)
        if opset is None and self._checks_types:
            shown = " and ".join(dict.fromkeys(str(x) for x in (*dtypes, dtype) if x))
            raise Unsupported(f"ONNX lacks {op} for {shown}")
        self._opset = max(self._opset, opset or 0)
        name = f"{self._prefix}{op}.{len(self._nodes)}"
        results = [Value(f"{name}.{i}", dtype) for i in range(count)]
        names = [x.name if x else "" for x in inputs]
        # An empty name is the standard's way to leave out an input, but some kernels take it for one at the end.
        while not names[-1]:
            names.pop()
        self._nodes.append(helper.make_node(op, names, [x.name for x in results], name, **attributes))
        return results

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == list(range(len(order))) else self("Transpose", x, perm=order)

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        return self("Reshape", x, self.integers(shape), allowzero=int(0 in shape))

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        return self("Expand", x, self.integers(shape))

    def cast(self, x: Value, dtype: DType, **attributes: Any) -> Value:
        return self("Cast", x, dtype=dtype, to=element_type(dtype), **attributes)

    def model(self, outputs: Sequence[Value]) -> onnx.ModelProto:
        """The outputs have no declared shape, so theirs is the runtime's own doing."""
        written, declared = {name for node in self._nodes for name in node.output}, []
        for output in outputs:
            # Each output needs a name of its own, and a node that writes it.
            with self.plumbing():
                value = output if output.name in written else self("Identity", output)
            written.discard(value.name)
            declared.append(helper.make_tensor_value_info(value.name, element_type(value.dtype), None))
        graph = helper.make_graph(self._nodes, "program", self._inputs, declared, self._constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", self._opset)])
