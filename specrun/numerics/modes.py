"""What a case asks of a backend (`Mode`), what a backend declares (`Traits`), and what the oracle admits (`Rules`)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from specrun.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TF32, DType, FloatFormat
from specrun.numerics.traits import Traits as Traits

NARROWED_FORMATS: dict[str, FloatFormat] = {"tf32": TF32, "bf16": BFLOAT16.format, "fp16": FLOAT16.format}
PRECISIONS = ("ieee", *NARROWED_FORMATS, "default")


class Mode(NamedTuple):
    precision: str = "ieee"
    deterministic: bool = False
    """Off unless asked for, since frameworks then swap the kernels that users run for others."""
    options: tuple[tuple[str, str, bool | int | str], ...] = ()
    """Backend name, switch and value."""

    def options_for(self, backend: str) -> dict[str, bool | int | str]:
        return {switch: value for name, switch, value in self.options if name == backend}


@dataclass(frozen=True)
class Rules:
    """How the oracle computes, and what it counts as correct."""

    traits: Traits = Traits()  # noqa: RUF009
    precision: str = "ieee"
    ulp: float | None = None
    accumulator: FloatFormat | None = None
    wide_intermediates: bool = False
    subnormals: Literal["keep", "flush", "either"] | None = None
    transforms: bool | None = None
    pairwise: bool = False
    """Sums must be as good as those of a tree."""
    precise: bool = True
    """Values must round as the exact ones do. Otherwise plain float64 arithmetic will do."""
    narrowing: FloatFormat | None = None
    """Values are computed from the operands of products rounded to this format."""
    narrowed_dtypes: tuple[str, ...] = ("float32",)
    narrowing_truncates: bool = False
    smooth: bool = False
    """Conversions between float formats do not round, so that the program can be differenced."""
    derived: bool = False
    """The ops spell out a gradient or a composite, which a backend may arrange in another way."""

    @cached_property
    def in_derived_step(self) -> Rules:
        return replace(self, derived=True)

    @cached_property
    def imprecise(self) -> Rules:
        """For values that plain float64 arithmetic may give."""
        return replace(self, precise=False)

    def may_flush(self, dtype: DType) -> bool:
        if self.subnormals is None:
            return dtype.real.name in self.traits.flushes
        return dtype.inexact and self.subnormals != "keep"

    def stated_ulps(self, op: str) -> float | None:
        """The budget that the check gives in place of an op's own. It does not reach into derived steps."""
        if self.ulp is None or self.derived:
            return None
        return self.ulp if self.ulp >= 1 else 0.0

    def accumulator_for(self, dtype: DType) -> FloatFormat:
        """The narrowest format in which terms of this dtype may be summed."""
        return self.accumulator or working_format(dtype)

    def operand_format(self, family: str) -> FloatFormat | None:
        """The format to which the float32 operands of a product or convolution may be narrowed."""
        if self.precision != "default":
            return NARROWED_FORMATS.get(self.precision)
        if family == "convolution":
            return NARROWED_FORMATS.get(self.traits.default_convolution_precision)
        return NARROWED_FORMATS.get(self.traits.default_matmul_precision)


def working_format(dtype: DType) -> FloatFormat:
    """float32, or the dtype's own format where that is wider."""
    return FLOAT64.format if dtype.real is FLOAT64 else FLOAT32.format
