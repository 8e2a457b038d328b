"""What a backend, or a user's kernels, do by design."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from specrun.errors import InvalidValueError, UsageError, did_you_mean
from specrun.numerics.formats import FLOAT32, DType, dtype_named

_DEFAULT_PRECISIONS = ("ieee", "tf32", "bf16", "fp16")


@dataclass(frozen=True)
class Traits:
    """The ways in which a backend departs from plain IEEE arithmetic by design. The checks admit these.

    Each one is a permission: a result that does not make use of it passes too. `a | b` declares both.
    """

    flushes: Collection[str] = frozenset()
    """The dtypes whose subnormal inputs and outputs may become zero."""
    excess_precision: bool = False
    """Intermediates may stay wider than their dtype. `accurate` admits that on every backend."""
    convolution_transforms: bool = False
    """Convolutions may go through Winograd or FFT."""
    float8_accumulator_bits: int | None = None
    """Fraction bits kept while summing float8 products, where that is fewer than float32 has."""
    default_matmul_precision: str = "ieee"
    """What `precision: default` does to the float32 operands of a matrix product."""
    default_convolution_precision: str = "ieee"
    default_rounds_partial_sums: bool = False
    """Under `precision: default`, a 16-bit product may be split along K, and its parts rounded to 16 bits."""
    flushes_in_products: Collection[str] = frozenset()
    """As `flushes`, in matrix products and convolutions only."""
    ulps: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Error budgets of elementwise ops: `{"exp": 8}` in ULPs of float32, or `{"exp": {"float16": 2}}` by dtype."""
    drops_nan: bool = False
    """Maxima and minima, `clip` and `relu` may ignore a NaN, as C's `fmax` does."""
    saturates_integers: bool = False
    """An integer result that is out of range may be the nearest limit, rather than wrap around."""

    def __post_init__(self) -> None:
        for name in ("default_matmul_precision", "default_convolution_precision"):
            if (precision := getattr(self, name)) not in _DEFAULT_PRECISIONS:
                raise UsageError(f"{name} cannot be {precision!r}{did_you_mean(str(precision), _DEFAULT_PRECISIONS)}")
        for name in ("flushes", "flushes_in_products"):
            given = getattr(self, name)
            dtypes = given if isinstance(given, Collection) and not isinstance(given, str) else [given]
            object.__setattr__(self, name, frozenset(_float_name(dtype, name) for dtype in dtypes))
        if not isinstance(self.ulps, Mapping):
            raise UsageError('ulps gives a budget for each op, as in ulps={"exp": 8}')
        object.__setattr__(self, "ulps", {op: _budgets(op, given) for op, given in self.ulps.items()})

    @classmethod
    def triton(cls) -> Self:
        """What Triton's own functions do on an NVIDIA GPU, as read from the PTX that Triton 3.9 emits."""
        return cls(
            # sqrt, rsqrt, exp2, floor and ceil have the modifier .ftz. bfloat16 is computed in float32.
            flushes={"float32", "bfloat16"},
            default_matmul_precision="tf32",
            # div.full and sqrt.approx are within 2 ULP. exp is a multiplication and ex2.approx, as CUDA's __expf is,
            # whose documented error is 2 + ⌊1.173·|x|⌋ ULP: 106 where the result is about to overflow.
            ulps={"divide": 2, "reciprocal": 2, "sqrt": 2, "exp": 106},
            drops_nan=True,
        )

    def __or__(self, other: Traits) -> Traits:
        """Both declarations. Where they give one thing two values, that of `other` holds."""
        if not (added := other.declared()):
            return self
        merged = vars(self) | added
        merged["flushes"] = {*self.flushes, *other.flushes}
        merged["flushes_in_products"] = {*self.flushes_in_products, *other.flushes_in_products}
        merged["ulps"] = {op: self.ulps.get(op, {}) | other.ulps.get(op, {}) for op in (*self.ulps, *other.ulps)}
        return Traits(**merged)

    def budget(self, op: str, dtype: DType) -> float:
        """The error that is declared for an op, in ULPs of this dtype, or 0."""
        budgets = self.ulps.get(op)
        if not budgets or dtype.kind != "float":
            return 0.0
        if dtype.name in budgets:
            return float(budgets[dtype.name])
        # A narrower result is computed in float32, so it has that error before it is rounded.
        fewer_bits = FLOAT32.format.mantissa_bits - dtype.format.mantissa_bits
        return math.ldexp(budgets.get("float32", 0.0), -fewer_bits) if fewer_bits > 0 else 0.0

    def declared(self) -> dict[str, Any]:
        """The fields that differ from plain IEEE arithmetic."""
        return {name: value for name, value in vars(self).items() if value != getattr(_PLAIN, name)}

    def as_keywords(self) -> list[str]:
        """What is declared, as the arguments that would declare it."""
        keywords = []
        for name, value in self.declared().items():
            if name == "ulps":
                value = {op: x["float32"] if x.keys() == {"float32"} else x for op, x in value.items()}
            keywords.append(f"{name}={sorted(value) if isinstance(value, frozenset) else value!r}")
        return keywords


def _float_name(dtype: object, key: str) -> str:
    """The dtype may be a name, or NumPy's or a framework's own object."""
    try:
        found = dtype_named(str(getattr(dtype, "__name__", dtype)))
    except InvalidValueError as error:
        raise UsageError(f"in {key}: {error}") from None
    if not found.inexact:
        raise UsageError(f"in {key}: {found} is not a float dtype")
    return found.real.name


def _budgets(op: str, given: Any) -> dict[str, float]:
    by_dtype = given if isinstance(given, Mapping) else {"float32": given}
    for budget in by_dtype.values():
        if isinstance(budget, bool) or not isinstance(budget, int | float) or not 0 <= budget < math.inf:
            raise UsageError(f"in ulps: the budget of {op} is {budget!r}, and should be a number of ULPs")
    return {_float_name(dtype, "ulps"): budget for dtype, budget in by_dtype.items()}


_PLAIN = Traits()
