"""Arrays to and from torch, as bits."""

import numpy as np
import torch

from specrun.errors import ContractError
from specrun.numerics.formats import DTYPES, Array, DType, dtype_of
from specrun.tensors.layouts import Storage

TORCH_DTYPES: dict[DType, torch.dtype] = {
    dtype: getattr(torch, name)
    for name, dtype in DTYPES.items()
    if hasattr(torch, name) and (dtype.bits >= 8 or name == "bool")
}
_OWN_DTYPES = {native: dtype for dtype, native in TORCH_DTYPES.items()}
_CARRIERS = {1: (np.int8, torch.int8), 2: (np.int16, torch.int16)}


def upload(storage: Storage, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The view, and its buffer."""
    host = storage.buffer
    if not host.size:
        empty = torch.empty(storage.view.shape, dtype=TORCH_DTYPES[dtype_of(host)], device=device)
        return empty, empty
    if host.dtype.isbuiltin == 1:
        buffer = torch.from_numpy(host)
    elif dtype_of(host) not in TORCH_DTYPES:
        # float4 crosses as its codes, one to a byte.
        buffer = torch.from_numpy(host.view(np.uint8))
    else:
        buffer = torch.from_numpy(host.view(_CARRIERS[host.itemsize][0])).view(TORCH_DTYPES[dtype_of(host)])
    if device.type != "cpu":
        buffer = buffer.to(device)
    return buffer.as_strided(storage.view.shape, storage.strides, storage.offset), buffer


def download(tensor: torch.Tensor) -> Array:
    dtype = _OWN_DTYPES.get(tensor.dtype)
    if dtype is None:
        raise ContractError(f"specrun has no dtype for a result of {tensor.dtype}")
    if dtype.numpy.isbuiltin == 1:
        return tensor.numpy(force=True)
    return tensor.detach().view(_CARRIERS[dtype.numpy.itemsize][1]).numpy(force=True).view(dtype.numpy)
