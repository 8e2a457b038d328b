"""The adapter: MLX's own functions, on arrays with the spec's strides."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

import mlx.core as mx

from specrun.backends.arrays import ArrayBackend
from specrun.backends.base import BackendInfo, Call
from specrun.backends.mlx.functions import FUNCTIONS, LACKS_FORM
from specrun.backends.mlx.gaps import GAPS, MISSING_DTYPES
from specrun.backends.mlx.transfer import from_host, native, to_host
from specrun.errors import ContractError, Unsupported
from specrun.numerics.formats import Array, DType
from specrun.numerics.modes import Mode, Traits
from specrun.tensors.layouts import Storage


class MlxBackend(ArrayBackend):
    functions, lacks_form, gaps = FUNCTIONS, LACKS_FORM, GAPS

    def __init__(self) -> None:
        self.info = BackendInfo(
            "mlx",
            hardware="CPU",
            versions={"mlx": version("mlx")},
            lacks=tuple(gap.what for gap in GAPS),
            # Its own exponential gives zero in place of a subnormal number.
            traits=Traits(flushes={"bfloat16", "float32"}),
        )

    def lacks(self, call: Call) -> str | None:
        if missing := MISSING_DTYPES.intersection(dtype.name for dtype, _ in call.program.input_types):
            return f"the dtype {min(missing)}"
        return super().lacks(call)

    def configured(self, mode: Mode) -> AbstractContextManager[None]:
        return mx.stream(mx.cpu)

    def upload(self, storage: Storage) -> tuple[mx.array, mx.array]:
        buffer = from_host(storage.buffer)
        if storage.view.flags.c_contiguous and storage.view.size == storage.buffer.size:
            return buffer.reshape(storage.view.shape), buffer
        return mx.as_strided(buffer, storage.view.shape, storage.strides, storage.offset), buffer

    def download(self, array: Any) -> Array:
        if not isinstance(array, mx.array):
            raise ContractError(f"a result is a {type(array).__name__}, not an array of MLX")
        return to_host(array)

    def native_dtype(self, dtype: DType) -> mx.Dtype:
        return native(dtype)

    def vjp(self, function: Callable[..., Any], primals: Sequence[Any], cotangent: Any) -> Sequence[Any]:
        try:
            return mx.vjp(function, list(primals), [cotangent])[1]
        except (RuntimeError, ValueError) as error:
            if re.search(r"VJP not implemented|::vjp\] Not implemented", str(error)):
                raise Unsupported(f"mlx lacks a gradient: {error}") from None
            raise
