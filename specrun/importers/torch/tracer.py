"""The dispatch mode that writes each ATen op into a program while torch carries it out."""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from specrun.backends.torch.transfer import download
from specrun.errors import InvalidValueError, RejectedError, Unsupported, UsageError
from specrun.importers.torch import rules  # noqa: F401  (It fills the tables.)
from specrun.importers.torch.call import DECOMPOSITIONS, RULES, Call
from specrun.importers.torch.memory import Memory, dense, dtype_of, type_of
from specrun.importers.torch.running import computed
from specrun.importers.torch.writing import Writer, broadcast, reshaped
from specrun.numerics import formats
from specrun.numerics.formats import Array, TensorType
from specrun.ops.symbol import Symbol

_LIBRARIES = tuple(f"{Path(file).parents[depth]}/" for file, depth in ((torch.__file__, 0), (__file__, 2)))
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_MOST_RECURSION = 8
"""A decomposition that is within itself this often leads back to its own op, by way of a primitive."""


class Observation(NamedTuple):
    """Values that left the trace, for Python to branch on or for a shape to depend on."""

    symbol: Symbol
    values: Array
    place: str


def users_line() -> str:
    """The innermost line on the stack that is neither torch's nor specrun's."""
    frame: Any = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith((*_LIBRARIES, "<frozen")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.writer = Writer()
        self.memory = Memory(self.writer, self.declare)
        self.inputs: dict[Symbol, torch.Tensor | Array] = {}
        self._unknown: dict[Symbol, str] = {}
        """Results that could not be imported, with the reason. That is an error only if an output needs one."""
        self.observations: list[Observation] = []
        self.epsilons: dict[Symbol, float] = {}
        self.numbers: dict[float, Symbol] = {}
        """What the Python numbers of the call in progress stand for, if they came out of a tensor."""
        self._grads: dict[torch.Tensor, torch.Tensor | None] = {}
        """The leaves that were met, with the `grad` that they had."""
        self._decomposing: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch imports its compiler, which takes longer than most traces.
        return False

    def declare(self, tensor: torch.Tensor) -> Symbol:
        self.inputs[symbol := self.writer.new_input(type_of(tensor))] = tensor
        return symbol

    def constant(self, values: Array) -> Symbol:
        self.inputs[symbol := self.writer.new_input(formats.type_of(values))] = values
        return symbol

    def observe(self, symbol: Symbol, tensor: torch.Tensor) -> Array:
        values = download(tensor).copy()
        self.observations.append(Observation(symbol, values, users_line()))
        return values

    def undo(self) -> None:
        """Put back what the traced code changed in the user's own tensors."""
        self.memory.restore()
        for leaf, grad in self._grads.items():
            leaf.grad = grad

    def needed_inputs(self, results: Sequence[Symbol]) -> set[Symbol]:
        """Raises `UsageError` if one of the results depends on an op that could not be imported."""
        __tracebackhide__ = True
        slots = self.writer.needed_slots(results)
        for symbol, reason in self._unknown.items():
            if symbol.slot in slots:
                raise UsageError(reason)
        return {symbol for symbol in self.inputs if symbol.slot in slots}

    def __torch_dispatch__(
        self, op: Any, types: Sequence[type], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented
        # What is done with tensors from here on is not the user's code.
        with torch._C.DisableTorchFunction():
            return self._run(op, args, kwargs or {})

    def _run(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (spelled_out := in_other_ops(op)) is not None:
            with self:
                return spelled_out(*args, **kwargs)
        operands = list(_tensors((args, *kwargs.values())))
        for tensor in operands:
            self.memory.notice(tensor)
            if tensor.requires_grad and tensor.is_leaf:
                self._grads.setdefault(tensor, tensor.grad)
        if torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if targets := _written_arguments(op, args, kwargs):
            for tensor in targets:
                self.memory.protect(tensor)
            if functional_name(op) not in RULES or torch.Tag.out in op.tags or torch.Tag.inplace in op.tags:
                return self._in_place(op, args, kwargs, targets)
        result = computed(op, args, kwargs)
        made = list(map(dense, _tensors(result)))
        if not made and result is not None:
            for tensor in operands:
                self.observe(self.memory.read(tensor), tensor)
        elif functional_name(op) in _ALLOCATIONS:
            self.memory.allocate(result)
        elif not all(any(x.untyped_storage() is y.untyped_storage() for y in operands) for x in made):
            self.record(op, args, kwargs, (*_listed(result), *targets))
        return result

    def record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]) -> None:
        """Write the steps of an op whose results torch has given."""
        self._assign(results, self._values(op, args, kwargs, results))

    def _assign(self, results: Sequence[Any], values: Sequence[Any]) -> None:
        for tensor, value in zip(results, values, strict=True):
            if isinstance(tensor, torch.Tensor):
                self.memory.write(tensor, self._conformed(value, type_of(tensor)))

    def _in_place(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], targets: list[torch.Tensor]) -> Any:
        """An op that writes its results into some arguments: its functional form, and then an assignment."""
        inputs = {key: x for key, x in kwargs.items() if key not in _written_names(op)}
        if functional_name(op) in RULES:
            result = op(*args, **kwargs)
            self.record(op, args, inputs, targets)
            return result
        functional = getattr(getattr(torch.ops, op.namespace), functional_name(op), None)
        has_functional = functional is not op.overloadpacket or len(inputs) < len(kwargs)
        if functional is None or not has_functional or torch.Tag.nondeterministic_seeded in op.tags:
            values = self._unknown_values(op, targets, _why_not(op))
        else:
            with self:
                tensors = _listed(functional(*args, **inputs))
            values = [self.memory.read(x) for x in tensors]
        result = op(*args, **kwargs)
        self._assign(targets, values)
        return result

    def _values(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]) -> Sequence[Any]:
        types = [type_of(x) if isinstance(x, torch.Tensor) else None for x in results]
        if not any(type_.size for type_ in types if type_ is not None):
            return [0] * len(results)
        reason = _why_not(op)
        if (rule := RULES.get(functional_name(op))) is not None:
            call = Call(self, op, args, {}, types)
            keywords = {key: self._symbolic(value, call) for key, value in kwargs.items()}
            try:
                values = _listed(rule(call, *self._symbolic(args, call), **keywords))
            except (Unsupported, RejectedError, InvalidValueError) as error:
                reason = str(error)
            else:
                left_out = self._unknown_values(op, results[len(values) :], "it has a result that specrun lacks")
                return [*values, *left_out]
        if (decomposition := self._decomposition(op)) is not None:
            self._decomposing.append(op)
            try:
                with self:
                    parts = decomposition(*args, **kwargs)
            finally:
                self._decomposing.pop()
            if parts is not NotImplemented:
                return [self.memory.read(x) if isinstance(x, torch.Tensor) else x for x in _listed(parts)]
        return self._unknown_values(op, results, reason)

    def _decomposition(self, op: Any) -> Callable[..., Any] | None:
        if torch.Tag.nondeterministic_seeded in op.tags or self._decomposing.count(op) == _MOST_RECURSION:
            return None
        return DECOMPOSITIONS.get(functional_name(op)) or decomposition_table.get(op)

    def _unknown_values(self, op: Any, results: Sequence[Any], reason: str) -> list[Symbol | None]:
        if not results:
            return []
        called = self._decomposing[0] if self._decomposing else op
        needed = "" if called is op else f" (it needs {op})"
        message = f"{users_line()}: cannot import {called}{needed}: {reason}"
        values = [self.writer.new_input(type_of(x)) if isinstance(x, torch.Tensor) else None for x in results]
        self._unknown.update((value, message) for value in values if value is not None)
        return values

    def _symbolic(self, value: Any, call: Call) -> Any:
        if isinstance(value, torch.Tensor):
            call.tensors[symbol := self.memory.read(value)] = value
            return symbol
        if isinstance(value, tuple | list):
            return tuple(self._symbolic(item, call) for item in value)
        if isinstance(value, float) and _takes_traced_numbers(call.op):
            return self.numbers.get(value, value)
        return dtype_of(value) if isinstance(value, torch.dtype) else value

    def _conformed(self, value: Any, type_: TensorType) -> Symbol:
        if not type_.size:
            return self.writer.filled(0, type_)
        x = self.writer.operand(value, type_.dtype)
        return reshaped(x, type_.shape) if x.type.size == type_.size else broadcast(x, type_.shape)


def _takes_traced_numbers(op: Any) -> bool:
    """Elsewhere a number is an attribute, such as an epsilon, which no tensor can stand for."""
    return functional_name(op) in (
        *("add", "sub", "rsub", "mul", "div", "pow", "clamp", "clamp_min", "clamp_max", "lerp"),
        *("full", "full_like", "new_full", "fill", "masked_fill", "scalar_tensor", "lt", "le", "gt", "ge", "eq", "ne"),
    )


def _why_not(op: Any) -> str:
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "it draws random numbers; pass them as an argument, or put the module in eval() mode"
    return "specrun has no such op, and torch does not decompose it into ones that specrun has"


@cache
def functional_name(op: Any) -> str:
    """The name of the op's functional form. That of a custom op has its namespace, so that it meets no rule."""
    name: str = op.overloadpacket.__name__
    if name.startswith("__i"):
        return f"__{name[3:]}"
    if op.namespace != "aten":
        return f"{op.namespace}::{name}"
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def in_other_ops(op: Any) -> Callable[..., Any] | None:
    """The implementation of an op that torch itself runs as other ops."""
    if op.namespace == "prims":
        implementation: Callable[..., Any] | None = getattr(op, "impl_aten", None)
        return implementation

    def has(key: DispatchKey) -> bool:
        return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)

    if torch._C._dispatch_has_kernel(op.name()) and has(DispatchKey.CompositeImplicitAutograd):
        has_own_kernel = has(DispatchKey.CPU) or has(DispatchKey.CUDA)
        if not (has_own_kernel and functional_name(op) in RULES):
            return lambda *args, **kwargs: op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    return None


@cache
def _written_names(op: Any) -> tuple[str, ...]:
    if "batch_norm" in op.name() and "backward" not in op.name():
        # Most of these schemas do not say that training updates the statistics.
        return "running_mean", "running_var"
    return tuple(x.name for x in op._schema.arguments if x.alias_info is not None and x.alias_info.is_write)


def _written_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    if not (names := _written_names(op)):
        return []
    given = dict(zip((argument.name for argument in op._schema.arguments), args)) | dict(kwargs)
    if "running_mean" in names and not given.get("training", "with_update" in op.name()):
        return []
    return list(_tensors([given.get(name) for name in names]))


def _listed(value: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(map(_listed, value))) if isinstance(value, tuple | list) else [value]


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    return (item for item in _listed(value) if isinstance(item, torch.Tensor))
