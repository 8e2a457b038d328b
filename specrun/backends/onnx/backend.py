"""ONNX Runtime as a backend: one session for each model."""

import tempfile
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from specrun.backends.base import BackendInfo, Call
from specrun.backends.compiled import kind_by_wording
from specrun.backends.onnx.base import OnnxBackend
from specrun.backends.onnx.gaps import ONNX_DTYPES
from specrun.backends.onnx.graph import Graph, is_plumbing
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
from specrun.program.graph import Step

_WORDINGS: dict[RejectionKind, str] = {"value": r"ax[ei]s'? must be in|IsAxisInRange"}


def _multiplies_float32(step: Step) -> bool:
    is_product = step.body is None and OPS[step.op].product is not None
    return is_product and any(x.dtype is FLOAT32 for x in step.operand_types[:2])


class OnnxRuntimeBackend(OnnxBackend[Session]):
    dtypes = ONNX_DTYPES

    def __init__(self, provider: str | None = None) -> None:
        self.provider = provider or CPU
        require_provider(self.provider)
        if self.provider in WITH_TENSORRT:
            turn_off_tensorrts_tf32()
        graph = Graph(checks_types=True)
        trial = graph.model([graph("Relu", graph.input("x", FLOAT32, [1]))])
        with self._file(trial.SerializeToString()) as path:
            self.compile(path, Mode()).run({"x": np.ones(1, np.float32)})
        self.info = BackendInfo(
            "onnxruntime" if provider is None else f"onnxruntime:{provider}",
            versions={"onnxruntime": onnxruntime.__version__},
            **describe(self.provider),
        )

    def compile(self, path: Path, mode: Mode) -> Session:
        return Session(path, self.provider, mode)

    def execute(self, compiled: Session, inputs: Mapping[str, Array]) -> Sequence[Array]:
        return compiled.run(inputs)

    def lacks(self, call: Call) -> str | None:
        may_narrow = self.provider in WITH_TENSORRT and any(map(_multiplies_float32, self._steps(call)))
        if may_narrow and (lack := tensorrt_lacks(call.mode.precision, self.info)):
            return lack
        return super().lacks(call)

    def _steps(self, call: Call) -> list[Step]:
        """With those that were imported from a model."""
        return [*call.program.all_steps(), *self.own_steps(call.program)]

    def ran_elsewhere(self, call: Call) -> str | None:
        if self.provider == CPU:
            return None
        session = self._compiled(call)
        # The runtime folds a step on constants by itself, so that no provider is given it.
        if all(is_plumbing(node.name) for node in session.nodes(taken=True)):
            return f"{self.provider} took no node of the program"
        if left := [node.op_type for node in session.nodes(taken=False) if not is_plumbing(node.name)]:
            return f"{self.provider} left {', '.join(dict.fromkeys(left))} to another provider"
        return None

    def ir(self, call: Call, dialect: str | None) -> str:
        if dialect != "optimized":
            return super().ir(call, dialect)
        if self.provider not in NODE_BY_NODE:
            raise Unsupported("the runtime does not save a model that holds engines")
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.onnx"))
            self._session_with(self._source(call, [call]), call, optimized_model_filepath=path)
            return str(onnx.printer.to_text(onnx.load(path, load_external_data=False)))

    def engines_over(self, calls: Sequence[Call]) -> tuple[int, int]:
        """An engine is a piece of the graph that the provider has made into a node of its own."""
        if self.provider in NODE_BY_NODE:
            return 0, 0
        built, most_run = {}, 0
        for call in calls:
            source = self._source(call, calls)
            with tempfile.TemporaryDirectory() as folder:
                profile = {"enable_profiling": True, "profile_file_prefix": str(Path(folder, "profile"))}
                session = self._session_with(source, call, **profile)
                try:
                    self._run(session, call)
                finally:
                    executed = session.executed()
            built[source] = session.partitions()
            most_run = max(most_run, sum(not op.startswith("Memcpy") for op in executed))
        return sum(built.values()), most_run

    def _session_with(self, source: Hashable, call: Call, **settings: Any) -> Session:
        with self._file(source, call) as path:
            return Session(path, self.provider, call.mode, **settings)

    def rejection_kind(self, error: Exception) -> RejectionKind | None:
        return kind_by_wording(error, _WORDINGS) or super().rejection_kind(error)
