"""Carrying out an op of a reference. Its values only choose the path that the reference takes, and judge nothing."""

from collections.abc import Sequence
from typing import Any

import torch

from specrun.numerics.blocks import spans

_aten = torch.ops.aten
_BY_ROWS = {_aten.mm.default, _aten.addmm.default}
_PRODUCTS = {*_BY_ROWS, _aten.bmm.default, _aten.baddbmm.default, _aten.convolution.default}
_ROWS = 1024


def computed(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A processor without 16-bit instructions takes many times longer over a product in 16 bits than in float32."""
    if op not in _PRODUCTS or kwargs or not args[0].is_cpu:
        return op(*args, **kwargs)
    dtypes = {x.dtype for x in args if isinstance(x, torch.Tensor)}
    if dtypes not in ({torch.float16}, {torch.bfloat16}):
        return op(*args)
    if op in _BY_ROWS and args[-2].ndim == args[-1].ndim == 2 and len(args[-2]) > _ROWS:
        return _by_rows(op, args[:-2], args[-2], args[-1].float())
    return op(*(x.float() if isinstance(x, torch.Tensor) else x for x in args)).to(args[0].dtype)


def _by_rows(op: Any, addends: Sequence[torch.Tensor], a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Without float32 copies of the whole operand and result."""
    result = a.new_empty(len(a), b.shape[1])
    for rows in spans(0, len(a), _ROWS):
        result[rows] = op(*(x.expand_as(result)[rows].float() for x in addends), a[rows].float(), b)
    return result
