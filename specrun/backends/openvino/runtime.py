"""The one place that imports OpenVINO, since its telemetry can only be turned off before that."""

import os

# Otherwise the import itself stores a client id and sends an event.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino

__all__ = ["openvino"]
