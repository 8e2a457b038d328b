"""What the dispatcher never sees: values that go out to Python, and whole ops that torch takes apart above it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from specrun.errors import UsageError
from specrun.importers.torch.memory import dtype_of
from specrun.importers.torch.tracer import Tracer, users_line
from specrun.importers.torch.writing import converted, reshaped, sliced, writer_of
from specrun.numerics.formats import FLOAT64
from specrun.ops.symbol import Symbol, ops

_EXPORTS = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__, torch.Tensor.data_ptr)
_BACKWARD_PASSES = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_MOST_LISTED_FLOATS = 4096


def _arithmetic(name: str, function: Callable[..., Any], *, swapped: bool = False) -> Callable[..., Any]:
    def method(self: TracedFloat, *others: Any) -> Any:
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        numbers = (*others, self) if swapped else (self, *others)
        value, writer = function(*map(float, numbers)), writer_of(self.symbol)
        operands = (writer.operand(getattr(number, "symbol", number), FLOAT64) for number in numbers)
        return TracedFloat(value, writer.emit(name, *operands)) if isinstance(value, float) else value

    return method


class TracedFloat(float):
    """A number from `item()` that is still a value of the program, so that it carries no rounding of torch's."""

    symbol: Symbol

    def __new__(cls, value: float, symbol: Symbol) -> TracedFloat:
        number = super().__new__(cls, value)
        number.symbol = symbol
        return number

    __add__, __radd__ = _arithmetic("add", operator.add), _arithmetic("add", operator.add, swapped=True)
    __sub__, __rsub__ = _arithmetic("subtract", operator.sub), _arithmetic("subtract", operator.sub, swapped=True)
    __mul__, __rmul__ = _arithmetic("multiply", operator.mul), _arithmetic("multiply", operator.mul, swapped=True)
    __pow__, __rpow__ = _arithmetic("pow", operator.pow), _arithmetic("pow", operator.pow, swapped=True)
    __truediv__ = _arithmetic("divide", operator.truediv)
    __rtruediv__ = _arithmetic("divide", operator.truediv, swapped=True)
    __neg__, __abs__ = _arithmetic("negative", operator.neg), _arithmetic("abs", abs)


class PythonLevel(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _BACKWARD_PASSES:
            # The backward of a custom `autograd.Function` is the user's code too.
            with self:
                return redispatch_function(function, types, args, kwargs)  # type: ignore[no-untyped-call]
        if function in (torch.rms_norm, torch.nn.functional.rms_norm):
            return self._rms_norm(*args, **kwargs)
        if function in (torch.Tensor.item, torch.Tensor.tolist):
            return self._numbers(function, *args)
        if function in _EXPORTS:
            self._export(function, args[0])
        traced = (x for x in (*args, *kwargs.values()) if isinstance(x, TracedFloat))
        self._tracer.numbers = {float(x): x.symbol for x in traced}
        result = function(*args, **kwargs)
        self._tracer.numbers = {}
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor) and args:
            self._literal(result, args[function is torch.Tensor.new_tensor :][:1])
        return result

    def _observe(self, tensor: torch.Tensor) -> Symbol:
        with _disable_current_modes():
            self._tracer.observe(symbol := self._tracer.memory.read(tensor), tensor)
        return symbol

    def _numbers(self, function: Callable[..., Any], tensor: torch.Tensor) -> Any:
        with _disable_current_modes():
            values = function(tensor)
        if tensor.is_floating_point() and tensor.numel() > _MOST_LISTED_FLOATS:
            self._export(function, tensor)
        symbol = self._observe(tensor)

        def traced(value: Any, spans: tuple[range, ...]) -> Any:
            if isinstance(value, list):
                return [traced(item, (*spans, range(i, i + 1))) for i, item in enumerate(value)]
            return TracedFloat(value, converted(reshaped(sliced(symbol, spans), ()), FLOAT64))

        return traced(values, ()) if tensor.is_floating_point() else values

    def _export(self, function: Callable[..., Any], tensor: torch.Tensor) -> None:
        if tensor.is_floating_point() or tensor.is_complex():
            raise UsageError(
                f"{users_line()}: the reference hands a {dtype_of(tensor.dtype)} tensor to code outside PyTorch "
                f"({function.__name__}), whose arithmetic cannot be traced; write that part in PyTorch"
            )
        self._observe(tensor)

    def _literal(self, tensor: torch.Tensor, data: Any) -> None:
        """`torch.tensor(0.1, dtype=...)` casts a Python number, so it may round and need not."""
        is_flat = len(data) == 1 and not isinstance(data[0], torch.Tensor) and tensor.numel() <= _MOST_LISTED_FLOATS
        numbers = tree_leaves(data) if is_flat and tensor.is_floating_point() else []
        is_traced = len(numbers) == 1 or any(isinstance(x, TracedFloat) for x in numbers)
        if is_traced and all(isinstance(x, int | float) for x in numbers):
            writer, dtype = self._tracer.writer, dtype_of(tensor.dtype)
            values = tuple(writer.operand(getattr(x, "symbol", x), dtype) for x in numbers)
            self._tracer.memory.write(tensor, reshaped(ops.stack(values) if values[1:] else values[0], tensor.shape))

    def _rms_norm(
        self, input: torch.Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None
    ) -> Any:
        if input.is_complex():
            return torch.rms_norm(input, normalized_shape, weight, eps)
        return _RmsNorm.apply(self._tracer, input, tuple(normalized_shape), weight, eps)


class _RmsNorm(torch.autograd.Function):
    """`rms_norm` as the fused op that it is on a GPU. On the CPU, torch takes it apart before any mode sees it."""

    @staticmethod
    def forward(context: Any, tracer: Tracer, x: torch.Tensor, *settings: Any) -> Any:
        with _disable_current_modes():
            y = torch.rms_norm(x, *settings)
            saved = torch.ops.aten._fused_rms_norm(x, *settings)[1]
            tracer.record(torch.ops.aten._fused_rms_norm.default, (x, *settings), {}, (y, saved))
        context.save_for_backward(x, saved, settings[1])
        context.tracer, context.shape = tracer, settings[0]
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad: torch.Tensor) -> Any:
        x, saved, weight = context.saved_tensors
        op = torch.ops.aten._fused_rms_norm_backward.default
        arguments = grad, x, context.shape, saved, weight, [True, weight is not None]
        with _disable_current_modes():
            by_x, by_weight = decomposition_table[op](*arguments)
            context.tracer.record(op, arguments, {}, (by_x, by_weight))
        return None, by_x, None, by_weight, None
