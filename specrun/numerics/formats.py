"""Floating-point formats, dtypes and tensor types, as frozen records."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import ml_dtypes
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
    numpy: np.dtype[Any]
    wide: np.dtype[Any]
    """The NumPy dtype in which the oracle computes; it holds every value of this one."""
    float_format: FloatFormat | None = None
    limits: tuple[int, int] = (0, 0)
    """The least and greatest value of an integer or bool dtype."""

    @property
    def inexact(self) -> bool:
        return self.float_format is not None

    @property
    def format(self) -> FloatFormat:
        """The format of a float dtype, or of each part of a complex one."""
        assert self.float_format is not None, f"{self} has no float format"
        return self.float_format

    @property
    def real(self) -> "DType":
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


def _integer(name: str) -> DType:
    scalar = getattr(ml_dtypes, name, None) or getattr(np, name)
    info = ml_dtypes.iinfo(scalar)
    wide = np.dtype(np.uint64 if name == "uint64" else np.int64)
    return DType(name, "int", info.bits, np.dtype(scalar), wide, limits=(int(info.min), int(info.max)))


def _float(name: str) -> DType:
    scalar = getattr(ml_dtypes, name, None) or getattr(np, name)
    info = ml_dtypes.finfo(scalar)
    infinity, nan, zero = np.array([np.inf, np.nan, -0.0]).astype(scalar).astype(np.float64)
    form = FloatFormat(
        info.nexp,
        info.nmant,
        float(info.smallest_normal),
        float(info.max),
        has_infinity=bool(np.isinf(infinity)),
        has_nan=bool(np.isnan(nan)),
        has_negative_zero=bool(zero == 0 and np.signbit(zero)),
        signed=float(info.min) < 0,
    )
    return DType(name, "float", info.bits, np.dtype(scalar), np.dtype(np.float64), form)


def _complex(part: DType) -> DType:
    name = f"complex{2 * part.bits}"
    return DType(name, "complex", 2 * part.bits, np.dtype(name), np.dtype(np.complex128), part.format)


BOOL = DType("bool", "bool", 1, np.dtype(bool), np.dtype(bool), limits=(0, 1))
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = map(_float, ("float16", "bfloat16", "float32", "float64"))
DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        BOOL,
        *(_integer(f"{sign}int{bits}") for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
        *(FLOAT16, BFLOAT16, FLOAT32, FLOAT64, _complex(FLOAT32), _complex(FLOAT64)),
        *(_float(name) for name in dir(ml_dtypes) if name.startswith(("float8_", "float6_", "float4_"))),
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
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}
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


def dtype_of(array: Array) -> DType:
    if array.dtype not in _BY_NUMPY:
        raise InvalidValueError(f"specrun has no dtype for arrays of {array.dtype}")
    return _BY_NUMPY[array.dtype]


def type_of(array: Array) -> TensorType:
    return TensorType(dtype_of(array), array.shape)
