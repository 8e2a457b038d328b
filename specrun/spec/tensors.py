"""Reading a tensor: its dtype, shape, source and modifiers."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from specrun.errors import InvalidValueError, RejectedError, did_you_mean
from specrun.numerics.convert import from_bits, widen
from specrun.numerics.exact import encode, to_float
from specrun.numerics.formats import DType, Shape, TensorType
from specrun.ops.base import axis_indices
from specrun.program.arithmetic import Digits
from specrun.spec.cursor import Cursor, as_number
from specrun.spec.nodes import Text
from specrun.tensors.each import Each, rank_of
from specrun.tensors.files import File
from specrun.tensors.layouts import LAYOUTS, Layout
from specrun.tensors.random import DISTRIBUTIONS, Random
from specrun.tensors.sources import Arange, Linspace, Literal
from specrun.tensors.tensor import Source, TensorSpec

MOST_TENSOR_BYTES = 256 << 30
MOST_SWEPT_ELEMENTS = 1 << 40
MOST_AXES = 16
FILE_AND_KEY = re.compile(r"(.+?\.(?:npy|npz|safetensors))(?::(.+))?")
Found = tuple[Source, Shape | None]
"""A source, and the shape that it shows. None if it fills any."""


@dataclass
class TensorReader:
    folder: Path
    table: Cursor | None

    def read(self, name: str, cursor: Cursor, like: TensorType | None = None) -> TensorSpec:
        """`like` supplies the dtype and shape of an expected tensor."""
        cursor = cursor.checked("tensor")
        given = [key for key in _SOURCES if key in cursor.fields()]
        if len(given) != 1:
            found = f", not {' and '.join(given)}" if given else f": {', '.join(_SOURCES)}"
            cursor.fail(f"a tensor has one source{found}")
        dtype = like.dtype if like and not cursor.get("dtype") else cursor["dtype"].dtype()
        source, own = _SOURCES[given[0]](self, cursor[given[0]], dtype)
        signs = cursor.get("both_signs")
        both_signs = signs is not None and signs.boolean()
        if signs and both_signs and not (dtype.format.signed if dtype.inexact else dtype.limits[0] < 0):
            signs.fail(f"{dtype} has no sign")
        if isinstance(source, Each):
            source, both_signs = replace(source, both_signs=both_signs), False
            own = (source.count(dtype),)
        shape = _shape(cursor, source, own, like, both_signs)
        spec = TensorSpec(name, dtype, shape, source, _puts(cursor.get("put"), dtype, shape), both_signs)
        # An expected tensor is as large as its output, which has been checked, and may be streamed.
        if like is None or spec.type.shape != like.shape:
            cursor.attempt(check_size, spec.type, isinstance(source, Each))
        layout, constant, dynamic, in_place = map(cursor.get, ("layout", "constant", "dynamic", "in_place"))
        spec = spec._replace(
            layout=_layout(layout, spec.type.rank) if layout else "contiguous",
            constant=constant is not None and constant.boolean(),
            dynamic=_dynamic(dynamic, spec.type.rank) if dynamic else (),
            in_place=in_place is not None and in_place.boolean(),
        )
        if (scalar := cursor.get("scalar")) and scalar.boolean():
            if spec.type.rank or spec.constant or spec.in_place:
                scalar.fail("a scalar is one number, with no axes, and is neither constant nor written in place")
            spec = spec._replace(scalar=True)
        if spec.constant and spec.in_place:
            cursor.fail("a constant tensor cannot be overwritten in place")
        return cursor.fail("a tensor is constant or dynamic, not both") if spec.constant and spec.dynamic else spec

    def _values(self, cursor: Cursor, dtype: DType) -> Found:
        numbers, shape = cursor.attempt(_flattened, cursor.value())
        data = cursor.attempt(lambda: encode(list(map(as_number, numbers)), dtype)).tobytes()
        return (Literal(data), shape) if shape else (Literal(data, fills=True), None)

    def _fill(self, cursor: Cursor, dtype: DType) -> Found:
        return Literal(cursor.attempt(encode, [cursor.number()], dtype).tobytes(), fills=True), None

    def _bits(self, cursor: Cursor, dtype: DType) -> Found:
        def patterns(part: Cursor) -> Any:
            return tuple(map(patterns, part.items())) if part.is_list else _pattern(part, dtype)

        flat, shape = cursor.attempt(_flattened, patterns(cursor))
        return (Literal(b"".join(flat)), shape) if shape else (Literal(flat[0], fills=True), None)

    def _column(self, cursor: Cursor, dtype: DType) -> Found:
        if self.table is None:
            cursor.fail("a column needs the test to have a table")
        name, rows = cursor.text(), dict(self.table.entries())
        columns = {str(column) for row in rows.values() for column in row.fields()}
        if name not in columns:
            cursor.fail(f"the table has no column {name!r}{did_you_mean(name, sorted(columns))}")
        return Literal(b"".join(_pattern(row[name], dtype) for row in rows.values())), (len(rows),)

    def _random(self, cursor: Cursor, dtype: DType) -> Found:
        if not cursor.is_mapping:
            if cursor.word() != "bits":
                cursor.fail("expected bits, or a distribution with its parameters, such as {normal: [0, 1]}")
            return Random("bits"), None
        entries = list(cursor.entries())
        if len(entries) != 1:
            cursor.fail(f"name one distribution: {', '.join(DISTRIBUTIONS)}")
        name, parameters = cursor.at(entries[0][0]).choice(DISTRIBUTIONS, "distribution"), entries[0][1]
        pair = _exactly(parameters, 2, "[mean, std]" if name == "normal" else "[low, high]")
        first, second = (part.integer() if name == "integers" else to_float(part.finite()) + 0.0 for part in pair)
        if second < (0 if name == "normal" else first):
            parameters.fail("the deviation is negative" if name == "normal" else "low is above high")
        if name == "log_uniform" and first <= 0 <= second:
            parameters.fail("log_uniform needs both ends on one side of zero")
        if name == "integers" and not (first >= -(2**63) and second < (2**63 if first < 0 else 2**64)):
            parameters.fail("the range must fit int64 or uint64")
        return Random(name, first, second), None

    def _arange(self, cursor: Cursor, dtype: DType) -> Found:
        limits = [Fraction(part.finite()) for part in cursor.items()]
        if not 1 <= len(limits) <= 3 or limits[2:] == [0]:
            cursor.fail("expected [start, stop, step], with a step that is not zero")
        start, stop, step = (*[Fraction(0)] * (len(limits) == 1), *limits, Fraction(1))[:3]
        count = max(math.ceil((stop - start) / step), 0)
        cursor.attempt(encode, [start + i * step for i in (0, 1, count - 1) if 0 <= i < count], dtype)
        return Arange(start, step), (count,)

    def _linspace(self, cursor: Cursor, dtype: DType) -> Found:
        start, stop, count = _exactly(cursor, 3, "[start, stop, count]")
        cursor.attempt(encode, [start.finite(), stop.finite()], dtype)
        return Linspace(to_float(start.finite()), to_float(stop.finite())), (count.integer(0),)

    def _each(self, cursor: Cursor, dtype: DType) -> Found:
        if not cursor.is_mapping and cursor.choice(("all", "special"), "kind of each") == "special":
            return Each("special"), None
        if dtype.kind == "complex":
            cursor.fail("complex numbers have only each: special")
        keys = set(cursor.fields()) if cursor.is_mapping else {"step"}
        step = cursor["step"].integer(1) if cursor.is_mapping and "step" in keys else 1
        if keys == {"step"}:
            return Each("patterns", length=-(-(2**dtype.bits) // step), step=step), None
        if keys == {"from", "to"}:
            first, last = _rank(cursor["from"], dtype, 1), _rank(cursor["to"], dtype, -1)
            return (
                (Each("range", first, last - first + 1), None) if first <= last else cursor.fail("the range is empty")
            )
        if keys != {"midpoints"}:
            cursor.fail("expected all, special, {from: A, to: B}, {step: N} or {midpoints: DTYPE}")
        narrower = cursor["midpoints"].dtype()
        if narrower.kind != "float" or dtype.kind != "float" or not _holds_ties(dtype, narrower):
            cursor.fail(f"{dtype} cannot hold the midpoints of {narrower}")
        return Each("midpoints", ties_of=narrower), None

    def _file(self, cursor: Cursor, dtype: DType) -> Found:
        match = FILE_AND_KEY.fullmatch(cursor.text())
        if not match:
            cursor.fail("expected FILE.npy, FILE.npz:KEY or FILE.safetensors:KEY")
        source = File(str(self.folder / match[1].replace("\\", "/")), match[2])
        return source, cursor.attempt(source.shape, dtype)


_SOURCES: dict[str, Callable[[TensorReader, Cursor, DType], Found]] = {
    key: getattr(TensorReader, f"_{key}")
    for key in ("values", "bits", "fill", "random", "arange", "linspace", "each", "column", "file")
}


def check_size(type_: TensorType, streamed: bool) -> None:
    if type_.rank > MOST_AXES:
        raise InvalidValueError(f"a tensor has more than {MOST_AXES} axes")
    extent = math.prod(max(size, 1) for size in type_.shape)
    if streamed and extent > MOST_SWEPT_ELEMENTS:
        raise InvalidValueError("a sweep has more than 2**40 elements; narrow it with step, or from and to")
    if not streamed and extent * type_.dtype.itemsize > MOST_TENSOR_BYTES:
        raise InvalidValueError(f"a tensor of {str(type_)[:80]} is over the limit of {MOST_TENSOR_BYTES >> 30} GiB")


def crossed(specs: list[TensorSpec]) -> list[TensorSpec]:
    """Several `each` inputs run through all their combinations, the last one fastest."""
    counts = {spec.name: spec.type.size for spec in specs if isinstance(spec.source, Each)}
    if len(counts) < 2:
        return specs
    total, result = math.prod(counts.values()), []
    repeats = total
    for spec in specs:
        if isinstance(spec.source, Each):
            repeats //= counts[spec.name]
            spec = spec._replace(source=replace(spec.source, repeats=repeats), source_shape=(total,))
            check_size(spec.type, streamed=True)
        result.append(spec)
    return result


def _exactly(cursor: Cursor, count: int, form: str) -> list[Cursor]:
    return items if len(items := cursor.items()) == count else cursor.fail(f"expected {form}")


def _flattened(value: Any) -> tuple[list[Any], Shape]:
    level, shape = [value], []
    while any(isinstance(item, tuple) for item in level):
        if not all(isinstance(item, tuple) and len(item) == len(level[0]) for item in level):
            raise InvalidValueError("the rows differ in length")
        shape.append(len(level[0]))
        level = [element for item in level for element in item]
    return level, tuple(shape)


def _pattern(cursor: Cursor, dtype: DType) -> bytes:
    """A complex pattern has the real part first."""
    is_computed = isinstance(cursor.node, Text) and (cursor.node.is_computed or "$" in cursor.node)
    value = cursor.value() if is_computed else cursor.text()
    digits = re.sub(r"[\s_]", "", value.text if isinstance(value, Digits) else str(value)).lower()
    if not isinstance(value, str | Digits):
        number = cursor.integer(0)
    elif re.fullmatch(r"0x[0-9a-f]+", digits):
        number = int(digits, 16)
    elif not re.fullmatch(r"(0b)?[01]+", digits):
        cursor.fail(f"{cursor.text()[:80]!r} is no bit pattern; write binary digits, or hexadecimal ones after 0x")
    elif (count := len(digits.removeprefix("0b"))) != dtype.bits:
        cursor.fail(f"the pattern has {count} binary digits, and {dtype} has {dtype.bits}")
    else:
        number = int(digits, 2)
    if number >> dtype.bits:
        cursor.fail(f"the pattern is wider than the {dtype.bits} bits of {dtype}")
    parts = divmod(number, 2**dtype.real.bits) if dtype.kind == "complex" else (number,)
    return from_bits(np.array(parts, np.uint64), dtype.real).tobytes()


def _holds_ties(dtype: DType, narrower: DType) -> bool:
    wide, form = dtype.format, narrower.format
    finer = wide.mantissa_bits > form.mantissa_bits and wide.smallest < form.smallest
    return finer and wide.largest > form.largest and form.signed


def _rank(cursor: Cursor, dtype: DType, inward: int) -> int:
    """Of the first value from this end that lies in the range. Both zeros count as 0."""
    number = cursor.real()
    if number != number:
        cursor.fail("a range cannot end at NaN")
    if not dtype.inexact:
        whole = number if abs(number) == math.inf else math.ceil(number) if inward > 0 else math.floor(number)
        return int(min(max(whole, dtype.limits[0]), dtype.limits[1])) - dtype.limits[0]
    form = dtype.format
    limit = math.inf if form.has_infinity else form.largest
    held = min(max(number, -limit if form.signed else form.smallest), limit)
    element = encode([held if held or not form.has_negative_zero else -0.0 * inward], dtype)
    rank = rank_of(element, dtype)
    return (
        rank + inward if (float(widen(element)[0]) < held if inward > 0 else float(widen(element)[0]) > held) else rank
    )


def _shape(cursor: Cursor, source: Source, own: Shape | None, like: TensorType | None, both_signs: bool) -> Shape:
    if given := cursor.get("shape"):
        shape = tuple(size.integer(0) for size in given.items())
        if (
            own is not None
            and own != shape
            and (math.prod(own) != math.prod(shape) or (len(own) > 1 and isinstance(source, Literal)))
        ):
            given.fail(f"the source has the shape {list(own)}, which does not fit {list(shape)}")
        return shape
    if like is not None:
        shape = (like.shape[0] // 2, *like.shape[1:]) if both_signs and like.shape else like.shape
        if own is None or (len(own) == 1 and own[0] == math.prod(shape)):
            return shape
    if own is None and isinstance(source, Random):
        cursor.fail("a random tensor needs a shape; a scalar's is []")
    return own or ()


def _puts(cursor: Cursor | None, dtype: DType, shape: Shape) -> tuple[tuple[int, bytes], ...]:
    puts, size = [], math.prod(shape)
    for key, value in cursor.entries() if cursor else ():
        place = value.at(key)
        if not -size <= (index := place.integer()) < size:
            place.fail(f"the index {index} is outside a tensor of {size} elements")
        puts.append((index, value.attempt(encode, [value.number()], dtype).tobytes()))
    return tuple(puts)


def _axes(cursor: Cursor, rank: int) -> tuple[int, ...]:
    try:
        return axis_indices(tuple(axis.integer() for axis in cursor.items()), rank)
    except RejectedError as error:
        cursor.fail(str(error))


def _layout(cursor: Cursor, rank: int) -> Layout:
    if not cursor.is_list:
        return cursor.choice(LAYOUTS, "layout")
    order = _axes(cursor, rank)
    return order if len(order) == rank else cursor.fail(f"a layout names each of the tensor's {rank} axes")


def _dynamic(cursor: Cursor, rank: int) -> tuple[int, ...]:
    if isinstance(cursor.value(), tuple):
        return tuple(sorted(_axes(cursor, rank)))
    return tuple(range(rank)) if cursor.boolean() else ()
