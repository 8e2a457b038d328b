"""Test tensor arithmetic from YAML specs, on any backend, without hand-picked tolerances.

pytest imports this package in every project where it is installed, so each name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from specrun.version import __version__

if TYPE_CHECKING:
    from specrun.api import Accuracy, assert_accurate, assert_kernel, run, save_spec
    from specrun.backends.arrays import ArrayBackend
    from specrun.backends.base import Backend, BackendInfo, Call, Gap
    from specrun.backends.descriptor import Arrays, BackendDescriptor
    from specrun.backends.jax.stablehlo import StableHloBackend
    from specrun.backends.kernels import Kernels
    from specrun.backends.onnx.base import OnnxBackend
    from specrun.backends.scripting import ScriptWriter
    from specrun.errors import (
        BackendUnavailableError,
        InconclusiveError,
        SpecError,
        SpecrunError,
        Unsupported,
        UsageError,
    )
    from specrun.judging.result import Result
    from specrun.numerics.modes import Mode
    from specrun.numerics.traits import Traits
    from specrun.program.graph import Program, Step
    from specrun.tensors.tensor import Tensor

__all__ = [
    "Accuracy",
    "ArrayBackend",
    "Arrays",
    "Backend",
    "BackendDescriptor",
    "BackendInfo",
    "BackendUnavailableError",
    "Call",
    "Gap",
    "InconclusiveError",
    "Kernels",
    "Mode",
    "OnnxBackend",
    "Program",
    "Result",
    "ScriptWriter",
    "SpecError",
    "SpecrunError",
    "StableHloBackend",
    "Step",
    "Tensor",
    "Traits",
    "Unsupported",
    "UsageError",
    "__version__",
    "assert_accurate",
    "assert_kernel",
    "run",
    "save_spec",
]
_HOMES = {
    **dict.fromkeys(("Accuracy", "assert_accurate", "assert_kernel", "run", "save_spec"), "api"),
    **dict.fromkeys(("Backend", "BackendInfo", "Call", "Gap"), "backends.base"),
    **dict.fromkeys(("Arrays", "BackendDescriptor"), "backends.descriptor"),
    **dict.fromkeys(("Program", "Step"), "program.graph"),
    **{"Mode": "numerics.modes", "Tensor": "tensors.tensor"},
    "StableHloBackend": "backends.jax.stablehlo",
    "OnnxBackend": "backends.onnx.base",
    "ScriptWriter": "backends.scripting",
    **{"ArrayBackend": "backends.arrays", "Kernels": "backends.kernels"},
    **{"Result": "judging.result", "Traits": "numerics.traits"},
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'specrun' has no attribute {name!r}")
    if name not in _HOMES:
        return getattr(import_module("specrun.errors"), name)
    from specrun.numerics.environment import own_arithmetic

    # Modules compute constants, such as a format's smallest subnormal, as they are imported.
    with own_arithmetic():
        globals()[name] = found = getattr(import_module(f"specrun.{_HOMES[name]}"), name)
    return found
