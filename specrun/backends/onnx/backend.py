"""The adapter: one model and one session for each program."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from specrun.backends.arrays import LITERAL_OPS
from specrun.backends.base import Backend, BackendInfo, Call
from specrun.backends.compiled import (
    GAPPED_LAYOUTS,
    Recent,
    as_stored,
    has_gapped_layout,
    inverse,
    kind_by_wording,
    own_rejections_only,
    signature,
    stored_order,
)
from specrun.backends.onnx.gaps import GAPS, MISSING_DTYPES
from specrun.backends.onnx.graph import Graph, Value, is_plumbing
from specrun.backends.onnx.layers import LACKS_FORM
from specrun.backends.onnx.nodes import COMPOSED, NODES
from specrun.backends.onnx.providers import (
    CPU,
    NODE_BY_NODE,
    WITH_TENSORRT,
    describe,
    require_provider,
    tensorrt_lacks,
    turn_off_tensorrts_tf32,
)
from specrun.backends.onnx.runtime import onnxruntime
from specrun.backends.onnx.session import Session
from specrun.errors import RejectionKind, Unsupported
from specrun.numerics.formats import FLOAT32, Array
from specrun.numerics.modes import Mode
from specrun.ops import OPS
from specrun.program.derivation import decomposition
from specrun.program.graph import Step

_KEPT_SESSIONS = 16
_WORDINGS: dict[RejectionKind, str] = {"value": r"ax[ei]s'? must be in|IsAxisInRange"}


def model_of(call: Call) -> onnx.ModelProto:
    graph, inputs = Graph(checks_types=call.program.rejection is None), []
    for x in call.inputs:
        order = stored_order(x)
        # Equal sizes share a name, so that the runtime can tell which axes belong together.
        shape = [f"n{size}" if axis in x.dynamic else size for axis, size in enumerate(x.values.shape)]
        stored = (
            graph.constant(as_stored(x)) if x.constant else graph.input(x.name, x.type.dtype, [shape[i] for i in order])
        )
        with graph.plumbing():
            inputs.append(graph.transposed(stored, inverse(order)))

    def apply(step: Step, operands: list[Any]) -> Sequence[Value]:
        if step.body is not None:
            return step.body.walk(operands, apply)
        if step.op in LITERAL_OPS:
            return [graph.constant(LITERAL_OPS[step.op](**dict(step.attributes)))]
        if step.op not in NODES or (step.op in LACKS_FORM and LACKS_FORM[step.op](step)):
            return decomposition(step).walk(operands, apply)
        shaped = [x and x._replace(shape=type_.shape) for x, type_ in zip(operands, step.operand_types)]
        results = NODES[step.op](graph, *shaped, **dict(step.attributes))
        return [results] if isinstance(results, Value) else results

    return graph.model(call.program.walk(inputs, apply))


def _multiplies_float32(step: Step) -> bool:
    is_product = step.body is None and OPS[step.op].product is not None
    return is_product and any(x.dtype is FLOAT32 for x in step.operand_types[:2])


def _feeds(call: Call) -> dict[str, Array]:
    return {x.name: as_stored(x) for x in call.inputs if not x.constant}


class OnnxRuntimeBackend(Backend):
    gaps, lacks_form = GAPS, LACKS_FORM

    def __init__(self, provider: str | None = None) -> None:
        self.provider = provider or CPU
        require_provider(self.provider)
        if self.provider in WITH_TENSORRT:
            turn_off_tensorrts_tf32()
        self._sessions: Recent[Session] = Recent(_KEPT_SESSIONS)
        graph = Graph(checks_types=True)
        trial = graph.model([graph("Relu", graph.input("x", FLOAT32, [1]))])
        Session(trial, self.provider, Mode()).run({"x": np.ones(1, np.float32)})
        self.info = BackendInfo(
            "onnxruntime" if provider is None else f"onnxruntime:{provider}",
            versions={"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__},
            lacks=(*(gap.what for gap in self.gaps), GAPPED_LAYOUTS, "the dtypes of an op for which it has no kernel"),
            composed=COMPOSED,
            **describe(self.provider),
        )

    def has_op(self, name: str) -> bool:
        return name in NODES or name in LITERAL_OPS

    def lacks(self, call: Call) -> str | None:
        if missing := MISSING_DTYPES.intersection(dtype.name for dtype, _ in call.program.input_types):
            return f"the dtype {min(missing)}"
        may_narrow = self.provider in WITH_TENSORRT and any(map(_multiplies_float32, self.own_steps(call.program)))
        if may_narrow and (lack := tensorrt_lacks(call.mode.precision, self.info)):
            return lack
        return GAPPED_LAYOUTS if has_gapped_layout(call) else super().lacks(call)

    def run(self, call: Call) -> Sequence[Array]:
        return self._session(call).run(_feeds(call))

    def _session(self, call: Call) -> Session:
        with own_rejections_only(self.info):
            return self._sessions.get(signature(call), lambda: Session(model_of(call), self.provider, call.mode))

    def ran_elsewhere(self, call: Call) -> str | None:
        if self.provider == CPU:
            return None
        session = self._session(call)
        # The runtime folds a step on constants by itself, so that no provider is given it.
        if all(is_plumbing(node.name) for node in session.nodes(taken=True)):
            return f"{self.provider} took no node of the program"
        if left := [node.op_type for node in session.nodes(taken=False) if not is_plumbing(node.name)]:
            return f"{self.provider} left {', '.join(dict.fromkeys(left))} to another provider"
        return None

    def ir(self, call: Call, dialect: str | None) -> str:
        model = model_of(call)
        if dialect == "optimized":
            if self.provider not in NODE_BY_NODE:
                raise Unsupported("the runtime does not save a model that holds engines")
            with tempfile.TemporaryDirectory() as folder:
                path = str(Path(folder, "model.onnx"))
                Session(model, self.provider, call.mode, optimized_model_filepath=path)
                model = onnx.load(path)
        return str(onnx.printer.to_text(model))

    def engines(self, call: Call) -> tuple[int, int]:
        """An engine is a piece of the graph that the provider has made into a node of its own."""
        if self.provider in NODE_BY_NODE:
            return 0, 0
        with tempfile.TemporaryDirectory() as folder:
            profile = {"enable_profiling": True, "profile_file_prefix": str(Path(folder, "profile"))}
            session = Session(model_of(call), self.provider, call.mode, **profile)
            try:
                session.run(_feeds(call))
            finally:
                executed = session.executed()
        return session.partitions(), sum(not op.startswith("Memcpy") for op in executed)

    def rejection_kind(self, error: Exception) -> RejectionKind | None:
        return kind_by_wording(error, _WORDINGS) or super().rejection_kind(error)
