"""What a rule is told of one node, and the table of rules."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, helper
from onnx.defs import OpSchema

from specrun.errors import InvalidValueError
from specrun.importers.onnx.file import ModelFile
from specrun.importers.onnx.folding import Folder
from specrun.importers.onnx.protos import dtype_from
from specrun.numerics.convert import narrow
from specrun.numerics.formats import INT64, Array, DType, Shape
from specrun.ops.symbol import Symbol, as_dtype, ops

type Value = Symbol | list[Symbol]
"""A tensor, or a sequence of them."""

MICROSOFT = "com.microsoft"
_REQUIRED: Any = ...
_BROADCASTING_OPSET = 7


class Rule(NamedTuple):
    write: Callable[..., Any]
    """From the call and its operands, the result or a tuple of them. None leaves it to the op's function body."""
    since: int
    """In an older opset the op means something else, so the node goes through ONNX's version converter."""


RULES: dict[tuple[str, str], Rule] = {}
"""By domain and op type."""


def rule[Write: Callable[..., Any]](
    *op_types: str, since: int = _BROADCASTING_OPSET, domain: str = ""
) -> Callable[[Write], Write]:
    """Registers a rule."""

    def register(write: Write) -> Write:
        RULES.update({(domain, op_type): Rule(write, 1 if domain else since) for op_type in op_types})
        return write

    return register


class Call:
    def __init__(
        self,
        node: NodeProto,
        schema: OpSchema | None,
        operands: Sequence[Any],
        folder: Folder,
        file: ModelFile,
        subgraph: Callable[[GraphProto, Sequence[Value]], list[Any]],
    ) -> None:
        self.node, self.op_type, self.schema, self.operands = node, node.op_type, schema, operands
        self.version = schema.since_version if schema else 1
        """The opset in which the op got the definition that applies."""
        self.emit, self.value, self.is_known = folder.builder.emit, folder.value, folder.is_known
        self.subgraph = subgraph
        """Writes a graph's steps for these inputs, and gives its outputs."""
        self._folder, self._file = folder, file
        self._asked: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or the value of the input that has taken its place in later opsets. Lists are tuples."""
        self._asked.add(name)
        if (attribute := next((x for x in self.node.attribute if x.name == name), None)) is not None:
            return self._attribute(attribute)
        if self.schema is not None:
            for formal, operand in zip(self.schema.inputs, self.operands):
                if formal.name == name and operand is not None:
                    values = self.value(operand)
                    return tuple(values.ravel().tolist()) if values.ndim else values.item()
            if (known := self.schema.attributes.get(name)) and known.default_value.type:
                return self._attribute(known.default_value)
        if default is _REQUIRED:
            raise InvalidValueError(f"{name} is missing")
        return default

    def __getitem__(self, name: str) -> Any:
        return self.get(name, _REQUIRED)

    def one(self, name: str, default: Any = _REQUIRED) -> Any:
        """A number, which exporters also write as a list of one."""
        value = self.get(name, default)
        (number,) = value if isinstance(value, tuple) else (value,)
        return number

    def dtype(self, name: str, default: Any = _REQUIRED) -> DType:
        """An attribute that names an element type."""
        code = self.get(name, default if default is _REQUIRED else 0)
        return dtype_from(code) if code or default is _REQUIRED else default

    def ignored(self) -> list[str]:
        """The attributes that are set, and that the rule has not asked for."""
        return [x.name for x in self.node.attribute if x.name not in self._asked and self._attribute(x) != 0]

    def wants(self, position: int) -> bool:
        """Whether the node asks for this output."""
        return any(self.node.output[position : position + 1])

    def constant(self, values: Any, dtype: DType = INT64) -> Symbol:
        """Numbers that a rule has worked out, rounded to the dtype."""
        return self.stored(narrow(np.asarray(values, dtype.wide), dtype))

    def stored(self, values: Array) -> Symbol:
        node = self._folder.builder.node
        assert node is not None
        return self._folder.literal(values, f"{node.name}#")

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self._file.array(attribute.t)
        value = helper.get_attribute_value(attribute)
        return tuple(map(_as_text, value)) if isinstance(value, list) else _as_text(value)


def _as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def reshaped(x: Symbol, *shape: int) -> Symbol:
    return x if x.shape == shape else ops.reshape(x, shape)


def broadcast_to(x: Symbol, shape: Shape) -> Symbol:
    return x if x.shape == shape else ops.broadcast_to(x, shape)


def along(x: Symbol, axis: int, rank: int) -> Symbol:
    """A vector, made to broadcast along one axis of a tensor of this rank."""
    return reshaped(x, x.type.size, *[1] * (rank - 1 - axis % rank))


def converted(x: Symbol, dtype: DType) -> Symbol:
    """x in the dtype. A runtime may keep a float wider than the graph says, as when it drops a pair of casts."""
    is_optional = x.dtype.kind == dtype.kind == "float" and dtype.bits >= 16 and x.dtype.bits >= dtype.bits
    return ops.may_cast(x, dtype) if is_optional and x.dtype is not dtype else as_dtype(x, dtype)


def from_start(index: Symbol, length: int | Symbol) -> Symbol:
    """Indices that may count from the end, as int64 ones that do not."""
    index = as_dtype(index, INT64)
    return ops.where(index < 0, index + length, index)
