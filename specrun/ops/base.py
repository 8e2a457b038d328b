"""What every op has, and the helpers of shape rules."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from specrun.errors import RejectedError, RejectionKind, Unsupported
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import Array, DType, Shape, TensorType
from specrun.numerics.modes import Rules
from specrun.ops.parameters import REQUIRED, Parameter
from specrun.ops.properties import Arithmetic, Continuity, Product, Role
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol

type Results[Value] = Value | tuple[Value, ...]
type Axis = int | tuple[int, ...] | None
"""An `axis` attribute. None names all axes."""
type Gradients = Sequence[Symbol | None]
"""One for each operand; None where it is zero."""

FLOATS = ("float",)
INEXACT = ("float", "complex")
REALS = ("float", "int")
ORDERED = ("float", "int", "bool")
NUMBERS = ("float", "int", "complex")
ANY_KIND = ("float", "int", "complex", "bool")


@dataclass(slots=True)
class Site:
    """One use of an op: its attributes, the types of its operands and results, and the rules in force."""

    attributes: Mapping[str, Any]
    operands: Sequence[Any]
    """A `TensorType` each, or None for an optional operand that is left out."""
    results: Sequence[TensorType]
    rules: Rules

    @property
    def dtype(self) -> DType:
        return self.results[0].dtype

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]


class Op(ABC):
    """One op's definition.

    The methods take the operands in the order of `parameters`, with None for an optional one that is left out, and a
    subclass gives each its name and type. With several `result_names`, they return a tuple.
    """

    name: str
    summary: str
    family = "other"
    """The heading under which `specrun ops` lists it."""
    accuracy = "its own rule"
    """The error rule in a few words, for `specrun ops`."""
    parameters: tuple[Parameter, ...]
    result_names: tuple[str, ...] = ("result",)
    public = True
    variadic = False
    """The first parameter is a list, which holds all operands."""
    elementwise = False
    """Each result depends only on the operands' elements at its own index, after broadcasting."""
    arithmetic = Arithmetic.ROUNDED
    continuity = Continuity.SMOOTH
    product: Product | None = None
    """Set if it multiplies matrices, whose float32 operands `precision` lets a backend narrow."""

    @cached_property
    def operand_names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters if parameter.read is None)

    @property
    def keyword_operands(self) -> tuple[str, ...]:
        """The optional operands, which a kernel receives by keyword."""
        return tuple(p.name for p in self.parameters if p.read is None and p.default is not REQUIRED)

    def role(self, position: int) -> Role:
        """What the op does with the operand at this position."""
        operands = [parameter for parameter in self.parameters if parameter.read is None]
        return operands[0 if self.variadic else position].role

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    @property
    def adds(self) -> bool:
        """Whether a fused multiply-add can take in a product among its operands without rounding it."""
        return self.arithmetic is Arithmetic.SUM

    @property
    def decomposes(self) -> bool:
        return type(self).decompose is not Op.decompose

    @abstractmethod
    def infer(self, *operands: Any, **attributes: Any) -> Results[TensorType]:
        """The result's type from those of the operands, or a `RejectedError`."""

    @abstractmethod
    def value(self, site: Site, /, *operands: Any, **_: Any) -> Results[Array]:
        """The exact result of wide operands, as a wide array, not yet rounded to its dtype."""

    @abstractmethod
    def bound(self, site: Site, /, *operands: Any, **_: Any) -> Results[Estimate]:
        """An interval that holds every correct result, from the `Estimate`s of the operands."""

    def decompose(self, *operands: Any, **attributes: Any) -> Results[Symbol]:
        """The op written in other ops on `Symbol`s. A backend that lacks the op runs this instead."""
        raise Unsupported(f"{self.name} has no decomposition")

    def backward(self, *grad_result_and_operands: Any, **attributes: Any) -> Gradients:
        """Each operand's gradient, written in other ops on `Symbol`s, from the result's gradient and the result."""
        raise Unsupported(f"the oracle has no gradient rule for {self.name}")

    def products(self, site: Site) -> int:
        """How many multiplications a matrix product or convolution takes."""
        return 0

    def stacks(self, operands: Sequence[TensorType]) -> bool:
        """Whether `value` broadcasts over leading axes that are added to operands of these types."""
        return self.elementwise

    def number_dtype(self, position: int, operands: Sequence[TensorType | None], **attributes: Any) -> DType | None:
        """The dtype that a plain number takes as the operand at this position."""
        return next((operand.dtype for operand in operands if operand is not None), None)

    def sample(self, draw: Sampler) -> Arguments:
        """Random arguments for one use. Those that `infer` rejects are drawn again; see `sampling.sample`."""
        raise RejectedError("value", f"{self.name} has no sampler")


class Expanded(Op):
    """An op that is defined by its decomposition, from which it has its value, bound and gradient."""

    arithmetic, accuracy = Arithmetic.COMPOSITE, "composite"

    @abstractmethod
    def decompose(self, *operands: Any, **attributes: Any) -> Results[Symbol]: ...

    def value(self, site: Site, /, *operands: Any, **_: Any) -> NoReturn:
        raise TypeError(f"{self.name} is evaluated through its decomposition")

    bound = value


def require(condition: object, message: str, kind: RejectionKind = "shape") -> None:
    if not condition:
        raise RejectedError(kind, message)


def common_dtype(kinds: Sequence[str], *operands: TensorType | None) -> DType:
    first, *others = (operand.dtype for operand in operands if operand is not None)
    for other in others:
        if other is not first:
            raise RejectedError("dtype", f"the operands are {first} and {other}; there is no promotion, so cast one")
    if first.kind not in kinds:
        raise RejectedError("dtype", f"it takes {' or '.join(kinds)} operands, not {first}")
    return first


def broadcast(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise RejectedError("shape", f"the shapes {[list(shape) for shape in shapes]} do not broadcast") from None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1]))


def axis_index(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for a tensor of rank {rank}", "value")
    return axis % rank


def axis_indices(axis: Axis, rank: int) -> tuple[int, ...]:
    """The axes that an `axis` attribute names, counted from 0. None names all, and an empty list none."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(axis_index(one, rank) for one in (axis if isinstance(axis, tuple) else (axis,)))
    require(len(set(axes)) == len(axes), f"an axis is repeated in {list(axes)}", "value")
    return axes


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def with_dtype(estimate: Estimate, dtype: DType) -> Estimate:
    parts = estimate.value, estimate.low, estimate.high, estimate.may_be_nan, estimate.sigma
    return Estimate(dtype, *parts, estimate.origin, estimate.test)
