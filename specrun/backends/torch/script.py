"""Scripts for torch. The adapter runs on tensors without data, and the calls that it makes are written down."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from specrun.backends.scripting import ScriptWriter, UnwritableError
from specrun.backends.torch.functions import FUNCTIONS
from specrun.backends.torch.layers import LACKS_FORM
from specrun.backends.torch.switches import settings_for
from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.numerics.formats import Array, DType
from specrun.program.graph import Step, as_results
from specrun.tensors.layouts import is_plain, store
from specrun.tensors.tensor import TensorSpec


class _Recorder(TorchFunctionMode):
    def __init__(self, script: TorchWriter) -> None:
        super().__init__()
        self._script = script
        self.named: dict[int, tuple[str, torch.Tensor]] = {}
        """Holds each tensor, so that its id stays its own."""
        self.refused = ""
        """The call that raised."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, keywords = resolve_name(func) or f"torch.{func.__name__}", kwargs or {}
        if name == "torch.Tensor.is_cuda.__get__":
            return self._script.device == "cuda"
        self.refused = call = self._call(name, args, keywords)
        result, self.refused = func(*args, **keywords), ""
        results = result if isinstance(result, tuple) else (result,)
        if _is_idle(name, args) or (args and result is args[0]):
            return args[0]
        if any(isinstance(x, torch.Tensor) for x in results):
            self.named |= {id(x): (own, x) for own, x in zip(self._script.assign(call, len(results)), results)}
        return result

    def _call(self, name: str, args: Sequence[Any], keywords: dict[str, Any]) -> str:
        shown = [*map(self._show, args), *(f"{key}={self._show(value)}" for key, value in keywords.items())]
        if not name.startswith("torch.Tensor."):
            return f"{'torch.ops.' * name.startswith('aten.')}{name}({', '.join(shown)})"
        method = name.removeprefix("torch.Tensor.")
        if method.endswith(".__get__"):
            return f"{shown[0]}.{method.removesuffix('.__get__')}"
        return f"{shown[0]}.{method}({', '.join(shown[1:])})"

    def _show(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self.named[id(value)][0]
        if isinstance(value, tuple | list):
            inner = ", ".join(map(self._show, value))
            return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
        return repr(self._script.device if isinstance(value, torch.device) else value)


def _is_idle(name: str, args: Sequence[Any]) -> bool:
    if name == "torch.Tensor.permute":
        return list(args[1]) == sorted(args[1])
    return name == "torch.Tensor.movedim" and bool(args[1] == args[2])


class TorchWriter(ScriptWriter):
    imports: ClassVar = {"torch": "import torch"}
    lacks_form: ClassVar = LACKS_FORM

    @property
    def device(self) -> str:
        return "cpu" if self.info.device == "cpu" else "cuda"

    def settings(self) -> list[str]:
        return [switch.line(value) for switch, value in settings_for(self.mode) if switch.matters(value, self.device)]

    def array(self, elements: str, dtype: DType, shape: tuple[int, ...] | None = None) -> str:
        if dtype not in TORCH_DTYPES:
            raise UnwritableError(f"torch has no dtype {dtype}")
        more = f"dtype=torch.{dtype}" + ", device='cuda'" * (self.device == "cuda")
        return f"torch.tensor({elements}, {more})" if shape is None else f"torch.full({shape}, {elements}, {more})"

    def from_bytes(self, loaded: str, dtype: DType) -> str:
        return f"torch.from_numpy({loaded}).view(torch.{dtype}).to({self.device!r})"

    def put(self, name: str, place: int, number: str) -> str:
        return f"{name}.view(-1)[{place}] = {number}"

    def rolled(self, name: str, shift: int) -> str:
        return f"{name}.roll({shift}, 0)"

    def stored(self, name: str, spec: TensorSpec, values: Array) -> list[str]:
        if is_plain(spec.layout, values.ndim):
            return []
        storage = store(values, spec.layout)
        buffer = f"{name}.new_full(({storage.buffer.size},), {'nan' if spec.dtype.inexact else 1})"
        return [f"{name} = {buffer}.as_strided({values.shape}, {storage.strides}, {storage.offset}).copy_({name})"]

    def pullback(self, function: str, primals: list[str], cotangent: str, step: Step) -> str:
        # torch.func would use other formulas than a plain backward pass does.
        return f"torch.autograd.functional.vjp({function}, ({', '.join(primals)},), {cotangent})[1]"

    def has_op(self, name: str) -> bool:
        return name in FUNCTIONS

    def native_call(self, step: Step, operands: list[Any]) -> Sequence[str]:
        recorder, function = _Recorder(self), FUNCTIONS[step.op]
        tensors = [x and torch.empty(x.shape, dtype=TORCH_DTYPES[x.dtype], device="meta") for x in step.operand_types]
        recorder.named = {id(x): (name, x) for name, x in zip(operands, tensors) if x is not None}
        results = _recorded(recorder, lambda: function(*tensors, **dict(step.attributes)))
        if results is None:
            # The fault may be just that torch refuses the call.
            return self.assign(recorder.refused, len(step.result_types))
        return [recorder.named[id(result)][0] for result in results]


class InductorWriter(TorchWriter):
    def stored(self, name: str, spec: TensorSpec, values: Array) -> list[str]:
        marks = [f"torch._dynamo.maybe_mark_dynamic({name}, {axis})" for axis in spec.dynamic]
        return super().stored(name, spec, values) + marks

    def function(self) -> list[str]:
        options = self.mode.options_for("inductor")
        return [f"@torch.compile(options={options})" if options else "@torch.compile", *super().function()]

    def pullback(self, function: str, primals: list[str], cotangent: str, step: Step) -> str:
        return f"torch.func.vjp({function}, {', '.join(primals)})[1]({cotangent})"


def _recorded(recorder: _Recorder, work: Callable[[], Any]) -> Sequence[torch.Tensor] | None:
    with suppress(RuntimeError, TypeError, ValueError, IndexError), recorder:
        return as_results(work())
    return None
