"""Normalisations. They stay whole ops, so that any of the usual algorithms is admitted."""

from typing import Any

from specrun.importers.onnx.call import Call, converted, rule
from specrun.importers.onnx.rules.reductions import p_norm
from specrun.numerics.formats import FLOAT32
from specrun.ops.base import broadcasts_to
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted, sliced


def widened(parameter: Symbol | None, x: Symbol) -> Any:
    """A norm takes parameters of the dtype of x, or wider."""
    if parameter is None or parameter.dtype is x.dtype or parameter.dtype.bits > x.dtype.bits:
        return parameter
    return as_dtype(parameter, x.dtype if x.dtype.bits > 16 else FLOAT32)


def _scaled_norm(name: str, call: Call, x: Symbol, *parameters: Symbol | None) -> Symbol:
    """`layer_norm` or `rms_norm`, whose scale and offset may also vary along the leading axes."""
    settings = {"epsilon": call.get("epsilon", 1e-5), "axis": call.get("axis", -1)}
    if all(p is None or broadcasts_to(p.shape, x.shape[settings["axis"] :]) for p in parameters):
        return getattr(ops, name)(x, *(widened(p, x) for p in parameters), **settings)  # type: ignore[no-any-return]
    y: Symbol = call.emit(name, x, **settings)
    for parameter, combine in zip(parameters, (ops.multiply, ops.add)):
        y = y if parameter is None else combine(y, converted(parameter, y.dtype))
    return y


def _statistics(call: Call, x: Symbol, *, centred: bool) -> tuple[Symbol, Symbol]:
    """The mean and the reciprocal of the deviation, in the node's `stash_type`."""
    x = converted(x, call.dtype("stash_type", FLOAT32))
    axes = tuple(range(call.get("axis", -1) % len(x.shape), len(x.shape)))
    spread = ops.var(x, axes, True) if centred else ops.mean(ops.square(x), axes, True)
    return ops.mean(x, axes, True), ops.reciprocal(ops.sqrt(spread + call.get("epsilon", 1e-5)))


@rule("LayerNormalization")
def layer_norm(call: Call, x: Symbol, scale: Symbol, offset: Symbol | None = None) -> tuple[Symbol, ...]:
    y = _scaled_norm("layer_norm", call, x, scale, offset)
    return (y, *_statistics(call, x, centred=True)) if len(call.node.output) > 1 else (y,)


@rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(call: Call, x: Symbol, scale: Symbol) -> tuple[Symbol, ...]:
    call.get("stash_type")  # The oracle is exact in any.
    y = converted(_scaled_norm("rms_norm", call, x, scale), scale.dtype)
    return (y, _statistics(call, x, centred=False)[1]) if call.wants(1) else (y,)


@rule("BatchNormalization")
def batch_norm(call: Call, x: Symbol, *given: Symbol) -> Any:
    scale, offset, mean, var = (widened(parameter, x) for parameter in given)
    if not call.get("training_mode", 0):
        return ops.batch_norm_inference(x, scale, offset, mean, var, call["epsilon"], 1)
    y, *statistics = call.emit("batch_norm_training", x, scale, offset, call["epsilon"], 1)
    momentum = call["momentum"]
    return y, *(old * momentum + converted(new, old.dtype) * (1 - momentum) for old, new in zip(given[2:], statistics))


@rule("InstanceNormalization")
def instance_norm(call: Call, x: Symbol, scale: Symbol, offset: Symbol) -> Symbol:
    return ops.instance_norm(x, scale, offset, call["epsilon"])


@rule("GroupNormalization")
def group_norm(call: Call, x: Symbol, scale: Symbol, offset: Symbol) -> Symbol:
    """Before opset 21 there was a scale and an offset for each group, not for each channel."""
    parameters = (p if p.shape == x.shape[1:2] else ops.repeat(p, x.shape[1] // p.shape[0]) for p in (scale, offset))
    return ops.group_norm(x, call["num_groups"], *parameters, call["epsilon"])


@rule("LpNormalization")
def lp_norm(call: Call, x: Symbol) -> Symbol:
    norm = p_norm(x, call["p"], call["axis"], True)
    return x / ops.where(ops.equal(norm, 0), 1, norm)


@rule("LRN")
def local_response_norm(call: Call, x: Symbol) -> Symbol:
    size, channels = call["size"], x.shape[1]
    widths = ((0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (len(x.shape) - 2))
    wide = promoted(x)
    squares = ops.pad(ops.square(wide), widths)
    total = ops.sum(ops.stack(tuple(sliced(squares, 1, i, i + channels) for i in range(size))), 0)
    base = ops.may_round(total * (call["alpha"] / size) + call["bias"], x.dtype)
    return converted(wide / ops.may_round(ops.pow(base, call["beta"]), x.dtype), x.dtype)
