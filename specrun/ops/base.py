"""What every op has, and the helpers of shape rules."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, cast

import numpy as np

from specrun.errors import RejectedError, RejectionKind, Unsupported
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT32, Array, DType, Shape, TensorType
from specrun.numerics.modes import Rules
from specrun.numerics.witnesses import Panel, Stack, members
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
    only_moves = False
    """It rearranges elements, and looks at none."""
    computes_in_float32 = False
    """`value` takes float32 arrays too, and is then as good as a float32 kernel."""
    arithmetic = Arithmetic.ROUNDED
    continuity = Continuity.SMOOTH
    other_form: str | None = None
    """A flag that chooses between two nearly equal functions, which kernels mix up."""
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

    def witness(self, site: Site, panel: Panel, /, *operands: Any, **_: Any) -> Results[Stack]:
        """The witnesses' results before their rounding, from their operands.

        By default each has the op's value, with an error that fills the op's own bound.
        """
        length = max((len(x) for x in operands if x is not None), default=1)
        values = [as_results(self.value(site, *members(operands, member))) for member in range(length)]
        stacks = [np.stack(column) for column in zip(*values, strict=True)]
        if self.rounds(site, operands) and not self.has_choices(site):
            exact = (x and Estimate.exactly(x.dtype, y[0, ...]) for x, y in zip(site.operands, operands))
            bounds = as_results(self.bound(replace(site, results=list(map(at_least_float32, site.results))), *exact))
            stacks = [panel.within(x, y.radius()) if y.dtype.inexact else x for x, y in zip(stacks, bounds)]
        return tuple(stacks) if len(stacks) > 1 else stacks[0]

    def rounds(self, site: Site, operands: Sequence[Stack | None]) -> bool:
        """Whether the witnesses' results are still to be rounded to their dtype."""
        return self.arithmetic is not Arithmetic.EXACT

    def continuity_at(self, site: Site) -> Continuity:
        return self.continuity

    def has_choices(self, site: Site) -> bool:
        """Whether its rules can admit distinct outcomes even for exact operands, as at a tie."""
        return self.continuity_at(site) is Continuity.JUMPS or not site.dtype.inexact

    def jump(self, site: Site, operands: Sequence[Stack | None]) -> Array | None:
        """For an op that goes in even steps: the distance between them, in the units of its first operand."""
        return None

    def decompose(self, *operands: Any, **attributes: Any) -> Results[Symbol]:
        """The op written in other ops on `Symbol`s. A backend that lacks the op runs this instead."""
        raise Unsupported(f"{self.name} has no decomposition")

    def backward(self, *grad_result_and_operands: Any, **attributes: Any) -> Gradients:
        """Each operand's gradient, written in other ops on `Symbol`s, from the result's gradient and the result."""
        raise Unsupported(f"the oracle has no gradient rule for {self.name}")

    def products(self, site: Site) -> int:
        """How many multiplications a matrix product or convolution takes."""
        return 0

    def operand_axes(self, site: Site, axis: int) -> Sequence[int | None] | None:
        """If the result can be computed in stretches of this axis: the axis of each operand that is cut with it.

        An operand that each stretch needs whole has None. One that is shorter is cut in proportion.
        """
        return aligned_axes(site, axis) if self.elementwise else None

    def cut_attributes(self, site: Site, axis: int, span: slice) -> Mapping[str, Any]:
        """The attributes with which it computes such a stretch."""
        return site.attributes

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


def as_results[Value](results: Results[Value]) -> Sequence[Value]:
    """An op's one result or several, as a sequence."""
    return results if type(results) is tuple else (cast(Value, results),)


def aligned_axes(site: Site, axis: int) -> list[int | None]:
    """The axis of each operand that broadcasting lines up with this one of the result, unless it repeats."""
    from_end = axis - site.results[0].rank
    return [x.rank + from_end if x and x.rank >= -from_end and x.shape[from_end] > 1 else None for x in site.operands]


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
    return replace(estimate, dtype=dtype)


def at_least_float32(type_: TensorType) -> TensorType:
    return type_._replace(dtype=FLOAT32) if type_.dtype.kind == "float" and type_.dtype.bits < 32 else type_
