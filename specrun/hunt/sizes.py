"""The lengths of axes at which kernels change course: around vector widths, tiles and the limits of a launch grid."""

from enum import StrEnum, auto

from specrun.hunt.chance import Chance

_GRID_LIMIT = 1 << 16
"""CUDA has 65,535 blocks along y and z, and a 16-bit index wraps here."""


class Profile(StrEnum):
    """How the axes of one case are sized. Only one is ever long, since their product is the cost."""

    SMALL = auto()
    VECTOR = auto()
    """One axis is around the width of a vector register or a small tile."""
    TILED = auto()
    """Up to three axes span several tiles."""
    LONG = auto()
    EMPTY = auto()


PROFILES = {Profile.SMALL: 22, Profile.VECTOR: 32, Profile.TILED: 24, Profile.LONG: 21, Profile.EMPTY: 1}


def lengths(chance: Chance, profile: Profile, count: int) -> list[int]:
    """For this many free axes."""
    is_large = profile in (Profile.TILED, Profile.LONG)
    # The thinner the other axes are, the more long ones a hunt can afford.
    is_thin = is_large and chance.happens(0.6)
    others = (1, 1, 1, 2) if is_thin else range(1, 4 if is_large else 10 if count < 5 else 6)
    sizes = [chance.choice(others) for _ in range(count)]
    match profile:
        case Profile.VECTOR:
            special = [_near_a_tile(chance, 3, 7)]
        case Profile.TILED:
            special = [_near_a_tile(chance, 6, 9), _near_a_tile(chance, 4, 8), _near_a_tile(chance, 3, 6)]
            special = special[: chance.randint(1, 3)]
        case Profile.LONG:
            beyond_grid = _GRID_LIMIT + chance.choice((0, 1, 2, 37))
            special = [beyond_grid if chance.happens(0.2) else _near_a_tile(chance, 9, 15)]
            special += [] if is_thin else [chance.choice((2, 8, 16, 33))]
        case Profile.EMPTY:
            special = [0]
        case _:
            special = []
    for position, size in zip(chance.sample(range(count), min(count, len(special))), special, strict=False):
        sizes[position] = size
    return sizes


def _near_a_tile(chance: Chance, least: int, most: int) -> int:
    """Whole tiles of a power of two between these exponents, perhaps with a ragged tail or one element short."""
    tile = 1 << chance.randint(least, most)
    return tile + chance.choice((-1, 0, 0, 1, 1, tile // 2, chance.randrange(tile)))
