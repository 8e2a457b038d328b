"""What the backends that compile a whole program have in common."""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from specrun.backends.base import BackendInfo, Call
from specrun.errors import RejectedError, RejectionKind, Unsupported
from specrun.numerics.formats import Array, Shape
from specrun.program.graph import Program
from specrun.tensors.layouts import axis_order
from specrun.tensors.tensor import Tensor

GAPPED_LAYOUTS = "the layouts strided and offset"


def signature(call: Call) -> Hashable:
    """All that a compiler is told. Calls with equal signatures differ only in the data of their arguments."""
    return call.program, call.mode, told_of_inputs(call)


def told_of_inputs(call: Call) -> Hashable:
    """A compiler may bake in a Python number as it does a constant."""
    return tuple(
        (x.layout, x.dynamic, x.in_place, x.scalar, _digest(x.values) if x.constant or x.scalar else None)
        for x in call.inputs
    )


def outline(program: Program) -> Hashable:
    """The program without the types of its values. Calls with equal outlines can run one function."""
    return tuple((x.op, x.operands, x.attributes, x.body and outline(x.body)) for x in program.steps)


def as_number(tensor: Tensor) -> Any:
    """The value of a scalar input, as a Python number."""
    return tensor.values.item() if tensor.type.dtype.kind == "bool" else tensor.wide.item()


def _digest(values: Array) -> bytes:
    return hashlib.sha256(values.ravel().view(np.uint8)).digest()


def with_variables(call: Call, positions: Collection[int]) -> Call:
    """To differentiate by an input, the program has to take it as an argument."""
    inputs = (replace(x, constant=False, scalar=False) if i in positions else x for i, x in enumerate(call.inputs))
    return call._replace(inputs=tuple(inputs))


class Recent[Compiled]:
    """The compiled programs that were used last. Each holds machine code, and perhaps large constants."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, Compiled] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], Compiled]) -> Compiled:
        if key in self._entries:
            self._entries.move_to_end(key)
        else:
            self._entries[key] = build()
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        return self._entries[key]


def has_gapped_layout(call: Call) -> bool:
    """A compiler whose arrays are dense can be given the axes in any order, but no gaps and no misalignment."""
    return any(x.layout in ("strided", "offset") for x in call.inputs)


def stored_order(tensor: Tensor) -> Shape:
    """The tensor's axes as they lie in memory, slowest first."""
    return axis_order(tensor.layout, tensor.values.ndim)


def as_stored(tensor: Tensor) -> Array:
    """Dense arrays have no strides, so the axes cross in their stored order, and the program transposes them back."""
    return tensor.values.transpose(stored_order(tensor))


def inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


def kind_by_wording(error: Exception, wordings: Mapping[RejectionKind, str]) -> RejectionKind | None:
    """For the messages of a compiler that the general patterns of `Backend.rejection_kind` would misread."""
    return next((kind for kind, pattern in wordings.items() if re.search(pattern, str(error))), None)


@contextmanager
def own_rejections_only(info: BackendInfo) -> Iterator[None]:
    """`raises` is about the framework, so a refusal that comes from specrun's own code skips the case."""
    try:
        yield
    except RejectedError as error:
        if info.kernels:
            raise
        raise Unsupported(f"the adapter cannot spell this call: {error}") from None
