"""Group and instance norm, rotary embedding and the running product."""

import math
from typing import Any

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import FLOAT32, TensorType
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, REALS, Expanded, Op, axis_index, broadcasts_to, common_dtype, require
from specrun.ops.normalisation import check_parameters, plain_affine
from specrun.ops.parameters import Parameter, optional_operand
from specrun.ops.sampling import FINITE, Arguments, Domain, Drawn, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted, sliced

_AFFINE = (optional_operand("scale"), optional_operand("offset"), Parameter("epsilon", read.number, 1e-5))


class GroupNorm(Expanded):
    name, family = "group_norm", "normalisation"
    summary = "x, with the axes batch, channel and any more, normalised in groups of channels and scaled per channel"
    parameters: tuple[Parameter, ...] = (Parameter("x"), Parameter("groups", to_integer), *_AFFINE)

    def infer(self, x: TensorType, *parameters: TensorType | None, **attributes: Any) -> TensorType:
        require(x.rank > 1, "x has the axes batch and channel")
        groups = attributes.get("groups", 1)
        require(groups > 0 and x.shape[1] % groups == 0, f"{x.shape[1]} channels do not make {groups} groups", "value")
        check_parameters(x, x.shape[1:2], *parameters, exactly=True)
        return x

    def decompose(self, x: Symbol, *parameters: Symbol | None, **attributes: Any) -> Symbol:
        batch, channels, *space = x.shape
        groups = attributes.get("groups", max(channels, 1))
        grouped = ops.reshape(x, (batch, groups, channels // groups * math.prod(space)))
        normalised = ops.reshape(ops.layer_norm(grouped, epsilon=attributes["epsilon"]), x.shape)
        return plain_affine(normalised, *(p and self._per_channel(p, x) for p in parameters))

    def _per_channel(self, parameter: Symbol, x: Symbol) -> Symbol:
        return ops.reshape(parameter, (x.shape[1], *[1] * (len(x.shape) - 2)))

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (3, 5), FINITE)
        channels = x.shape[1]
        groups = draw.pick(*(count for count in range(1, min(channels, 64) + 1) if channels % count == 0))
        require(math.prod(x.shape[2:]) > 1, "one value has no variance")
        scale = draw.maybe(x.like((channels,), FINITE), 0.7)
        arguments = {"x": x, "scale": scale, "offset": scale, "epsilon": draw.pick(1e-5, 1e-6, 1e-3)}
        return arguments | ({"groups": groups} if self.name == "group_norm" else {})


class InstanceNorm(GroupNorm):
    name, summary = "instance_norm", "`group_norm` with a group for each channel"
    parameters = (Parameter("x"), *_AFFINE)

    def _per_channel(self, parameter: Symbol, x: Symbol) -> Symbol:
        """Often a batch norm with repeated parameters, which rounds each sample's share of their gradients."""
        column = super()._per_channel(parameter, x)
        return ops.broadcast_to(column, (x.shape[0], *column.shape))


class RotaryEmbedding(Expanded):
    name, family = "rotary_embedding", "product"
    summary = "each pair of features turned by an angle; a pair has one from each half, or neighbours if interleaved"
    parameters = (*read.operands("x", "cos", "sin"), Parameter("interleaved", read.boolean, False))

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType, interleaved: bool) -> TensorType:
        common_dtype(FLOATS, x), common_dtype(FLOATS, cos, sin)
        require(
            x.rank and cos.rank and cos.shape == sin.shape, "cos and sin have one shape, with a value for each pair"
        )
        require(2 * cos.shape[-1] <= x.shape[-1], f"{x.shape[-1]} features do not make {cos.shape[-1]} pairs")
        require(broadcasts_to(cos.shape[:-1], x.shape[:-1]), f"cos and sin do not broadcast to {list(x.shape[:-1])}")
        return x

    def decompose(self, x: Symbol, cos: Symbol, sin: Symbol, interleaved: bool) -> Symbol:
        pairs = cos.shape[-1]
        spans = [(0, 2 * pairs, 2), (1, 2 * pairs, 2)] if interleaved else [(0, pairs), (pairs, 2 * pairs)]
        (a, b), cos, sin = (sliced(x, -1, *span) for span in spans), as_dtype(cos, x.dtype), as_dtype(sin, x.dtype)
        turned = ops.stack((a * cos - b * sin, b * cos + a * sin), -1 if interleaved else -2)
        turned = ops.reshape(turned, (*x.shape[:-1], 2 * pairs))
        return turned if 2 * pairs == x.shape[-1] else ops.concat((turned, sliced(x, -1, 2 * pairs)), -1)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (2, 4), FINITE)
        pairs = draw.pick(x.shape[-1] // 2, x.shape[-1] // 2, draw.between(1, x.shape[-1] // 2))
        dtype = draw.pick(x.dtype, FLOAT32) if x.dtype.bits < 32 else x.dtype
        table = Drawn(TensorType(dtype, (*draw.broadcastable(x.shape[:-1]), pairs)), Domain(-1, 1))
        return {"x": x, "cos": table, "sin": table, "interleaved": draw.flag()}


class RunningProduct(Expanded):
    name, family, summary = "cumprod", "reduction", "running products along an axis"
    parameters = (Parameter("x"), Parameter("axis", to_integer, -1))

    def infer(self, x: TensorType, axis: int) -> TensorType:
        axis_index(axis, x.rank)
        return TensorType(common_dtype(REALS, x), x.shape)

    def decompose(self, x: Symbol, axis: int) -> Symbol:
        # Each pass doubles the run of factors that an element holds. Any order takes as many roundings.
        products, run = promoted(x), 1
        while run < x.shape[axis]:
            longer = sliced(products, axis, run) * sliced(products, axis, None, -run)
            longer = ops.may_round(longer, x.dtype) if x.dtype.inexact else longer
            products, run = ops.concat((sliced(products, axis, None, run), longer), axis), 2 * run
        products = as_dtype(products, x.dtype)
        return ops.may_round_gradient(products) if x.dtype.inexact else products

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(REALS, (1, 3), FINITE)
        axis = draw.axis(x.rank)
        # Many factors stay in range only if they are near one.
        reach = 1 / math.sqrt(x.shape[axis] + 1)
        return {"x": x.like(domain=Domain(1 - reach, 1 + reach)) if x.dtype.inexact else x, "axis": axis}


OPS: list[Op] = [GroupNorm(), InstanceNorm(), RotaryEmbedding(), RunningProduct()]
