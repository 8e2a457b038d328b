"""A NumPy kernel: a matrix product in tiles along K.

specrun --backend examples/numpy_kernel.py
"""

import numpy as np

import specrun

backend = specrun.Kernels(base="numpy")
TILE = 64


@backend.op("matmul", dtypes=["float16", "bfloat16", "float32"])
def tiled_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim != 2 or b.ndim != 2:
        raise specrun.Unsupported("the tiled kernel takes matrices only")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not fit")
    total = np.zeros((a.shape[0], b.shape[1]), np.float32)
    for start in range(0, a.shape[1], TILE):
        total += a[:, start : start + TILE].astype(np.float32) @ b[start : start + TILE].astype(np.float32)
    return total.astype(a.dtype)
