"""The `openvino` backend. Its descriptor is here, so this module must not import OpenVINO."""

from specrun.backends.descriptor import BackendDescriptor, from_extra

OPENVINO = BackendDescriptor(
    "specrun.backends.openvino.backend:OpenVinoBackend",
    "OpenVINO on the CPU: the program as an ONNX model",
    install=from_extra("openvino"),
    dialects=("onnx", "optimized"),
)
