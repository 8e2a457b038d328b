"""Arrays to and from MLX, as bits: its constructor narrows float64, and NumPy cannot read its bfloat16."""

import mlx.core as mx
import numpy as np

from specrun.numerics.formats import BFLOAT16, Array, DType, dtype_of

_NAMES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64"
NATIVE_DTYPES: dict[str, mx.Dtype] = {"bool": mx.bool_, **{name: getattr(mx, name) for name in _NAMES.split()}}


def native(dtype: DType) -> mx.Dtype:
    return NATIVE_DTYPES[dtype.name]


def from_host(flat: Array) -> mx.array:
    dtype = dtype_of(flat)
    return mx.array(flat.view(f"u{flat.itemsize}")).view(native(dtype)) if dtype.kind == "float" else mx.array(flat)


def to_host(array: mx.array) -> Array:
    """The same bits as a NumPy array."""
    # An error of the computation must come up here: within NumPy's buffer protocol it would end the process.
    mx.eval(array)
    if array.dtype == mx.bfloat16:
        return np.array(array.view(mx.uint16)).view(BFLOAT16.numpy)
    return np.array(array)
