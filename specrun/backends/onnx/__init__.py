"""The `onnxruntime` backends. Their descriptor is here, so this module must import neither onnx nor the runtime."""

from specrun.backends.descriptor import BackendDescriptor

ONNXRUNTIME = BackendDescriptor(
    "specrun.backends.onnx.backend:OnnxRuntimeBackend",
    "the program as an ONNX model, on the CPU or the execution provider that is named after a colon",
    variants=r"\w*",
    gpu_variants="(CUDA|Tensorrt|ROCM).*",
    extra="onnxruntime",
    options={"graph_optimization": bool, "prepacking": bool},
    dialects=("onnx", "optimized"),
)
