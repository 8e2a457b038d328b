"""The `inductor` and `inductor:cuda` backends: the torch adapter under `torch.compile`."""

import itertools
import shutil
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import torch
import torch._inductor.config
from torch.fx.experimental.proxy_tensor import make_fx

from specrun.backends.base import Call, Gap
from specrun.backends.compiled import (
    Recent,
    as_number,
    kind_by_wording,
    outline,
    own_rejections_only,
    signature,
    with_variables,
)
from specrun.backends.torch.devices import gpu
from specrun.backends.torch.eager import TorchBackend, on_all_gpus
from specrun.errors import BackendUnavailableError, ContractError, RejectionKind
from specrun.numerics.formats import Array, TensorType
from specrun.program.graph import Step
from specrun.tensors.layouts import store

_KEPT_PROGRAMS = 64
_SERIAL = itertools.count()
_TAKE_NUMBERS = ("add", "subtract", "multiply")
"""As operators, these are given a Python number as it is. torch divides by one through its reciprocal."""
_COMPILES_BETWEEN_RESETS = 1024
_WORDINGS: dict[RejectionKind, str] = {"shape": "same reduction dim|[Nn]umber of heads"}


def _is_beyond_triton(step: Step) -> bool:
    source, target = step.operand_types[0].dtype, step.result_types[0].dtype
    overflows = dict(step.attributes)["overflow"] == "nonfinite" and target.bits == 8
    return overflows or "int" in (source.kind, target.kind)


_TRITON_GAPS = (
    Gap("the fnuz formats on NVIDIA's GPUs", dtypes={"float8_e4m3fnuz", "float8_e5m2fnuz"}),
    Gap(
        "casts between float8 and integers, or that overflow",
        {"cast"},
        {"float8_e4m3fn", "float8_e5m2"},
        _is_beyond_triton,
    ),
)
_NO_BFLOAT16 = Gap("bfloat16 below compute capability 8.0", dtypes={"bfloat16"})
"""Inductor leaves such a program to run eagerly."""


class _Compiled:
    """One function under `torch.compile`, with a count of the graphs that Inductor built for it, and ran."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], *, adapts: bool = False) -> None:
        """If it `adapts`, a size or a number that changes becomes a symbol, as it does by default for users."""
        self.built = self.ran = 0
        self._options = options
        self._raised: Exception | None = None

        def program(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                self._raised = error
                raise

        # Dynamo need not read the adapter's Python: AOTAutograd traces the torch calls that it makes.
        torch.compiler.allow_in_graph(program)  # type: ignore[no-untyped-call]

        def entry(*arguments: Any) -> Any:
            return program(*arguments)

        # Dynamo files its results under the code object, and gives up on one that it has compiled eight times.
        # It remembers which sizes have changed under the function's name.
        own = FunctionType(
            entry.__code__.replace(co_name=f"entry_{next(_SERIAL)}"), entry.__globals__, closure=entry.__closure__
        )
        self._call = torch.compile(own, backend=self._inductor, fullgraph=True, dynamic=None if adapts else False)

    def _inductor(self, graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        compiled = torch._inductor.compile(graph, examples, self._options)
        self.built += 1

        def counted(*arguments: Any) -> Any:
            self.ran += 1
            return compiled(*arguments)

        return counted

    def __call__(self, *arguments: Any) -> Any:
        self.ran, self._raised = 0, None
        try:
            outputs = self._call(*arguments)
        except Exception as error:
            # What torch or a kernel said is more use than Dynamo's account of it, and may be `Unsupported`.
            raise self._raised or error from None
        if not self.ran:
            raise ContractError("torch.compile ran the program eagerly; is it switched off, or are errors suppressed?")
        return outputs


class InductorBackend(TorchBackend):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._programs: Recent[_Compiled] = Recent(_KEPT_PROGRAMS)
        self._compiles = 0
        on_gpu = self.gpu is not None
        if self.gpu is not None and self.gpu.capability is not None:
            self.gaps = [*self.gaps, *_TRITON_GAPS, *([] if self.gpu.is_at_least(8) else [_NO_BFLOAT16])]
        # Inductor links Triton's kernels with the mathematical library's flush-to-zero variants.
        flushes = frozenset({"bfloat16", "float32"} if on_gpu else ())
        self.info = replace(
            self.info,
            name="inductor:cuda" if on_gpu else "inductor",
            features=self.info.features | {"compiler"},
            traits=replace(self.info.traits, excess_precision=True, flushes=flushes),
            lacks=tuple(gap.what for gap in self.gaps),
        )

    def run(self, call: Call) -> Sequence[Array]:
        with own_rejections_only(self.info):
            return self._run(self._programs.get(signature(call), lambda: self._compile(call)), call)

    def run_calls(self, calls: Sequence[Call]) -> list[Sequence[Array]]:
        return self._series(calls)[0]

    def engines_over(self, calls: Sequence[Call]) -> tuple[int, int]:
        return self._series(calls)[1]

    def _series(self, calls: Sequence[Call]) -> tuple[list[Sequence[Array]], tuple[int, int]]:
        """Each call's outputs, and the engines. Dynamo's guards decide when to compile again."""
        programs: dict[Hashable, _Compiled] = {}
        results: list[Sequence[Array]] = []
        most_run = 0

        def function(*arguments: Any) -> Any:
            return self._function(calls[len(results)])(*arguments)

        options = dict(calls[0].mode.options_for("inductor"))
        with torch._dynamo.config.patch(recompile_limit=len(calls) + 1):
            for call in calls:
                # A decomposition holds sizes as plain numbers, on which Dynamo has no guard.
                if (key := outline(self.decomposed(call.program))) not in programs:
                    programs[key] = _Compiled(function, options, adapts=True)
                results.append([output.copy() for output in self._run(programs[key], call)])
                most_run = max(most_run, programs[key].ran)
        return results, (sum(program.built for program in programs.values()), most_run)

    def run_step(self, step: Step, operands: list[Any]) -> Sequence[Any]:
        takes_number = step.infix and step.op in _TAKE_NUMBERS and not self.info.has_kernel_for(step)
        if not (takes_number and any(isinstance(x, torch.Tensor) for x in operands)):
            operands = [self._as_tensor(x, type_) for x, type_ in zip(operands, step.operand_types)]
        return super().run_step(step, operands)

    def _as_tensor(self, value: Any, type_: TensorType) -> Any:
        if value is None or isinstance(value, torch.Tensor):
            return value
        return torch.full((), value, dtype=self.native_dtype(type_.dtype), device=self.device)

    def pullbacks(self, call: Call, wrt: tuple[int, ...], cotangents: Array) -> Sequence[Array]:
        call = with_variables(call, wrt)
        compiled = self._programs.get((signature(call), wrt), lambda: self._compile(call))

        def work(inputs: list[Any]) -> list[Array]:
            leaves = [inputs[position].requires_grad_() for position in wrt]
            arguments = _arguments(call, inputs)
            # A compiled backward pass reuses the buffers of its forward pass, so each row needs its own.
            rows = [
                self._backward(compiled(*arguments)[0], leaves, row)
                for row in self.upload(store(cotangents, "contiguous"))[0]
            ]
            return [self.download(torch.stack(column)) for column in zip(*rows)]

        return self.on_inputs(call, work)

    def ir(self, call: Call, dialect: str | None) -> str:
        if dialect == "aten":
            inputs = [self.upload(x.stored())[0] for x in call.inputs]
            graph = make_fx(self._function(call))(*_arguments(call, inputs))
            return str(graph.print_readable(print_output=False))
        from torch._inductor.utils import run_and_get_code

        return "\n".join(run_and_get_code(self._run, self._compile(call), call)[1])

    def engines(self, call: Call) -> tuple[int, int]:
        self._run(compiled := self._compile(call), call)
        return compiled.built, compiled.ran

    def rejection_kind(self, error: Exception) -> RejectionKind | None:
        return kind_by_wording(error, _WORDINGS) or super().rejection_kind(error)

    def _function(self, call: Call) -> Callable[..., Any]:
        """It takes the inputs that are not constant. The others are made while it is traced, which bakes them in."""
        program, constants = call.program, [x if x.constant else None for x in call.inputs]

        def function(*arguments: Any) -> Any:
            rest = iter(arguments)
            outputs = self.evaluate(program, [self.upload(x.stored())[0] if x else next(rest) for x in constants])
            return tuple(map(self._as_tensor, outputs, program.output_types, strict=True))

        return function

    def _compile(self, call: Call) -> _Compiled:
        self._compiles += 1
        if self._compiles % _COMPILES_BETWEEN_RESETS == 0:
            # Dynamo holds on to every graph. A program that is still in use compiles again on its next call.
            torch.compiler.reset()
        return _Compiled(self._function(call), dict(call.mode.options_for("inductor")))

    def _run(self, compiled: _Compiled, call: Call) -> Sequence[Array]:
        return self.on_inputs(call, lambda inputs: list(map(self.download, compiled(*_arguments(call, inputs)))))


def _arguments(call: Call, inputs: Sequence[Any]) -> list[Any]:
    arguments = []
    for tensor, array in zip(call.inputs, inputs):
        if tensor.scalar:
            arguments.append(as_number(tensor))
        elif not tensor.constant:
            # Dynamo would also guard on the buffer behind a view, and trace the view from it.
            arguments.append(array if array.requires_grad else array.detach())
            # Unlike mark_dynamic, this lets a program that needs the size have it.
            torch._dynamo.maybe_mark_dynamic(arguments[-1], list(tensor.dynamic))
    return arguments


def on_device(variant: str | None = None) -> TorchBackend:
    if variant is not None:
        index = variant.partition(":")[2] or None
        return on_all_gpus(InductorBackend(gpu(index)), index)
    compilers = [name for name in torch._inductor.config.cpp.cxx if name]
    if not any(map(shutil.which, compilers)):
        raise BackendUnavailableError(f"Inductor needs a C++ compiler, and {compilers[-1]} is not there; set CXX")
    return InductorBackend(torch.device("cpu"))
