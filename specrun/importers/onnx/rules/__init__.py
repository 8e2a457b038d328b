"""How each of ONNX's ops is written in specrun's. An op that has no rule here goes by its function body."""
# ruff: noqa: F401

from specrun.importers.onnx.rules import (
    attention,
    control,
    elementwise,
    indexing,
    microsoft,
    norms,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    spectral,
    windows,
)
