"""Matrix products."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.exact import to_integer
from specrun.numerics.formats import FLOAT32, Array, DType, Shape, TensorType
from specrun.numerics.witnesses import Panel, Stack, with_rank
from specrun.ops import parameters as read
from specrun.ops.base import (
    FLOATS,
    NUMBERS,
    Gradients,
    Op,
    Site,
    aligned_axes,
    broadcast,
    broadcasts_to,
    common_dtype,
    require,
)
from specrun.ops.parameters import Parameter, optional_operand
from specrun.ops.properties import Arithmetic, Product
from specrun.ops.sampling import FINITE, POSITIVE, Arguments, Sampler
from specrun.ops.sum_bounds import as_factor, rounded_parts, sum_bound
from specrun.ops.sum_witnesses import Terms, factor_witnesses, modelled_sums
from specrun.ops.sums import Sum, narrowed
from specrun.ops.symbol import Symbol, conjugate, ops, unbroadcast


def _product_shape(a: Shape, b: Shape) -> Shape:
    require(a and b, "a product has no scalar operands")
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        require(False, f"the inner dimensions differ: {list(a)} by {list(b)}")
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def is_swapped(attributes: Any, side: str) -> bool:
    return bool(attributes[f"transpose_{side}"] or attributes[f"adjoint_{side}"])


def _oriented_shape(shape: Shape, attributes: Any, side: str) -> Shape:
    if not is_swapped(attributes, side):
        return shape
    both = attributes[f"transpose_{side}"] and attributes[f"adjoint_{side}"]
    require(not both, "an operand is transposed or adjoint, not both", "value")
    require(len(shape) > 1, "a vector cannot be transposed")
    return (*shape[:-2], shape[-1], shape[-2])


def oriented(attributes: Any, side: str, x: Any) -> Any:
    """An operand as it enters the product. It works on the arrays of NumPy, torch and JAX alike."""
    if not is_swapped(attributes, side):
        return x
    return x.conj().mT if attributes[f"adjoint_{side}"] else x.mT


def _swap(x: Symbol) -> Any:
    rank = len(x.shape)
    return ops.transpose(x, (*range(rank - 2), rank - 1, rank - 2))


class Matmul(Op):
    name, family, accuracy = "matmul", "product", "sum"
    arithmetic, product = Arithmetic.SUM, Product.MATMUL
    computes_in_float32 = True
    summary = "the matrix product, plus `initial`; batch axes broadcast"
    parameters = (
        *read.operands("a", "b"),
        *(Parameter(f"{form}_{side}", read.boolean, False) for form in ("transpose", "adjoint") for side in "ab"),
        optional_operand("initial"),
        Parameter("out_dtype", read.optional(read.dtype), None),
    )

    def infer(self, a: TensorType, b: TensorType, initial: TensorType | None, **attributes: Any) -> TensorType:
        dtype = attributes["out_dtype"] or common_dtype(NUMBERS, a, b)
        require(a.dtype.kind == b.dtype.kind == dtype.kind != "bool", "its dtypes must be numbers of one kind", "dtype")
        shape = _product_shape(_oriented_shape(a.shape, attributes, "a"), _oriented_shape(b.shape, attributes, "b"))
        if initial is not None:
            require(initial.dtype.kind == dtype.kind, f"initial is {initial.dtype}, and the result {dtype}", "dtype")
            require(broadcasts_to(initial.shape, shape), f"initial does not broadcast to the result, {list(shape)}")
        return TensorType(dtype, shape)

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return attributes["out_dtype"] or super().number_dtype(position, operands)

    def stacks(self, operands: Sequence[Any]) -> bool:
        return bool(operands[0].rank > 1 and operands[1].rank > 1)

    def operand_axes(self, site: Site, axis: int) -> list[int | None] | None:
        a, b, _ = site.operands
        if a.rank == 1 or b.rank == 1:
            is_row = b.rank == 1 and site.operands[2] is None and not is_swapped(site, "a")
            return [axis, None, None] if is_row else None
        axes = aligned_axes(site, axis)
        if axis == site.results[0].rank - 2:
            axes[:2] = a.rank - (1 if is_swapped(site, "a") else 2), None
        elif axis == site.results[0].rank - 1:
            axes[:2] = None, b.rank - (2 if is_swapped(site, "b") else 1)
        return axes

    def _sum(self, site: Site) -> Sum:
        terms = site.operands[0].shape[-2 if is_swapped(site, "a") else -1]
        return Sum(site, np.matmul, terms, parts=rounded_parts(site, terms))

    def products(self, site: Site) -> int:
        return self._sum(site).terms * site.results[0].size

    def value(self, site: Site, a: Array, b: Array, initial: Array | None) -> Array:
        factors = [oriented(site, "a", narrowed(site, a)), oriented(site, "b", narrowed(site, b))]
        return self._sum(site).value(factors, initial)

    def bound(self, site: Site, a: Estimate, b: Estimate, initial: Estimate | None) -> Estimate:
        factors = [_oriented_estimate(site, side, as_factor(site, x, Product.MATMUL)) for side, x in zip("ab", (a, b))]
        return sum_bound(self._sum(site), factors, initial and initial.flushed(site.rules)).rounded(site.rules)

    def witness(self, site: Site, panel: Panel, a: Stack, b: Stack, initial: Stack | None) -> Stack:
        factors = [
            oriented(site, side, factor_witnesses(site, panel, x, type_.dtype, Product.MATMUL))
            for side, x, type_ in zip("ab", (a, b), site.operands)
        ]
        initial = None if initial is None else with_rank(initial, site.results[0].rank)
        return modelled_sums(self._sum(site), panel, factors, Terms(0, (-1,)), initial)

    def backward(self, grad: Symbol, y: Symbol, a: Symbol, b: Symbol, initial: Any, **attributes: Any) -> Gradients:
        def orient(x: Symbol, side: str) -> Any:
            x = conjugate(x) if attributes[f"adjoint_{side}"] else x
            return _swap(x) if is_swapped(attributes, side) else x

        left = orient(a, "a") if len(a.shape) > 1 else ops.reshape(a, (1, *a.shape))
        right = orient(b, "b") if len(b.shape) > 1 else ops.reshape(b, (*b.shape, 1))
        full = ops.reshape(grad, _product_shape(left.shape, right.shape))
        by_a = unbroadcast(ops.matmul(full, right, adjoint_b=True, out_dtype=a.dtype), left)
        by_b = unbroadcast(ops.matmul(left, full, adjoint_a=True, out_dtype=b.dtype), right)
        return (
            ops.reshape(orient(by_a, "a"), a.shape),
            ops.reshape(orient(by_b, "b"), b.shape),
            initial and unbroadcast(grad, initial),
        )

    def sample(self, draw: Sampler) -> Arguments:
        a = draw.operand(NUMBERS, draw.pick((2, 2), (2, 2), (1, 4)))
        transpose_a, transpose_b = a.rank > 1 and draw.flag(0.15), draw.flag(0.25)
        sides = a.shape[-2 if transpose_a else -1], draw.size()
        b = a.like((*draw.pick(a.shape[:-2], draw.broadcastable(a.shape[:-2])), *sides[:: -1 if transpose_b else 1]))
        initial = draw.maybe(a.like(sides[1:]), 0.15 if a.rank == 2 else 0)
        return {"a": a, "b": b, "transpose_a": transpose_a, "transpose_b": transpose_b, "initial": initial}


def _oriented_estimate(site: Site, side: str, x: Estimate) -> Estimate:
    turned = x.moved(partial(oriented, site, side))
    if x.certain or x.dtype.kind != "complex":
        return turned
    # Conjugation swaps the imaginary ends of an interval.
    return Estimate.exactly(x.dtype, turned.value).widened(oriented(site, side, x.radius()), x.test)


def scale_shape(scale: Shape, operand: Shape, side: str, block: int | None) -> Shape:
    """The shape in which a scale lines up with its operand: per tensor, per row or column, or per block along K."""
    k = -1 if side == "a" else -2
    shape = list(operand)
    shape[k] = 1 if block is None else -(-operand[k] // block)
    if len(scale) == 1 and scale != (1,) and shape[k] == 1:
        scale = (*scale, 1) if side == "a" else (1, *scale)
    require(broadcasts_to(scale, tuple(shape)), f"scale_{side} has the shape {list(scale)}, which should be {shape}")
    return (1,) * (2 - len(scale)) + scale


class ScaledMatmul(Op):
    name, family, accuracy = "scaled_matmul", "product", "sum"
    arithmetic, product = Arithmetic.SUM, Product.MATMUL
    summary = "(a · scale_a) @ (b · scale_b), with scales per tensor, per row and column, or per `block` along K"
    parameters = (
        *read.operands("a", "b", "scale_a", "scale_b"),
        Parameter("block", read.optional(to_integer), None),
        Parameter("out_dtype", read.dtype),
    )

    def infer(self, *operands: TensorType, **attributes: Any) -> TensorType:
        a, b, scale_a, scale_b = operands
        block, dtype = attributes["block"], attributes["out_dtype"]
        for operand in (*operands, TensorType(dtype, ())):
            common_dtype(FLOATS, operand)
        require(a.rank > 1 and b.rank > 1, "its operands are matrices")
        require(block is None or block > 0, "a block is positive", "value")
        scale_shape(scale_a.shape, a.shape, "a", block), scale_shape(scale_b.shape, b.shape, "b", block)
        return TensorType(dtype, _product_shape(a.shape, b.shape))

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        return FLOAT32

    def spread(self, site: Site, side: str, scale: Array) -> Array:
        """A scale, made to broadcast against its operand."""
        shape, k = site.operands[side == "b"].shape, -1 if side == "a" else -2
        scale = scale.reshape(scale_shape(scale.shape, shape, side, site["block"]))
        return scale if scale.shape[k] == 1 else np.take(scale, np.arange(shape[k]) // site["block"], k)

    def operand_axes(self, site: Site, axis: int) -> list[int | None] | None:
        from_end, axes = axis - site.results[0].rank, aligned_axes(site, axis)
        if from_end < -2:
            return axes
        # Rows come from a and its scale, and columns from b and its scale. A scale of rank 1 has no other axis.
        side = from_end + 2
        scale = site.operands[2 + side]
        if scale.rank == 1 and scale.size > 1 and site["block"] is not None:
            return None
        own = [site.operands[side].rank + from_end, 0 if scale.rank == 1 and scale.size > 1 else axes[2 + side]]
        return [own[position // 2] if position % 2 == side else None for position in range(4)]

    def _sum(self, site: Site) -> Sum:
        # The two scalings round as two more terms would.
        return Sum(site, np.matmul, site.operands[0].shape[-1] + 2)

    def products(self, site: Site) -> int:
        return int(site.operands[0].shape[-1]) * site.results[0].size

    def value(self, site: Site, a: Array, b: Array, scale_a: Array, scale_b: Array) -> Array:
        return self._sum(site).value([a * self.spread(site, "a", scale_a), b * self.spread(site, "b", scale_b)])

    def bound(self, site: Site, a: Estimate, b: Estimate, scale_a: Estimate, scale_b: Estimate) -> Estimate:
        factors, scales = [], []
        for side, x, scale in (("a", a, scale_a), ("b", b, scale_b)):
            x, scale = (
                as_factor(site, x, Product.MATMUL),
                scale.flushed(site.rules).moved(partial(self.spread, site, side)),
            )
            factor = Estimate.exactly(x.dtype, x.value * scale.value)
            if not (x.certain and scale.certain):
                radius = x.radius() * (np.abs(scale.value) + scale.radius()) + np.abs(x.value) * scale.radius()
                factor = factor.widened(radius, x.test)
            factors.append(factor)
            scales.append(scale.value)
        return sum_bound(self._sum(site), factors, scales=scales).rounded(site.rules)

    def sample(self, draw: Sampler) -> Arguments:
        a = draw.operand(FLOATS, (2, 2), FINITE)
        if draw.first is None:
            # The op is meant for float8, so it takes that wherever it is on offer.
            float8 = [dtype for dtype in draw.dtypes if dtype.bits == 8 and dtype.inexact]
            a = a.like(domain=FINITE, dtype=draw.pick(*(float8 or [a.dtype])))
        (rows, inner), columns, block = a.shape, draw.size(), draw.maybe(draw.pick(4, 32, 128), 0.4)
        blocks = 1 if block is None else -(-inner // block)
        shapes = [(rows, blocks), (blocks, columns)] if block or draw.flag() else [(), ()]
        scale_a, scale_b = (a.like(shape, POSITIVE, FLOAT32) for shape in shapes)
        out_dtype = draw.pick(FLOAT32, *(d for d in draw.dtypes if d.kind == "float" and d.bits == 16))
        b = a.like((inner, columns), FINITE)
        return {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "block": block, "out_dtype": out_dtype}

    def witness(self, site: Site, panel: Panel, a: Stack, b: Stack, scale_a: Stack, scale_b: Stack) -> Stack:
        factors, scales = [], []
        for side, x, type_, scale in zip("ab", (a, b), site.operands, (scale_a, scale_b)):
            scale = with_rank(panel.each(partial(self.spread, site, side), scale), type_.rank)
            factors.append(factor_witnesses(site, panel, x, type_.dtype, Product.MATMUL) * scale)
            scales.append(scale[0])
        return modelled_sums(self._sum(site), panel, factors, Terms(0, (-1,)), scales=scales)


OPS: list[Op] = [Matmul(), ScaledMatmul()]
