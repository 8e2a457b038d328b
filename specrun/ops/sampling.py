"""Random valid arguments for ops. Each op's `sample` chooses through a `Sampler`, which its caller can steer."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from specrun.errors import RejectedError
from specrun.numerics.formats import DTYPES, DType, Shape, TensorType

if TYPE_CHECKING:
    from specrun.ops.base import Op

_USUAL = "bool int8 uint8 int16 int32 int64 float16 bfloat16 float32 float64 complex64"
USUAL_DTYPES = tuple(DTYPES[name] for name in _USUAL.split())


class Domain(NamedTuple):
    """The values of an operand for which the op's result is defined. Both ends are included."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    finite: bool = False
    """Neither an infinity nor NaN. That also holds wherever an end is finite."""

    def draw(self, type_: TensorType, random: np.random.Generator) -> np.ndarray[Any, Any]:
        """Wide values of middling size within the domain, not yet rounded to the dtype."""
        dtype, shape = type_
        if not dtype.inexact:
            low = max(self.low if math.isfinite(self.low) else -100, dtype.limits[0])
            high = min(self.high if math.isfinite(self.high) else 100, dtype.limits[1])
            values = random.integers(int(low), int(high), shape, endpoint=True)
            return np.asarray(np.where((values == 0) & self.nonzero, 1, values), dtype.wide)
        if dtype.kind == "complex":
            return np.asarray(random.normal(size=shape) + 1j * random.normal(size=shape))
        if math.isfinite(self.low):
            return np.asarray(random.uniform(self.low, min(self.high, self.low + 4), shape))
        return np.asarray(np.minimum(random.normal(size=shape), self.high))


ANY = Domain()
FINITE = Domain(finite=True)
POSITIVE = Domain(2.0**-6, 2.0**6)
"""For variances, scales and weights: away from zero and from overflow in every usual dtype."""
PROBABILITY = Domain(2.0**-7, 1 - 2.0**-7)


class Drawn(NamedTuple):
    """A sampled operand: its type, and the values that it may hold."""

    type: TensorType
    domain: Domain = ANY

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    def like(self, shape: Sequence[int] | None = None, domain: Domain = ANY, dtype: DType | None = None) -> Drawn:
        """Another operand, by default of the same shape and dtype."""
        return Drawn(TensorType(dtype or self.dtype, self.shape if shape is None else tuple(shape)), domain)


type Arguments = dict[str, Any]
"""By parameter name: a `Drawn` for an operand (a tuple of them for a list), or an attribute's value.
A parameter that is left out has its default."""


@dataclass
class Sampler:
    """The source of every choice in a sample. One that cannot be made for `first` raises `RejectedError`."""

    random: np.random.Generator
    dtypes: Sequence[DType] = USUAL_DTYPES
    """Those that operands and results may have, besides the dtypes of indices and masks. Repeat one to favour it."""
    choose_size: Callable[[], int] | None = None
    """Gives the length of each axis that may have any length. By default that is 1 to 6."""
    first: TensorType | None = field(default=None, kw_only=True)
    """The type that the first operand must have, so that the op can follow another."""

    def pick[Choice](self, *choices: Choice) -> Choice:
        if not choices:
            raise RejectedError("value", "there is nothing to choose from")
        return choices[int(self.random.integers(len(choices)))]

    def between(self, least: int, most: int) -> int:
        """A whole number, with both ends included."""
        if least > most:
            raise RejectedError("shape", f"there is no number from {least} to {most}")
        return int(self.random.integers(least, most, endpoint=True))

    def flag(self, chance: float = 0.5) -> bool:
        return bool(self.random.random() < chance)

    def maybe[Choice](self, choice: Choice, chance: float = 0.5) -> Choice | None:
        return choice if self.flag(chance) else None

    def size(self, least: int = 0) -> int:
        """The length of an axis that may have any length."""
        return max(least, self.choose_size() if self.choose_size else self.between(1, 6))

    def dtype(self, kinds: Sequence[str]) -> DType:
        return self.pick(*(dtype for dtype in self.dtypes if dtype.kind in kinds))

    def operand(self, kinds: Sequence[str], ranks: tuple[int, int] = (0, 4), domain: Domain = ANY) -> Drawn:
        """The first operand, of any shape that has a rank in this range."""
        if self.first is not None:
            if self.first.dtype.kind not in kinds or not ranks[0] <= self.first.rank <= ranks[1]:
                raise RejectedError("dtype", f"the op does not take {self.first}")
            return Drawn(self.first, domain)
        # Scalars exercise little, so they are drawn less often.
        rank = max(self.between(*ranks), int(self.flag(0.8) and ranks[1] > 0))
        return Drawn(TensorType(self.dtype(kinds), tuple(self.size() for _ in range(rank))), domain)

    def index(self, shape: Sequence[int], low: int, high: int) -> Drawn:
        """An operand of positions from `low` to `high`."""
        dtype = DTYPES[self.pick("int64", "int64", "int32")]
        return Drawn(TensorType(dtype, tuple(shape)), Domain(low, self.between(max(high, low), high)))

    def axis(self, rank: int) -> int:
        return self.between(-rank, rank - 1)

    def axes(self, rank: int) -> int | tuple[int, ...] | None:
        """An `axis` attribute that may name one axis, several, or all."""
        if not rank or self.flag(0.2):
            return None
        if self.flag(0.7):
            return self.axis(rank)
        return self.permutation(rank)[: self.between(1, rank)]

    def permutation(self, count: int) -> tuple[int, ...]:
        return tuple(map(int, self.random.permutation(count)))

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one; most often the same."""
        if self.flag(0.6):
            return shape
        return tuple(1 if self.flag(0.3) else size for size in shape[self.between(0, len(shape)) :])


def sample_attention(draw: Sampler) -> Arguments:
    """The arguments that all kinds of attention have."""
    q = draw.operand(("float",), (4, 4), FINITE)
    batch, heads, queries, features = q.shape
    key_heads = draw.pick(heads, draw.pick(*(count for count in range(1, min(heads, 64) + 1) if heads % count == 0)))
    keys = draw.pick(queries, draw.size(1))
    return {
        "q": q,
        "k": q.like((batch, key_heads, keys, features), FINITE),
        "v": q.like((batch, key_heads, keys, features if draw.flag(0.8) else draw.size(1)), FINITE),
        "mask": draw.maybe(q.like(draw.broadcastable((batch, heads, queries, keys)), dtype=DTYPES["bool"]), 0.3),
        "causal": draw.pick(False, False, True, "bottom_right"),
        "scale": draw.maybe(draw.pick(0.125, 0.3, 1.0), 0.3),
    }


class Sample(NamedTuple):
    """One valid use of an op."""

    arguments: Arguments
    operands: tuple[Drawn | None, ...]
    """In the order of a step's operands, with None for one that is left out."""
    results: tuple[TensorType, ...]

    def keywords[Value](self, values: Sequence[Value | None]) -> dict[str, Any]:
        """The arguments for `Builder.emit`, with these values in place of `operands`."""
        given = (value for value in values if value is not None)

        def replaced(argument: Any) -> Any:
            if isinstance(argument, Drawn):
                return next(given)
            return tuple(map(replaced, argument)) if isinstance(argument, tuple) else argument

        return {name: replaced(argument) for name, argument in self.arguments.items()}


def sample(op: Op, draw: Sampler, attempts: int = 20) -> Sample | None:
    """Valid arguments for the op, or None if it has none for the sampler's dtypes, sizes and first operand."""
    for _ in range(attempts):
        with suppress(RejectedError):
            drawn = op.sample(draw)
            arguments = {p.name: drawn.get(p.name, p.default) for p in op.parameters}
            listed = [arguments[name] for name in op.operand_names]
            operands = tuple(listed[0]) if op.variadic else tuple(listed)
            attributes = {p.name: arguments[p.name] for p in op.parameters if p.read is not None}
            results = op.infer(*(x and x.type for x in operands), **attributes)
            results = (results,) if isinstance(results, TensorType) else results
            return Sample({name: value for name, value in arguments.items() if name in drawn}, operands, results)
    return None
