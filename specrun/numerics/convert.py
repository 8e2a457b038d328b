"""Between stored arrays, the oracle's wide arrays and bit patterns. NaN payloads and −0 survive both ways."""

from functools import cache

import numpy as np

from specrun.numerics.blocks import BLOCK, blockwise, spans
from specrun.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, Array, DType, dtype_of
from specrun.numerics.rounding import round_to

_HAS_PAYLOAD = (FLOAT16, BFLOAT16, FLOAT32)
_FEW = 512
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def bits_of(array: Array) -> Array:
    """The bit patterns as unsigned integers. A complex array gains a last axis for its two parts."""
    if array.dtype.kind == "c":
        array = to_pairs(array)
    return array.view(_UNSIGNED[array.itemsize])


def same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays of one dtype hold the same bytes in the same order, whatever their shapes."""
    if a.size != b.size or a.size < 1 << 14:
        return a.tobytes() == b.tobytes()
    left, right = bits_of(a).reshape(-1), bits_of(b).reshape(-1)
    return all(np.array_equal(left[span], right[span]) for span in spans(0, left.size, 1 << 20))


def from_bits(bits: Array, dtype: DType) -> Array:
    """The real array that has these bit patterns."""
    return np.asarray(bits, _UNSIGNED[dtype.itemsize]).view(dtype.numpy)


def to_pairs(array: Array) -> Array:
    """A complex array as a real one, with the two parts along a new last axis."""
    return np.asarray(array)[..., None].view(array.real.dtype)


def from_pairs(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs).view(f"c{2 * pairs.itemsize}")[..., 0]


def widen(array: Array) -> Array:
    """The same values in the oracle's dtype."""
    dtype = dtype_of(array)
    wide = array.astype(dtype.wide, copy=False)
    # Hardware conversion would make a signalling NaN quiet.
    if dtype in _HAS_PAYLOAD and np.count_nonzero(nan := np.isnan(wide)):
        bits, kept = bits_of(array[nan]).astype(np.uint64), dtype.format.mantissa_bits
        wide.view(np.uint64)[nan] = bits >> (dtype.bits - 1) << 63 | 0x7FF << 52 | bits << (64 - kept) >> 12
    return wide


def narrow(wide: Array, dtype: DType) -> Array:
    """The stored array for wide values of the same kind: floats are rounded once, and integers wrap."""
    wide = np.asarray(wide)
    if dtype.kind != "float":
        return wide.astype(dtype.numpy, copy=False)
    if wide.size > BLOCK and dtype.bits < 64:
        return blockwise(lambda block: [_narrow_floats(block, dtype)], wide)[0]
    return _narrow_floats(wide, dtype)


def _narrow_floats(wide: Array, dtype: DType) -> Array:
    # NumPy rounds to its own formats once; ml_dtypes goes through float32.
    stored = wide.astype(dtype.numpy, copy=False) if dtype.numpy.isbuiltin == 1 else _encoded(wide, dtype)
    if dtype in _HAS_PAYLOAD and np.count_nonzero(nan := np.isnan(wide)):
        bits, kept = wide[nan].view(np.uint64), dtype.format.mantissa_bits
        payload = bits << 12 >> (64 - kept)
        payload[payload == 0] = 1 << (kept - 1)
        bits_of(stored)[nan] = bits >> 63 << (dtype.bits - 1) | (2**dtype.format.exponent_bits - 1) << kept | payload
    return stored


def _encoded(wide: Array, dtype: DType) -> Array:
    """In bfloat16 or a narrower format, all of whose values are the upper half of a float32."""
    if wide.size < _FEW:
        return round_to(wide, dtype.format).astype(dtype.numpy)
    # The casts of ml_dtypes branch on every element.
    if dtype is BFLOAT16:
        return from_bits(_nearest_halves(wide), dtype)
    return from_bits(_patterns_by_half(dtype).take(_exact_halves(wide, dtype)), dtype)


def _exact_halves(wide: Array, dtype: DType) -> Array:
    return round_to(wide, dtype.format).astype(np.float32).view(np.uint32) >> 16


def _nearest_halves(wide: Array) -> Array:
    """Rounding to float32 first can only mislead where it lands on a midpoint. NaN is the caller's to set."""
    raised = wide.astype(np.float32).view(np.uint32)
    raised += 0x8000
    midpoints = raised.astype(np.uint16) == 0
    raised >>= 16
    if midpoints.any():
        raised[midpoints] = _exact_halves(wide[midpoints], BFLOAT16)
    return raised


@cache
def _patterns_by_half(dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return bits_of(from_bits(np.arange(1 << 16) << 16, FLOAT32).astype(dtype.numpy))


def representable(wide: Array, dtype: DType) -> Array:
    """The wide values that remain after storing them in the dtype."""
    return widen(narrow(wide, dtype))


def flip_sign(array: Array) -> Array:
    """Negate through the sign bit, so that NaNs flip too."""
    dtype = dtype_of(array)
    if dtype.kind != "float" or not dtype.format.has_negative_zero:
        return narrow(-widen(array), dtype)
    bits = bits_of(array)
    return from_bits(bits ^ bits.dtype.type(1 << (dtype.bits - 1)), dtype)


def show_bits(element: Array) -> str:
    """One element's bits: sign, exponent and mantissa for a float, else hexadecimal."""
    element = np.asarray(element)
    dtype = dtype_of(element)
    if dtype.kind == "complex":
        return f"{show_bits(element.real)}, {show_bits(element.imag)}"
    if dtype.kind != "float":
        return show_hex(element)
    digits = f"{int(bits_of(element)):0{dtype.bits}b}"
    exponent, mantissa = int(dtype.format.signed), dtype.bits - dtype.format.mantissa_bits
    return f"{digits[:exponent]} {digits[exponent:mantissa]} {digits[mantissa:]}".strip()


def show_hex(element: Array) -> str:
    element = np.asarray(element)
    digits = -(-dtype_of(element).real.bits // 4)
    return ", ".join(f"0x{int(part):0{digits}x}" for part in bits_of(element).flat)


def show_value(element: Array) -> str:
    """One element as a decimal that reads back as the same value."""
    element = np.asarray(element)
    if element.dtype.isbuiltin != 1 or element.dtype == np.float16:
        element = element.astype(np.float32 if dtype_of(element).inexact else np.int64)
    return str(element[()]).strip("()").lower()
