"""Ops written in other torch ops, where torch has no decomposition of its own."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from specrun.importers.torch.call import DECOMPOSITIONS, decomposition


@decomposition("_cdist_forward")
def distances(x: Tensor, y: Tensor, p: float, compute_mode: int | None) -> Any:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


@decomposition("_pdist_forward")
def distances_within(x: Tensor, p: float = 2) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


@decomposition("addbmm")
def add_summed_products(bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Any:
    return torch.addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@decomposition("_grouped_mm")
def grouped_matmul(a: Tensor, b: Tensor, offsets: Tensor | None = None, *rest: Any) -> Any:
    if any(rest) or offsets is None:
        return NotImplemented if any(rest) else a @ b
    ends = offsets.tolist()
    spans = list(map(slice, [0, *ends], ends, strict=False))
    if a.ndim == b.ndim:
        return torch.stack([a[:, span] @ b[span] for span in spans])
    result = a.new_empty(a.shape[-2], b.shape[-1])
    for group, span in enumerate(spans):
        if a.ndim == 2:
            result[span] = a[span] @ b[group]
        else:
            result[:, span] = a[group] @ b[:, span]
    return result


@decomposition("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """By substitution, a row at a time."""
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if upper:
        return solve_triangular(a.flip(-2, -1), b.flip(-2), upper=False, unitriangular=unitriangular).flip(-2)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    solved = b.new_empty(*batch, 0, b.shape[-1])
    for i, (factors, row) in enumerate(zip(torch.split(a, 1, -2), torch.split(b, 1, -2), strict=True)):
        row = row - factors[..., :i] @ solved
        solved = torch.cat([solved, row if unitriangular else row / factors[..., i : i + 1]], -2)
    return solved


@decomposition("fmax")
def larger_number(x: Tensor, y: Tensor) -> Tensor:
    return torch.maximum(torch.where(x.isnan(), y, x), torch.where(y.isnan(), x, y))


@decomposition("fmin")
def smaller_number(x: Tensor, y: Tensor) -> Tensor:
    return torch.minimum(torch.where(x.isnan(), y, x), torch.where(y.isnan(), x, y))


@decomposition("angle")
def angle(x: Tensor) -> Tensor:
    return torch.atan2(x.imag, x.real) if x.is_complex() else torch.where(x < 0, torch.pi, x * 0.0)


@decomposition("frexp")
def mantissa_and_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    # Scaled in float64, a subnormal has an exponent field like any other number.
    is_tiny = x.double().abs() < 2.0**-1000
    bits = torch.where(is_tiny, x.double() * 2.0**64, x.double()).view(torch.int64)
    mantissa = (bits & ~(0x7FF << 52) | (1022 << 52)).view(torch.float64)
    exponent = (bits >> 52 & 0x7FF) - 1022 - 64 * is_tiny
    is_plain = x.isfinite() & (x != 0)
    return torch.where(is_plain, mantissa, x), torch.where(is_plain, exponent, 0)


def _scan(combine: Callable[..., list[Tensor]], parts: list[Tensor], dim: int) -> list[Tensor]:
    """A running reduction in log n rounds. `combine` takes the earlier elements of each part, then the later."""
    length, reach = parts[0].shape[dim] if parts[0].ndim else 1, 1
    while reach < length:
        joined = combine(*(x.narrow(dim, start, length - reach) for start in (0, reach) for x in parts))
        parts = [torch.cat([x.narrow(dim, 0, reach), rest], dim) for x, rest in zip(parts, joined, strict=True)]
        reach *= 2
    return parts


@decomposition("logcumsumexp", "_logcumsumexp")
def running_logsumexp(x: Tensor, dim: int) -> Tensor:
    return _scan(lambda earlier, later: [torch.logaddexp(earlier, later)], [x], dim)[0]


def _running_extreme(choose: Callable[..., Tensor], x: Tensor, dim: int) -> list[Tensor]:
    def combine(earlier: Tensor, earlier_place: Tensor, later: Tensor, later_place: Tensor) -> list[Tensor]:
        chosen = choose(earlier, later)
        return [chosen, torch.where((chosen == later) | later.isnan(), later_place, earlier_place)]

    return _scan(combine, [x, torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1], dim)


DECOMPOSITIONS["cummax"] = partial(_running_extreme, torch.maximum)
DECOMPOSITIONS["cummin"] = partial(_running_extreme, torch.minimum)


@decomposition("kthvalue")
def kth_smallest(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    return [part.narrow(dim, k - 1, 1) for part in x.reshape(x.shape or (1,)).sort(dim)]


@decomposition("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> list[Tensor]:
    if dim is None:
        return median(x.flatten(), 0)[:1]
    x = x.reshape(x.shape or (1,))
    # NaN sorts last, and wins.
    place = torch.where(x.isnan().any(dim, True), x.shape[dim] - 1, (x.shape[dim] - 1) // 2)
    return [part.gather(dim, place) for part in x.sort(dim)]


@decomposition("histc")
def histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        return NotImplemented
    places = ((x.double() - low) * bins / (high - low)).nan_to_num().clamp(0, bins - 1).long()
    return places.new_zeros(bins).index_add(0, places.flatten(), ((x >= low) & (x <= high)).long().flatten())


@decomposition("index_reduce")
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **keywords: bool) -> Tensor:
    spread = index.reshape([-1 if axis == dim % source.ndim else 1 for axis in range(source.ndim)]).expand_as(source)
    return x.scatter_reduce(dim, spread, source, reduce, **keywords)


@decomposition("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate)


@decomposition("masked_scatter_backward")
def masked_scatter_backward(grad: Tensor, mask: Tensor, sizes: Any) -> Tensor:
    chosen = grad.masked_select(mask)
    return torch.nn.functional.pad(chosen, (0, math.prod(sizes) - len(chosen)))


@decomposition("hardshrink_backward", "softshrink_backward")
def shrink_backward(grad: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(x.abs() <= limit, 0, grad)


@decomposition("as_strided_scatter")
def strided_scatter(x: Tensor, source: Tensor, size: Any, stride: Any, offset: int | None = None) -> Tensor:
    whole = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0).clone()
    whole.as_strided(size, stride, x.storage_offset() if offset is None else offset).copy_(source)
    return whole.as_strided(x.shape, x.stride(), x.storage_offset())


@decomposition("nonzero_static")
def nonzero_static(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    found = x.nonzero()[:size]
    return torch.cat([found, found.new_full((size - len(found), x.ndim), fill_value)])


@decomposition("unique_consecutive")
def runs(x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> Any:
    if dim is not None and x.ndim > 1:
        return NotImplemented
    flat = x.flatten()
    is_start = torch.cat([flat.new_ones(1, dtype=torch.bool), flat[1:] != flat[:-1]])
    starts = is_start.nonzero()[:, 0]
    return flat[starts], is_start.cumsum(0) - 1, starts.diff(append=starts.new_full((1,), len(flat)))


def _for_each(name: str, *arguments: Any, **keywords: Any) -> list[Any]:
    """One of the `_foreach` ops, with which optimizers run on GPUs."""
    count = max(len(x) for x in arguments if isinstance(x, list | tuple))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in arguments)
    if name in ("addcmul", "addcdiv"):
        return [getattr(torch, name)(*row[:3], value=row[3] if row[3:] else 1) for row in zip(*columns)]
    function = torch.linalg.vector_norm if name == "norm" else getattr(torch.ops.aten, name)
    return [function(*row, **keywords) for row in zip(*columns)]


_FOR_EACH = "add sub mul div pow lerp addcmul addcdiv sqrt rsqrt neg abs sign reciprocal clamp_min clamp_max copy zero"
DECOMPOSITIONS.update({f"_foreach_{name}": partial(_for_each, name) for name in (*_FOR_EACH.split(), "norm")})
DECOMPOSITIONS["_foreach_maximum"] = DECOMPOSITIONS["_foreach_clamp_min"]
DECOMPOSITIONS["_foreach_minimum"] = DECOMPOSITIONS["_foreach_clamp_max"]
