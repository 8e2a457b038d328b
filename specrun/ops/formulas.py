"""Activations and other elementwise ops that are short formulas in the plain ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import TensorType
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, Expanded, Gradients, Op, axis_index, broadcast, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.sampling import FINITE, Arguments, Sampler
from specrun.ops.symbol import Symbol, ops, sliced, unbroadcast

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772848170429916717, 1.0507009873554804934193349852946
"""From Klambauer and others, "Self-Normalizing Neural Networks"."""


@dataclass(eq=False)
class Formula(Expanded):
    name: str
    summary: str
    formula: Callable[..., Symbol]
    parameters: tuple[Parameter, ...] = read.operands("x")
    family: str = "activation"
    elementwise = True

    def infer(self, *operands: TensorType, **attributes: float) -> TensorType:
        require(self.name != "celu" or attributes["alpha"], "alpha cannot be zero", "value")
        return TensorType(common_dtype(FLOATS, *operands), broadcast(*(x.shape for x in operands)))

    def decompose(self, *operands: Symbol, **attributes: Any) -> Symbol:
        return self.formula(*operands, **attributes)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, domain=FINITE)
        others = {name: x.like(draw.broadcastable(x.shape), FINITE) for name in self.operand_names[1:]}
        settings = {p.name: draw.pick(p.default, 0.2, 1.5) for p in self.parameters if p.read is not None}
        return {self.operand_names[0]: x, **others, **settings}


def _with(name: str, default: float) -> tuple[Parameter, ...]:
    return Parameter("x"), Parameter(name, read.number, default)


def _leaky(x: Symbol, slope: Symbol | float) -> Symbol:
    return ops.where(ops.exceeds(x, 0), x, x * slope)


def _exponential(x: Symbol, alpha: float, stretch: float = 1.0) -> Symbol:
    # The exponential never sees a positive x, whose overflow would make the gradient NaN.
    positive = ops.exceeds(x, 0)
    negative = ops.where(positive, 0, x)
    # ONNX defines these as exp(x) − 1, which keeps the error of an exponential near one: 3 ULP, or 6 roundoffs.
    curve = ops.may_cancel(ops.expm1(negative if stretch == 1 else negative / stretch), 3)
    return ops.where(positive, x, curve * alpha)


def _hardsigmoid(x: Symbol) -> Symbol:
    # Kernels compute (x + 3) / 6, or x / 6 + 1/2, which cancels near −3.
    return ops.clip(ops.may_cancel(x + 3, x), 0, 6) / 6


def _lerp(start: Symbol, end: Symbol, weight: Symbol) -> Symbol:
    # Kernels step from the nearer end or weigh both ends, so either end may be rounded on the way.
    return ops.may_round(start) + weight * (ops.may_round(end) - ops.may_round(start))


class Lerp(Formula):
    def backward(self, grad: Symbol, y: Symbol, start: Symbol, end: Symbol, weight: Symbol) -> Gradients:
        by_end = grad * weight
        # Kernels take grad · (1 − weight), or grad − by_end, which has the rounding of by_end instead.
        by_start = grad * (1 - weight) + (ops.may_round(by_end) - by_end)
        by_weight = grad * (ops.may_round(end) - ops.may_round(start))
        return unbroadcast(by_start, start), unbroadcast(by_end, end), unbroadcast(by_weight, weight)


class GatedLinearUnit(Expanded):
    name, family, summary = "glu", "activation", "the first half along an axis, times the sigmoid of the second half"
    parameters = (Parameter("x"), Parameter("axis", to_integer, -1))

    def infer(self, x: TensorType, axis: int) -> TensorType:
        axis = axis_index(axis, x.rank)
        require(x.shape[axis] % 2 == 0, f"an axis of {x.shape[axis]} has no halves")
        return TensorType(common_dtype(FLOATS, x), (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :]))

    def decompose(self, x: Symbol, axis: int) -> Symbol:
        half = x.shape[axis] // 2
        return sliced(x, axis, None, half) * ops.sigmoid(sliced(x, axis, half))

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (1, 4), FINITE)
        return {"x": x, "axis": draw.pick(*(axis for axis, size in enumerate(x.shape) if size % 2 == 0))}


# fmt: off
OPS: list[Op] = [
    Formula("relu6", "x held between 0 and 6", lambda x: ops.where(ops.exceeds(x, 6), 6, ops.relu(x))),
    Formula("leaky_relu", "x where it is positive, else x · negative_slope",
            lambda x, negative_slope: _leaky(x, negative_slope), _with("negative_slope", 0.01)),
    Formula("prelu", "x where it is positive, else x · weight; the weight broadcasts", _leaky,
            read.operands("x", "weight")),
    Formula("elu", "x where it is positive, else alpha · (eˣ − 1)", _exponential, _with("alpha", 1.0)),
    Formula("celu", "x where it is positive, else alpha · (exp(x / alpha) − 1)",
            lambda x, alpha: _exponential(x, alpha, alpha), _with("alpha", 1.0)),
    Formula("selu", "1.0507… · elu(x, 1.6732…)", lambda x: _exponential(x, _SELU_ALPHA) * _SELU_SCALE),
    Formula("hardsigmoid", "(x + 3) / 6, held between 0 and 1", _hardsigmoid),
    Formula("hardswish", "x · hardsigmoid(x)", lambda x: x * _hardsigmoid(x)),
    Formula("mish", "x · tanh(softplus(x))", lambda x: x * ops.tanh(ops.softplus(x))),
    Formula("log_sigmoid", "log sigmoid(x)", lambda x: -ops.softplus(-x)),
    Formula("softsign", "x / (1 + |x|)", lambda x: x / (ops.abs(x) + 1)),
    GatedLinearUnit(),
    Lerp("lerp", "start + weight · (end − start)", _lerp, read.operands("start", "end", "weight"), "ternary"),
]
# fmt: on
