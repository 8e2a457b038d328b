"""A backend plugin: NumPy's own float32 and float64 functions, in place of specrun's exact ones.

pip install examples/backend_plugin
specrun --backend plain_numpy
"""

from typing import Any

import numpy as np

import specrun


def _is_not_float32_or_float64(step: Any) -> bool:
    return any(x and x.dtype.name not in ("float32", "float64") for x in step.operand_types)


class PlainNumpy(specrun.ArrayBackend):
    # Each function takes all operands by position and all attributes by keyword. Other ops are skipped.
    functions = {  # noqa: RUF012
        **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "sqrt", "exp", "tanh")},
        "sum": lambda x, axis, keepdims: np.sum(x, axis, keepdims=keepdims),
    }
    gaps = (specrun.Gap("dtypes other than float32 and float64", when=_is_not_float32_or_float64),)

    def __init__(self) -> None:
        self.info = specrun.BackendInfo("plain_numpy", versions={"numpy": np.__version__})

    def upload(self, storage: Any) -> tuple[np.ndarray, np.ndarray]:
        return storage.view, storage.buffer

    def download(self, array: Any) -> np.ndarray:
        return np.asarray(array)
