"""ONNX Runtime's execution providers: their names, their hardware, and a mode in their own words."""

import ctypes
import json
import os
from typing import Any

from specrun.backends.base import BackendInfo
from specrun.backends.gpus import TF32_OVERRIDE, Gpu
from specrun.backends.onnx import CPU_PROVIDERS
from specrun.backends.onnx.runtime import onnxruntime
from specrun.backends.process import is_dedicated
from specrun.errors import BackendUnavailableError
from specrun.numerics.modes import Mode, Traits


def _named(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}ExecutionProvider" for name in names)


CPU, CUDA, TENSORRT, OPENVINO = _named("CPU", "CUDA", "Tensorrt", "OpenVINO")
NODE_BY_NODE = _named("CPU", "CUDA", "Xnnpack", "ACL", "WebGpu")
"""These have a kernel for each op. All others compile the pieces of a graph that they take into engines."""
WITH_TENSORRT = _named("Tensorrt", "NvTensorRTRTX")
_ON_CPU, _ON_AMD = _named(*CPU_PROVIDERS), _named("MIGraphX")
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


def turn_off_tensorrts_tf32() -> None:
    """TensorRT has no option for it, and reads this variable once. Most cases ask for `ieee`, so that comes first."""
    if is_dedicated():
        os.environ.setdefault(TF32_OVERRIDE, "0")


def tensorrt_lacks(precision: str, info: BackendInfo) -> str | None:
    """Why a float32 product cannot run in this precision, in a process whose TF32 is on or off for good."""
    if "tf32" in info.features:
        return "a way to turn TF32 off for one case, as `precision: ieee` needs" if precision == "ieee" else None
    if precision in ("tf32", "default") and (info.compute_capability or (0, 0)) >= (8, 0):
        return f"TF32 in a run that keeps to `ieee`; such cases run with {TF32_OVERRIDE}=1"
    return None


def describe(provider: str) -> dict[str, Any]:
    """The fields of `BackendInfo` that depend on the provider."""
    # Where a provider has no float16 kernel, the runtime computes in float32 and drops the casts between nodes.
    traits = Traits(excess_precision=True)
    if provider == CUDA or provider in WITH_TENSORRT:
        gpu = _first_gpu()
        return gpu.description("compiler") | {"traits": traits | gpu.traits(tf32_matmul=True, tf32_convolution=True)}
    if provider == OPENVINO:
        traits |= Traits(default_matmul_precision="bf16", default_convolution_precision="bf16")
    if provider in _ON_CPU:
        device = "cpu"
    else:
        device, traits = "rocm" if provider in _ON_AMD else "accelerator", traits | Traits(convolution_transforms=True)
    return {"device": device, "hardware": provider, "features": frozenset({"compiler"}), "traits": traits}


def _first_gpu() -> Gpu:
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
    return Gpu(name.value.decode(), memory.value, (parts[0].value, parts[1].value))
