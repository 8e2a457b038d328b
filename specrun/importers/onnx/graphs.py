"""Writing a graph's nodes as steps."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from onnx import IR_VERSION, GraphProto, ModelProto, NodeProto, checker, defs

import specrun.importers.onnx.rules  # noqa: F401
from specrun.errors import InvalidValueError, RejectedError
from specrun.importers.onnx.call import RULES, Call, Value
from specrun.importers.onnx.expansion import domain_of, expanded, has_body, opsets_of, schema_of, upgraded
from specrun.importers.onnx.file import ModelFile, Weight
from specrun.importers.onnx.folding import Folder, NotConstantError
from specrun.importers.onnx.protos import names_read, needed_nodes, stored_type, subgraphs
from specrun.numerics.formats import Array
from specrun.ops.symbol import Symbol
from specrun.program.graph import Node
from specrun.tensors.tensor import TensorSpec

MOST_STEPS = 200_000
_NO_RULE = "specrun has no such op"
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule runs into on a node that breaks its op's constraints."""

type Scope = MutableMapping[str, Value | Array]
"""An array is a scalar constant. It is written where it is used, so that it is a step of the node that uses it."""


class GraphWriter:
    def __init__(self, file: ModelFile, inputs: Iterable[TensorSpec], seed: int) -> None:
        self.file, self.folder = file, Folder(seed)
        self.tensors: dict[str, Value | Array] = {spec.name: self.folder.input(spec) for spec in inputs}
        """The main graph's, by name."""
        self._faults: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._variables: set[str] = set()

    def write(self) -> dict[str, Symbol]:
        """The model's outputs. Raises `InvalidValueError` with every node that cannot be imported."""
        model = self.file.contents.model
        graph, opsets = model.graph, opsets_of(model)
        if opsets.get("", 1) > (latest := defs.onnx_opset_version()):
            raise InvalidValueError(f"the model has opset {opsets['']}, and this release of onnx knows {latest}")
        for tensor in graph.initializer:
            if tensor.name not in self.tensors:
                spec = TensorSpec(tensor.name, *stored_type(tensor), Weight(self.file, tensor.name), constant=True)
                self.tensors[spec.name] = self.folder.input(spec) if tensor.dims else self.file.initializer(spec.name)
        names, lost = _node_names(graph), set[str]()
        for position in needed_nodes(graph, (x.name for x in graph.output)):
            node = graph.node[position]
            if not lost.isdisjoint(names_read(node)):
                # Its operands are unknown, so all that can be told is whether there is a rule for it.
                if not _is_supported(node, opsets):
                    self._faults[_label(node), _NO_RULE].append(names[position])
                lost.update(node.output)
            elif not self._write_named(node, Node(names[position], node.op_type), opsets):
                lost.update(node.output)
        if self._faults:
            raise self._refusal()
        self.folder.builder.node = None
        outputs = {x.name: self._read(x.name, self.tensors) for x in graph.output}
        if sequences := [name for name, x in outputs.items() if not isinstance(x, Symbol)]:
            raise InvalidValueError(f"the output {sequences[0]} is a sequence, and no tensor")
        return outputs

    def _write_named(self, node: NodeProto, name: Node, opsets: Mapping[str, int]) -> bool:
        builder = self.folder.builder
        builder.node, first_step, first_slot = name, len(builder.steps), len(builder.symbols)
        try:
            self._write(node, self.tensors, opsets)
        except (InvalidValueError, RejectedError) as error:
            self._variables.update(error.names if isinstance(error, NotConstantError) else ())
            self._faults[_label(node), str(error)].append(name.name)
            return False
        results = ((tensor, self.tensors[tensor]) for tensor in reversed(node.output) if tensor)
        named = {x.slot: tensor for tensor, x in results if isinstance(x, Symbol) and x.slot >= first_slot}
        for position, (step, slots) in enumerate(builder.steps[first_step:], first_step):
            if not named.keys().isdisjoint(slots):
                builder.steps[position] = step._replace(tensors=tuple(named.get(slot, "") for slot in slots)), slots
        for slot in named:
            if spec := self.folder.inputs.get(builder.symbols[slot]):
                self.folder.inputs[builder.symbols[slot]] = spec._replace(name=named[slot])
        return True

    def _refusal(self) -> InvalidValueError:
        count = sum(map(len, self._faults.values()))
        lines = [f"  {op} ({', '.join(nodes)}): {cause}" for (op, cause), nodes in self._faults.items()]
        message = "\n".join([f"{count} node{'' if count == 1 else 's'} of the model cannot be imported:", *lines])
        return NotConstantError(sorted(self._variables), message) if self._variables else InvalidValueError(message)

    def _read(self, name: str, scope: Scope) -> Any:
        if name not in scope:
            raise InvalidValueError(f"nothing in the graph makes the tensor {name}")
        value = scope[name]
        return value if isinstance(value, Symbol | list) else self.folder.literal(value, name)

    def _write(self, node: NodeProto, scope: Scope, opsets: Mapping[str, int]) -> None:
        if not _is_supported(node, opsets):
            raise InvalidValueError(_NO_RULE)
        if len(self.folder.builder.steps) > MOST_STEPS:
            raise InvalidValueError(f"the program has more than {MOST_STEPS:,} steps")
        domain, operands = domain_of(node), [self._read(name, scope) if name else None for name in node.input]
        schema, rule = schema_of(node.op_type, domain, opsets[domain]), RULES.get((domain, node.op_type))
        if schema is not None and not subgraphs(node):
            _check(node, opsets)
        if rule is not None and opsets[domain] < rule.since:
            results: Any = self._inlined(node, upgraded(node, operands, opsets, rule.since), operands, scope)
        else:
            call = Call(
                node,
                schema,
                operands,
                self.folder,
                self.file,
                lambda graph, given: self._graph(graph, given, scope, opsets),
            )
            try:
                results = None if rule is None else rule.write(call, *operands)
            except _MISFITS as error:
                types = ", ".join(str(x.type) for x in operands if isinstance(x, Symbol))
                raise InvalidValueError(f"its attributes and operands ({types}) do not fit the op: {error}") from error
            if schema is None and (ignored := call.ignored()):
                raise InvalidValueError(f"its attribute {ignored[0]} cannot be imported")
            if results is None:
                assert schema is not None
                results = self._inlined(node, expanded(node, operands, opsets, schema), operands, scope)
        results = results if isinstance(results, tuple) else (results,)
        for position, name in enumerate(node.output):
            if name and (position >= len(results) or results[position] is None):
                raise InvalidValueError(f"its output {position + 1}, {name}, cannot be imported")
        scope.update((name, result) for name, result in zip(node.output, results) if name)

    def _inlined(self, node: NodeProto, model: ModelProto, operands: Sequence[Any], scope: Scope) -> tuple[Any, ...]:
        results = iter(self._graph(model.graph, [x for x in operands if x is not None], scope, opsets_of(model)))
        return tuple(next(results) if name else None for name in node.output)

    def _graph(self, graph: GraphProto, inputs: Sequence[Value], outer: Scope, opsets: Mapping[str, int]) -> list[Any]:
        """A graph within a node. Its steps belong to that node."""
        scope: Scope = ChainMap({}, outer)
        scope.update((x.name, self.file.array(x)) for x in graph.initializer)
        scope.update(zip((x.name for x in graph.input), inputs))
        for position in needed_nodes(graph, (x.name for x in graph.output)):
            node = graph.node[position]
            try:
                self._write(node, scope, opsets)
            except NotConstantError:
                raise
            except (InvalidValueError, RejectedError) as error:
                raise InvalidValueError(f"in its {_label(node)}: {error}") from error
        return [self._read(x.name, scope) for x in graph.output]


def _node_names(graph: GraphProto) -> list[str]:
    counts = Counter(node.name for node in graph.node)
    return [
        x.name if x.name and counts[x.name] == 1 else f"{x.name or x.op_type}#{i}" for i, x in enumerate(graph.node)
    ]


def _label(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def _is_supported(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    domain = domain_of(node)
    return domain in opsets and (
        (domain, node.op_type) in RULES or has_body(schema_of(node.op_type, domain, opsets[domain]))
    )


def _check(node: NodeProto, opsets: Mapping[str, int]) -> None:
    """An attribute that the op does not have must not be ignored."""
    if node.op_type == "Constant" or node.domain == "ai.onnx":
        return
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, dict(opsets)
    try:
        checker.check_node(node, context)
    except checker.ValidationError as error:
        if "deprecated" not in str(error):
            raise InvalidValueError(str(error).splitlines()[0]) from None
