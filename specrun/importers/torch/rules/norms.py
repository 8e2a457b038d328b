"""The norms and their backward ops, each as one step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from specrun.errors import Unsupported
from specrun.importers.torch.call import Call, rule
from specrun.importers.torch.writing import converted, reshaped
from specrun.numerics.formats import FLOAT32, FLOAT64, Shape, TensorType
from specrun.ops.symbol import Symbol, ops

type Parameter = Symbol | None


def _wide(x: Symbol) -> Symbol:
    return x if x.dtype is FLOAT64 else converted(x, FLOAT32)


def _fitted(x: Symbol, *parameters: Parameter) -> list[Parameter]:
    """The norms take parameters in the dtype of x or a wider one."""
    return [p if p is None or p.dtype.bits > x.dtype.bits else converted(p, x.dtype) for p in parameters]


def _inverse_deviation(call: Call, variance: Symbol, epsilon: float) -> Symbol:
    """The last result of a norm, by which its backward op will find the epsilon."""
    type_ = call.results[1 if "rms" in call.op.name() else 2]
    saved = reshaped(converted(ops.rsqrt(variance + call.operand(epsilon, variance.dtype)), type_.dtype), type_.shape)
    call.tracing.epsilons[saved] = epsilon
    return saved


def _epsilon(call: Call, saved: Symbol | None) -> float:
    if saved not in call.tracing.epsilons:
        raise Unsupported("its statistics do not come from the forward op")
    return call.tracing.epsilons[saved]


def _gradients(
    call: Call, norm: Callable[..., Symbol], grad: Symbol, x: Symbol, shape: Shape, parameters: Sequence[Parameter]
) -> list[Symbol]:
    """By x, the scale and the offset, as far as torch gave them. No gradient depends on the offset's value."""
    count = max(position for position, result in enumerate(call.results[:3]) if result is not None) + 1
    neutral = (call.writer.filled(value, TensorType(x.dtype, shape)) for value in (1, 0))
    operands: list[Any] = [x, *(given or absent for given, absent in zip(_fitted(x, *parameters), neutral))]
    return call.writer.gradients(norm, operands[:count], grad, *operands[count:])


@rule("native_layer_norm")
def layer_norm(call: Call, x: Symbol, shape: Shape, scale: Parameter, offset: Parameter, epsilon: float) -> Any:
    axes = tuple(range(-len(shape), 0))
    y = ops.layer_norm(x, *_fitted(x, scale, offset), epsilon, -len(shape))
    return y, ops.mean(_wide(x), axes), _inverse_deviation(call, ops.var(_wide(x), axes), epsilon)


@rule("native_layer_norm_backward")
def layer_norm_backward(
    call: Call, grad: Symbol, x: Symbol, shape: Shape, mean: Symbol, saved: Symbol, scale: Parameter, *_: Any
) -> list[Symbol]:
    settings = _epsilon(call, saved), -len(shape)
    return _gradients(call, lambda *operands: ops.layer_norm(*operands, *settings), grad, x, shape, (scale, None))


@rule("_fused_rms_norm")
def rms_norm(call: Call, x: Symbol, shape: Shape, scale: Parameter, epsilon: float | None) -> Any:
    if epsilon is None:
        epsilon = torch.finfo(torch.float64 if x.dtype is FLOAT64 else torch.float32).eps
    squares = ops.mean(ops.square(_wide(x)), tuple(range(-len(shape), 0)))
    return ops.rms_norm(x, *_fitted(x, scale), epsilon, -len(shape)), _inverse_deviation(call, squares, epsilon)


@rule("_fused_rms_norm_backward")
def rms_norm_backward(
    call: Call, grad: Symbol, x: Symbol, shape: Shape, saved: Symbol, scale: Parameter, _: Any
) -> list[Symbol]:
    settings = _epsilon(call, saved), -len(shape)
    return _gradients(call, lambda *operands: ops.rms_norm(*operands, *settings), grad, x, shape, (scale,))


@rule("native_group_norm")
def group_norm(call: Call, x: Symbol, scale: Parameter, offset: Parameter, *sizes: Any) -> Any:
    batch, _, _, groups, epsilon = sizes
    grouped = reshaped(_wide(x), (batch, groups, x.type.size // (batch * groups)))
    y = ops.group_norm(x, groups, *_fitted(x, scale, offset), epsilon)
    return y, ops.mean(grouped, -1), _inverse_deviation(call, ops.var(grouped, -1), epsilon)


@rule("native_group_norm_backward")
def group_norm_backward(
    call: Call, grad: Symbol, x: Symbol, mean: Symbol, saved: Symbol, scale: Parameter, *sizes: Any
) -> list[Symbol]:
    channels, groups, epsilon = sizes[1], sizes[3], _epsilon(call, saved)

    def forward(x: Symbol, scale: Symbol, offset: Symbol) -> Symbol:
        return ops.group_norm(x, groups, scale, offset, epsilon)

    return _gradients(call, forward, grad, x, (channels,), (scale, None))


@rule("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "_native_batch_norm_legit")
@rule("_native_batch_norm_legit_no_training", "_batch_norm_with_update", "_batch_norm_no_update")
def batch_norm(call: Call, *arguments: Any, **keywords: Any) -> list[Any]:
    """In training, the updated running mean and variance follow the op's own results."""
    given = call.by_name(arguments, keywords)
    x, epsilon = given["input"], given["eps" if "eps" in given else "epsilon"]
    neutral = (call.writer.filled(value, TensorType(x.dtype, x.shape[1:2])) for value in (1, 0))
    affine = [p or absent for p, absent in zip(_fitted(x, given["weight"], given["bias"]), neutral)]
    running = [given[name] for name in ("running_mean", "running_var") if given.get(name) is not None]
    if not given.get("training", "with_update" in call.op.name()):
        y = ops.batch_norm_inference(x, *affine, *_fitted(x, *running), epsilon, 1)
        return [y, running[0], ops.rsqrt(_wide(running[1]) + epsilon)]
    axes = (0, *range(2, len(x.shape)))
    mean, variance = ops.mean(_wide(x), axes), ops.var(_wide(x), axes)
    y = call.writer.emit("batch_norm_training", x, *affine, epsilon, 1)[0]
    momentum = given["momentum" if "momentum" in given else "exponential_average_factor"]
    count = math.prod(x.shape[axis] for axis in axes)
    unbiased = variance * call.operand(count / (count - 1) if count > 1 else math.nan, variance.dtype)
    weights = [call.operand(weight, mean.dtype) for weight in (1 - momentum, momentum)]
    updated = [converted(old, new.dtype) * weights[0] + new * weights[1] for old, new in zip(running, (mean, unbiased))]
    reserve = [0] * (len(call.results) - len(updated) - 3)
    return [y, mean, _inverse_deviation(call, variance, epsilon), *reserve, *updated]


@rule("native_batch_norm_backward", "cudnn_batch_norm_backward", "miopen_batch_norm_backward", "batch_norm_backward")
def batch_norm_backward(call: Call, *arguments: Any, **keywords: Any) -> list[Symbol]:
    given = call.by_name(arguments, keywords)
    x, epsilon = given["input"], given["eps" if "eps" in given else "epsilon"]
    if not given.get("train", given.get("update", True)):
        raise Unsupported("it is not in training")
    _epsilon(call, given.get("save_invstd") or given.get("save_var"))

    def forward(*operands: Symbol) -> Any:
        return operands[0].emit("batch_norm_training", *operands, epsilon, 1)[0]

    grad = given.get("grad_out") or given["grad_output"]
    return _gradients(call, forward, grad, x, x.shape[1:2], (given["weight"], None))
