"""4-bit values packed into integers, lowest bits first."""

from functools import reduce
from itertools import pairwise
from typing import Any

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import DTYPES, FLOAT32, INT64, DType, TensorType
from specrun.ops import parameters as read
from specrun.ops.base import FLOATS, REALS, Expanded, Op, axis_index, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.sampling import FINITE, Arguments, Domain, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops, promoted, sliced

_INT4, _UINT4, _FLOAT4 = _FORMATS = tuple(DTYPES[name] for name in ("int4", "uint4", "float4_e2m1fn"))
_FLOAT4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
"""By the three low bits of a code. The fourth is the sign."""
_WORDS = tuple(DTYPES[name] for name in ("uint8", "int8", "int32"))
_FORMAT, _AXIS = Parameter("format", read.dtype), Parameter("axis", to_integer, -1)


def _codes_per_word(word: DType, form: DType) -> int:
    require(form in _FORMATS, f"the format is int4, uint4 or float4_e2m1fn, not {form}", "dtype")
    require(word.kind == "int" and word.bits >= 8, f"codes are packed into integers, not {word}", "dtype")
    return word.bits // 4


def _resized(x: TensorType, axis: int, length: int, dtype: DType) -> TensorType:
    axis = axis_index(axis, x.rank)
    return TensorType(dtype, (*x.shape[:axis], length, *x.shape[axis + 1 :]))


class Unpack(Expanded):
    name, family, accuracy = "unpack", "conversion", "exact"
    summary = "the int4, uint4 or float4_e2m1fn values in integers, lowest bits first, as int8 or float32 by default"
    parameters = (Parameter("x"), _FORMAT, Parameter("dtype", read.optional(read.dtype), None), _AXIS)

    def infer(self, x: TensorType, format: DType, dtype: DType | None, axis: int) -> TensorType:
        count, dtype = _codes_per_word(x.dtype, format), dtype or (FLOAT32 if format.inexact else DTYPES["int8"])
        common_dtype(FLOATS if format.inexact else REALS, TensorType(dtype, ()))
        return _resized(x, axis, x.shape[axis_index(axis, x.rank)] * count, dtype)

    def decompose(self, x: Symbol, **attributes: Any) -> Symbol:
        (dtype, shape), form, words = self.infer(x.type, **attributes), attributes["format"], as_dtype(x, INT64)
        nibbles = (ops.bitwise_and(ops.bitwise_right_shift(words, shift), 15) for shift in range(0, x.dtype.bits, 4))
        codes = ops.reshape(ops.stack(tuple(nibbles), attributes["axis"] % len(shape) + 1), shape)
        if form is not _FLOAT4:
            return as_dtype(codes if form is _UINT4 else ops.bitwise_xor(codes, 8) - 8, dtype)
        low = ops.bitwise_and(codes, 7)
        # In halves the magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12.
        halves = low + ops.relu(low - 4) + 2 * ops.relu(low - 6)
        size = as_dtype(halves, FLOAT32) / 2
        return as_dtype(ops.where(codes > 7, -size, size), dtype)

    def sample(self, draw: Sampler) -> Arguments:
        x, form = draw.operand(("int",), (1, 3)), draw.pick(*_FORMATS)
        x = x.like(domain=Domain(*x.dtype.limits))
        return {"x": x, "format": form, "dtype": draw.maybe(draw.dtype(FLOATS)), "axis": draw.axis(x.rank)}


class Pack(Expanded):
    name, family, accuracy = "pack", "conversion", "correctly rounded"
    summary = "the inverse of `unpack`; values are held to the format's range, and floats round to nearest even"
    parameters = (Parameter("x"), _FORMAT, Parameter("dtype", read.dtype, _WORDS[0]), _AXIS)

    def infer(self, x: TensorType, format: DType, dtype: DType, axis: int) -> TensorType:
        count, length = _codes_per_word(dtype, format), x.shape[axis_index(axis, x.rank)]
        common_dtype(FLOATS if format.inexact else REALS, x)
        require(length % count == 0, f"an axis of {length} does not fill words of {count} values")
        return _resized(x, axis, length // count, dtype)

    def decompose(self, x: Symbol, format: DType, dtype: DType, axis: int) -> Symbol:
        x, count = promoted(x), dtype.bits // 4
        if format is _FLOAT4:
            # A tie goes up where the code above it is even.
            steps = (
                (ops.greater_equal if code % 2 else ops.greater)(ops.abs(x), sum(pair) / 2)
                for code, pair in enumerate(pairwise(_FLOAT4_MAGNITUDES))
            )
            codes = reduce(ops.add, (as_dtype(step, INT64) for step in steps), 8 * as_dtype(ops.signbit(x), INT64))
        else:
            whole = ops.round(x) if x.dtype.inexact else as_dtype(x, INT64)
            codes = ops.bitwise_and(as_dtype(ops.clip(whole, *format.limits), INT64), 15)
        parts = (ops.bitwise_left_shift(sliced(codes, axis, place, None, count), 4 * place) for place in range(count))
        return as_dtype(reduce(ops.bitwise_or, parts), dtype)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(REALS, (1, 3), FINITE)
        form, axis = draw.pick(*(_FORMATS if x.dtype.inexact else (_INT4, _UINT4))), draw.axis(x.rank)
        word = draw.pick(*(word for word in _WORDS if x.shape[axis] % (word.bits // 4) == 0))
        return {
            "x": x if x.dtype.inexact else x.like(domain=Domain(-9, 17)),
            "format": form,
            "dtype": word,
            "axis": axis,
        }


OPS: list[Op] = [Unpack(), Pack()]
