"""NVIDIA's cards as rows of data: what one tensor-core instruction does with each kind of operand."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from specrun.numerics.formats import FLOAT32
from specrun.numerics.modes import Traits

Rounding = Literal["nearest even", "nearest away", "toward zero"]


@dataclass(frozen=True)
class Instruction:
    block: int
    """How many products it sums at once."""
    fraction_bits: int
    """How many bits of each term it keeps below the largest exponent."""
    underflow_binades: int
    """How far that exponent can lie below the accumulator's normal range."""
    result_bits: int = FLOAT32.format.mantissa_bits
    """The fraction bits to which the sum is cut."""
    accumulates_last: bool = False
    """The products are summed alone, and the accumulator is added to that, rounded to nearest."""


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    instructions: Mapping[str, Instruction]
    """By the operands' format: `fp16`, `bf16`, `tf32` or `fp8`."""
    tf32_rounding: Rounding = "nearest even"
    """How the card's libraries narrow float32. The default was measured with cuBLAS and cuDNN on an H100."""

    @property
    def traits(self) -> Traits:
        fp8 = self.instructions.get("fp8")
        is_short = fp8 is not None and fp8.result_bits < FLOAT32.format.mantissa_bits
        return Traits(float8_accumulator_bits=fp8.result_bits if fp8 and is_short else None)


_VOLTA = {"fp16": Instruction(4, 23, 5)}
_AMPERE = {"fp16": Instruction(8, 24, 6), "bf16": Instruction(8, 24, 6), "tf32": Instruction(4, 24, 6)}
_HOPPER = {"fp16": Instruction(16, 25, 7), "bf16": Instruction(16, 25, 7), "tf32": Instruction(8, 25, 7)}

CARDS = {
    "v100": Card("NVIDIA V100", (7, 0), _VOLTA),
    "a100": Card("NVIDIA A100", (8, 0), _AMPERE),
    "l40s": Card("NVIDIA L40S", (8, 9), {**_AMPERE, "fp8": Instruction(16, 13, 6, result_bits=13)}),
    "h100": Card("NVIDIA H100", (9, 0), {**_HOPPER, "fp8": Instruction(32, 13, 7, result_bits=13)}),
    "b200": Card("NVIDIA B200", (10, 0), {**_HOPPER, "fp8": Instruction(32, 25, 7, accumulates_last=True)}),
}


def card_key(capability: tuple[int, int]) -> str | None:
    """The key in `CARDS` of the card with these tensor cores, if there is one."""
    return next((key for key, card in CARDS.items() if card.capability == capability), None)


def card_traits(capability: tuple[int, int]) -> Traits:
    """What the tensor cores of a known card do by design. Nothing is assumed of an unknown one."""
    key = card_key(capability)
    return Traits() if key is None else CARDS[key].traits
