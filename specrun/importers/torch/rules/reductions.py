"""Reductions, scans, sorting, softmax and the negative log-likelihood."""

from typing import Any

from specrun.importers.torch.call import Call, rule
from specrun.importers.torch.writing import converted, reshaped, truth
from specrun.numerics.formats import BOOL, FLOAT32, FLOAT64, INT64
from specrun.ops.symbol import Symbol, ops

type Dims = int | tuple[int, ...] | None
_REDUCTIONS = {"amax": "max", "amin": "min", **{name: name for name in ("sum", "mean", "prod", "logsumexp")}}
_LOSS_REDUCTIONS = ("none", "mean", "sum")


def with_an_axis(x: Symbol) -> Symbol:
    """torch lets a scalar be reduced or indexed along axis 0."""
    return reshaped(x, x.shape or (1,))


def _ordered(x: Symbol) -> Symbol:
    return with_an_axis(converted(x, INT64) if x.dtype is BOOL else x)


def _axes(dim: Dims) -> Dims:
    return None if dim == () else dim


def _name(call: Call) -> str:
    name: str = call.op.overloadpacket.__name__.strip("_")
    return name


@rule(*_REDUCTIONS)
def reduce(call: Call, x: Symbol, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Any:
    x = call.operand(x, INT64 if call.dtype is BOOL and _name(call) in ("sum", "prod") else None)
    return call.writer.emit(_REDUCTIONS[_name(call)], with_an_axis(x), _axes(dim), keepdim)


@rule("any", "all")
def reduce_truths(call: Call, x: Symbol, dim: Dims = None, keepdim: bool = False) -> Any:
    return call.writer.emit(_name(call), with_an_axis(truth(x)), dim, keepdim)


@rule("argmax", "argmin")
def position_of_extreme(call: Call, x: Symbol, dim: int | None = None, keepdim: bool = False) -> Any:
    return call.writer.emit(_name(call), _ordered(x), dim, keepdim)


@rule("max", "min")
def extreme(call: Call, x: Symbol, dim: int | None = None, keepdim: bool = False) -> list[Symbol]:
    names = (_name(call), f"arg{_name(call)}")[: len(call.results)]
    return [call.writer.emit(name, _ordered(x), dim, keepdim) for name in names]


@rule("var", "std", "var_mean", "std_mean")
def variance(call: Call, x: Symbol, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Any:
    x = with_an_axis(x)
    spread = ops.var(x, _axes(dim), keepdim, 1 if correction is None else correction)
    spread = ops.sqrt(spread) if _name(call).startswith("std") else spread
    return (spread, ops.mean(x, _axes(dim), keepdim))[: len(call.results)]


@rule("cumsum", "cumprod")
def scan(call: Call, x: Symbol, dim: int, dtype: Any = None) -> Any:
    return call.writer.emit(_name(call), with_an_axis(call.operand(x)), dim)


@rule("sort")
def sort(call: Call, *arguments: Any, **keywords: Any) -> tuple[Symbol, Symbol]:
    given = call.by_name(arguments, keywords)
    x, order = _ordered(given["self"]), (given.get("dim", -1), given.get("descending", False))
    return ops.sort(x, *order), ops.argsort(x, *order, bool(given.get("stable")))


@rule("topk")
def topk(call: Call, x: Symbol, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    return call.writer.emit("topk", with_an_axis(x), k, dim, largest)


@rule("_softmax", "_log_softmax")
def softmax(call: Call, x: Symbol, dim: int, half_to_float: bool) -> Any:
    return call.writer.emit(_name(call), with_an_axis(call.operand(x)), dim)


@rule("_safe_softmax")
def safe_softmax(call: Call, x: Symbol, dim: int, dtype: Any = None) -> Symbol:
    x = with_an_axis(call.operand(x))
    return ops.where(ops.equal(ops.max(x, dim, True), -float("inf")), 0, ops.softmax(x, dim))


@rule("_softmax_backward_data")
def softmax_backward(call: Call, grad: Symbol, y: Symbol, dim: int, input_dtype: Any) -> Symbol:
    return y * (grad - ops.sum(with_an_axis(grad * y), dim, True))


@rule("_log_softmax_backward_data")
def log_softmax_backward(call: Call, grad: Symbol, y: Symbol, dim: int, input_dtype: Any) -> Symbol:
    return grad - ops.exp(y) * ops.sum(with_an_axis(grad), dim, True)


def _nll_loss(x: Symbol, target: Symbol, weight: Symbol | None = None, *, reduction: int, ignored: int) -> Symbol:
    if len(x.shape) == 1:
        x, target = reshaped(x, (1, *x.shape)), reshaped(target, (1,))
    return ops.nll_loss(x, target, weight, _LOSS_REDUCTIONS[reduction], ignored)


@rule("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(call: Call, x: Symbol, target: Symbol, weight: Symbol | None, reduction: int, ignored: int) -> Any:
    target = converted(target, INT64)
    counts = ops.not_equal(target, ignored)
    weights = converted(counts, FLOAT64 if x.dtype is FLOAT64 else FLOAT32)
    if weight is not None:
        weights = weights * converted(ops.take(weight, ops.where(counts, target, 0)), weights.dtype)
    is_reduced = _LOSS_REDUCTIONS[reduction] != "none" or len(x.shape) == 1
    return _nll_loss(x, target, weight, reduction=reduction, ignored=ignored), ops.sum(weights) if is_reduced else 0


@rule("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    call: Call, grad: Symbol, x: Symbol, target: Symbol, weight: Symbol | None, reduction: int, ignored: int, _: Symbol
) -> list[Symbol]:
    def forward(*operands: Symbol) -> Symbol:
        return _nll_loss(*operands, reduction=reduction, ignored=ignored)

    return call.writer.gradients(forward, [x], grad, converted(target, INT64), *([] if weight is None else [weight]))
