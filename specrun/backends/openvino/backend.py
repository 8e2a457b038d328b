"""OpenVINO's CPU plugin, reading ONNX through its own front end."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from specrun.backends.base import BackendInfo, Call, Gap
from specrun.backends.onnx.base import OnnxBackend
from specrun.backends.openvino.gaps import GAPS, NO_BFLOAT16, WIDE_INTEGERS, has_wide_integers
from specrun.backends.openvino.runtime import openvino
from specrun.errors import Unsupported
from specrun.numerics.formats import DTYPES, Array
from specrun.numerics.modes import Mode, Traits

_ELEMENT_TYPES = {
    **{"bool": "boolean", "float16": "f16", "bfloat16": "bf16", "float32": "f32"},
    **{"float8_e4m3fn": "f8e4m3", "float8_e5m2": "f8e5m2"},
    **{"int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64"},
    **{"uint8": "u8", "uint16": "u16"},
}
"""The CPU plugin would compute float64 in float32, and uint32 and uint64 in int32."""
_DTYPES = {spelling: DTYPES[name].numpy for name, spelling in _ELEMENT_TYPES.items()}
_MISSING = (
    r"No conversion rule found for operations: [^\n]*|Unsupported operation of type: \w+|Unsupported padding mode"
)


class OpenVinoBackend(OnnxBackend[Any]):
    dtypes = frozenset(_ELEMENT_TYPES)
    gaps: Sequence[Gap] = GAPS

    def __init__(self) -> None:
        self._core = openvino.Core()
        if "BF16" not in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            self.gaps = (*GAPS, NO_BFLOAT16)
        self.info = BackendInfo(
            "openvino",
            hardware=self._core.get_property("CPU", "FULL_DEVICE_NAME"),
            versions={"openvino": openvino.__version__.partition("-")[0]},
            lacks=(WIDE_INTEGERS,),
            traits=Traits(
                # oneDNN's exponential gives zero below the smallest normal number, and its 8-bit stores saturate.
                flushes={"bfloat16", "float32"},
                saturates_integers=True,
                excess_precision=True,
                default_matmul_precision="bf16",
                default_convolution_precision="bf16",
            ),
        )

    def lacks(self, call: Call) -> str | None:
        return super().lacks(call) or (WIDE_INTEGERS if has_wide_integers(call) else None)

    def compile(self, path: Path, mode: Mode) -> Any:
        config: dict[str, Any] = {}
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
            config["INFERENCE_NUM_THREADS"] = int(threads)
        if mode.precision != "default":
            # Left to itself, OpenVINO computes in bfloat16 on processors that have it, and quantizes activations.
            config |= {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        try:
            return self._core.compile_model(self._core.read_model(path), "CPU", config).create_infer_request()
        except Exception as error:
            if missing := re.search(_MISSING, str(error)):
                raise Unsupported(f"openvino lacks a kernel: {missing[0]}") from None
            raise

    def execute(self, compiled: Any, inputs: Mapping[str, Array]) -> Sequence[Array]:
        # An input that no node reads is not among the ports.
        for port in compiled.model_inputs:
            values = inputs[next(name for name in port.get_names() if name in inputs)]
            compiled.set_tensor(port, _shared(values, port.get_element_type()))
        compiled.start_async()
        compiled.wait()
        return list(map(_download, compiled.output_tensors))

    def ir(self, call: Call, dialect: str | None) -> str:
        """The dialect `optimized` has a line for each layer that runs, with its kernel and the nodes fused into it."""
        if dialect != "optimized":
            return super().ir(call, dialect)
        keys = ("layerType", "primitiveType", "runtimePrecision", "originalLayersNames")
        layers = self._compiled(call).get_compiled_model().get_runtime_model().get_ordered_ops()
        return "\n".join(" ".join(layer.get_rt_info()[key].astype(str) for key in keys) for layer in layers)


def _shared(values: Array, element_type: Any) -> Any:
    """The array's own memory. The bindings would otherwise convert the dtypes that NumPy lacks."""
    if not values.size:
        return openvino.Tensor(element_type, values.shape)
    return openvino.Tensor(values.view(f"u{values.itemsize}"), openvino.Shape(list(values.shape)), element_type)


def _download(tensor: Any) -> Array:
    dtype = _DTYPES[tensor.get_element_type().get_type_name()]
    return np.array(tensor.data).view(dtype).reshape(list(tensor.shape))
