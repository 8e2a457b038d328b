"""The rules of ATen ops, one family to a file. An op without a rule goes through torch's decomposition."""

from specrun.importers.torch.rules import (
    attention,
    creation,
    decompositions,
    elementwise,
    indexing,
    norms,
    products,
    reductions,
    windows,
)

__all__ = [
    "attention",
    "creation",
    "decompositions",
    "elementwise",
    "indexing",
    "norms",
    "products",
    "reductions",
    "windows",
]
