import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# A test may import ONNX Runtime itself, before specrun has turned its telemetry off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# The suite runs one process to a core already.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """ONNX Runtime has no build for some Pythons, so a test that has it as a parameter needs it."""
    from support import needs_onnxruntime

    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(isinstance(value, str) and value == "onnxruntime" for value in parameters):
            item.add_marker(needs_onnxruntime)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, without a GPU")
