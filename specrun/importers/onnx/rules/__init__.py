"""How each of ONNX's ops is written in specrun's. An op that has no rule here goes by its function body."""
# ruff: noqa: F401

from specrun.importers.onnx.rules import (
    attention,
    control,
    elementwise,
    indexing,
    norms,
    products,
    quantization,
    reductions,
    resizing,
    shapes,
    windows,
)
