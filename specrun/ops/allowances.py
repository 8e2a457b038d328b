"""Ops that change no exact value, and say where a correct implementation may lose precision."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from specrun.numerics.convert import representable
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT32, FLOAT64, Array, DType, TensorType
from specrun.numerics.modes import working_format
from specrun.numerics.rounding import spacing
from specrun.numerics.witnesses import Panel, Stack
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, Expanded, Gradients, Op, Site, common_dtype, with_dtype
from specrun.ops.parameters import Parameter
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops


class MayCast(Op):
    name, family, elementwise = "may_cast", "conversion", True
    computes_in_float32 = True
    summary = "x in another float dtype, which a kernel may round to or keep wider; the exact value is x"
    accuracy = "correctly rounded, or not at all"
    parameters = (Parameter("x"), Parameter("dtype", read.dtype))

    def infer(self, x: TensorType, dtype: DType) -> TensorType:
        common_dtype(FLOATS, x)
        return TensorType(common_dtype(FLOATS, TensorType(dtype, ())), x.shape)

    def value(self, site: Site, x: Array) -> Array:
        return x

    def bound(self, site: Site, x: Estimate) -> Estimate:
        x = with_dtype(x.flushed(site.rules), site.dtype)
        if (radius := self._folding_error(site, x.value)) is not None:
            x = x.widened(radius, x.test)
        return replace(x, test="correct rounding" if x.test == "exact" else x.test).rounded(site.rules)

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        if (radius := self._folding_error(site, x[0, ...])) is not None and len(x) == 1:
            x = panel.perturbed(x, np.zeros(()), radius)
        # A number has one error when it is rounded, and no scatter.
        return panel.rounded(x, site.dtype.format, dithers=False) if self._is_a_number(x) and self._narrows(site) else x

    def rounds(self, site: Site, operands: Sequence[Any]) -> bool:
        return self._narrows(site) and not self._is_a_number(operands[0])

    def _folding_error(self, site: Site, x: Array) -> Array | None:
        """A kernel folds an inexact number with others, as `lerp` makes 0.9 from 1 − 0.1, so it may err either way."""
        if x.size != 1 or representable(x, site.dtype) == x:
            return None
        return spacing(x, working_format(site.dtype))

    def _is_a_number(self, x: Stack) -> bool:
        return x[0].size == 1 and bool(x[0] == x[-1])

    def _narrows(self, site: Site) -> bool:
        source, target = site.operands[0].dtype.format, site.dtype.format
        return bool(target.mantissa_bits < source.mantissa_bits or target.smallest > source.smallest)

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType:
        return FLOAT32 if attributes["dtype"].bits < 32 else FLOAT64

    def decompose(self, x: Symbol, dtype: DType) -> Symbol:
        return as_dtype(x, dtype)

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, dtype: DType) -> Gradients:
        return [as_dtype(grad, x.dtype)]

    def sample(self, draw: Sampler) -> Arguments:
        return {"x": draw.operand(FLOATS), "dtype": draw.dtype(FLOATS)}


class MayRound(Op):
    name, family, elementwise = "may_round", "conversion", True
    computes_in_float32 = True
    summary = "x, which a kernel may round to the dtype (by default its own), also after scaling it by a constant"
    accuracy = "half an ULP of the dtype, at any scale"
    parameters = (Parameter("x"), Parameter("dtype", read.optional(read.dtype), None))

    def infer(self, x: TensorType, dtype: DType | None) -> TensorType:
        common_dtype(FLOATS, TensorType(dtype or x.dtype, ()))
        return TensorType(common_dtype(FLOATS, x), x.shape)

    def value(self, site: Site, x: Array) -> Array:
        return x

    def bound(self, site: Site, x: Estimate) -> Estimate:
        form = (site["dtype"] or site.dtype).format
        size = np.maximum(np.abs(x.low), np.abs(x.high))
        radius = np.where(np.isfinite(size), np.minimum(size * form.unit_roundoff + form.smallest / 2, size), 0.0)
        return x.widened(radius, "ulp budget").rounded(site.rules)

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        if site["dtype"] is site.dtype:
            # The step that made it has rounded it so already.
            return x
        return panel.rounded(x, (site["dtype"] or site.dtype).format)

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        return False

    def decompose(self, x: Symbol, dtype: DType | None) -> Symbol:
        return x

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, dtype: DType | None) -> Gradients:
        return [ops.may_round(grad, dtype)]

    def sample(self, draw: Sampler) -> Arguments:
        return {"x": draw.operand(FLOATS), "dtype": draw.maybe(draw.dtype(FLOATS))}


class MayCancel(Op):
    name, family, elementwise, public = "may_cancel", "conversion", True, False
    computes_in_float32 = True
    summary = "x, which a kernel may reach through float32 or float64 terms of the given size"
    accuracy = "two roundoffs of the size"
    parameters = read.operands("x", "size")

    def infer(self, x: TensorType, size: TensorType) -> TensorType:
        return x

    def value(self, site: Site, x: Array, size: Array) -> Array:
        return x

    def radius(self, site: Site, size: Array) -> Array:
        return np.asarray(2 * working_format(site.dtype).unit_roundoff * np.abs(size))

    def bound(self, site: Site, x: Estimate, size: Estimate) -> Estimate:
        return x.widened(self.radius(site, size.value), x.test)

    def witness(self, site: Site, panel: Panel, x: Stack, size: Stack) -> Stack:
        return panel.within(x, self.radius(site, size[0]))

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        return False

    def decompose(self, x: Symbol, size: Symbol) -> Symbol:
        return x

    def backward(self, grad: Symbol, result: Symbol, x: Symbol, size: Symbol) -> Gradients:
        return grad, None


class MayFlush(Op):
    name, family, elementwise, public = "may_flush", "conversion", True, False
    summary = "x, which a kernel may give as zero where it is subnormal"
    accuracy, computes_in_float32 = "exact, or flushed", True
    parameters = read.operands("x")

    def infer(self, x: TensorType) -> TensorType:
        return x

    def value(self, site: Site, x: Array) -> Array:
        return x

    def bound(self, site: Site, x: Estimate) -> Estimate:
        return x.flushed(replace(site.rules, subnormals="either"))

    def witness(self, site: Site, panel: Panel, x: Stack) -> Stack:
        return panel.flushed(x, site.dtype.format)

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        return False

    def decompose(self, x: Symbol) -> Symbol:
        return x

    def backward(self, grad: Symbol, result: Symbol, x: Symbol) -> Gradients:
        return [grad]


class MayRoundGradient(Expanded):
    name, family, public, elementwise = "may_round_gradient", "conversion", False, True
    summary = "x, whose gradient a kernel may round three times"
    parameters = read.operands("x")

    def infer(self, x: TensorType) -> TensorType:
        return x

    def decompose(self, x: Symbol) -> Symbol:
        return x

    def backward(self, grad: Symbol, result: Symbol, x: Symbol) -> Gradients:
        """The usual gradient of a product multiplies by the result, perhaps adds, and divides by the factor."""
        return [ops.may_round(ops.may_round(ops.may_round(grad)))]


OPS: list[Op] = [MayCast(), MayRound(), MayCancel(), MayFlush(), MayRoundGradient()]
