"""Floating-point formats, dtypes and tensor types, as frozen records."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specrun.errors import InvalidValueError, did_you_mean

Array = NDArray[Any]
Shape = tuple[int, ...]
Kind = Literal["bool", "int", "float", "complex"]


@dataclass(frozen=True)
class FloatFormat:
    """A binary format. `mantissa_bits` counts the stored fraction bits, without the leading one."""

    exponent_bits: int
    mantissa_bits: int
    smallest_normal: float
    largest: float
    has_infinity: bool = True
    has_nan: bool = True
    has_negative_zero: bool = True
    signed: bool = True

    @property
    def unit_roundoff(self) -> float:
        return 2.0 ** -(self.mantissa_bits + 1)

    @property
    def has_zero(self) -> bool:
        """A format of nothing but an exponent has none."""
        return self.signed or self.mantissa_bits > 0

    @property
    def smallest(self) -> float:
        """The smallest positive value."""
        return self.smallest_normal * 2.0**-self.mantissa_bits


def ieee_format(exponent_bits: int, mantissa_bits: int) -> FloatFormat:
    """The format that IEEE 754 would define with these widths, up to those of float64."""
    bias = 2 ** (exponent_bits - 1) - 1
    return FloatFormat(exponent_bits, mantissa_bits, 2.0 ** (1 - bias), (2 - 2.0**-mantissa_bits) * 2.0**bias)


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """One element type. There is one instance of each, so they compare by identity."""

    name: str
    kind: Kind
    bits: int
    wide: np.dtype[Any]
    """The NumPy dtype in which the oracle computes; it holds every value of this one."""
    float_format: FloatFormat | None = None
    limits: tuple[int, int] = (0, 0)
    """The least and greatest value of an integer or bool dtype."""

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.name):
            return np.dtype(self.name)
        # This import takes 0.4 s, which a run without these dtypes is spared.
        import ml_dtypes

        if not hasattr(ml_dtypes, self.name):
            raise InvalidValueError(f"{self.name} needs a newer release of ml_dtypes")
        stored: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
        return stored

    @property
    def itemsize(self) -> int:
        return -(-self.bits // 8)

    @cached_property
    def inexact(self) -> bool:
        return self.float_format is not None

    @cached_property
    def format(self) -> FloatFormat:
        """The format of a float dtype, or of each part of a complex one."""
        assert self.float_format is not None, f"{self} has no float format"
        return self.float_format

    @cached_property
    def real(self) -> DType:
        return DTYPES[f"float{self.bits // 2}"] if self.kind == "complex" else self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_named, (self.name,)


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def _integer(bits: int, *, signed: bool) -> DType:
    wide = np.dtype(np.int64 if signed or bits < 64 else np.uint64)
    limits = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return DType(f"{'' if signed else 'u'}int{bits}", "int", bits, wide, limits=limits)


def _float(name: str, form: FloatFormat) -> DType:
    return DType(name, "float", form.signed + form.exponent_bits + form.mantissa_bits, np.dtype(np.float64), form)


def _complex(part: DType) -> DType:
    return DType(f"complex{2 * part.bits}", "complex", 2 * part.bits, np.dtype(np.complex128), part.format)


_ONE_ZERO = {"has_infinity": False, "has_negative_zero": False}
_SMALL_FORMATS = {
    "float4_e2m1fn": FloatFormat(2, 1, 1.0, 6.0, has_infinity=False, has_nan=False),
    "float6_e2m3fn": FloatFormat(2, 3, 1.0, 7.5, has_infinity=False, has_nan=False),
    "float6_e3m2fn": FloatFormat(3, 2, 2.0**-2, 28.0, has_infinity=False, has_nan=False),
    "float8_e3m4": ieee_format(3, 4),
    "float8_e4m3": ieee_format(4, 3),
    "float8_e4m3b11fnuz": FloatFormat(4, 3, 2.0**-10, 30.0, **_ONE_ZERO),
    "float8_e4m3fn": FloatFormat(4, 3, 2.0**-6, 448.0, has_infinity=False),
    "float8_e4m3fnuz": FloatFormat(4, 3, 2.0**-7, 240.0, **_ONE_ZERO),
    "float8_e5m2": ieee_format(5, 2),
    "float8_e5m2fnuz": FloatFormat(5, 2, 2.0**-15, 57344.0, **_ONE_ZERO),
    "float8_e5m3fnu": FloatFormat(5, 3, 2.0**-14, 114688.0, **_ONE_ZERO, signed=False),
    "float8_e8m0fnu": FloatFormat(8, 0, 2.0**-127, 2.0**127, **_ONE_ZERO, signed=False),
}
BOOL = DType("bool", "bool", 1, np.dtype(bool), limits=(0, 1))
FLOAT16, BFLOAT16 = _float("float16", ieee_format(5, 10)), _float("bfloat16", ieee_format(8, 7))
FLOAT32, FLOAT64 = _float("float32", ieee_format(8, 23)), _float("float64", ieee_format(11, 52))
DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        BOOL,
        *(_integer(bits, signed=signed) for signed in (True, False) for bits in (4, 8, 16, 32, 64)),
        *(FLOAT16, BFLOAT16, FLOAT32, FLOAT64, _complex(FLOAT32), _complex(FLOAT64)),
        *(_float(name, form) for name, form in _SMALL_FORMATS.items()),
    )
}
INT64 = DTYPES["int64"]
TF32 = ieee_format(8, 10)

_SPELLINGS = {
    **{name: name for name in DTYPES},
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{short}{bits}": f"int{bits}" for short in ("i", "s") for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
    **{"bf16": "bfloat16", "half": "float16", "single": "float32", "double": "float64", "bool_": "bool"},
    **{"c64": "complex64", "cfloat": "complex64", "c128": "complex128", "cdouble": "complex128"},
}
_AMBIGUOUS = {
    "float": "float32 or float64",
    "int": "int32 or int64",
    "long": "int32 or int64",
    "complex": "complex64 or complex128",
    "fp8": "float8_e4m3fn or float8_e5m2",
    "float8": "float8_e4m3fn or float8_e5m2",
}
_NAMESPACES = ("torch", "np", "numpy", "jnp", "jax.numpy", "tf", "tl", "ml_dtypes", "")


def find_dtype(spelling: str) -> DType | None:
    """The dtype of a name or usual spelling (`bf16`, `half`, `torch.float16`), if it is one."""
    namespace, _, name = spelling.lower().rpartition(".")
    return DTYPES[_SPELLINGS[name]] if name in _SPELLINGS and namespace in _NAMESPACES else None


def dtype_named(spelling: str) -> DType:
    if dtype := DTYPES.get(spelling) or find_dtype(spelling):
        return dtype
    if choices := _AMBIGUOUS.get(spelling.lower().rpartition(".")[2]):
        raise InvalidValueError(f"the dtype {spelling!r} differs between frameworks; write {choices}")
    raise InvalidValueError(f"unknown dtype {spelling!r}{did_you_mean(spelling, DTYPES)}")


@cache
def _from_numpy(stored: np.dtype[Any]) -> DType:
    if stored.name not in DTYPES or not stored.isnative:
        raise InvalidValueError(f"specrun has no dtype for arrays of {stored}")
    return DTYPES[stored.name]


def dtype_of(array: Array) -> DType:
    return _from_numpy(array.dtype)


def type_of(array: Array) -> TensorType:
    return TensorType(dtype_of(array), array.shape)
