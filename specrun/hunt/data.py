"""The data of drawn cases: the structure that real tensors have, and the values at which arithmetic goes wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from specrun.hunt.chance import Chance
from specrun.numerics.convert import from_bits, from_pairs, narrow, widen
from specrun.numerics.formats import Array, DType, Shape
from specrun.ops.sampling import ANY, Domain
from specrun.tensors.each import special_values
from specrun.tensors.tensor import TensorSpec, build

type _Structure = Callable[[Generator, Shape], Array]
"""Gives reals of about unit size, in a shape that has at least one axis."""


def _outliers(random: Generator, shape: Shape) -> Array:
    return random.normal(size=shape) * np.where(random.random(shape[-1]) < 2 / shape[-1], 30, 1)


def _probabilities(random: Generator, shape: Shape) -> Array:
    weights = np.exp(random.normal(0, 3, shape))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def _sorted(random: Generator, shape: Shape) -> Array:
    axis = int(random.choice([np.argmax(shape), len(shape) - 1]))
    return np.sort(random.normal(size=shape), axis) * random.choice([1, 1, -1])


def _cancelling(random: Generator, shape: Shape) -> Array:
    half = random.normal(size=(*shape[:-1], -(-shape[-1] // 2)))
    return np.concatenate([half, -half], -1)[..., : shape[-1]] + random.normal(0, 0.01, shape)


def _two_levels(random: Generator, shape: Shape) -> Array:
    is_late = np.arange(math.prod(shape)).reshape(shape) > random.random() * math.prod(shape)
    return np.where(is_late, random.normal(), random.normal())


STRUCTURES: dict[str, _Structure] = {
    "normal": lambda r, s: r.normal(size=s),
    "positive": lambda r, s: r.uniform(0.05, 1, s),
    "negative": lambda r, s: -r.uniform(0.5, 4, s),
    "after relu": lambda r, s: np.maximum(r.normal(size=s), 0),
    "heavy tails": lambda r, s: r.standard_t(3, s).clip(-40, 40),
    "outliers": _outliers,
    "channel means": lambda r, s: r.normal(size=s) + r.normal(0, 2, s[-1]),
    "large mean": lambda r, s: r.normal(r.choice([5, 20, -20, 100]), 1, s),
    "row scales": lambda r, s: r.normal(size=s) * 2.0 ** r.uniform(-5, 3, (*s[:-1], 1)),
    "many binades": lambda r, s: r.choice([-1, 1], s) * 2.0 ** r.uniform(-8, 4, s),
    "sorted": _sorted,
    "rank one": lambda r, s: r.normal(size=(*s[:-1], 1)) * r.normal(size=s[-1]),
    "repeated rows": lambda r, s: r.normal(size=(3, s[-1]))[r.integers(3, size=s[:-1])],
    "few values": lambda r, s: r.normal(size=3)[r.integers(3, size=s)],
    "two levels": _two_levels,
    "constant": lambda r, s: np.full(s, r.choice([0.1, 1, -0.7, 3])),
    "sparse": lambda r, s: r.normal(size=s) * (r.random(s) < 0.15),
    "mask": lambda r, s: (r.random(s) < 0.9) / 0.9,
    "pixels": lambda r, s: r.integers(256, size=s) / 255,
    "probabilities": _probabilities,
    "whole numbers": lambda r, s: r.integers(-4, 5, s) * 1.0,
    "ties": lambda r, s: r.integers(-32, 33, s) / 4,
    "cancelling": _cancelling,
}
_WEIGHTS = dict.fromkeys(STRUCTURES, 1.0) | {"normal": 8, "positive": 2, "large mean": 2, "sorted": 2, "ties": 2}
_EXTREMES = {"special at places": 5, "all special": 1, "whole range": 2, "near overflow": 1, "near underflow": 1}
EXTREME_SHARE = 0.3
_MODERATE_SCALES = {1.0: 12, 4.0: 2, 2.0**-6: 1}
_SCALES = _MODERATE_SCALES | {2.0**-10: 1.5, 32.0: 1.5, 256.0: 1}
_TILE_EDGES = (7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 1023, 1024)


@dataclass(frozen=True)
class Data:
    """A tensor's source. It has a seed of its own, so that the other inputs of a case can change while it stays."""

    structure: str
    seed: int
    scale: float = 1.0
    extreme: str = ""
    domain: Domain = ANY

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        dtype, shape, random = tensor.dtype, tensor.source_shape or (1,), np.random.default_rng(self.seed)
        if not math.prod(shape):
            return np.empty(0, dtype.numpy)
        if dtype.kind == "complex":
            parts = [widen(self._floats(random, dtype.real, shape)) for _ in range(2)]
            return narrow(from_pairs(np.stack(parts, -1)), dtype)
        return self._floats(random, dtype, shape) if dtype.inexact else self._integers(random, dtype, shape)

    def _floats(self, random: Generator, dtype: DType, shape: Shape) -> Array:
        form, (low, high, nonzero, finite) = dtype.format, self.domain
        values = STRUCTURES[self.structure](random, shape) * self.scale
        if is_bounded := math.isfinite(low) or math.isfinite(high):
            values = _fitted(values, low, high, as_powers=self.structure in ("whole numbers", "ties"))
        elif self.extreme == "whole range":
            values = np.copysign(
                2.0 ** random.uniform(math.log2(form.smallest), math.log2(form.largest), shape), values
            )
        elif self.extreme == "near overflow":
            values = values * random.choice([form.largest / 4, math.sqrt(form.largest), math.log(form.largest)])
        elif self.extreme == "near underflow":
            values = values * random.choice([form.smallest_normal, math.sqrt(form.smallest_normal)])
        least = -form.largest if form.signed else form.smallest
        stored = narrow(values.clip(least, form.largest), dtype).reshape(-1)
        if is_bounded:
            # An end of the domain may have been rounded outward.
            wide = widen(stored)
            is_inside = (wide >= low) & (wide <= high)
            stored[~is_inside] = stored[is_inside.argmax()] if is_inside.any() else min(max(1.0, low), high)
        else:
            self._put_special_values(random, stored, dtype, only_finite=finite)
        if nonzero:
            stored[widen(stored) == 0] = 1
        return stored

    def _integers(self, random: Generator, dtype: DType, shape: Shape) -> Array:
        low, high = max(self.domain.low, dtype.limits[0]), min(self.domain.high, dtype.limits[1])
        values = STRUCTURES[self.structure](random, shape)
        if dtype.kind == "bool":
            return np.asarray(values > random.choice([-1, 0, 0, 0.5]))
        if is_bounded := math.isfinite(self.domain.low) or math.isfinite(self.domain.high):
            values = np.floor(_fitted(values, low, min(high, low + 2**30) + 1)).clip(low, high)
        else:
            values = np.rint(values * 20 * max(self.scale, 0.25))
            values = (values if low < 0 else np.abs(values)).clip(max(low, -(2**53)), min(high, 2**53))
        stored = narrow(values.astype(dtype.wide), dtype).reshape(-1)
        if not is_bounded:
            if self.extreme in ("whole range", "near overflow"):
                stored = from_bits(random.integers(2**dtype.bits, size=stored.size, dtype=np.uint64), dtype).copy()
            self._put_special_values(random, stored, dtype, only_finite=False)
        if self.domain.nonzero:
            stored[widen(stored) == 0] = 1
        return stored

    def _put_special_values(self, random: Generator, flat: Array, dtype: DType, *, only_finite: bool) -> None:
        if self.extreme not in ("all special", "special at places"):
            return
        special = special_values(dtype)
        special = special[np.isfinite(widen(special))] if only_finite else special
        if self.extreme == "all special":
            flat[:] = special[random.integers(special.size, size=flat.size)]
            return
        # Vector code and its scalar tail often treat them differently. The rarest values come last in the list.
        places = np.array([0, flat.size - 1, flat.size - 1, *random.integers(flat.size, size=4), *_TILE_EDGES])
        chosen = random.choice(places[places < flat.size], random.integers(1, 4))
        odd = np.concatenate([special, special[:2], special[-4:], special[-4:]])
        flat[chosen] = odd[random.integers(odd.size, size=chosen.size)]


def _fitted(values: Array, low: float, high: float, *, as_powers: bool = False) -> Array:
    """Moved into a range, in the same order. A positive one is filled evenly in the logarithm."""
    if not (math.isfinite(low) and math.isfinite(high)):
        return np.asarray(low + np.abs(values) if math.isfinite(low) else high - np.abs(values))
    span = values.max() - values.min()
    shares = (values - values.min()) / span if span else np.abs(values) % 1
    if low <= 0 or high < 16 * low:
        return np.asarray(low + shares * (high - low))
    exponents = math.log2(low) + (0.25 + shares / 2) * math.log2(high / low)
    return np.asarray(2.0 ** (np.rint(exponents) if as_powers else exponents))


@dataclass(frozen=True)
class Resampled:
    """A tensor's source: elements of another tensor, drawn with replacement."""

    original: TensorSpec
    seed: int

    def generate(self, tensor: TensorSpec, seed: int) -> Array:
        pool = build(self.original, seed).values.reshape(-1)
        return pool[np.random.default_rng(self.seed).integers(pool.size, size=math.prod(tensor.source_shape))]


class Theme:
    """What the data of one case has in common. A `moderate` one is finite, and far from both ends of every range."""

    def __init__(self, chance: Chance, *, moderate: bool, extreme_share: float = EXTREME_SHARE) -> None:
        self._chance = chance
        self.structure = chance.weighted(_WEIGHTS)
        self.scale = chance.weighted(_MODERATE_SCALES if moderate else _SCALES)
        self.extreme = chance.weighted(_EXTREMES) if not moderate and chance.happens(extreme_share) else ""
        self._is_first, self._is_shared = True, chance.happens(0.6)

    def data(self, domain: Domain = ANY) -> Data:
        """For the next input. The first always follows the theme, and the others either all do or are plain."""
        follows = self._is_first or self._is_shared
        self._is_first = False
        if not follows:
            return Data("normal", self._chance.new_seed(), domain=domain)
        return Data(self.structure, self._chance.new_seed(), self.scale, self.extreme, domain)

    @property
    def labels(self) -> list[str]:
        """What the guide learns about."""
        return [self.structure, f"scale {self.scale:g}", self.extreme or "ordinary"]


def lies_in(values: Array, domain: Domain) -> bool:
    """Whether all of these wide values do."""
    if domain == ANY:
        return True
    is_inside = values.dtype.kind == "c" or bool(((values >= domain.low) & (values <= domain.high)).all())
    must_be_finite = domain.finite or math.isfinite(domain.low) or math.isfinite(domain.high)
    return (
        is_inside
        and not (domain.nonzero and (values == 0).any())
        and (not must_be_finite or bool(np.isfinite(values).all()))
    )
