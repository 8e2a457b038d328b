"""One model in ONNX Runtime: loading it on a provider, running it on bits, and what the runtime says that it did."""

import ctypes
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from specrun.backends.onnx.graph import element_type
from specrun.backends.onnx.providers import with_options
from specrun.backends.onnx.runtime import onnxruntime, statuses
from specrun.errors import BackendUnavailableError, ContractError, Unsupported
from specrun.numerics.formats import Array, dtype_of
from specrun.numerics.modes import Mode

_FATAL = 4
_UNKNOWN = r"Opset \d+ is under development|\S+ is not a registered function/op|Unsupported model IR version: \d+"
"""How the runtime refuses a user's model that is newer than it is, or that has a custom op."""


def _options(mode: Mode) -> Any:
    options, switches = onnxruntime.SessionOptions(), mode.options_for("onnxruntime")
    options.log_severity_level = _FATAL
    options.use_deterministic_compute = mode.deterministic
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdigit() else 0
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.disable_prepacking", str(int(not switches.get("prepacking", True))))
    if not switches.get("graph_optimization", True):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


@contextmanager
def _kernels_needed() -> Iterator[None]:
    """The runtime has a status of its own for what no provider implements."""
    try:
        yield
    except statuses.NotImplemented as error:
        reason = re.split(r" node with name| \(node:|\n", str(error).partition("NOT_IMPLEMENTED : ")[2])[0]
        raise Unsupported(f"onnxruntime lacks a kernel: {reason}") from None
    except statuses.RuntimeException as error:
        if refusal := re.search(r"\w+ data type is not supported[^.]*", str(error)):
            raise Unsupported(f"onnxruntime lacks a kernel: {refusal[0]}") from None
        raise
    except (statuses.Fail, statuses.InvalidGraph, statuses.InvalidArgument) as error:
        if unknown := re.search(_UNKNOWN, str(error)):
            raise Unsupported(f"onnxruntime cannot read the model: {unknown[0]}") from None
        raise


class Session:
    def __init__(self, path: Path, provider: str, mode: Mode, **settings: Any) -> None:
        """`settings` are further attributes of the runtime's `SessionOptions`."""
        self._provider, options = provider, _options(mode)
        for name, value in settings.items():
            setattr(options, name, value)
        with _kernels_needed():
            self._session = onnxruntime.InferenceSession(path, options, with_options(provider, mode), enable_fallback=0)
        # The runtime only logs that it could not load a provider's libraries, and carries on with the CPU.
        if provider not in self._session.get_providers():
            raise BackendUnavailableError(f"ONNX Runtime cannot load {provider}; check that its libraries are there")

    def partitions(self) -> int:
        """How many pieces of the graph the provider took."""
        return sum(part.ep_name == self._provider for part in self._session.get_provider_graph_assignment_info())

    def nodes(self, *, taken: bool) -> list[Any]:
        """The nodes that the provider took, or those that it left to others. Each has a `name` and an `op_type`."""
        parts = self._session.get_provider_graph_assignment_info()
        return [node for part in parts if (part.ep_name == self._provider) == taken for node in part.get_nodes()]

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        feeds = {name: _upload(values) for name, values in inputs.items()}
        with _kernels_needed():
            return list(map(_download, self._session.run_with_ort_values(None, feeds)))

    def executed(self) -> list[str]:
        """From the profile, which must have been switched on: the op of each node that the provider ran."""
        events = json.loads(Path(self._session.end_profiling()).read_text(encoding="utf-8"))
        return [x["args"]["op_name"] for x in events if x.get("args", {}).get("provider") == self._provider]


def _upload(values: Array) -> Any:
    """The array's own memory, aligned or not. Only 4-bit values are copied, since the runtime wants them packed."""
    dtype = dtype_of(values)
    if dtype.bits != 4:
        bits = values.view(f"u{values.itemsize}")
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_type(dtype))
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(values.shape), element_type(dtype))
    data = numpy_helper.from_array(values).raw_data
    assert value.tensor_size_in_bytes() == len(data)
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _bytes(value: Any) -> bytes:
    size = value.tensor_size_in_bytes()
    return bytes((ctypes.c_char * size).from_address(value.data_ptr())) if size else b""


def _download(value: Any) -> Array:
    if value.device_name() != "cpu":
        raise ContractError(f"a result was left on {value.device_name()}")
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=_bytes(value))
    return numpy_helper.to_array(tensor)
