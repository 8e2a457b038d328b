"""ONNX Runtime's execution providers: their names, their hardware, and a mode in their own words."""

import ctypes
import json
import os
from dataclasses import replace
from typing import Any

from specrun.backends.onnx.runtime import onnxruntime
from specrun.errors import BackendUnavailableError
from specrun.numerics.cards import card_traits
from specrun.numerics.modes import Mode, Traits

_SUFFIX = "ExecutionProvider"
CPU, CUDA, TENSORRT, OPENVINO = (f"{name}{_SUFFIX}" for name in ("CPU", "CUDA", "Tensorrt", "OpenVINO"))
NODE_BY_NODE = frozenset({CPU, CUDA, *(f"{name}{_SUFFIX}" for name in ("ROCM", "Xnnpack", "ACL", "WebGpu"))})
"""These have a kernel for each op. All others compile the pieces of a graph that they take into engines."""
_CAPABILITY_ATTRIBUTES = (75, 76)
"""CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR."""


def require_provider(name: str) -> None:
    if name not in (available := onnxruntime.get_available_providers()):
        raise BackendUnavailableError(f"this ONNX Runtime has no provider {name}; it has {', '.join(available)}")


def with_options(provider: str, mode: Mode) -> list[tuple[str, dict[str, str]]]:
    """The provider, and any but the CPU that takes the nodes which it leaves."""
    cuda = {} if mode.precision == "default" else {"use_tf32": str(int(mode.precision != "ieee"))}
    if mode.deterministic:
        cuda["cudnn_conv_algo_search"] = "HEURISTIC"
    if provider == TENSORRT:
        narrowing = {f"trt_{mode.precision}_enable": "True"} if mode.precision in ("fp16", "bf16") else {}
        return [(TENSORRT, narrowing), (CUDA, cuda)]
    if provider == OPENVINO:
        # Left to itself, OpenVINO computes in bfloat16 on processors that have it.
        hint = {"INFERENCE_PRECISION_HINT": "bf16" if mode.precision == "bf16" else "f32"}
        config = {} if mode.precision == "default" else {"load_config": json.dumps({"CPU": hint})}
        return [(OPENVINO, {"device_type": "CPU", **config})]
    return [(provider, cuda if provider == CUDA else {})]


def describe(provider: str) -> dict[str, Any]:
    """The fields of `BackendInfo` that depend on the provider."""
    # Where a provider has no float16 kernel, the runtime computes in float32 and drops the casts between nodes.
    traits = Traits(excess_precision=True, default_matmul_precision="bf16" if provider == OPENVINO else "ieee")
    if provider not in (CUDA, TENSORRT):
        traits = replace(traits, default_convolution_precision=traits.default_matmul_precision)
        return {"hardware": provider, "features": frozenset({"compiler"}), "traits": traits}
    name, capability, memory = _first_gpu()
    has_tf32 = capability >= (8, 0) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    default = "tf32" if has_tf32 else "ieee"
    return {
        **{"device": "cuda", "hardware": name, "compute_capability": capability, "memory": memory},
        "features": frozenset({"compiler", "tf32"} if has_tf32 else {"compiler"}),
        "traits": replace(
            card_traits(capability),
            excess_precision=True,
            convolution_transforms=True,
            default_matmul_precision=default,
            default_convolution_precision=default,
        ),
    }


def _first_gpu() -> tuple[str, tuple[int, int], int]:
    """Its name, compute capability and memory, from the driver: the runtime does not tell them."""
    driver, device, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
    name, parts = ctypes.create_string_buffer(256), (ctypes.c_int(), ctypes.c_int())
    statuses = [
        driver.cuInit(0),
        driver.cuDeviceGet(ctypes.byref(device), 0),
        driver.cuDeviceGetName(name, len(name), device),
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device),
        *(driver.cuDeviceGetAttribute(ctypes.byref(x), key, device) for x, key in zip(parts, _CAPABILITY_ATTRIBUTES)),
    ]
    if any(statuses):
        raise BackendUnavailableError(f"no GPU can be used: the CUDA driver gives error {next(filter(None, statuses))}")
    return name.value.decode(), (parts[0].value, parts[1].value), memory.value
