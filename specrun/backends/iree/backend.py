"""IREE's compiler and runtime, on the CPU."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from iree import compiler, runtime

from specrun.backends.base import BackendInfo
from specrun.backends.exporting import NUMPY_DTYPES
from specrun.backends.jax.stablehlo import StableHloBackend
from specrun.errors import Unsupported
from specrun.numerics.formats import Array
from specrun.numerics.modes import Mode, Traits

_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-disable-threading",
)
_MISSING = r"failed to legalize operation '(?:stablehlo|chlo)\.\w+'|undefined symbol: \w+"
"""An op that no pass takes, or a function that IREE's own small C library lacks."""


class IreeBackend(StableHloBackend[Any]):
    dtypes = NUMPY_DTYPES | {"bfloat16", "complex64"}

    def __init__(self) -> None:
        self.info = BackendInfo(
            "iree",
            hardware="CPU",
            lacks=("the ops that its compiler cannot lower", "the float64 functions that its C library lacks"),
            versions={name: version(name) for name in ("iree-base-compiler", "iree-base-runtime")},
            # Its workers set the processor's flush-to-zero mode. float16 is computed in float32.
            traits=Traits(flushes={"bfloat16", "float32", "float64"}, excess_precision=True),
        )

    def compile(self, text: str, mode: Mode) -> Any:
        try:
            binary = compiler.compile_str(text, input_type="stablehlo", extra_args=_FLAGS)
        except compiler.CompilerToolError as error:
            if missing := re.search(_MISSING, str(error)):
                raise Unsupported(f"iree lacks a lowering: {missing[0]}") from None
            raise
        return runtime.load_vm_flatbuffer(binary, driver="local-sync")

    def execute(self, compiled: Any, inputs: Sequence[Array]) -> Sequence[Array]:
        results = compiled.main(*inputs)
        return [result.to_host() for result in (results if isinstance(results, tuple) else (results,))]
