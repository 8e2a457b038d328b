"""The one place that imports ONNX Runtime, since its telemetry can only be turned off before that."""

import os

# Otherwise the runtime stores a device id and sends usage data.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as statuses

__all__ = ["onnxruntime", "statuses"]
