"""What an op declares about itself. The oracle, the checks and the shrinker go by these, never by an op's name."""

from enum import StrEnum, auto


class Arithmetic(StrEnum):
    """Where an op's own error comes from."""

    EXACT = auto()
    """It moves, chooses or compares values, and rounds nothing."""
    ROUNDED = auto()
    """Its exact value is rounded, perhaps after an error within a budget."""
    SUM = auto()
    """It accumulates terms, in any order."""
    COMPOSITE = auto()
    """It may run as any stable arrangement of several steps."""


class Continuity(StrEnum):
    """How an op's result follows a small change of a float operand."""

    SMOOTH = auto()
    KINKED = auto()
    """It may be flat up to some point and follow the operand from there, as `relu` and `max` do."""
    JUMPS = auto()
    """It goes in steps, as `floor`, comparisons and casts do."""


class Product(StrEnum):
    """The kinds of product that have a precision setting of their own."""

    MATMUL = auto()
    CONVOLUTION = auto()


class Role(StrEnum):
    """What an op does with an operand."""

    DATA = auto()
    INDEX = auto()
    """It holds positions in another operand, so only some integers are valid."""
    WRITTEN = auto()
    """The result is this operand with some elements replaced, and a kernel may compute it in place."""
