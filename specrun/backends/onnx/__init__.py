"""The `onnxruntime` backends. Their descriptor is here, so this module must import neither onnx nor the runtime."""

from specrun.backends.descriptor import BackendDescriptor, from_extra

CPU_PROVIDERS = ("CPU", "Dnnl", "Xnnpack", "ACL", "OpenVINO")
"""These compute on the host's processor; the adapter holds OpenVINO to it. Any other is taken for an accelerator."""

ONNXRUNTIME = BackendDescriptor(
    "specrun.backends.onnx.backend:OnnxRuntimeBackend",
    "the program as an ONNX model, on the CPU or the execution provider that is named after a colon",
    variants=r"\w*",
    gpu_variants=f"(?!{'|'.join(CPU_PROVIDERS)}).+",
    install=f"{from_extra('onnxruntime')}, on Python 3.14: it has no build for 3.15",
    options={"graph_optimization": bool, "prepacking": bool},
    dialects=("onnx", "optimized"),
)
