"""From a call to an ONNX model."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from specrun.backends.arrays import LITERAL_OPS
from specrun.backends.base import Call
from specrun.backends.compiled import as_stored, inverse, stored_order
from specrun.backends.onnx.graph import Graph, Value
from specrun.backends.onnx.nodes import NODES
from specrun.errors import Unsupported
from specrun.program.derivation import decomposition, meaning
from specrun.program.graph import Step


def model_of(call: Call, series: Sequence[Call], decomposes: Callable[[Step], bool]) -> onnx.ModelProto:
    """The model for one call of a series. Each step that `decomposes` is written as its op's decomposition."""
    graph, inputs = Graph(checks_types=call.program.rejection is None), []
    for position, x in enumerate(call.inputs):
        order = stored_order(x)
        if x.constant:
            stored = graph.constant(as_stored(x))
        else:
            shape = [_symbol(series, position, axis) if axis in x.dynamic else x.values.shape[axis] for axis in order]
            stored = graph.input(x.name, x.type.dtype, shape)
        with graph.plumbing():
            inputs.append(graph.transposed(stored, inverse(order)))

    def apply(step: Step, operands: list[Any]) -> Sequence[Value]:
        if step.body is not None and (body := meaning(step)) is not None:
            return body.walk(operands, apply)
        if step.op in LITERAL_OPS:
            return [graph.constant(LITERAL_OPS[step.op](**dict(step.attributes)))]
        return decomposition(step).walk(operands, apply) if decomposes(step) else _write(graph, step, operands)

    return graph.model(call.program.walk(inputs, apply))


def model_of_step(step: Step) -> onnx.ModelProto:
    """The step alone, as its own nodes."""
    graph = Graph(checks_types=True)
    operands = [x and graph.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(step.operand_types)]
    return graph.model(_write(graph, step, operands))


def _write(graph: Graph, step: Step, operands: Sequence[Any]) -> Sequence[Value]:
    if step.op not in NODES:
        raise Unsupported(f"ONNX lacks the op {step.op}")
    shaped = [x and x._replace(shape=type_.shape) for x, type_ in zip(operands, step.operand_types)]
    results = NODES[step.op](graph, *shaped, **dict(step.attributes))
    return [results] if isinstance(results, Value) else results


def _symbol(series: Sequence[Call], position: int, axis: int) -> str:
    """Axes whose sizes are equal in all calls share a name, so that the runtime can tell which belong together."""
    return "n" + "_".join(str(call.inputs[position].values.shape[axis]) for call in series)
